"""Shuffled epochs from packed netCDF and from Zarr, and what unpacking costs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import torch
import xarray
import zarr

import easyloader
from benchmarks import data
from benchmarks.harness import OURS, Result, case, epochs, numbered, race
from easyloader.bench.timing import sequential_read

SCALE, OFFSET, FILL = np.float64(0.0017), np.float64(258.3), np.int16(-32767)
BY_HAND = "raw=True, then NumPy"
CHUNK_LOOP = "zarr, chunk by chunk"


def _packed_file() -> tuple[Path, Any]:
    """Small grids of temperatures, packed as ERA5's are, with one value in a hundred missing."""
    rng = np.random.default_rng(0)
    packed = rng.integers(-30_000, 30_000, (50_000, 32, 32), np.int16)
    packed[rng.integers(0, 100, packed.shape, np.uint8) == 0] = FILL

    def write(path: Path) -> None:
        with netCDF4.Dataset(path, "w") as file:
            axes = list(map(file.createDimension, ("time", "lat", "lon"), packed.shape))
            x = file.createVariable("x", "i2", axes, fill_value=FILL)
            x.set_auto_maskandscale(False)
            x.scale_factor, x.add_offset = SCALE, OFFSET
            x[:] = packed
            file.createVariable("y", "i8", axes[:1])[:] = np.arange(len(packed))

    path = data.kept("packed.nc", write)
    sequential_read(path)
    return path, packed


def _unpacked(packed: Any) -> Any:
    values = packed * SCALE
    values += OFFSET
    values[packed == FILL] = np.nan
    return values


class _XarrayItems(torch.utils.data.Dataset):
    def __init__(self, path: Path) -> None:
        self.x = xarray.open_dataset(path)["x"].variable

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self.x[row].values, row


class _NetcdfItems(torch.utils.data.Dataset):
    def __init__(self, path: Path) -> None:
        self.file = netCDF4.Dataset(path)
        self.x = self.file["x"]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self.x[row].filled(np.nan), row


def _ours(path: Path, **options: Any) -> Any:
    return easyloader.H5DataLoader(path, ["x", "y"], batch_size=64, shuffle=True, **options)


@case
def n1() -> Result:
    path, packed = _packed_file()
    peers = {"xarray, per item": _XarrayItems(path), "netCDF4, per item": _NetcdfItems(path)}
    starts = {
        name: lambda items=items: torch.utils.data.DataLoader(items, 64, shuffle=True)
        for name, items in peers.items()
    }
    starts[OURS] = lambda: _ours(path)
    trials = epochs(starts, len(packed), 64, numbered(lambda rows: _unpacked(packed[rows])))
    return race("N1", "packed netCDF, 50k x 32x32 int16, batch 64", trials, {"best peer": 10})


def _chunk_loop(path: Path, batch_size: int) -> Iterator[tuple[Any, Any]]:
    x, rng = zarr.open_array(path, mode="r"), np.random.default_rng()
    size = x.chunks[0]
    for start in rng.permutation(range(0, x.shape[0], size)).tolist():
        chunk = x[start : start + size]
        order = rng.permutation(len(chunk))
        for rows in np.split(order, range(batch_size, len(chunk), batch_size)):
            yield torch.from_numpy(chunk[rows]), torch.from_numpy(rows + start)


@case
def n2() -> Result:
    """Every epoch is a first one, and includes opening the array."""
    x = data.images(50_000)
    path = data.kept(
        "images.zarr", lambda path: zarr.create_array(path, data=x, chunks=(128, *x.shape[1:]))
    )

    def ours() -> Any:
        arrays = [zarr.open_array(path, mode="r"), np.arange(len(x))]
        return easyloader.ArrayDataLoader(arrays, batch_size=128, shuffle=True, grain_size="auto")

    starts = {OURS: ours, CHUNK_LOOP: lambda: _chunk_loop(path, 128)}
    trials = epochs(starts, len(x), 128, numbered(x.__getitem__))
    return race("N2", "Zarr, 50k x 3x32x32 uint8, zstd, batch 128", trials, {CHUNK_LOOP: 2})


@case
def n3() -> Result:
    path, packed = _packed_file()

    def by_hand() -> Iterator[tuple[Any, Any]]:
        for x, y in _ours(path, raw=True):
            yield torch.from_numpy(_unpacked(x.numpy())), y

    starts = {OURS: lambda: _ours(path), BY_HAND: by_hand}
    trials = epochs(starts, len(packed), 64, numbered(lambda rows: _unpacked(packed[rows])))
    return race("N3", "unpacking netCDF, 50k x 32x32 int16, batch 64", trials, {BY_HAND: 1})
