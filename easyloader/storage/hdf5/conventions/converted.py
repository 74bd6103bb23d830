"""The files that ``easyloader convert`` writes. ``marks`` describes their attributes."""

from dataclasses import dataclass

import h5py
import numpy as np

from easyloader.columns.base import Array, whole
from easyloader.columns.images import Images
from easyloader.storage.hdf5 import marks
from easyloader.storage.hdf5.conventions.base import Meaning, Site, text_attribute
from easyloader.storage.hdf5.conventions.compressed import spans

#: A key with none of these attributes has no meaning under this convention.
ATTRIBUTES = (marks.MARK, "classes", "unit")


@dataclass(frozen=True)
class _Nanoseconds:
    """A decoder from int64 to times. A missing one is stored with the bits of NaT already."""

    dtype = np.dtype("M8[ns]")

    def __call__(self, stored: Array, out: Array) -> None:
        out.view(np.int64)[...] = stored


def meaning(site: Site) -> Meaning | None:
    if not site.has(*ATTRIBUTES):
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
    """The meaning of a dataset of times, or of a group that has such a dataset for each row.

    Times of which none is missing are decoded too, so that they can be joined to a file with gaps.
    """
    if dtype != np.int64:
        return None
    if marks.has_missing_times(node):
        return Meaning("times with gaps, which a float dtype makes NaN", decoder=_Nanoseconds())
    is_time = text_attribute(node, "unit") == "nanoseconds"
    return Meaning(decoder=_Nanoseconds()) if is_time else None
