"""Recognising groups that are records, and planning one dataset for each of their keys."""

import re
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from easyloader.columns.base import Array, Column, Kind, objects
from easyloader.convert.foreign import has_references
from easyloader.convert.writer import Progress
from easyloader.errors import listing
from easyloader.storage.hdf5.conventions import converted, meaning_of
from easyloader.storage.hdf5.conventions.base import Site
from easyloader.storage.hdf5.members import member_names
from easyloader.storage.hdf5.paths import numbered_alike
from easyloader.storage.hdf5.source import Source

#: Fewer groups than this are records only if they are numbered or hold single values.
_SURELY_RECORDS = 16
_SPLIT_NAME = re.compile(r"(train|test|val|dev|fold)", re.IGNORECASE)


class NotFoldable(Exception):
    """Folding would lose something. The message says what, as a sentence about the records."""

    def __init__(self, reason: str = "are not alike enough to be folded") -> None:
        super().__init__(reason)


def _outline(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each dataset of a record with its attributes. A record holds only these, in bare groups."""
    for name in member_names(group.id):
        node = group.get(name)
        if isinstance(node, h5py.Dataset) and "*" not in name:
            yield prefix + name, dict(node.attrs) if h5py.h5a.get_num_attrs(node.id) else {}
        elif (
            isinstance(node, h5py.Group) and len(node) and not node.attrs and prefix.count("/") < 4
        ):
            yield from _outline(node, f"{prefix}{name}/")
        else:
            raise NotFoldable


def records_in(group: h5py.Group, names: list[str]) -> list[str]:
    """Those of a group's members that are records, if it has any."""
    groups = [name for name in names if isinstance(group.get(name), h5py.Group)]
    groups = (numbered := numbered_alike(groups)) or groups
    if len(groups) < 2 or "encoding-type" in group[groups[0]].attrs:
        return []
    has_scalar = any(getattr(node, "shape", None) == () for node in group[groups[0]].values())
    are_likely = (numbered or has_scalar) and not any(map(_SPLIT_NAME.match, groups))
    return groups if are_likely or len(groups) >= _SURELY_RECORDS else []


def _attribute_column(values: list[Any]) -> Array:
    if all(isinstance(value, str | bytes) for value in values):
        return objects(values, (len(values),)).astype(h5py.string_dtype())
    arrays = list(map(np.asarray, values))
    if len({(array.dtype, array.shape) for array in arrays}) > 1 or arrays[0].dtype.hasobject:
        raise NotFoldable
    return np.stack(arrays)


def _all_same(rows: Array) -> bool:
    """NaN, which is a common fill value, counts as equal to itself."""
    return bool(((rows == rows[0]) | ((rows != rows) & (rows[0] != rows[0]))).all())


def _is_decoded(source: Source, node: h5py.Dataset | h5py.Group) -> bool:
    """Whether the loader gives it a meaning beyond its stored values."""
    is_group = isinstance(node, h5py.Group)
    if is_group and converted.times(node, np.dtype(np.int64)):
        return True
    try:
        site = Site(source, source.files[0], node.name, node if is_group else node.id)
        return meaning_of(site) is not None
    except ValueError:  # It has a meaning, though a faulty one.
        return True


def _difference(source: Source, paths: list[str], rows: Column, differing: list[str]) -> str | None:
    """What would change in meaning if these datasets had one type and one set of attributes."""
    if "units" in differing:
        return "'units'"
    h5 = source.files[0].h5()
    if not any(_is_decoded(source, h5[path]) for path in (paths if differing else paths[:1])):
        return None
    if differing or rows.spec.kind is Kind.RAGGED:  # Ragged rows are not decoded.
        return listing(differing) if differing else "shape"
    return "type" if len({h5[path].dtype for path in paths}) > 1 else None


def plan_columns(
    source: Source, group: h5py.Group, path: str, records: list[str], progress: Progress
) -> dict[str, tuple[Column | Array, dict[str, Any]]]:
    """For each new dataset, its rows and its attributes."""
    first = group[records[0]]
    if _is_decoded(source, first):
        raise NotFoldable("are not folded, since each is decoded as a whole")
    #: Each record's value of each attribute of each key. The key "" is the record itself.
    values: dict[str, dict[str, list[Any]]] = {}
    for done, record in enumerate(records):
        progress("reading records", done, len(records))
        outline = {"": dict(group[record].attrs), **dict(_outline(group[record]))}
        values = values or {key: {name: [] for name in outline[key]} for key in outline}
        if outline.keys() != values.keys() or any(
            outline[key].keys() != values[key].keys() for key in values
        ):
            raise NotFoldable(
                f"are not folded, since {record!r} and {records[0]!r} differ in their keys or in "
                "the names of attributes"
            )
        for key, attributes in outline.items():
            for name, value in attributes.items():
                values[key][name].append(value)
    added = {"ids": _attribute_column(records)}
    added |= {f"attrs/{name}": _attribute_column(found) for name, found in values.pop("").items()}
    plan: dict[str, Any] = {}
    for key, attributes in values.items():
        paths = [f"{path}/{record}/{key}" for record in records]
        try:
            rows = source.members(key, paths)
        except ValueError:
            raise NotFoldable from None
        columns = {name: _attribute_column(found) for name, found in attributes.items()}
        differing = [name for name, column in columns.items() if not _all_same(column)]
        if attributes and (cause := _difference(source, paths, rows, differing)):
            raise NotFoldable(f"are not folded, since the meaning of {key!r} differs in {cause}")
        added |= {f"attrs/{key}.{name}": columns[name] for name in differing}
        plan[key] = rows, {name: attributes[name][0] for name in columns if name not in differing}
    clashes = {key.split("/")[0] for key in plan} & {key.split("/")[0] for key in added}
    if clashes or any(has_references(first[key].id.get_type()) for key in plan):
        raise NotFoldable
    return plan | {key: (rows, {}) for key, rows in added.items()}
