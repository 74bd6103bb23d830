"""Another HDF5 file, copied with its rows stored whole and its records folded into columns."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from easyloader.columns.base import Array, Column, Spec, objects
from easyloader.columns.converted import each_item
from easyloader.convert.writer import Writer
from easyloader.errors import DataFileError
from easyloader.storage.hdf5.members import member_names
from easyloader.storage.hdf5.paths import natural_order, numbered_alike
from easyloader.storage.hdf5.source import Source, csr_shape
from easyloader.storage.ledger import DEFAULT_BUDGET

_BLOCK_BYTES = 1 << 24
DEEPEST_GROUP = 64
#: Fewer groups than this are records only if they are numbered or hold single values.
_SURELY_RECORDS = 16
_SPLIT_NAME = re.compile(r"(train|test|val|dev|fold)", re.IGNORECASE)

#: The attributes of a record and of each dataset in it, by path within the record.
Outline = dict[str, dict[str, Any]]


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


def _as_stored(value: Any) -> Any:
    """Text as the bytes that h5py decoded it from, which need not be UTF-8."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return each_item(_as_stored, value)
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value


def _has_references(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return any(_has_references(dtype[name].base) for name in dtype.names)
    inner = h5py.check_vlen_dtype(dtype)
    return h5py.check_ref_dtype(dtype) is not None or (
        isinstance(inner, np.dtype) and _has_references(inner)
    )


def _has_numpy_type(dataset: h5py.Dataset) -> bool:
    try:
        return dataset.dtype is not None
    except (TypeError, ValueError):
        return False


class _Repacking:
    def __init__(self, source: Source, writer: Writer) -> None:
        self._source, self._writer, self._h5 = source, writer, source.files[0].h5()
        #: Where each object went, so that a second link to it stays a link.
        self._copies: dict[Any, str] = {}
        #: References can be written only once what they point to exists.
        self._referring: list[tuple[Any, str, str | None]] = []

    def run(self) -> None:
        self._group(self._h5, "")
        for node, path, attribute in self._referring:
            target = self._writer.file[path]
            if attribute is None:
                target[...] = self._repointed(node[...])
            else:
                dtype = node.attrs.get_id(attribute).dtype
                target.attrs.create(attribute, self._repointed(node.attrs[attribute]), dtype=dtype)

    def _repointed(self, value: Any) -> Any:
        if isinstance(value, h5py.Reference) and value:
            path = self._copies.get(self._h5[value].id)
            if path is None or isinstance(value, h5py.RegionReference):
                raise ValueError(f"a reference to {self._h5[value].name!r} cannot be carried over")
            return self._writer.file[path].ref
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            value = value.copy()
            for name in value.dtype.names or ():
                value[name] = self._repointed(value[name])
            if not value.dtype.names:
                value[...] = each_item(self._repointed, value)
        return value

    def _attributes(self, node: Any, path: str) -> None:
        self._copies[node.id] = path
        for name in node.attrs:
            dtype = node.attrs.get_id(name).dtype
            if _has_references(dtype):
                self._referring.append((node, path, name))
            else:
                self._writer.file[path].attrs.create(
                    name, _as_stored(node.attrs[name]), dtype=dtype
                )

    def _group(self, group: h5py.Group, path: str) -> None:
        if path.count("/") > DEEPEST_GROUP:
            raise ValueError(f"groups are nested deeper than the limit of {DEEPEST_GROUP}")
        target = self._writer.file.require_group(path or "/")
        self._attributes(group, path or "/")
        names = natural_order(member_names(group.id))
        folded = set(self._fold(group, path, names))
        for name in (name for name in names if name not in folded):
            link, node, inner = group.get(name, getlink=True), group.get(name), f"{path}/{name}"
            if isinstance(link, h5py.SoftLink) and not folded and group.file == self._h5:
                target[name] = link
            elif node is None:
                target[name] = link
                self._writer.notes.append(f"{inner!r} links to something that is missing")
            elif node.id in self._copies:
                target[name] = self._writer.file[self._copies[node.id]]
            elif isinstance(node, h5py.Group):
                self._group(node, inner)
            else:
                self._dataset(node, inner)
        if shape := csr_shape(group):  # A loader names the matrix, not its parts.
            for name in names:
                self._writer.rows.pop(f"{path}/{name}".lstrip("/"), None)
            self._writer.rows[path.lstrip("/")] = shape[0]

    def _dataset(self, node: Any, path: str) -> None:
        file = self._writer.file
        if isinstance(node, h5py.Datatype):
            file[path] = node.dtype
        elif not _has_numpy_type(node):
            file.copy(node, path, without_attrs=True)
        elif _has_references(node.dtype):
            file.create_dataset(path, node.shape, node.dtype)
            self._referring.append((node, path, None))
        elif not node.shape:
            file.copy(node, path, without_attrs=True)
        else:
            self._write(path, self._source.stored(path))
        self._attributes(node, path)

    def _write(self, path: str, column: Column) -> Any:
        def blocks() -> Iterator[Array]:
            step = max(1, _BLOCK_BYTES // column.row_bytes)
            for start in range(0, len(column), step):
                self._writer.progress(f"copying {path}", start, len(column))
                yield column.take(np.arange(start, min(start + step, len(column))))

        return self._writer.write(path.lstrip("/"), len(column), column.spec, blocks())

    def _fold(self, group: h5py.Group, path: str, names: list[str]) -> list[str]:
        """Write a group's records as one dataset for each of their keys; give those folded."""
        records = [name for name in names if isinstance(group.get(name), h5py.Group)]
        records = numbered_alike(records) or records
        if not _look_like_records(group, records):
            return []
        plan = self._plan(group, path, records)
        if plan is None or {key.split("/")[0] for key in plan} & (set(names) - set(records)):
            self._writer.notes.append(
                f"the groups in {path or '/'!r} are not alike enough to be folded"
            )
            return []
        for key, (rows, shared) in plan.items():
            if isinstance(rows, Column):
                node = self._write(f"{path}/{key}", rows)
            else:
                form = Spec.plain(rows.dtype, rows.shape[1:])
                node = self._writer.write(f"{path}/{key}".lstrip("/"), len(rows), form, [rows])
            node.attrs.update(shared)
        return records

    def _plan(self, group: h5py.Group, path: str, records: list[str]) -> dict[str, Any] | None:
        """For each new dataset, its rows and its attributes; None if something would be lost."""
        first = _outline(group[records[0]])
        if first is None:
            return None
        values: dict[tuple[str, str], list[Any]] = {
            (key, name): [] for key in first for name in first[key]
        }
        for number, record in enumerate(records):
            self._writer.progress("reading records", number, len(records))
            outline = _outline(group[record])
            if (
                outline is None
                or outline.keys() != first.keys()
                or any(outline[key].keys() != first[key].keys() for key in first)
            ):
                return None
            for (key, name), found in values.items():
                found.append(outline[key][name])
        try:
            plan: dict[str, Any] = {
                key: (
                    self._source.members(key, [f"{path}/{record}/{key}" for record in records]),
                    {},
                )
                for key in filter(None, first)
            }
        except ValueError:
            return None
        if any(_has_references(column.spec.dtype) for column, _ in plan.values()):
            return None
        added = {"ids": _attribute_column(records)}
        for (key, name), found in values.items():
            rows = _attribute_column(found)
            if key and rows is not None and (rows == rows[0]).all():
                plan[key][1][name] = found[0]
            else:
                added[f"attrs/{key}.{name}" if key else f"attrs/{name}"] = rows
        taken = {key.split("/")[0] for key in plan}
        if any(rows is None or key.split("/")[0] in taken for key, rows in added.items()):
            return None
        return plan | {key: (rows, {}) for key, rows in added.items()}


def repack(path: Path, writer: Writer) -> None:
    with closing(Source(path, None, DEFAULT_BUDGET)) as source:
        try:
            _Repacking(source, writer).run()
        except (KeyError, TypeError, RuntimeError) as error:
            raise DataFileError(f"{path} cannot be repacked: {error}") from error
