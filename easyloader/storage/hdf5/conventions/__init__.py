"""What the programs that write HDF5 files mean by the values that they store.

A convention is a module with a function ``meaning``. That takes a :class:`Site`, which is one key
of one file, and returns a :class:`Meaning`, or None if the convention does not apply. The first to
return one decides. A convention sees no other file: ``Source`` joins the files, unites their labels
and compares what they must share. A convention that changes no value has a function ``shared``
instead, which lists only that, and applies beside any other.

A convention runs for every key of every file, so it starts with a cheap test, such as whether the
key has some attribute. It never unpickles or evaluates what a file holds.
"""

from dataclasses import replace

from easyloader.storage.hdf5.conventions import (
    anndata,
    converted,
    enums,
    loom,
    matlab,
    netcdf,
    nwb,
    pytables,
    tenx,
)
from easyloader.storage.hdf5.conventions.base import Meaning, Site

_CONVENTIONS = (converted, anndata, tenx, nwb, matlab, netcdf, pytables)


def meaning_of(site: Site) -> Meaning | None:
    """What a key means, by the first convention that applies to it.

    Under ``raw`` only groups are interpreted, since a group has no rows of its own.
    """
    if site.raw and not site.is_group:
        return None
    meaning = next(filter(None, (convention.meaning(site) for convention in _CONVENTIONS)), None)
    if site.raw:
        return meaning and replace(meaning, labels={}, shared=())
    if site.has_peers and not site.is_group and (shared := loom.shared(site) + enums.shared(site)):
        meaning = meaning or Meaning()
        return replace(meaning, shared=(*meaning.shared, *shared))
    return meaning
