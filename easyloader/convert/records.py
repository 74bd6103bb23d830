"""Recognising groups that are records, and planning one dataset for each of their keys."""

import re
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

#: The attributes of a record and of each dataset in it, by path within the record.
Outline = dict[str, dict[str, Any]]


class NotFoldable(Exception):
    """Folding would lose something. The message says what, as a sentence about the records."""

    def __init__(self, reason: str = "are not alike enough to be folded") -> None:
        super().__init__(reason)


def _outline(record: h5py.Group) -> Outline | None:
    """None if it holds anything but datasets and groups of them, at a modest depth."""
    outline: Outline = {"": dict(record.attrs)}
    groups = [("", record)]
    while groups:
        prefix, group = groups.pop()
        for name in member_names(group.id):
            node = group.get(name)
            if isinstance(node, h5py.Dataset) and "*" not in name:
                outline[prefix + name] = dict(node.attrs) if h5py.h5a.get_num_attrs(node.id) else {}
            elif (
                isinstance(node, h5py.Group)
                and len(node)
                and not node.attrs
                and prefix.count("/") < 4
            ):
                groups.append((f"{prefix}{name}/", node))
            else:
                return None
    return outline


def _look_like_records(group: h5py.Group, names: list[str]) -> bool:
    if len(names) < 2 or "encoding-type" in group[names[0]].attrs:
        return False
    if len(names) >= _SURELY_RECORDS:
        return True
    numbered = bool(numbered_alike(names))
    has_scalar = any(getattr(node, "shape", None) == () for node in group[names[0]].values())
    return (numbered or has_scalar) and not any(map(_SPLIT_NAME.match, names))


def _attribute_column(values: list[Any]) -> Array | None:
    if all(isinstance(value, str | bytes) for value in values):
        return objects(values, (len(values),)).astype(h5py.string_dtype())
    arrays = list(map(np.asarray, values))
    alike = len({(array.dtype, array.shape) for array in arrays}) == 1
    return np.stack(arrays) if alike and not arrays[0].dtype.hasobject else None


def _all_same(rows: Array | None) -> bool:
    """NaN, which is a common fill value, counts as equal to itself."""
    if rows is None:
        return False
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


def _require_same_decoding(
    source: Source,
    group: h5py.Group,
    records: list[str],
    key: str,
    rows: Column,
    differing: list[str],
) -> None:
    """One dataset has one type and one set of attributes, and ragged rows are not decoded."""
    deciding = records if differing else records[:1]
    if not any(_is_decoded(source, group[f"{record}/{key}"]) for record in deciding):
        return
    if differing:
        cause = listing(differing)
    elif rows.spec.kind is Kind.RAGGED:
        cause = "shape"
    elif len({group[f"{record}/{key}"].dtype for record in records}) > 1:
        cause = "type"
    else:
        return
    raise NotFoldable(
        f"are not folded, since {key!r} is decoded by its attributes and differs in {cause}"
    )


def records_in(group: h5py.Group, names: list[str]) -> list[str]:
    """Those of a group's members that are records, if it has any."""
    groups = [name for name in names if isinstance(group.get(name), h5py.Group)]
    groups = numbered_alike(groups) or groups
    return groups if _look_like_records(group, groups) else []


def plan_columns(
    source: Source, group: h5py.Group, path: str, records: list[str], progress: Progress
) -> dict[str, Any]:
    """For each new dataset, its rows and its attributes."""
    first = _outline(group[records[0]])
    if first is None:
        raise NotFoldable
    if _is_decoded(source, group[records[0]]):
        raise NotFoldable("are not folded, since each is decoded as a whole")
    values: dict[tuple[str, str], list[Any]] = {
        (key, name): [] for key in first for name in first[key]
    }
    for number, record in enumerate(records):
        progress("reading records", number, len(records))
        outline = _outline(group[record])
        if (
            outline is None
            or outline.keys() != first.keys()
            or any(outline[key].keys() != first[key].keys() for key in first)
        ):
            raise NotFoldable
        for (key, name), found in values.items():
            found.append(outline[key][name])
    try:
        plan: dict[str, Any] = {
            key: (
                source.members(key, [f"{path}/{record}/{key}" for record in records]),
                {},
            )
            for key in filter(None, first)
        }
    except ValueError:
        raise NotFoldable from None
    if any(has_references(group[records[0]][key].id.get_type()) for key in plan):
        raise NotFoldable
    added = {"ids": _attribute_column(records)}
    for (key, name), found in values.items():
        rows = _attribute_column(found)
        if key and _all_same(rows):
            plan[key][1][name] = found[0]
        else:
            added[f"attrs/{key}.{name}" if key else f"attrs/{name}"] = rows
    for key, (column, shared) in plan.items():
        if first[key]:
            differing = [name for name in first[key] if name not in shared]
            _require_same_decoding(source, group, records, key, column, differing)
    taken = {key.split("/")[0] for key in plan}
    if any(rows is None or key.split("/")[0] in taken for key, rows in added.items()):
        raise NotFoldable
    return plan | {key: (rows, {}) for key, rows in added.items()}
