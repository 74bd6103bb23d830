"""What an HDF5 file holds, how each key would be read, and what would make that faster."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, TypedDict

import h5py

from easyloader.columns.sparse import SparseRows
from easyloader.storage.grains import Fit
from easyloader.storage.hdf5.conventions import meaning_of, netcdf
from easyloader.storage.hdf5.conventions.base import Site
from easyloader.storage.hdf5.conventions.compressed import MATRIX_PARTS
from easyloader.storage.hdf5.keys import open_h5
from easyloader.storage.hdf5.layout import filters_of
from easyloader.storage.hdf5.members import member_names
from easyloader.storage.hdf5.paths import PathLike, natural_order, numbered_alike
from easyloader.storage.hdf5.source import Source
from easyloader.storage.ledger import DEFAULT_BUDGET
from easyloader.storage.remote import is_url
from easyloader.tree import leaves

#: A group is summarised from this many members that look alike, or this many of any kind.
_MANY_RECORDS, _MANY_MEMBERS = 20, 1000
_MOST_KEYS, _DEEPEST = 2000, 32
_TOO_MANY_KEYS = f"only the first {_MOST_KEYS} keys are listed"
_LARGE_CHUNK, _TINY_CHUNK = 4 << 20, 4 << 10
_REPACK = "repack it with `easyloader convert`"
_REPACK_A_COPY = "download it and repack the local copy with `easyloader convert`"


class KeyReport(TypedDict):
    """One key. With ``*``, the shape starts with the number of members, and sizes are estimates."""

    key: str
    shape: list[int | None] | None
    dtype: str | None
    chunks: list[int] | None
    compression: str | None
    nbytes: int
    stored_bytes: int
    direct: bool
    #: "mapped", "chunked", "members", "h5py", or "none" if it cannot be loaded.
    read_path: str
    reason: str
    #: How its values are decoded; None if they are given as stored.
    decoded: str | None
    auto_grain: int | None
    advice: list[str]


class Inspection(TypedDict):
    """What :func:`inspect_h5` returns."""

    path: str
    size: int
    keys: list[KeyReport]
    notes: list[str]


def _records(group: h5py.Group, names: list[str]) -> list[str]:
    """The members of a large group that are reported together, as one key with ``*``."""

    def is_record(name: str) -> bool:
        member = group.get(name)
        return isinstance(member, h5py.Group) and "encoding-type" not in member.attrs

    alike = numbered_alike(names)
    if len(alike or names) > _MANY_MEMBERS:
        return alike or names
    records = [name for name in alike or names if name.isdecimal() or is_record(name)]
    return records if len(records) > _MANY_RECORDS else []


def _type_name(dataset: h5py.Dataset) -> str | None:
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):
        return None
    if h5py.check_string_dtype(dtype):
        return "text" if dtype.hasobject else f"text[{dtype.itemsize}]"
    if dtype.names:
        return f"compound({', '.join(dtype.names)})"
    inner = h5py.check_vlen_dtype(dtype)
    return str(dtype) if inner is None else f"ragged {inner}"


def _blank(key: str, reason: str = "") -> KeyReport:
    return {
        "key": key, "shape": None, "dtype": None, "chunks": None, "compression": None, "nbytes": 0,
        "stored_bytes": 0, "direct": False, "read_path": "none", "reason": reason,
        "decoded": None, "auto_grain": None, "advice": [],
    }  # fmt: skip


def _described(key: str, dataset: h5py.Dataset) -> KeyReport:
    return _blank(key) | {
        "shape": None if dataset.shape is None else list(dataset.shape),
        "dtype": _type_name(dataset),
        "chunks": dataset.chunks and list(dataset.chunks),
        "compression": " + ".join(map(str, filters_of(dataset))) or None,
        "nbytes": (dataset.size or 0) * dataset.id.get_type().get_size(),
        "stored_bytes": dataset.id.get_storage_size(),
    }


def _advice(report: KeyReport, dataset: h5py.Dataset, repack: str) -> Iterator[str]:
    if (
        report["read_path"] == "h5py"
        and report["nbytes"] >= _LARGE_CHUNK
        and not dataset.dtype.hasobject
    ):
        yield f"only h5py reads it, on one core; {repack}"
    if not dataset.chunks or report["read_path"] == "mapped" or not dataset.size:
        return
    band_bytes = min(dataset.chunks[0], len(dataset)) * report["nbytes"] // len(dataset)
    if report["nbytes"] > DEFAULT_BUDGET:
        yield 'decoded, it exceeds the default memory_budget; raise that or use grain_size="auto"'
    if dataset.chunks[1:] != dataset.shape[1:]:
        yield f"its chunks cut across rows, so one row decodes {band_bytes:,} bytes; {repack}"
    elif band_bytes > _LARGE_CHUNK:
        yield f"its chunks are large, so few fit in a shuffle window; {repack}"
    elif band_bytes < _TINY_CHUNK and math.ceil(len(dataset) / dataset.chunks[0]) > 1000:
        yield f"its chunks are tiny, so their overhead sets the pace; {repack}"


class _Walk:
    """Visits a file's groups, and collects a report for each key."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._repack = _REPACK_A_COPY if is_url(source.files[0].path) else _REPACK
        self._seen: set[Any] = set()
        self.keys: list[KeyReport] = []
        self.notes: list[str] = []

    def group(self, group: h5py.Group, prefix: str, counts: list[int]) -> None:
        """Report a group's members. ``counts`` has the count for each ``*`` in the prefix."""
        if group.id in self._seen or prefix.count("/") > _DEEPEST:
            self.notes.append(
                f"{prefix!r} is not listed: it is a link to a group above, or too deep"
            )
            return
        self._seen.add(group.id)
        names = member_names(group.id)
        records = _records(group, names) if len(names) > _MANY_RECORDS else []
        if records:
            stem = re.split(r"\d", records[0])[0]
            needs_stem = len(records) < len(names) and all(x.startswith(stem) for x in records)
            key = f"{prefix}{stem}*" if needs_stem else f"{prefix}*"
            self.notes.append(f"{key!r} stands for {len(records):,} members, judged by the first")
            self._member(group, records[0], key, [*counts, len(records)])
        for name in natural_order(set(names).difference(records)):
            if len(self.keys) >= _MOST_KEYS:
                if _TOO_MANY_KEYS not in self.notes:
                    self.notes.append(_TOO_MANY_KEYS)
                return
            self._member(group, name, prefix + name, counts)

    def _member(self, group: h5py.Group, name: str, key: str, counts: list[int]) -> None:
        node = group.get(name)
        if node is None:
            self.keys.append(_blank(key, "it links to something that is missing"))
        elif isinstance(node, h5py.Dataset):
            self.keys.append(
                self._of_members(key, node, math.prod(counts))
                if counts
                else self._loaded(key, node)
            )
        elif isinstance(node, h5py.Group) and (counts or not self._assembled(key, node)):
            self.group(node, f"{key}/", counts)

    def _assembled(self, key: str, group: h5py.Group) -> bool:
        """Report a group that loads as one key, such as a sparse matrix. False for any other."""
        try:
            site = Site(self._source, self._source.files[0], key, group)
            meaning = meaning_of(site)
        except (OSError, ValueError, KeyError, ImportError) as error:
            self.keys.append(_blank(key, self._reason(key, error)))
            return True
        if meaning is None or meaning.rows is None or site.main_key is None:
            return False
        rows, report = meaning.rows, self._loaded(key, site.h5[site.main_key])
        kind = "sparse " if isinstance(rows, SparseRows) else ""
        shape = [len(rows), *rows.spec.shape, *rows.spec.item_shape]
        self.keys.append(report | {"shape": shape, "dtype": f"{kind}{report['dtype']}"})
        if "barcodes" in group:  # A 10x matrix keeps the names of its cells and genes inside.
            for name in natural_order(set(group) - {*MATRIX_PARTS, "shape"}):
                self._member(group, name, f"{key}/{name}", [])
        return True

    def _reason(self, key: str, error: Exception) -> str:
        """An error's message without the names that the report has already."""
        message = str(error).replace(f" in {self._source.files[0].path}", "")
        return re.sub(f"^key {re.escape(repr(key))}", "it", message)

    def _of_members(self, key: str, example: h5py.Dataset, count: int) -> KeyReport:
        report, file = _described(key, example), self._source.files[0]
        with suppress(TypeError, ValueError):  # Loading the key explains what is wrong with it.
            packing = netcdf.meaning(Site(self._source, file, key, example.id))
            report["decoded"] = (packing.summary or None) if packing else None
        return report | {
            "shape": [count, *(report["shape"] or ())],
            "nbytes": report["nbytes"] * count,
            "stored_bytes": report["stored_bytes"] * count,
            "read_path": "members",
            "reason": "each row is a dataset of its own",
            "auto_grain": 1,
            "advice": [f"every member is opened when a dataset is built; {self._repack}"],
        }

    def _loaded(self, key: str, dataset: h5py.Dataset) -> KeyReport:
        report = _described(key, dataset)
        if netcdf.is_bare_dimension(dataset):
            return report | {"reason": "it is a netCDF dimension with no data"}
        try:
            columns = list(leaves(self._source.field(key)))
        except (OSError, ValueError) as error:
            return report | {"reason": self._reason(key, error)}
        path, reason = self._source.read_paths[key]
        report = report | {
            "direct": path != "h5py",
            "read_path": path,
            "reason": reason,
            "decoded": self._source.summaries[key] or None,
            "auto_grain": Fit(DEFAULT_BUDGET, columns).grid.size,
        }
        return report | {"advice": list(_advice(report, dataset, self._repack))}


def inspect_h5(path: PathLike) -> Inspection:
    """Describe each key of an HDF5 file, as plain data. Groups of many records are summarised."""
    with closing(Source(path, None, DEFAULT_BUDGET)) as source:
        file, walk = source.only_file(), _Walk(source)
        with file.naming_faults("the keys"):
            walk.group(open_h5(file), "", [])
        return {
            "path": file.path,
            "size": file.size or os.path.getsize(file.path),
            "keys": walk.keys,
            "notes": walk.notes,
        }
