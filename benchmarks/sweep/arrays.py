"""Epochs over data in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data as torch_data

from benchmarks import data
from benchmarks.harness import Figure, Result, case
from benchmarks.sweep.common import Torch, loop, tensors_of
from easyloader import (
    ArrayDataLoader,
    DFDataLoader,
)


def _by_lists(dataset: Any, batch_size: int, shuffle: bool = True) -> Torch[Any]:
    """The quickest way to use torch's loader."""
    sampler = (torch_data.RandomSampler if shuffle else torch_data.SequentialSampler)(dataset)
    return Torch(dataset, None, sampler=torch_data.BatchSampler(sampler, batch_size, False))


def _arrays(name: str, x: Any, batch_size: int, shuffle: bool = True) -> Figure:
    y = np.arange(len(x))
    return loop(
        f"torch's BatchSampler: {name}",
        lambda: ArrayDataLoader([x, y], batch_size=batch_size, shuffle=shuffle),
        lambda: _by_lists(tensors_of(x, y), batch_size, shuffle),
    )


@case
def u1() -> Result:
    x = data.table(300_000, 20)
    tokens = np.fromiter((np.arange(5 + row % 90) for row in range(50_000)), object)
    return Result(
        "U1",
        "epochs over arrays",
        [
            _arrays("batches of 1", x, 1),
            _arrays("unshuffled", x, 100, shuffle=False),
            _arrays("Fortran order", np.asfortranarray(x), 100),
            loop(
                "pad_sequence: padded rows",
                lambda: ArrayDataLoader(tokens, batch_size=100, shuffle=True, pad_value=0),
                lambda: Torch(
                    tokens,
                    100,
                    True,
                    collate_fn=lambda rows: pad_sequence(list(map(torch.from_numpy, rows)), True),
                ),
            ),
        ],
    )


@case
def u7() -> Result:
    x, y = data.table(300_000, 20), np.arange(300_000)
    tensors, weights = tensors_of(x, y), 1.0 + y % 3
    frame = pd.DataFrame(x[:, :4], columns=list("abcd")).assign(
        text=y.astype(str), kind=pd.Categorical(y % 9)
    )
    mapped = np.load(data.kept("table.npy", lambda path: np.save(path, x)), mmap_mode="r")
    shuffled: dict[str, Any] = {"batch_size": 100, "shuffle": True}

    def by_hand(name: str, ours: Callable[[], Any], take: Callable[[Any], Any]) -> Figure:
        return loop(
            f"a hand loop: {name}",
            ours,
            lambda: (take(rows.numpy()) for rows in torch.randperm(len(x)).split(100)),
        )

    def sampled(name: str, sampler: Any, **options: Any) -> Figure:
        return loop(
            f"torch's BatchSampler: {name}",
            lambda: ArrayDataLoader([x, y], batch_size=100, **options),
            lambda: Torch(tensors, None, sampler=torch_data.BatchSampler(sampler, 100, False)),
        )

    names = frame["text"].to_numpy()
    return Result(
        "U7",
        "the loader's own options",
        [
            by_hand(
                "a memmap",
                lambda: ArrayDataLoader(mapped, **shuffled),
                lambda rows: torch.from_numpy(mapped[rows]),
            ),
            by_hand(
                "dtype",
                lambda: ArrayDataLoader(x, dtype="float16", **shuffled),
                lambda rows: torch.from_numpy(x[rows]).half(),
            ),
            by_hand(
                "return_ids, text",
                lambda: ArrayDataLoader(x, names, return_ids=True, **shuffled),
                lambda rows: (torch.from_numpy(x[rows]), names[rows].tolist()),
            ),
            by_hand(
                "transform",
                lambda: ArrayDataLoader(x, transform=torch.relu, **shuffled),
                lambda rows: torch.from_numpy(x[rows]).relu(),
            ),
            by_hand(
                "a frame with text and categories",
                lambda: DFDataLoader(frame, [list("abcd"), "text", "kind"], **shuffled),
                lambda rows: frame.take(rows),
            ),
            sampled("weights", torch_data.WeightedRandomSampler(weights, len(x)), weights=weights),
            sampled(
                "a rank of 8",
                torch_data.DistributedSampler(tensors, 8, 0),
                shuffle=True,
                rank=0,
                world_size=8,
            ),
        ],
    )
