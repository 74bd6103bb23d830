"""The one writer: datasets in the layout that loads fastest, in a file that appears only whole."""

import errno
import math
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5f, h5p

from easyloader.columns.base import Array, Kind, Spec
from easyloader.convert.foreign import creation_settings
from easyloader.errors import listing, require
from easyloader.prefetch import Prefetcher
from easyloader.storage.hdf5.writing import write_members, write_rows, write_variable_rows

#: Small enough that a window holds thousands, large enough to decode at full speed.
_CHUNK_BYTES = 1 << 17
_WRITE_BYTES, _SYNC_BYTES = 1 << 19, 1 << 25
#: Below this, the index of a chunked dataset costs about what compressing it saves.
_COMPRESSIBLE_BYTES = 1 << 13
_PLUGINS = {"zstd": "Zstd", "lz4": "LZ4", "blosc": "Blosc"}

#: Told the stage of the work, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


def _filter(compression: str | None) -> Mapping[str, Any]:
    if compression in (None, "none"):
        return {}
    if compression in ("gzip", "lzf"):
        return {"compression": compression}
    if compression not in _PLUGINS:
        known = listing(["none", "gzip", "lzf", *_PLUGINS])
        raise ValueError(f"compression must be one of {known}, not {compression!r}")
    plugins = require("hdf5plugin", "hdf5plugin", f"{compression} compression")
    return dict(getattr(plugins, _PLUGINS[compression])())


def _joined(blocks: Iterable[Array], chunk_rows: int) -> Iterator[Array]:
    """Blocks of whole chunks, and none small, since each write has a cost of its own."""
    waiting: list[Array] = []
    size = 0
    for block in blocks:
        waiting.append(block)
        size += _WRITE_BYTES if block.dtype.hasobject else block.nbytes
        if size >= _WRITE_BYTES:
            rows = block if len(waiting) == 1 else np.concatenate(waiting, dtype=block.dtype)
            whole = len(rows) - len(rows) % chunk_rows
            yield rows[:whole]
            waiting, size = [rows[whole:]] if whole < len(rows) else [], 0
    if waiting:
        yield np.concatenate(waiting, dtype=waiting[0].dtype)


def _sync(path: str) -> None:
    with open(path, "r+b") as file:
        os.fsync(file)


class Writer:
    def __init__(self, file: h5py.File, compression: Mapping[str, Any], progress: Progress) -> None:
        #: Syncs the file while it is written, so that little is left to wait for at the end.
        self._syncing, self._unsynced = Prefetcher(1), 0
        self.file, self._compression, self.progress = file, compression, progress
        #: Each key that has rows, as a loader names it, and how many.
        self.rows: dict[str, int] = {}
        self.chunked: set[str] = set()
        #: What the user should know was changed, skipped or renamed.
        self.notes: list[str] = []

    def write(
        self, key: str, length: int, spec: Spec, blocks: Iterable[Array], row_bytes: int = 0
    ) -> Any:
        """Store blocks of rows, and give the dataset or group that holds them.

        Ragged rows need their mean ``row_bytes``. They become a group with a dataset for each, or
        one variable-length dataset if they have one axis and will not be compressed.
        """
        compresses = bool(self._compression) and row_bytes >= _COMPRESSIBLE_BYTES
        if spec.kind is not Kind.RAGGED:
            node = self.create(key, (length, *spec.shape), spec.dtype)
        elif len(spec.item_shape) == 1 and not spec.dtype.hasobject and not compresses:
            node = self.create(key, (length,), h5py.vlen_dtype(spec.dtype))
        else:
            node = self.file.create_group(key)
            if self._compression and (not compresses or spec.dtype.hasobject):
                self.notes.append(f"the rows of {key!r} are text or short, and not compressed")
            key = f"{key}/*"
        written = self.fill(node, blocks)
        assert written == length, f"{key} was given {written} rows of {length}"
        self.rows[key] = length
        return node

    def write_array(self, key: str, rows: Array) -> Any:
        return self.write(key, len(rows), Spec.plain(rows.dtype, rows.shape[1:]), [rows])

    def create(self, key: str, shape: tuple[int, ...], dtype: np.dtype[Any], **options: Any) -> Any:
        """An empty dataset: contiguous, unless it is compressed or has a ``maxshape``."""
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        compresses = bool(self._compression and row_bytes * shape[0])
        if compresses and dtype.hasobject:
            self.notes.append(f"{key!r} is not compressed, since its rows vary in length")
        elif compresses:
            options |= self._compression
        if "compression" in options or "maxshape" in options:
            rows = min(_CHUNK_BYTES // max(row_bytes, 1), shape[0])
            options["chunks"] = tuple(max(1, size) for size in (rows, *shape[1:]))
            self.chunked.add(key)
        return self.file.create_dataset(key, shape, dtype, **options)

    def fill(self, node: Any, blocks: Iterable[Array]) -> int:
        """Write rows from the start of a dataset or a group of rows, and give how many."""
        first, chunks = 0, getattr(node, "chunks", None) or (1,)
        for block in _joined(blocks, chunks[0]):
            if block.size:
                with self._heap_held() if block.dtype.hasobject else nullcontext():
                    self._write_block(node, first, block)
            first, self._unsynced = first + len(block), self._unsynced + block.nbytes
            if self._unsynced >= _SYNC_BYTES:
                self._unsynced = 0
                self._syncing.submit(_sync, self.file.filename)
        return first

    def close(self) -> None:
        self._syncing.close()

    def _write_block(self, node: Any, first: int, block: Any) -> None:
        if isinstance(node, h5py.Dataset):
            is_ragged = isinstance(h5py.check_vlen_dtype(node.dtype), np.dtype) and block.ndim == 1
            (write_variable_rows if is_ragged else write_rows)(node, first, block)
        elif not self._compression or block[0].dtype.hasobject:
            write_members(node, first, block.tolist())
        else:  # h5py cuts every axis into chunks, which suits patches.
            for number, row in enumerate(block, first):
                options = self._compression if row.nbytes >= _COMPRESSIBLE_BYTES else {}
                node.create_dataset(str(number), data=row, **options)

    @contextmanager
    def _heap_held(self) -> Iterator[None]:
        """Keep variable-length values in HDF5's cache until the end of the block, then flush them.

        If the disk is full when HDF5 evicts them in the middle of a write, the process crashes.
        """
        usual, held = self.file.id.get_mdc_config(), self.file.id.get_mdc_config()
        held.evictions_enabled = held.incr_mode = held.flash_incr_mode = held.decr_mode = 0
        self.file.id.set_mdc_config(held)
        yield
        self.file.flush()
        self.file.id.set_mdc_config(usual)


def _create(path: Path, user_block_size: int, is_ordered: bool) -> h5py.File:
    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    creation.set_userblock(user_block_size)
    creation.set_obj_track_times(False)
    if is_ordered:
        creation.set_link_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
        creation.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    # From format 1.8 an attribute may pass 64 KiB, as thousands of class names do.
    access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_V110)
    # No data is held back, since HDF5 crashes if the disk is full when it closes a dataset.
    access.set_cache(0, 0, 0, 0)
    access.set_sieve_buf_size(0)
    return h5py.File(h5f.create(os.fsencode(path), h5f.ACC_EXCL, creation, access))


def _require_free(target: Path, force: bool) -> None:
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "The target is a folder", str(target))
    if os.path.lexists(target) and not force:
        raise FileExistsError(f"{target} exists; pass --force to replace it")


@contextmanager
def writing(
    target: Path, compression: str | None, force: bool, progress: Progress, like: Path | None
) -> Iterator[Writer]:
    """Write beside the target, and take its name only once all is on disk.

    The file takes from the HDF5 file ``like`` what can be set only at creation.
    """
    _require_free(target, force)
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(target.parent))
    options = _filter(compression)
    header, is_ordered = (b"", False) if like is None else creation_settings(like)
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    file = None
    try:
        file = _create(partial, len(header), is_ordered)
        # Opened first, so that its sync reports any failure that a background one has met.
        with open(partial, "r+b", buffering=0) as written:
            with closing(Writer(file, options, progress)) as writer:
                yield writer
            try:
                file.close()
            except RuntimeError as error:
                raise OSError(f"{target} could not be written: {error}") from None
            written.write(header)
            os.fsync(written)
        _require_free(target, force)
        os.replace(partial, target)
    except BaseException as error:
        if file is not None:
            with suppress(OSError, RuntimeError):  # A full disk fails the close as well.
                file.close()
        # HDF5's own message runs to several lines, and names the hidden file.
        if found := re.search(r"write failed.*errno = (\d+)", str(error), re.DOTALL):
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(target)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)
