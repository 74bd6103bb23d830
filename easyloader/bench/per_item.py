"""The reference that people write by hand: torch's loader over h5py, a row at a time."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

import h5py
import torch

from easyloader.storage.hdf5.files import DataFile


def _reader(file: h5py.File, key: str, names: Sequence[Any]) -> Callable[[int], Any]:
    """A function that reads one row of a key with h5py."""
    if key not in file:  # It has a *, and each row is the member that ``names`` gives.
        before, *_, after = key.split("*")
        parent, (_, slash, inside) = before[: before.rfind("/") + 1], after.partition("/")
        return lambda row: file[f"{parent}{names[row]}{slash}{inside}"][()]
    node = file[key]
    if isinstance(node, h5py.Group):
        indptr, data, indices = node["indptr"][:], node["data"], node["indices"]
        return lambda row: (
            data[indptr[row] : indptr[row + 1]],
            indices[indptr[row] : indptr[row + 1]],
        )
    return node.__getitem__


class _PerItem(torch.utils.data.Dataset[Any]):
    """Reads a row at a time. Once its time is up it returns None, so that a slow batch ends."""

    def __init__(
        self, file: DataFile, keys: list[str], names: Sequence[Any], seconds: float
    ) -> None:
        self._file, self._keys, self._names = file, keys, names
        self._deadline = time.time() + seconds  # A clock that workers share.
        self._readers: list[Callable[[int], Any]] = []

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, row: int) -> Any:
        if not self._readers:
            self._readers = [_reader(self._file.h5(), key, self._names) for key in self._keys]
        elif time.time() > self._deadline:
            return None
        return [read(row) for read in self._readers]


def _collate(samples: list[Any]) -> tuple[int, Any]:
    """How many samples were read, and their batch."""
    read = [sample for sample in samples if sample is not None]
    with suppress(TypeError, ValueError, RuntimeError, IndexError):  # Ragged rows stay a list.
        return len(read), torch.utils.data.default_collate(read)
    return len(read), read


def per_item_rate(
    file: DataFile,
    keys: list[str],
    names: Sequence[Any],
    batch_size: int,
    workers: int,
    seconds: float,
) -> float:
    """Rows a second, over one epoch or as much of it as fits in the time."""
    began, dataset, rows = time.perf_counter(), _PerItem(file, keys, names, seconds), 0
    # Drawn with replacement, since listing a huge file's rows would take all of the time.
    sampler = torch.utils.data.RandomSampler(dataset, True, generator=torch.Generator())
    options: dict[str, Any] = {"collate_fn": _collate, "generator": torch.Generator()}
    loader = torch.utils.data.DataLoader(
        dataset, batch_size, sampler=sampler, num_workers=workers, **options
    )
    with closing(file):
        for count, _ in loader:
            rows += count
            if not count:
                break
        return rows / (time.perf_counter() - began)
