"""What the members mean that a key with ``*`` stands for."""

import posixpath

import numpy as np

from easyloader.columns.piecewise import Decoder
from easyloader.storage.hdf5.conventions import converted, netcdf
from easyloader.storage.hdf5.conventions.base import Reader, Site
from easyloader.storage.hdf5.keys import find
from easyloader.storage.hdf5.members import Members


def opaque_as_bytes(members: Members) -> None:
    """Have opaque values read as uint8, so that those of different sizes are ragged rows."""
    members.forms = [
        (np.dtype(np.uint8), (*shape, dtype.itemsize))
        if dtype.kind == "V" and not dtype.names
        else (dtype, shape)
        for dtype, shape in members.forms
    ]


def member_decoders(reader: Reader, members: Members) -> list[tuple[int, Decoder | None]]:
    """Runs of members, each as its length and its decoder."""
    file, paths = members.file, members.paths
    if reader.raw:
        return [(len(paths), None)]

    def site(path: str) -> Site:
        return Site(reader, file, path, find(file, path))

    with file.naming_faults(f"key {members.key!r}"):
        group = file.h5()[posixpath.dirname(paths[0])]
        if times := converted.times(group, members.forms[0][0]):
            return [(len(paths), times.decoder)]
        # Opening every member a second time is slow, so it needs a reason.
        if "_NCProperties" not in file.h5().attrs and not netcdf.meaning(site(paths[0])):
            return [(len(paths), None)]
        meanings = (netcdf.meaning(site(path)) for path in paths)
        return [(1, meaning.decoder if meaning else None) for meaning in meanings]
