"""A sweep of grain sizes over the user's own file, beside a per-item loader and the disk itself."""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Any, Literal, TypedDict

import h5py
import numpy as np
import torch

from easyloader.bench.timing import drop_pages, in_turn, label_entropy, rate_of, sequential_read
from easyloader.dataset import H5Dataset
from easyloader.dataset.labels import codes_of
from easyloader.errors import require, whole_number
from easyloader.loader import DataLoader
from easyloader.prefetch import TimedOut
from easyloader.storage.hdf5.paths import PathLike
from easyloader.storage.hdf5.source import Source, csr_shape
from easyloader.storage.ledger import DEFAULT_BUDGET
from easyloader.tree import leaves

Grain = int | Literal["auto"]

_ROUNDS, _MIXED_BATCHES, _QUANTILES = 5, 200, 10
_WELL_MIXED = 0.97
#: A finer shuffle is worth this much of the best rate.
_NEARLY_AS_FAST = 0.8
PER_ITEM, SEQUENTIAL = "torch DataLoader, per item", "sequential read"


class Measurement(TypedDict):
    name: str
    #: None for the two references.
    grain_size: Grain | None
    rows_per_s: float
    lowest: float
    highest: float
    #: Of decoded rows; for the sequential read, of the file.
    mb_per_s: float
    #: Label entropy within a batch, as a share of a full shuffle's.
    mixing: float | None


class Benchmark(TypedDict):
    """What :func:`bench_h5` returns."""

    path: str
    keys: list[str]
    rows: int
    batch_size: int
    cold: bool
    auto_grain: int
    results: list[Measurement]
    recommended: Grain
    notes: list[str]


class _PerItem(torch.utils.data.Dataset[Any]):
    """The dataset that people write by hand. It stops reading at a deadline, even in mid-batch."""

    def __init__(
        self, file: h5py.File, keys: list[str], names: Sequence[Any], seconds: float
    ) -> None:
        self._readers = [self._reader(file, key, names) for key in keys]
        self._length, self.count, self._deadline = len(names), 0, time.perf_counter() + seconds

    @staticmethod
    def _reader(file: h5py.File, key: str, names: Sequence[Any]) -> Callable[[int], Any]:
        if key not in file:
            before, *_, after = key.split("*")
            path = f"{before[: before.rfind('/') + 1]}%s{after[len(after.split('/')[0]) :]}"
            return lambda row: file[path.replace("%s", names[row])][()]
        node = file[key]
        if isinstance(node, h5py.Group):
            indptr, data, indices = node["indptr"][:], node["data"], node["indices"]
            return lambda row: (
                data[indptr[row] : indptr[row + 1]],
                indices[indptr[row] : indptr[row + 1]],
            )
        return node.__getitem__

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: int) -> Any:
        if self.count and time.perf_counter() > self._deadline:
            raise TimedOut
        self.count += 1
        return [read(row) for read in self._readers]


def _collate(samples: list[Any]) -> Any:
    try:
        return torch.utils.data.default_collate(samples)
    except (TypeError, ValueError, RuntimeError):  # Such as ragged rows, which stay a list.
        return samples


def _main_keys(source: Source) -> list[str]:
    """The largest top-level dataset and those that have as many rows."""
    h5 = source.only_file().h5()
    if isinstance(h5.get("X"), h5py.Group) and csr_shape(h5["X"]):
        return ["X"]
    datasets = {key: h5[key] for key in source.top_level_datasets() if h5[key].shape}
    rows = len(max(datasets.values(), key=lambda dataset: dataset.nbytes, default=()))
    return [key for key, dataset in datasets.items() if len(dataset) == rows]


class _Sweep:
    def __init__(
        self, path: PathLike, keys: Sequence[str] | None, batch_size: int, budget: int
    ) -> None:
        with closing(Source(path, None, budget)) as source:
            self.path = source.only_file().path
            self.keys = list(keys or _main_keys(source))
        self._batch_size, self._budget = batch_size, budget
        with self._dataset("auto") as dataset:
            self.rows, self.auto_grain = len(dataset), dataset.grain_size
            self.row_bytes = sum(column.row_bytes for column in leaves(dataset._table.fields))
            self._names: Any = (
                dataset.ids if any("*" in key for key in self.keys) else range(self.rows)
            )
        if not self.rows:
            raise ValueError(f"{self.path} has no rows to load")

    def _dataset(self, grain: Grain, keys: list[str] | None = None) -> H5Dataset:
        return H5Dataset(
            self.path,
            keys or self.keys,
            grain_size=grain,
            memory_budget=self._budget,
            shuffle_seed=0,
        )

    def ours(self, grain: Grain, seconds: float, before: Callable[[], Any]) -> float:
        with self._dataset(grain) as dataset, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "this data does not fit")
            loader = DataLoader[Any](
                dataset, self._batch_size, True, num_workers=1, timeout=seconds
            )
            before()
            delivered, began = 0, time.perf_counter()

            def batches() -> Any:
                nonlocal delivered
                for batch in loader:
                    delivered += self._batch_size
                    yield batch

            with suppress(TimedOut):
                return rate_of(batches, self._batch_size, self.rows, seconds)
            return delivered / (time.perf_counter() - began)

    def per_item(self, seconds: float, before: Callable[[], Any]) -> float:
        with h5py.File(self.path) as file:
            before()
            began, dataset = time.perf_counter(), _PerItem(file, self.keys, self._names, seconds)
            # Drawn with replacement, since listing a huge file's rows would take all of the time.
            sampler = torch.utils.data.RandomSampler(dataset, True, generator=torch.Generator())
            options: dict[str, Any] = {
                "sampler": sampler,
                "collate_fn": _collate,
                "generator": torch.Generator(),
            }
            with suppress(TimedOut):
                for _ in torch.utils.data.DataLoader(dataset, self._batch_size, **options):
                    pass
            return dataset.count / (time.perf_counter() - began)

    def sequential(self, seconds: float, before: Callable[[], Any]) -> float:
        before()
        return sequential_read(self.path, seconds) * self.rows / os.path.getsize(self.path)

    def mixing(self, label: str, grains: Sequence[Grain]) -> dict[Grain, float]:
        entropies = {}
        rng = np.random.default_rng(0)
        count = min(self.rows, _MIXED_BATCHES * self._batch_size)
        with self._dataset(1, [label]) as labels:
            if len(labels) != self.rows:
                raise ValueError(f"{label!r} has {len(labels)} labels for {self.rows} rows")
            drawn: dict[Any, Any] = {None: rng.choice(self.rows, count, replace=False)}
            for grain in grains:
                with self._dataset(grain) as dataset:
                    drawn[grain] = np.fromiter(
                        islice(DataLoader(dataset, shuffle=True).sampler, count), np.int64
                    )
            (values,) = labels[np.concatenate(list(drawn.values()))]
        if (
            values.dtype.kind == "f"
            and values.ndim == 1
            and len(np.unique(values)) > 10 * _QUANTILES
        ):
            values = np.digitize(
                values, np.nanquantile(values, np.linspace(0, 1, _QUANTILES + 1)[1:-1])
            )
        for grain, codes in zip(drawn, codes_of(values).reshape(len(drawn), -1), strict=True):
            entropies[grain] = label_entropy(
                np.split(codes, range(self._batch_size, count, self._batch_size))
            )
        full = entropies.pop(None)
        return {grain: entropy / full if full else 1.0 for grain, entropy in entropies.items()}


def _recommend(results: list[Measurement]) -> Grain:
    """The finest shuffle that is nearly as fast as any that mixes well."""
    ours = [one for one in results if one["grain_size"] is not None]
    mixed = [
        one
        for one in ours
        if one["grain_size"] == 1
        or (one["grain_size"] == "auto" if one["mixing"] is None else one["mixing"] >= _WELL_MIXED)
    ]
    mixed = mixed or [max(ours, key=lambda one: (one["mixing"] or 0, one["rows_per_s"]))]
    best = max(one["rows_per_s"] for one in mixed)
    fast = [one["grain_size"] for one in mixed if one["rows_per_s"] >= _NEARLY_AS_FAST * best]
    return min(filter(None, fast), key=lambda grain: 1.5 if grain == "auto" else grain)


def bench_h5(
    path: PathLike,
    keys: str | Sequence[str] | None = None,
    *,
    batch_size: int = 256,
    grain_sizes: Sequence[Grain] = (1, 8, 64, 512, "auto"),
    label: str | None = None,
    cold: bool = False,
    plot: PathLike | None = None,
    seconds: float = 30,
    memory_budget: int = DEFAULT_BUDGET,
    progress: Callable[[str, int, int], None] | None = None,
) -> Benchmark:
    """Measure a first shuffled epoch of a file at several grain sizes, and recommend one.

    Args:
        path: The HDF5 file.
        keys: What to load. By default, the largest top-level dataset and those of its length.
        batch_size: The rows in a batch.
        grain_sizes: The settings to try.
        label: A key of labels, by which to judge how well each setting mixes.
        cold: Drop this file's pages from the cache before each trial.
        plot: Save a chart here.
        seconds: About how long to take in all.
        memory_budget: As for a dataset.
        progress: Called with the stage, how much of it is done, and its total.
    """
    if plot is not None:
        require("matplotlib", "matplotlib", "--plot")
        if not os.path.isdir(os.path.dirname(os.path.abspath(plot))):
            raise FileNotFoundError(f"there is no folder for the plot {plot}")
    if not grain_sizes or not seconds > 0:
        raise ValueError("there must be at least one grain size, and seconds must be above 0")
    grains: list[Grain] = [
        one if one == "auto" else whole_number("a grain size", one)
        for one in dict.fromkeys(grain_sizes)
    ]
    began, notes = time.perf_counter(), []
    sweep = _Sweep(
        path,
        [keys] if isinstance(keys, str) else keys,
        whole_number("batch_size", batch_size),
        memory_budget,
    )
    mixing = {} if label is None else sweep.mixing(label, grains)
    if cold and not drop_pages(sweep.path):
        cold = False
        notes.append(
            "this file's pages cannot be dropped from the cache here, so the cache is warm"
        )
    if not cold:
        sequential_read(sweep.path, seconds / 6)
    left = max(seconds - (time.perf_counter() - began), seconds / 2)

    def before() -> None:
        if progress is not None:
            progress("timing", int(100 * min((time.perf_counter() - began) / seconds, 1)), 100)
        if cold:
            drop_pages(sweep.path)

    runs: dict[str, Callable[..., float]] = {
        f"grain_size={grain}": partial(sweep.ours, grain) for grain in grains
    }
    runs |= {PER_ITEM: sweep.per_item, SEQUENTIAL: sweep.sequential}
    rates = in_turn(
        {name: partial(run, 0.9 * left / len(runs), before) for name, run in runs.items()},
        _ROUNDS,
        left,
    )
    results: list[Measurement] = [
        {
            "name": name,
            "grain_size": grain,
            "rows_per_s": rate.median,
            "lowest": rate.lowest,
            "highest": rate.highest,
            "mb_per_s": rate.median
            * (os.path.getsize(sweep.path) / sweep.rows if name == SEQUENTIAL else sweep.row_bytes)
            / 1e6,
            "mixing": None if grain is None else mixing.get(grain),
        }
        for (name, rate), grain in zip(rates.items(), [*grains, None, None], strict=True)
    ]
    if label is None:
        notes.append("without --label, only 1 and auto are known to mix a sorted file well")
    benchmark: Benchmark = {
        "path": sweep.path, "keys": sweep.keys, "rows": sweep.rows, "batch_size": batch_size,
        "cold": cold, "auto_grain": sweep.auto_grain, "results": results,
        "recommended": _recommend(results), "notes": notes,
    }  # fmt: skip
    if plot is not None:
        from easyloader.bench.plot import draw

        draw(benchmark, plot)
    return benchmark
