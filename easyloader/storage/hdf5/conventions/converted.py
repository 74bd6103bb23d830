"""The files that ``easyloader convert`` writes. ``marks`` describes their attributes."""

from dataclasses import dataclass

import h5py
import numpy as np

from easyloader.columns.base import Array, whole
from easyloader.columns.images import Images
from easyloader.storage.hdf5 import marks
from easyloader.storage.hdf5.conventions.base import Meaning, Site, text_attribute
from easyloader.storage.hdf5.conventions.compressed import spans


@dataclass(frozen=True)
class _Nanoseconds:
    """The mark for a missing time has the bits of NaT, so the numbers need only a new type."""

    dtype = np.dtype("M8[ns]")

    def __call__(self, stored: Array, out: Array) -> None:
        out.view(np.int64)[...] = stored


def meaning(site: Site) -> Meaning | None:
    if not site.has(marks.MARK, "classes", "unit"):
        return None
    if (images := marks.encoded_images(site.node)) is not None:
        data, offsets = (site.column(f"{site.key}/{part}") for part in (marks.DATA, marks.OFFSETS))
        files = spans(data, whole(offsets), site.name)
        rows = files if site.raw else Images(files, images.size, images.fit)
        return Meaning("image files, decoded to RGB pixels", rows)
    if (labels := marks.categories(site.node)) is not None:
        return Meaning(f"codes for {len(labels)} labels", labels={"": labels})
    return None if site.is_group else times(site.node, site.node.dtype)


def times(node: h5py.HLObject, dtype: np.dtype[np.generic]) -> Meaning | None:
    """For a dataset, or for a group that has a dataset for each row.

    Times without gaps count too, so that they can be joined to a file that has gaps.
    """
    if dtype != np.int64:
        return None
    if marks.has_missing_times(node):
        return Meaning("times with gaps, which a float dtype makes NaN", decoder=_Nanoseconds())
    is_time = text_attribute(node, "unit") == "nanoseconds"
    return Meaning(decoder=_Nanoseconds()) if is_time else None
