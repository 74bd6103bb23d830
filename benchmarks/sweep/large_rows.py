"""Rows the size of photographs, recordings and scans, where copying is nearly all the work."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import scipy.sparse
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data as torch_data

import easyloader
from benchmarks import data
from benchmarks.harness import Figure, Result, case
from benchmarks.sweep.common import Torch, key_slices, loop, tensors_of
from easyloader import ArrayDataLoader, ArrayDataset, H5DataLoader

_ROWS, _BATCH = 1000, 64


def _photos() -> Any:
    """3x224x224, each of 49 patches."""
    patches = data.images(49 * _ROWS).reshape(_ROWS, 7, 7, 3, 32, 32)
    return patches.transpose(0, 3, 1, 4, 2, 5).reshape(_ROWS, 3, 224, 224)


def _by_hand(name: str, ours: Any, take: Callable[[torch.Tensor], Any]) -> Figure:
    return loop(
        name, lambda: ours, lambda: map(take, torch.randperm(len(ours.dataset)).split(_BATCH))
    )


@case
def u8() -> Result:
    rng, photos = np.random.default_rng(0), _photos()
    floats, series = photos.astype("f4"), data.table(100_000)
    sounds = np.fromiter((np.ones(size, "f4") for size in rng.integers(16e3, 16e4, 500)), object)
    sparse = scipy.sparse.random(5000, 20_000, 0.05, "csr", np.float32, rng)
    shuffled: dict[str, Any] = {"batch_size": _BATCH, "shuffle": True}

    def array(name: str, x: Any, dtype: torch.dtype | None = None) -> Figure:
        tensor, loader = torch.from_numpy(x), ArrayDataLoader(x, dtype=dtype, **shuffled)
        return _by_hand(
            f"a hand loop: {name}", loader, lambda rows: tensor.index_select(0, rows).to(dtype)
        )

    def swap(name: str, dataset: Any, **options: Any) -> Figure:
        return loop(
            f"torch: {name}",
            lambda: easyloader.DataLoader(dataset, **shuffled, **options),
            lambda: Torch(dataset, **shuffled, **options),
        )

    windows = torch.from_numpy(series).unfold(0, 512, 64).transpose(1, 2)
    return Result(
        "U8",
        "large rows in memory",
        [
            array("float photographs", floats),
            array("bytes as float32", photos, torch.float32),
            _by_hand(
                "a hand loop: windows of 512",
                easyloader.DataLoader(ArrayDataset(series).windows(512, 64), **shuffled),
                lambda rows: windows.index_select(0, rows),
            ),
            _by_hand(
                "pad_sequence: recordings",
                ArrayDataLoader(sounds, pad_value=0, **shuffled),
                lambda rows: pad_sequence(list(map(torch.from_numpy, sounds[rows.numpy()])), True),
            ),
            _by_hand(
                "SciPy's indexing: 20,000 columns",
                ArrayDataLoader(sparse, **shuffled),
                lambda rows: torch.from_numpy(sparse[rows.numpy()].toarray()),
            ),
            swap("photographs", tensors_of(photos)),
            swap(
                "collate_fn",
                tensors_of(photos),
                collate_fn=lambda rows: torch_data.default_collate(rows),
            ),
        ],
    )


def _write(path: Path) -> None:
    photos, vectors = _photos(), data.table(50_000, 768).round(2)
    with h5py.File(path, "w") as file:
        file.create_dataset("gzip", data=photos, compression="gzip")
        file.create_dataset("blosc", data=vectors, chunks=(256, 768), **hdf5plugin.Blosc())
        file["bytes"] = photos
        for number, volume in enumerate(photos[:400].reshape(16, 75, 224, 224)):
            file.create_dataset(f"volumes/{number}", data=volume, compression="gzip")


def _volumes(path: Path) -> Iterable[torch.Tensor]:
    with h5py.File(path) as file:
        for volume in file["volumes"].values():
            yield torch.from_numpy(volume[...])


@case
def u9() -> Result:
    path = data.kept("large.h5", _write)

    def in_order(
        name: str, key: str, size: int, finish: Any = torch.from_numpy, **options: Any
    ) -> Figure:
        return loop(
            f"h5py's slices: {name}",
            lambda: H5DataLoader(path, key, batch_size=size, **options),
            lambda: key_slices(path, key, size, finish),
        )

    return Result(
        "U9",
        "large rows from HDF5, in order, with opening",
        [
            in_order("gzip photographs", "gzip", _BATCH),
            in_order(
                "bytes as float32",
                "bytes",
                _BATCH,
                lambda block: torch.from_numpy(block).float(),
                dtype="float32",
            ),
            in_order("blosc", "blosc", 256),
            loop(
                "h5py: a gzip volume for each record",
                lambda: H5DataLoader(path, "volumes/*"),
                lambda: _volumes(path),
            ),
        ],
    )
