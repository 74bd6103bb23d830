"""Finding a key in a file, and saying what is there when it is not."""

from contextlib import suppress
from itertools import islice
from typing import Any

import h5py

from easyloader.errors import DataFileError, listing
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.members import member_names


def some_keys(group: h5py.Group) -> list[str]:
    """What a group has, with the ``*`` form where its members look like records."""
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
