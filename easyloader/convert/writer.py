"""The one writer: datasets in the layout that loads fastest, in a file that appears only whole."""

import errno
import math
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from easyloader.columns.base import Array, Kind, Spec
from easyloader.errors import listing, require
from easyloader.prefetch import Prefetcher
from easyloader.storage.hdf5.writing import write_members, write_rows, write_variable_rows

#: Small enough that a window holds thousands, large enough to decode at full speed.
_CHUNK_BYTES = 1 << 17
_WRITE_BYTES, _SYNC_BYTES = 1 << 19, 1 << 25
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


def _joined(blocks: Iterable[Array]) -> Iterator[Array]:
    """Small blocks put together, since each write has a cost of its own."""
    waiting: list[Array] = []
    size = 0
    for block in blocks:
        waiting.append(block)
        size += _WRITE_BYTES if block.dtype.hasobject else block.nbytes
        if size >= _WRITE_BYTES:
            yield block if len(waiting) == 1 else np.concatenate(waiting, dtype=block.dtype)
            waiting, size = [], 0
    if waiting:
        yield np.concatenate(waiting, dtype=waiting[0].dtype)


def _sync(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file)


class Writer:
    def __init__(
        self,
        file: h5py.File,
        compression: Mapping[str, Any],
        progress: Progress,
        syncing: Prefetcher,
    ) -> None:
        self._syncing, self._unsynced = syncing, 0
        self.file, self._compression, self.progress = file, compression, progress
        #: Each key that has rows, as a loader names it, and how many.
        self.rows: dict[str, int] = {}
        self.chunked: set[str] = set()
        #: What the user should know was skipped or renamed.
        self.notes: list[str] = []

    def write(self, key: str, length: int, spec: Spec, blocks: Iterable[Array]) -> Any:
        """Store blocks of rows, and give the dataset or group that holds them."""
        variable = (
            spec.kind is Kind.RAGGED and len(spec.item_shape) == 1 and not spec.dtype.hasobject
        )
        if variable:
            node = self.file.create_dataset(key, (length,), h5py.vlen_dtype(spec.dtype))
        elif spec.kind is Kind.RAGGED:
            node = self.file.create_group(key)
            key = f"{key}/*"
        else:
            shape = (length, *spec.shape)
            layout = self._layout(shape, spec.dtype)
            node = self.file.create_dataset(key, shape, spec.dtype, **layout)
            if layout:
                self.chunked.add(key)
        first = 0
        for block in _joined(blocks):
            if not block.size:
                pass
            elif spec.kind is Kind.RAGGED:
                (write_variable_rows if variable else write_members)(node, first, block.tolist())
            else:
                write_rows(node, first, block)
            first += len(block)
            self._start_syncing(block.nbytes)
        assert first == length, f"{key} was given {first} rows of {length}"
        self.rows[key] = length
        return node

    def _start_syncing(self, written: int) -> None:
        """Have the disk catch up meanwhile, so that little is left to wait for at the end."""
        self._unsynced += written
        if self._unsynced >= _SYNC_BYTES:
            self._unsynced = 0
            self._syncing.submit(_sync, self.file.filename)

    def _layout(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        if not self._compression or dtype.hasobject or not row_bytes * shape[0]:
            return {}
        rows = min(max(1, _CHUNK_BYTES // row_bytes), shape[0])
        return {"chunks": (rows, *shape[1:]), **self._compression}


def _require_free(target: Path, force: bool) -> None:
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "The target is a folder", str(target))
    if os.path.lexists(target) and not force:
        raise FileExistsError(f"{target} exists; pass --force to replace it")


@contextmanager
def writing(
    target: Path, compression: str | None, force: bool, progress: Progress
) -> Iterator[Writer]:
    """Write beside the target, and take its name only once all is on disk."""
    _require_free(target, force)
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(target.parent))
    options = _filter(compression)
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    with ExitStack() as cleanup:
        cleanup.callback(partial.unlink, missing_ok=True)
        # From format 1.8 an attribute may pass 64 KiB, as thousands of class names do.
        file = h5py.File(partial, "x", libver=("v108", "v110"))
        # Opened first, so that its sync reports any failure that a background one met.
        written = cleanup.enter_context(open(partial, "rb"))
        try:
            with closing(Prefetcher(1)) as syncing:
                yield Writer(file, options, progress, syncing)
        except BaseException:
            with suppress(OSError, RuntimeError):  # A full disk fails the close as well.
                file.close()
            raise
        try:
            file.close()
        except RuntimeError as error:
            raise OSError(f"{target} could not be written: {error}") from None
        os.fsync(written)
        _require_free(target, force)
        os.replace(partial, target)
