"""Data and comparisons that many tests share."""

import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from easyloader import ArrayDataset, DFDataset, H5Dataset, aligned

ROOT = Path(__file__).parent.parent
BACKENDS = ["array", "frame", "contiguous", "gzip", "tight", "files", "records", "aligned"]


def real_files(folder):
    """Files that other software wrote, which are kept beside the checkout."""
    files = sorted((ROOT.parent / "shared" / "data" / folder).glob("*"))
    absent = pytest.mark.skip(reason=f"the folder of real {folder} files is absent")
    return [pytest.param(file, id=file.name) for file in files] or [
        pytest.param(None, marks=absent)
    ]


def features(rows):
    """The features of these rows, which tell which rows they are."""
    return (np.asarray(rows)[..., None] * 3 + np.arange(3)).astype(np.float32)


def write_h5(path, options=None, **arrays):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values, **options or {})
    return path


def write_csr(path, matrix, **layout):
    """A SciPy matrix as the group ``X``, in AnnData's layout, with row numbers as ``y``."""
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": matrix.shape})
        for part in ("data", "indices", "indptr"):
            group.create_dataset(part, data=getattr(matrix, part), **layout)
        file["y"] = np.arange(matrix.shape[0])
    return path


def build(backend, folder, length, **options):
    """A dataset of ``{"x": features, "y": row number}``, whose IDs are the row numbers."""
    y = np.arange(length)
    x, keys = features(y), {"x": "x", "y": "y"}
    path = folder / f"{backend}-{len(list(folder.iterdir()))}.h5"
    if backend == "array":
        return ArrayDataset({"x": x, "y": y}, **options)
    if backend == "frame":
        frame = pd.DataFrame(x, columns=list("abc")).assign(y=y)
        return DFDataset(frame, {"x": list("abc"), "y": "y"}, **options)
    if backend == "aligned":
        with aligned.File(path, "w") as file:
            file.register(x, "central")
            file.register(y, 0, name="y")
        return aligned.Dataset(path, sample_processor=_renamed, **options)
    if backend == "records" and length:
        with h5py.File(path, "w") as file:
            for row in y:
                file[f"r{row}/x"], file[f"r{row}/y"] = x[row], row
        return H5Dataset(path, {"x": "*/x", "y": "*/y"}, y, **options)
    if backend == "files":
        parts = enumerate(np.array_split(y, 3))
        paths = [write_h5(f"{path}.{at}", x=x[rows], y=rows) for at, rows in parts]
        return H5Dataset(paths, keys, **options)
    with h5py.File(path, "w") as file:
        packed = backend in ("gzip", "tight")
        tiles = {"chunks": (7, 2), "maxshape": (None, 3), "compression": "gzip"}
        file.create_dataset("x", data=x, **tiles if packed else {})
        file.create_dataset(
            "y", data=y, **tiles | {"chunks": (5,), "maxshape": (None,)} if packed else {}
        )
    return H5Dataset(path, keys, **({"memory_budget": 900} if backend == "tight" else {}) | options)


def _renamed(file, sample):
    return {"x": sample["central"], "y": sample["0/y"]}


def rows_of(batches):
    """The row numbers in batches from ``build``, checked against their features."""
    batches = list(batches)
    for batch in batches:
        np.testing.assert_array_equal(np.asarray(batch["x"]), features(np.asarray(batch["y"])))
    return [row for batch in batches for row in batch["y"].tolist()]


def assert_same(actual, expected):
    """Equal in structure, type and value."""
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    elif isinstance(expected, str | bytes):
        assert isinstance(actual, str if isinstance(expected, str) else bytes)
        assert actual == expected
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        assert type(actual) is type(expected)
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind in "OU":
        assert actual.shape == expected.shape
        assert_same(actual.ravel().tolist(), expected.ravel().tolist())
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def ragged(*rows):
    return np.fromiter(map(np.asarray, rows), object, len(rows))


def run_script(*arguments, timeout=400, cwd=ROOT, **options):
    """What Python prints with these arguments. Any ranks that it starts talk over loopback."""
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    options.setdefault("env", os.environ | loopback)
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, cwd=cwd, **options
    )
    assert done.returncode == 0, done.stderr
    assert "easyloader" not in done.stderr.partition("Exception ignored")[2], done.stderr
    return done.stdout.strip()


def run_python(code, *arguments, timeout=120, **options):
    """What a program prints, in a process of its own."""
    return run_script("-c", textwrap.dedent(code), *arguments, timeout=timeout, **options)


def torchrun(script, *arguments, ranks=2):
    """What a script prints when it runs on several ranks."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    launcher = "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"
    return run_script(*launcher, *address, script, *arguments)
