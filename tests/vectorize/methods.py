"""Datasets made from the text of a method, and whole runs of them under either loader."""

import collections
import linecache
import math
import multiprocessing
import os
import random
import textwrap
import types
import warnings
from itertools import count

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import easyloader
from easyloader.compat.torch_datasets import Needs, table_of

#: The batch is as long as a row is wide, where a wrong broadcast would raise no error.
ROWS, BATCH = 22, 4
Record = collections.namedtuple("Record", "value label")
_cells = count()


def define(source, **names):
    """Run source as a notebook runs a cell, and return what it defined."""
    source, name = textwrap.dedent(source), f"<cell {next(_cells)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    modules = {"np": np, "pd": pd, "torch": torch, "F": F, "h5py": h5py, "random": random}
    scope = {"__name__": "__main__", "math": math, "os": os, **modules, **names}
    exec(compile(source, name, "exec"), scope)
    return types.SimpleNamespace(**scope)


def sources():
    """One of each kind of source in memory."""
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((ROWS, 4), np.float32), rng.integers(0, 3, ROWS)
    frame = pd.DataFrame({"a": x[:, 0], "b": rng.random(ROWS), "k": y, "c": rng.random(ROWS)})
    names = [f"row{row}" for row in range(ROWS)]
    return {
        "x": x,
        "y": y,
        "wide": rng.standard_normal((ROWS, 4)) * 100,
        "small": rng.integers(-9, 9, (ROWS, 4)).astype(np.int16),
        "flags": rng.random(ROWS) < 0.5,
        "images": rng.integers(0, 256, (ROWS, 4, 2, 3), np.uint8),
        "t": torch.from_numpy(rng.standard_normal((ROWS, 4, 4), np.float32)),
        "weights": torch.from_numpy(rng.random(ROWS) + 0.5),
        "labels": torch.from_numpy(y.copy()),
        "stream": rng.integers(0, 5000, ROWS * 4 + 9).astype(np.uint16),
        "order": rng.permutation(ROWS),
        "ints": rng.integers(-5, 99, ROWS).tolist(),
        "floats": rng.standard_normal(ROWS).tolist(),
        "tokens": rng.integers(0, 999, (ROWS, 4)).tolist(),
        "grids": rng.random((ROWS, 2, 3)).tolist(),
        "arrays": list(rng.random((ROWS, 4, 2))),
        "tensors": list(torch.from_numpy(rng.random((ROWS, 4), np.float32)).clone()),
        "ragged": [rng.random(5 + row % 3) for row in range(ROWS)],
        "pairs": [(row.copy(), int(label)) for row, label in zip(x, y, strict=True)],
        "dicts": [{"ids": [row, 1, 2], "score": row / 3} for row in range(ROWS)],
        "records": [Record(row / 7, row % 2) for row in range(ROWS)],
        "names": names,
        "words": np.array(names),
        "codes": {name: row % 5 for row, name in enumerate(names)},
        "columns": collections.UserDict(ids=(y[:, None] + np.arange(4)).tolist(), mask=x > 0),
        "df": frame,
        "mixed": frame.assign(name=names, kind=pd.Categorical(y)).set_axis(rng.permutation(ROWS)),
        "mean": x.mean(0),
        "scale": 2.5,
        "transform": None,
        "calls": 0,
        "log": [],
    }


def dataset_of(body, length=ROWS, prelude="", **attributes):
    """A dataset with this ``__getitem__``, in which ``;`` may end a line."""
    body = textwrap.indent(textwrap.dedent(body).replace("; ", "\n"), " " * 8)
    source = f"""{textwrap.dedent(prelude)}
class Own(torch.utils.data.Dataset):
    def __len__(self):
        return {length}

    def __getitem__(self, i):
{body}
"""
    dataset = define(source).Own()
    vars(dataset).update(sources(), **attributes)
    return dataset


def exactly(value):
    """A value as plain data that is equal only for the same types, shapes and bits."""
    kind = type(value)
    if isinstance(value, torch.Tensor):
        return kind, value.requires_grad, value.dtype, exactly(value.detach().cpu().numpy())
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        if value.dtype.kind == "f":  # NaNs may differ in their sign.
            value = np.where(np.isnan(value), np.nan, value).astype(value.dtype)
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return kind, [(key, exactly(inner)) for key, inner in value.items()]
    if isinstance(value, list | tuple):
        return kind, list(map(exactly, value))
    if isinstance(value, pd.DataFrame):
        return kind, value.to_csv()
    return kind if callable(value) else (kind, repr(value))


def run(loader_class, dataset, between=None, epochs=2, **options):
    """All that can be seen of some epochs: batches, any error, and the generators' states."""
    if options.get("num_workers") and multiprocessing.get_all_start_methods()[0] != "fork":
        pytest.skip("a class that was made from text cannot be sent to a spawned worker")
    torch.manual_seed(1)
    np.random.seed(1)
    random.seed(1)
    seen = []
    loader = loader_class(dataset, **{"batch_size": BATCH, "shuffle": True} | options)
    with warnings.catch_warnings(action="ignore"):
        try:
            for _ in range(epochs):
                for batch in loader:
                    seen.append(exactly(batch))
                    if between is not None:
                        between(dataset, len(seen))
        except Exception as error:
            seen.append((type(error), str(error)))
    return seen, torch.rand(1).item(), np.random.random(), random.random()


def state_of(dataset):
    names = sources().keys() & vars(dataset).keys()
    return sorted(vars(dataset)), {name: exactly(vars(dataset)[name]) for name in names}


def assert_like_torch(make, **options):
    """Our loader does with one dataset what torch's does with another that was made alike."""
    ours, theirs = make(), make()
    expected = run(torch.utils.data.DataLoader, theirs, **options)
    assert run(easyloader.DataLoader, ours, **options) == expected
    assert state_of(ours) == state_of(theirs)
    return expected[0]


def table_for(dataset, **needs):
    with warnings.catch_warnings(action="ignore"):
        return table_of(dataset, Needs(vectorize=True, **needs))


def assert_sliced(make, **options):
    """As well, no batch is left to the method."""
    table = table_for(make(), exact_samples="collate_fn" in options)
    assert table.is_sliced, table.obstacle
    table.take(table.order.rows())
    batches = assert_like_torch(make, **options)
    assert not issubclass(batches[-1][0], Exception), batches[-1]
