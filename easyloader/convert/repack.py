"""Another HDF5 file, copied with its rows stored whole and its records folded into columns."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from easyloader.columns.base import Array, Column
from easyloader.columns.converted import each_item
from easyloader.convert import foreign
from easyloader.convert.records import NotFoldable, plan_columns, records_in
from easyloader.convert.writer import Writer
from easyloader.errors import DataFileError
from easyloader.storage.hdf5 import marks
from easyloader.storage.hdf5.members import member_names
from easyloader.storage.hdf5.paths import natural_order
from easyloader.storage.hdf5.source import Source, csr_shape
from easyloader.storage.ledger import DEFAULT_BUDGET
from easyloader.tree import leaves

_BLOCK_BYTES = 1 << 24
DEEPEST_GROUP = 64


class _Repacking:
    def __init__(self, source: Source, writer: Writer) -> None:
        self._source, self._writer, self._h5 = source, writer, source.files[0].h5()
        self._is_foreign = foreign.has_own_library(self._h5)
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
            if foreign.has_references(node.attrs.get_id(name).get_type()):
                self._referring.append((node, path, name))
            else:
                foreign.copy_attribute(node, self._writer.file[path], name)

    def _group(self, group: h5py.Group, path: str) -> None:
        if path.count("/") > DEEPEST_GROUP:
            raise ValueError(f"groups are nested deeper than the limit of {DEEPEST_GROUP}")
        file = self._writer.file
        target = file.create_group(path, foreign.tracks_order(group)) if path else file
        self._attributes(group, path or "/")
        names = natural_order(member_names(group.id))
        if self._is_foreign:
            names = list(group)  # In the order of creation, by which netCDF numbers its variables.
        records = [] if self._is_foreign else records_in(group, names)
        folded = set(records) if records and self._fold(group, path, names, records) else set()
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
        if records and not folded:
            self._name_by_pattern(path, records)
        elif shape := csr_shape(group):
            self._name_as_one(path, names, shape[0])
        elif marks.encoded_images(group):
            self._name_as_one(path, names, len(group[marks.OFFSETS]) - 1)

    def _name_as_one(self, path: str, parts: list[str], rows: int, key: str = "") -> None:
        """Have the loader name a group, or some other key, and not the group's parts."""
        for name in parts:
            self._writer.rows.pop(f"{path}/{name}".lstrip("/"), None)
        self._writer.rows[key or path.lstrip("/")] = rows

    def _name_by_pattern(self, path: str, records: list[str]) -> None:
        """Have the loader name the keys of unfolded records as ``*/x``, where it can read those."""
        for name in self._h5[f"{path}/{records[0]}"]:
            pattern = f"{path}/*/{name}".lstrip("/")
            with suppress(ValueError):
                if len(next(leaves(self._source.field(pattern)))) == len(records):
                    parts = [f"{record}/{name}" for record in records]
                    self._name_as_one(path, parts, len(records), pattern)

    def _dataset(self, node: Any, path: str) -> None:
        file, key = self._writer.file, path.lstrip("/")
        if isinstance(node, h5py.Datatype):
            file.copy(node, path, without_attrs=True)
        elif foreign.has_references(node.id.get_type()):
            file.create_dataset(path, node.shape, node.dtype)
            self._referring.append((node, path, None))
        elif not node.shape or not foreign.has_numpy_type(node):
            file.copy(node, path, without_attrs=True)
        elif not self._is_foreign:
            self._write(path, self._source.stored(path))
        else:
            is_data = foreign.is_data(node)
            if is_data and foreign.survives_numpy(node):
                copy = self._writer.create(key, node.shape, node.dtype, **foreign.options_of(node))
                self._writer.fill(copy, self._blocks(path, self._source.stored(path)))
            else:
                file.copy(node, path, without_attrs=True)
                if is_data and node.chunks:
                    self._writer.notes.append(f"{key!r} is copied as it is, to keep its type")
            if is_data:
                self._writer.rows[key] = len(node)
        self._attributes(node, path)

    def _blocks(self, path: str, column: Column) -> Iterator[Array]:
        step = max(1, _BLOCK_BYTES // column.row_bytes)
        for start in range(0, len(column), step):
            self._writer.progress(f"copying {path}", start, len(column))
            yield column.take(np.arange(start, min(start + step, len(column))))

    def _write(self, path: str, column: Column) -> Any:
        key, blocks = path.lstrip("/"), self._blocks(path, column)
        return self._writer.write(key, len(column), column.spec, blocks, column.row_bytes)

    def _fold(self, group: h5py.Group, path: str, names: list[str], records: list[str]) -> bool:
        """Write a group's records as one dataset for each of their keys, if nothing is lost."""
        try:
            plan = plan_columns(self._source, group, path, records, self._writer.progress)
            if {key.split("/")[0] for key in plan} & (set(names) - set(records)):
                raise NotFoldable
        except NotFoldable as reason:
            self._writer.notes.append(f"the groups in {path or '/'!r} {reason}")
            return False
        for key, (rows, shared) in plan.items():
            if isinstance(rows, Column):
                node = self._write(f"{path}/{key}", rows)
            else:
                node = self._writer.write_array(f"{path}/{key}".lstrip("/"), rows)
            node.attrs.update(shared)
        return True


def repack(path: Path, writer: Writer) -> None:
    with closing(Source(path, None, DEFAULT_BUDGET)) as source:
        try:
            _Repacking(source, writer).run()
        except (KeyError, TypeError, RuntimeError) as error:
            raise DataFileError(f"{path} cannot be repacked: {error}") from error
