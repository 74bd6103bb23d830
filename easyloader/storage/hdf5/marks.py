"""The HDF5 attributes by which ``convert`` says what stored values mean.

A marked dataset or group has the text attribute ``easyloader``, which is one of these:

``"encoded-images"``
    A group with two contiguous datasets. ``data`` (uint8) holds the image files one after another,
    and ``offsets`` (int64) has one entry more than there are images, so that image ``i`` is
    ``data[offsets[i]:offsets[i + 1]]``. If all decode to one size, because they have it or because
    ``--size`` was given, the attributes ``size`` (height, width) and ``fit`` say so; otherwise the
    rows are ragged. ``pixels.decode(image, size, fit)`` gives exactly what plain ``convert``
    stores, which is always RGB of 8 bits.

``"categorical"``
    A dataset of int64 codes. Code ``i`` stands for entry ``i`` of the attribute ``classes``, which
    holds distinct texts (variable-length UTF-8) or numbers, and -1 for a missing value. The
    ``labels`` of an image folder are marked in this way. Releases up to 2.2.0 wrote the same
    ``classes`` on ``labels`` but no ``easyloader`` attribute, and are recognised by those names.

``"times-with-gaps"``
    A dataset of int64 nanoseconds, or a group with a dataset for each row, in which
    :data:`MISSING_TIME` stands for a missing time. Times of which none is missing have no mark.
    Both kinds have the attribute ``unit``, which is ``"nanoseconds"``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import h5py
import numpy as np

MARK = "easyloader"
ENCODED_IMAGES, CATEGORICAL, TIMES_WITH_GAPS = "encoded-images", "categorical", "times-with-gaps"
#: The datasets in a group of encoded images.
DATA, OFFSETS = "data", "offsets"
MISSING_CODE = -1
#: The bits of NumPy's NaT.
MISSING_TIME = -(2**63)


class EncodedImages(NamedTuple):
    """The arguments of ``pixels.decode`` for the images of a group."""

    #: None if they differ in size.
    size: tuple[int, int] | None
    fit: str


def _has_mark(node: h5py.HLObject, mark: str) -> bool:
    found = node.attrs.get(MARK)
    return isinstance(found, str) and found == mark


def mark_encoded_images(group: h5py.Group, size: tuple[int, int] | None, fit: str) -> None:
    group.attrs[MARK] = ENCODED_IMAGES
    if size is not None:
        group.attrs["size"], group.attrs["fit"] = size, fit


def encoded_images(node: h5py.HLObject) -> EncodedImages | None:
    """How to decode a group's images; None if it is not marked as holding any."""
    if not _has_mark(node, ENCODED_IMAGES):
        return None
    if "size" not in node.attrs:
        return EncodedImages(None, "crop")
    height, width = map(int, node.attrs["size"])
    return EncodedImages((height, width), node.attrs["fit"])


def mark_categories(dataset: h5py.Dataset, labels: Sequence[Any]) -> None:
    dataset.attrs[MARK] = CATEGORICAL
    if all(isinstance(label, str) for label in labels):
        # A folder's name need not be UTF-8.
        texts = [label.encode("utf-8", "surrogateescape") for label in labels]
        dataset.attrs["classes"] = np.array(texts, h5py.string_dtype())
    else:
        dataset.attrs["classes"] = np.array(labels)


def categories(node: h5py.HLObject) -> list[Any] | None:
    """The label of each code; None if the node does not hold codes."""
    if not isinstance(node, h5py.Dataset) or "classes" not in node.attrs:
        return None
    labels = np.asarray(node.attrs["classes"])
    is_released_form = (
        node.name == "/labels"
        and (node.dtype, node.ndim) == (np.int64, 1)
        and (labels.dtype.kind, labels.ndim) == ("O", 1)
    )
    return labels.tolist() if is_released_form or _has_mark(node, CATEGORICAL) else None


def mark_missing_times(node: h5py.HLObject) -> None:
    node.attrs[MARK] = TIMES_WITH_GAPS


def has_missing_times(node: h5py.HLObject) -> bool:
    """Whether :data:`MISSING_TIME` stands for a missing time among the node's values."""
    return _has_mark(node, TIMES_WITH_GAPS)
