"""What the members mean that a key with ``*`` stands for."""

import posixpath

import numpy as np

from easyloader.storage.hdf5.conventions import anndata, converted, netcdf
from easyloader.storage.hdf5.conventions.base import Meaning, Reader, Site
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.keys import find
from easyloader.storage.hdf5.members import Members, match

_PROBED = 8


def members_of(file: DataFile, key: str) -> Members:
    """The datasets that a key stands for, which for a categorical column are its codes."""
    h5 = file.h5()
    paths, names = match(h5, key)

    def is_categorical(path: str) -> bool:
        return anndata.is_categorical(h5.get(path.encode("utf-8", "surrogateescape")))

    with file.naming_faults(f"key {key!r}"):
        # The first few, since a dataset beside the records is no record.
        if any(map(is_categorical, paths[:_PROBED])):
            records = [(path, is_categorical(path)) for path in paths]
            paths = [f"{path}/codes" if coded else path for path, coded in records]
    return Members(file, key, paths, names)


def opaque_as_bytes(members: Members) -> None:
    """Have opaque values read as uint8, so that those of different sizes are ragged rows."""
    members.forms = [
        (np.dtype(np.uint8), (*shape, dtype.itemsize))
        if dtype.kind == "V" and not dtype.names
        else (dtype, shape)
        for dtype, shape in members.forms
    ]


def member_meanings(reader: Reader, members: Members) -> list[tuple[int, str, Meaning | None]]:
    """Runs of members, each as its length, the path of its first member, and its meaning."""
    file, paths = members.file, members.paths
    if reader.raw:
        return [(len(paths), paths[0], None)]

    def meaning(path: str) -> Meaning | None:
        site = Site(reader, file, path, find(file, path), is_member=True)
        return converted.meaning(site) or anndata.meaning(site) or netcdf.meaning(site)

    with file.naming_faults(f"key {members.key!r}"):
        group = file.h5()[posixpath.dirname(paths[0])]
        if times := converted.times(group, members.forms[0][0]):
            return [(len(paths), paths[0], times)]
        # Opening every member a second time is slow, so it needs a reason.
        if "_NCProperties" not in file.h5().attrs and not (meaning(paths[0]) or meaning(paths[-1])):
            return [(len(paths), paths[0], None)]
        return [(1, path, meaning(path)) for path in paths]
