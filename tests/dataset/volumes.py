"""Rows with several axes, stored in every way, for the tests of patches and exploded rows."""

import uuid

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from easyloader import ArrayDataset, DFDataset, H5Dataset
from easyloader.storage.hdf5.chunked import DirectChunks
from tests.support import ragged

DENSE = ["array", "tensor", "contiguous", "rows", "tiles", "files", "big-endian"]
RAGGED = ["objects", "frame", "members", "gzip members", "mixed members", "member files"]

quiet = pytest.mark.filterwarnings("ignore:this data does not fit")


def volumes(shapes, dtype=np.int32):
    """Arrays in which no value comes twice."""
    return [
        (np.arange(np.prod(shape)).reshape(shape) + 10_000 * number).astype(dtype)
        for number, shape in enumerate(shapes)
    ]


def _chunked(shape, rng):
    if not all(shape):
        return {}
    return {"chunks": tuple(int(rng.integers(1, 1 + size)) for size in shape), "compression": 1}


def stored(backend, folder, rows, seed=0, **options):
    """A dataset of ``{"x": a row, "y": its number}``, with random chunks. The IDs are ``y``."""
    rng, y, stem = np.random.default_rng(seed), np.arange(len(rows)), folder / uuid.uuid4().hex
    if backend in ("array", "tensor"):
        x = np.stack(rows)
        return ArrayDataset({"x": x if backend == "array" else torch.tensor(x), "y": y}, **options)
    if backend == "objects":
        return ArrayDataset({"x": ragged(*rows), "y": y}, **options)
    if backend == "frame":
        return DFDataset(
            pd.DataFrame({"x": ragged(*rows), "y": y}), {"x": "x", "y": "y"}, **options
        )
    shares = [part for part in np.array_split(y, 2 if "files" in backend else 1) if len(part)]
    paths = [f"{stem}-{number}.h5" for number in range(len(shares))]
    for path, own in zip(paths, shares, strict=True):
        with h5py.File(path, "w") as file:
            write = _write_members if "member" in backend else _write_dense
            write(file, backend, [rows[row] for row in own], own, rng)
    prefix = "*/" if "member" in backend else ""
    return H5Dataset(paths, {"x": f"{prefix}x", "y": f"{prefix}y"}, y, **options)


def _write_members(file, backend, rows, numbers, rng):
    for number, row in zip(numbers, rows, strict=True):
        is_mixed = backend == "mixed members"
        is_chunked = backend == "gzip members" or (is_mixed and rng.random() < 0.5)
        is_narrow = is_mixed and 0 < number < 3 and rows[0].size
        layout = _chunked(row.shape, rng) if is_chunked else {}
        file.create_dataset(f"r{number}/x", data=row.astype("i2") if is_narrow else row, **layout)
        file[f"r{number}/y"] = number


def _write_dense(file, backend, rows, numbers, rng):
    x, layout = np.stack(rows), {}
    if backend == "rows":
        layout = {"chunks": (1, *x.shape[1:])}
    elif backend != "contiguous":
        layout = _chunked(x.shape, rng)
    file.create_dataset("x", data=x.astype(">i4") if backend == "big-endian" else x, **layout)
    file["y"] = numbers


def count_decoded(monkeypatch):
    """A list that gets the number of each chunk that is decoded."""
    decoded, read_chunks = [], DirectChunks.read_chunks

    def counting(self, chunks, buffers):
        decoded.extend(chunks.tolist())
        read_chunks(self, chunks, buffers)

    monkeypatch.setattr(DirectChunks, "read_chunks", counting)
    return decoded
