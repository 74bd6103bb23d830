"""Reading HDF5."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.utils import data as torch_data

from benchmarks import data, peers
from benchmarks.harness import Figure, Result, case, repeated
from benchmarks.sweep.common import (
    SECONDS,
    Torch,
    call,
    h5py_lists,
    h5py_slices,
    key_slices,
    loop,
    table_files,
    versus,
)
from easyloader import (
    H5DataLoader,
    H5Dataset,
)
from easyloader.bench.timing import Trial, drop_pages, rate_of


def _file(name: str, path: Path, batch_size: int, shuffle: bool = True, **options: Any) -> Figure:
    return loop(
        f"h5py's {'sorted lists' if shuffle else 'slices'}: {name}",
        lambda: H5DataLoader(path, batch_size=batch_size, shuffle=shuffle, **options),
        lambda: (
            h5py_lists(path, batch_size, options.get("sample_fraction", 1))
            if shuffle
            else h5py_slices(path, batch_size)
        ),
    )


def _many_files(folder: Path) -> None:
    folder.mkdir()
    for number in range(2000):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file["x"], file["y"] = data.table(200, 20), np.arange(200)


def _records(path: Path) -> None:
    with h5py.File(path, "w") as file:
        for number in range(10_000):
            file[f"r{number}/x"], file[f"r{number}/y"] = np.ones(20), number


def _each_record(path: Path) -> Iterable[Any]:
    with h5py.File(path) as file:
        yield from Torch(
            list(file),
            100,
            True,
            collate_fn=lambda names: torch_data.default_collate(
                [(file[name]["x"][()], file[name]["y"][()]) for name in names]
            ),
        )


@case
def u2() -> Result:
    plain, packed = table_files()
    paths = list(data.kept("many", _many_files).iterdir())
    records = data.kept("records.h5", _records)
    return Result(
        "U2",
        "first epochs over HDF5, with opening",
        [
            _file("a 5% sample", plain, 100, sample_fraction=0.05),
            _file(
                "uncompressed chunks",
                data.h5_file("chunks", data.table(300_000, 20), chunks=(500, 20)),
                100,
            ),
            _file("gzip, 8x the budget", packed, 100, memory_budget=3 * 10**6),
            _file("unshuffled", plain, 100, shuffle=False),
            _file("unshuffled gzip", packed, 100, shuffle=False),
            loop(
                "torch, per item: 2,000 files",
                lambda: H5DataLoader(paths, batch_size=100, shuffle=True),
                lambda: Torch(torch_data.ConcatDataset(map(peers.H5Items, paths)), 100, True),
            ),
            loop(
                "torch, per item: a group for each row",
                lambda: H5DataLoader(records, ["*/x", "*/y"], batch_size=100, shuffle=True),
                lambda: _each_record(records),
            ),
        ],
    )


def _other_types(path: Path) -> None:
    rows = np.arange(200_000)
    with h5py.File(path, "w") as file:
        file["text"] = np.array([f"row {row}" for row in rows], h5py.string_dtype())
        file["table"] = np.rec.fromarrays([rows, rows / 2, rows % 2 == 0])
        file.create_dataset("tiles", data=data.table(len(rows), 20).round(1), compression="gzip")


def _fields(block: Any) -> list[torch.Tensor]:
    return [torch.from_numpy(block[name].copy()) for name in block.dtype.names]


@case
def u6() -> Result:
    images, types = (
        data.h5_file("images", data.images(100_000)),
        data.kept("types.h5", _other_types),
    )
    paths = list(data.kept("many", _many_files).iterdir())

    def in_order(name: str, key: str, finish: Callable[[Any], Any], **options: Any) -> Figure:
        return loop(
            f"h5py's slices: {name}",
            lambda: H5DataLoader(types, key, batch_size=256, **options),
            lambda: key_slices(types, key, 256, finish),
        )

    def cold(start: Callable[[], Iterable[Any]]) -> Trial:
        return repeated(lambda: drop_pages(images) * rate_of(start, 1, 10**12, SECONDS))

    plain, _ = table_files()

    def read_whole() -> Any:
        with h5py.File(plain) as file:
            return file["x"][:]

    return Result(
        "U6",
        "HDF5 in order, from a cold cache, and by index, with opening",
        [
            _file("images", images, 128, shuffle=False),
            versus(
                "h5py's slices: images, cold",
                cold(lambda: H5DataLoader(images, batch_size=128)),
                cold(lambda: h5py_slices(images, 128)),
            ),
            versus(
                "h5py's sorted lists: images, shuffled, cold",
                cold(lambda: H5DataLoader(images, batch_size=128, shuffle=True)),
                cold(lambda: h5py_lists(images, 128)),
            ),
            in_order("text", "text", lambda block: [text.decode() for text in block]),
            in_order("a compound type", "table", _fields),
            in_order("gzip tiles", "tiles", torch.from_numpy),
            loop(
                "h5py's slices: 2,000 files",
                lambda: H5DataLoader(paths, batch_size=100),
                lambda: (batch for path in paths for batch in h5py_slices(path, 100)),
            ),
            call("h5py: ds[:]", lambda: H5Dataset(plain, "x")[:], read_whole),
        ],
    )
