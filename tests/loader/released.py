"""Loaders whose states, and the batches that followed them, were saved by a released version.

To save a new release's, run this file with that release installed and name the JSON file to write.
"""

import json
import sys
import tempfile
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from torch.utils import data

from easyloader import ArrayDataset, DataLoader, DFDataset, H5Dataset

ROWS = 120


class Permuting(data.Sampler):
    def __iter__(self):
        yield from torch.randperm(ROWS).tolist()

    def __len__(self):
        return ROWS


def array(**options):
    return ArrayDataset([np.arange(ROWS)], **options)


def tensors():
    return data.TensorDataset(torch.arange(ROWS))


def file(folder, chunks, files=1, budget=12_000, **options):
    paths = [folder / f"{chunks}-{number}-of-{files}.h5" for number in range(files)]
    for path, rows in zip(paths, np.array_split(np.arange(ROWS), files), strict=True):
        if not path.exists():
            with h5py.File(path, "w") as h5:
                h5["row"], wide = rows, np.repeat(rows[:, None], 32, 1)
                h5.create_dataset("x", data=wide, chunks=chunks, compression=chunks and "gzip")
    return H5Dataset(paths, ["row", "x"], grain_size="auto", memory_budget=budget, **options)


def generator():
    return torch.Generator().manual_seed(3)


def shuffled_once():
    dataset = array(shuffle_seed=2, grain_size=3)
    dataset.shuffle()
    return dataset


SHUFFLED = {"shuffle": True}
#: Each makes a dataset and a loader's options, given a folder for files.
SETUPS = {
    "in order": lambda _: (array(), {}),
    "unseeded": lambda _: (array(), SHUFFLED),
    "seeded": lambda _: (array(), {"shuffle": True, "shuffle_seed": "run 1"}),
    "dropping": lambda _: (array(), {"shuffle": True, "drop_last": True}),
    "generator": lambda _: (tensors(), {"shuffle": True, "generator": generator()}),
    "threads": lambda _: (array(), {"shuffle": True, "num_workers": 2, "generator": generator()}),
    "workers": lambda _: (
        array(),
        {"shuffle": True, "num_workers": 1, "persistent_workers": True, "transform": list},
    ),
    "grains": lambda _: (array(grain_size=7), SHUFFLED),
    "window": lambda _: (array(grain_size=4), {"shuffle": True, "shuffle_window": 30}),
    "weights": lambda _: (array(), {"weights": np.arange(ROWS)}),
    "weights on a rank": lambda _: (
        array(),
        {"weights": np.arange(ROWS), "rank": 1, "world_size": 2},
    ),
    "rank": lambda _: (array(grain_size=7), {"shuffle": True, "rank": 1, "world_size": 3}),
    "rank in order": lambda _: (array(), {"rank": 6, "world_size": 7, "even_batches": False}),
    "only rank": lambda _: (array(), {"shuffle": True, "distributed": True}),
    "shuffled dataset": lambda _: (shuffled_once(), {}),
    "seeded sample": lambda _: (array(sample_fraction=0.5, sample_seed=4), SHUFFLED),
    "split": lambda _: (array(grain_size=4).split([0.8, 0.2])[0], SHUFFLED),
    "frame": lambda _: (DFDataset(pd.DataFrame({"a": range(ROWS), "b": "x"}), [["a"], "b"]), {}),
    "subset": lambda _: (data.Subset(tensors(), list(range(ROWS))[::-2]), SHUFFLED),
    "torch reads": lambda _: ([(row,) for row in range(ROWS)], SHUFFLED | {"shuffle_seed": 1}),
    "sequential sampler": lambda _: (tensors(), {"sampler": data.SequentialSampler(range(ROWS))}),
    "random sampler": lambda _: (tensors(), {"sampler": data.RandomSampler(range(ROWS))}),
    "with replacement": lambda _: (tensors(), {"sampler": data.RandomSampler(range(ROWS), True)}),
    "weighted sampler": lambda _: (
        array(),
        {"sampler": data.WeightedRandomSampler(range(ROWS), 50)},
    ),
    "subset sampler": lambda _: (array(), {"sampler": data.SubsetRandomSampler(range(0, 99, 2))}),
    "distributed sampler": lambda _: (
        array(),
        {"sampler": data.DistributedSampler(range(ROWS), 7, 2, seed=5)},
    ),
    "distributed sampler, grains": lambda _: (
        array(grain_size=4),
        {"sampler": data.DistributedSampler(range(ROWS), 2, 1, seed=5, drop_last=True)},
    ),
    "own sampler": lambda _: (array(), {"sampler": Permuting()}),
    "auto, contiguous": lambda folder: (file(folder, None), SHUFFLED),
    "auto, chunks": lambda folder: (file(folder, (4, 32)), SHUFFLED),
    "auto, chunks that fit": lambda folder: (file(folder, (4, 32), budget=10**6), SHUFFLED),
    "auto, tiles": lambda folder: (file(folder, (25, 4), shuffle_seed=0), SHUFFLED),
    "auto, files": lambda folder: (
        file(folder, (3, 32), files=3),
        {"shuffle": True, "rank": 0, "world_size": 2},
    ),
    "auto, many files": lambda folder: (file(folder, None, files=10, budget=10**6), SHUFFLED),
    "auto, sample": lambda folder: (
        file(folder, (4, 32), sample_fraction=0.5, sample_seed=0),
        SHUFFLED,
    ),
    "auto, split": lambda folder: (file(folder, (4, 32)).split([0.8, 0.2])[0], SHUFFLED),
    "unseeded sample": lambda _: (array(sample_fraction=0.5), SHUFFLED),
}


def rows_of(batches):
    return [batch[0].flatten().tolist() for batch in batches]


def continued(loader):
    """The next two loops, with the generators in a known state."""
    for one in (torch.default_generator, loader.generator or torch.Generator()):
        one.manual_seed(9)
    return [rows_of(loader), rows_of(loader)]


def saved(setup, folder, batches):
    """A state from the second epoch, and what a new loader then gave."""
    torch.manual_seed(0)
    dataset, options = setup(folder)
    loader = DataLoader(dataset, 7, **options)
    rows_of(loader)
    loop = iter(loader)
    rows_of(islice(loop, len(loader) if batches == "all" else batches))
    state = loader.state_dict()
    resumed = DataLoader(dataset, 7, **setup(folder)[1])
    resumed.load_state_dict(state)
    index = dataset.index.tolist() if hasattr(dataset, "sample") else None
    return {"state": state, "index": index, "continued": continued(resumed)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        lines = [
            json.dumps({"setup": key} | saved(setup, Path(name), batches), separators=",:")
            for key, setup in SETUPS.items()
            for batches in (2, "all", None)
        ]
    Path(sys.argv[1]).write_text("[\n" + ",\n".join(lines) + "\n]\n")
