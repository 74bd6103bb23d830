"""AnnData's ``.h5ad`` files: sparse matrices, categorical and nullable columns, and genes.

Categories have been stored in three ways. Up to version 0.6, ``obs`` is one compound dataset whose
labels are in ``uns``. In 0.7 the codes refer to their labels in an attribute. Since 0.8 both are
in a group.
"""

import posixpath
import re
from dataclasses import replace
from typing import Any

import h5py

from easyloader.columns.base import whole
from easyloader.columns.masked import Masked
from easyloader.errors import DataFileError
from easyloader.storage.hdf5.conventions.base import (
    Meaning,
    Shared,
    Site,
    attribute,
    listed,
    text_attribute,
)
from easyloader.storage.hdf5.conventions.compressed import csc_rows, csr_rows

#: A dataset of codes either has this attribute, or has this name within a categorical group.
ATTRIBUTES, CODES = ("categories",), "codes"
_ENCODING = "encoding-type"
#: The matrices with a column for each gene. Group 1 is the prefix of their ``var``, such as "raw/".
_BY_GENE = re.compile(r"(raw[./])?X|layers/[^/]+")


def sparse_shape(group: h5py.Group, layout: str) -> tuple[int, int] | None:
    """The shape of the matrix, if this group is one in this layout: "csr" or "csc"."""
    encoding = text_attribute(group, _ENCODING) or text_attribute(group, "h5sparse_format")
    if encoding not in (layout, f"{layout}_matrix"):
        return None
    rows, width = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
    return int(rows), int(width)


def is_categorical(node: h5py.HLObject | None) -> bool:
    return isinstance(node, h5py.Group) and text_attribute(node, _ENCODING) == "categorical"


def meaning(site: Site) -> Meaning | None:
    found = _of_group(site) if site.is_group else _of_dataset(site)
    if site.has_peers and (found or not site.is_group) and (genes := _genes(site)) is not None:
        return replace(found or Meaning(), shared=(Shared("genes", genes),))
    return found


def _of_group(site: Site) -> Meaning | None:
    if shape := sparse_shape(site.node, "csr"):
        return Meaning("a CSR matrix, as dense rows", csr_rows(site, *shape))
    if shape := sparse_shape(site.node, "csc"):
        return Meaning("a CSC matrix, read whole, as dense rows", csc_rows(site, *shape))
    encoding = site.text(_ENCODING) or ""
    if encoding == "categorical":
        return replace(_coded(site.node["categories"]), rows=site.column(f"{site.key}/{CODES}"))
    if not encoding.startswith("nullable-"):
        return None
    values, mask = site.column(f"{site.key}/values"), site.column(f"{site.key}/mask")
    if len(values) != len(mask):
        raise DataFileError(f"{site.name} has {len(values)} values, but a mask of {len(mask)}")
    if site.raw or not whole(mask).any():
        return Meaning("nullable, with no value missing", values)
    return Meaning('nullable: a missing number is NaN, and missing text ""', Masked(values, mask))


def _of_dataset(site: Site) -> Meaning | None:
    parent, name = posixpath.split(site.key)
    if name == CODES and is_categorical(site.h5[parent or "/"]):
        return _coded(site.h5[parent or "/"]["categories"])
    if site.has("categories"):
        target = attribute(site.node, "categories")
        return _coded(site.h5[target]) if isinstance(target, h5py.Reference) else None
    if site.key not in ("obs", "var"):
        return None
    fields = [one for one in site.node.dtype.names or () if f"uns/{one}_categories" in site.h5]
    labels = {field: _values(site.h5[f"uns/{field}_categories"]) for field in fields}
    return Meaning(f"codes in {', '.join(labels)}", labels=labels) if labels else None


def _coded(categories: h5py.HLObject) -> Meaning:
    labels = _values(categories)
    return Meaning(f"codes for {len(labels)} labels", labels={"": labels})


def _values(node: Any) -> list[Any]:
    """Labels or names, which are themselves an encoded group if pandas held them as one."""
    if isinstance(node, h5py.Dataset):
        return listed(node[()])
    if CODES not in node:
        return _values(node["values"])
    labels = [*_values(node["categories"]), None]
    return [labels[code] for code in _values(node[CODES])]


def _genes(site: Site) -> list[Any] | None:
    match = _BY_GENE.fullmatch(site.key)
    var = match and site.h5.get(f"{match[1] or ''}var")
    if isinstance(var, h5py.Group) and (index := text_attribute(var, "_index")):
        return _values(var[index])
    if isinstance(var, h5py.Dataset) and var.dtype.names:
        return listed(var[var.dtype.names[0]])
    return None
