"""Applying the conventions to each member that a key with ``*`` stands for."""

import posixpath
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import h5py
import numpy as np

from easyloader.storage.hdf5.conventions import anndata, converted, netcdf
from easyloader.storage.hdf5.conventions.base import Meaning, Reader, Site
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.keys import find
from easyloader.storage.hdf5.members import Members, match

#: The attributes that can give a member a meaning.
_ATTRIBUTES = {
    name.encode() for convention in (converted, anndata, netcdf) for name in convention.ATTRIBUTES
}


class Run(NamedTuple):
    """Consecutive members with one meaning."""

    length: int
    first_path: str
    meaning: Meaning | None


def members_of(file: DataFile, key: str) -> Members:
    """The datasets that a key stands for, which for a categorical column are its codes."""

    def codes_inside(group: h5py.Group) -> str | None:
        return anndata.CODES if anndata.is_categorical(group) else None

    return Members(file, key, *match(file.h5(), key), codes_inside)


def opaque_as_bytes(members: Members) -> None:
    """Have opaque values read as uint8, so that those of different sizes are ragged rows."""
    members.forms = [
        (np.dtype(np.uint8), (*shape, dtype.itemsize))
        if dtype.kind == "V" and not dtype.names
        else (dtype, shape)
        for dtype, shape in members.forms
    ]


def member_meanings(reader: Reader, members: Members) -> Iterator[Run]:
    """The meaning of every member, in runs."""
    file, paths = members.file, members.paths
    if reader.raw:
        yield Run(len(paths), paths[0], None)
        return
    # Opening each member again is slow, so it is done only if one of them may have a meaning.
    may_have_meaning = not _ATTRIBUTES.isdisjoint(members.attributes) or any(
        path.endswith(f"/{anndata.CODES}") for path in paths
    )
    with file.naming_faults(f"key {members.key!r}"):
        for group, rows in groupby(range(len(paths)), lambda row: _numbering_group(paths[row])):
            first, *others = rows
            dtype, _ = members.forms[members.form_numbers[first]]
            times = converted.times(file.h5()[group], dtype) if group else None
            if times or not may_have_meaning:
                yield Run(1 + len(others), paths[first], times)
                continue
            for row in (first, *others):
                yield Run(1, paths[row], _meaning(reader, file, paths[row]))


def _numbering_group(path: str) -> str | None:
    """The group of a member that is named by a number. ``convert`` marks the group, not each."""
    return posixpath.dirname(path) if path.rpartition("/")[2].isdecimal() else None


def _meaning(reader: Reader, file: DataFile, path: str) -> Meaning | None:
    site = Site(reader, file, path, find(file, path), row_axis=None, is_member=True)
    return converted.meaning(site) or anndata.meaning(site) or netcdf.meaning(site)
