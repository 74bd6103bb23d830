"""Finding a key in a file, and saying what is there when it is not."""

from contextlib import suppress
from itertools import islice
from typing import Any

import h5py
import numpy as np

from easyloader.errors import DataFileError, listing
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.members import member_names

#: How files start that are often taken for HDF5, with what they are and what to do.
_OTHER_FORMATS = {
    b"CDF": "a netCDF-3 file, which is not HDF5; convert it with `nccopy -k nc4`, or give its "
    "netCDF4 variables to ArrayDataset",
    b"MATLAB 5.0": "a MATLAB file older than version 7.3, which is not HDF5; save it with -v7.3",
    b"\x0e\x03\x13\x01": "an HDF4 file; convert it with `h4toh5`",
    b"PAR1": "a Parquet file; DFDataset reads those",
}


def open_h5(file: DataFile) -> h5py.File:
    """The file in h5py or, if it has another format, an error that says which."""
    try:
        return file.h5()
    except DataFileError:
        if file.bytes is None or not file.size:
            raise
        start = np.empty(min(file.size, 16), np.uint8)
        file.bytes.read_into([0], [start])
        for signature, what in _OTHER_FORMATS.items():
            if start.tobytes().startswith(signature):
                raise DataFileError(f"{file.path} is {what}") from None
        raise


def split_fields(h5: h5py.File, key: str) -> tuple[str, tuple[str, ...]]:
    """Split ``"table/a"`` into the compound dataset and its fields. Other keys have no fields."""
    steps = key.split("/")
    for depth in range(1, len(steps)):
        found = dataset_id(h5, path) if (path := "/".join(steps[:depth])) else None
        if found and found.get_type().get_class() == h5py.h5t.COMPOUND:
            return path, tuple(filter(None, steps[depth:]))
    return key, ()


def some_keys(group: h5py.Group) -> list[str]:
    """Keys to suggest in an error: a group's names, after ``*/x`` forms if it holds records."""
    names = member_names(group.id)
    members = [group.get(name) for name in islice(names, 2)]
    if len(members) == 2 and all(isinstance(member, h5py.Group) for member in members):
        shared = [name for name in member_names(members[0].id) if name in members[1]]
        return [f"*/{name}" for name in shared[:10]] + names
    return names


def dataset_id(h5: h5py.File, key: str) -> h5py.h5d.DatasetID | None:
    """The dataset at a key, if there is one, in a fifth of the time that indexing takes."""
    with suppress(KeyError, ValueError):
        found = h5py.h5o.open(h5.id, key.encode("utf-8", "surrogateescape"))
        if isinstance(found, h5py.h5d.DatasetID) and "\0" not in key:
            return found
    return None


def find(file: DataFile, key: str) -> h5py.h5d.DatasetID | h5py.Group:
    """The dataset or group at a key, or an error that says which step of the key is wrong."""
    h5 = file.h5()
    if not file.may_change and (found := dataset_id(h5, key)):
        return found
    steps = [step for step in key.split("/") if step]
    node = h5
    for depth, step in enumerate(steps):
        link = node.get(step, getlink=True) if isinstance(node, h5py.Group) else None
        if link is None:
            raise ValueError(_absent(file, key, node, steps[:depth], steps[depth:]))
        if isinstance(link, h5py.ExternalLink) and h5.driver == "fileobj":
            raise ValueError(f"key {key!r} links to another file; open {file.path} by its path")
        if not isinstance(link, h5py.HardLink) and node.get(step) is None:
            target = f"{link.path} in {getattr(link, 'filename', 'the same file')}"
            raise DataFileError(f"key {key!r} in {file.path} links to {target}, which is missing")
        node = node[step]
    if not isinstance(node, h5py.Dataset | h5py.Group):
        raise ValueError(f"key {key!r} in {file.path} is a type, not data")
    return node.id if isinstance(node, h5py.Dataset) else node


def _absent(file: DataFile, key: str, node: Any, before: list[str], rest: list[str]) -> str:
    """The message for a key whose steps ``before`` lead to ``node``, which lacks the ``rest``."""
    message = f"there is no key {key!r} in {file.path}"
    if not isinstance(node, h5py.Group):
        return f"{message}: {'/'.join(before)!r} is not a group"
    names = member_names(node.id)
    for name in islice(names, 20):
        for example, records in ((name, ["*"]), (_first_member(node, name), [name, "*"])):
            pattern = "/".join([*before, *records, *rest])
            if example and isinstance(node.get("/".join([example, *rest])), h5py.Dataset):
                return f"{message}, but {example!r} has it: for one row from each, use {pattern!r}"
    there = ["/".join([*before, name]) for name in some_keys(node)]
    return f"{message}, which has {listing(there)}"


def _first_member(group: h5py.Group, name: str) -> str | None:
    member = group.get(name)
    if not isinstance(member, h5py.Group) or not len(member):
        return None
    return f"{name}/{next(iter(member))}"
