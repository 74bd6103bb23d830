"""Building, indexing and splitting."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit, train_test_split
from torch.utils import data as torch_data

from benchmarks import data, peers
from benchmarks.harness import Figure, Result, case
from benchmarks.sweep.common import Torch, call, table_files, tensors_of
from easyloader import (
    ArrayDataLoader,
    ArrayDataset,
    DFDataLoader,
    H5DataLoader,
    H5Dataset,
)


@case
def u3() -> Result:
    x, y = data.table(300_000, 20), np.arange(300_000)
    frame = pd.DataFrame({str(at): column.copy() for at, column in enumerate(x.T)})
    plain, packed = table_files()
    rows = np.random.default_rng(0).integers(0, len(x), 500).tolist()
    arrays, tensors = ArrayDataset([x, y]), tensors_of(x, y)
    labels, groups = y % 7, y // 30

    def each(name: str, ours: Any, theirs: Any) -> Figure:
        return call(
            name, lambda: [ours[row] for row in rows], lambda: [theirs[row] for row in rows]
        )

    def first(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Figure:
        return call(name, lambda: next(iter(ours())), lambda: next(iter(theirs())))

    return Result(
        "U3",
        "single calls",
        [
            first(
                "torch: building and a first batch, arrays",
                lambda: ArrayDataLoader([x, y], batch_size=100, shuffle=True),
                lambda: Torch(tensors_of(x, y), 100, True),
            ),
            first(
                "torch: the same, DataFrame",
                lambda: DFDataLoader(frame, batch_size=100, shuffle=True),
                lambda: Torch(tensors_of(frame.to_numpy()), 100, True),
            ),
            first(
                "torch: the same, HDF5",
                lambda: H5DataLoader(plain, batch_size=100, shuffle=True),
                lambda: Torch(peers.H5Items(plain), 100, True),
            ),
            each("TensorDataset: ds[i]", arrays, tensors),
            each("h5py: ds[i]", H5Dataset(plain), peers.H5Items(plain)),
            each("h5py: ds[i], gzip", H5Dataset(packed), peers.H5Items(packed)),
            call(
                "NumPy: sample()",
                lambda: ArrayDataset(y).sample(0.1),
                lambda: np.sort(np.random.choice(len(y), 30_000, replace=False)),
            ),
            call(
                "random_split: split()",
                lambda: arrays.split([0.8, 0.2]),
                lambda: torch_data.random_split(tensors, [0.8, 0.2]),
            ),
            call(
                "scikit-learn: stratified split()",
                lambda: ArrayDataset(y).split([0.8, 0.2], stratify=labels),
                lambda: train_test_split(y, stratify=labels),
            ),
            call(
                "scikit-learn: grouped split()",
                lambda: ArrayDataset(y).split([0.8, 0.2], groups=groups),
                lambda: next(GroupShuffleSplit().split(y, groups=groups)),
            ),
        ],
    )
