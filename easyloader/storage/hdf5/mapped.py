"""Rows that lie in the file just as they lie in memory."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from easyloader.columns.base import Access, Array, Column, Selector, Spec
from easyloader.columns.gather import gather, is_run
from easyloader.columns.memory import as_bytes
from easyloader.errors import DataFileError
from easyloader.order.grid import Ints, expand
from easyloader.storage.cached import Reader
from easyloader.storage.hdf5.files import DataFile, Handle
from easyloader.storage.hdf5.hints import will_need
from easyloader.storage.hdf5.pages import WantedPages
from easyloader.threads import Task, run_all, unfinished, usable_cores

#: From this size a system call a row is as fast as a mapping, and no truncation can crash it.
_READ_BYTES = 1 << 16
#: So are this few rows, if the mapping would have to be made for them.
_FEW_ROWS = 16
#: Copying this much takes longer than starting a thread.
_SHARE_BYTES = 1 << 22
_HELD_BAND_BYTES = 1 << 20


def read_into(file: DataFile, handle: Handle, buffer: Array, address: int, what: str) -> None:
    """Fill a flat byte array from the file."""
    while len(buffer):  # One call returns at most 2 GiB.
        count = os.preadv(handle.descriptor, [buffer.data], address)
        if not count:
            raise DataFileError(f"{file.path} ends within {what}: it was cut short")
        buffer, address = buffer[count:], address + count


class Mapped(Column):
    """Rows stored in extents of equal length: one if contiguous, or unfiltered whole-row chunks."""

    def __init__(
        self, name: str, file: DataFile, length: int, spec: Spec, addresses: Ints, extent_rows: int
    ) -> None:
        super().__init__(name, length, spec)
        self._file = file
        if len(addresses) == 1 or (np.diff(addresses) == extent_rows * self.row_bytes).all():
            addresses, extent_rows = addresses[:1], length
        self._addresses, self._extent_rows = addresses, extent_rows
        # Extents that lie apart may have other data between them.
        nbytes = length * self.row_bytes if len(addresses) == 1 else 0
        self._pages = WantedPages(addresses.item(0), addresses.item(0) + nbytes)

    @property
    def access(self) -> Access:
        return Access.READ if self.row_bytes >= _READ_BYTES else Access.MAPPED

    def _locate(self, rows: Any) -> Any:
        extents = rows // self._extent_rows
        return self._addresses[extents] + (rows - extents * self._extent_rows) * self.row_bytes

    def _address_of(self, row: int) -> int:
        extent, within = divmod(row, self._extent_rows)
        return self._addresses.item(extent) + within * self.row_bytes

    def _from_mapping(self, read: Callable[[Array], Array]) -> Array:
        handle = self._file.open()
        self._file.check(handle)  # Touching a mapping past the file's end kills the process.
        block = read(handle.memory)
        self._file.check(handle)
        return block

    def _read(self, count: int, addresses: list[int]) -> Array:
        """``count`` rows in equal runs, one from each address."""
        out = self.empty(count)
        self._fill(as_bytes(out).reshape(len(addresses), -1), addresses)
        return out

    def _fill(self, runs: Array | list[Array], addresses: list[int]) -> None:
        """Read byte arrays of one length, on every core if they are long and the cores are free."""
        file, size = self._file, len(runs[0])
        handle, shares = file.open(), size * len(runs) // _SHARE_BYTES
        if shares < 2 or size < _READ_BYTES or unfinished:
            for at, address in enumerate(addresses):
                read_into(file, handle, runs[at], address, self.name)
        else:
            threads = min(usable_cores(), shares)
            step = math.ceil(size / math.ceil(threads / len(runs)))
            tasks = [
                partial(read_into, file, handle, run[at : at + step], address + at, self.name)
                for run, address in zip(runs, addresses, strict=True)
                for at in range(0, size, step)
            ]
            run_all(tasks, threads)
        file.check(handle)

    def _is_one_read(self, start: Any, stop: Any) -> bool:
        return bool(start < stop and start // self._extent_rows == (stop - 1) // self._extent_rows)

    def between(self, start: int, stop: int) -> Array:
        if self._is_one_read(start, stop):
            return self._read(stop - start, [self._address_of(start)])
        return super().between(start, stop)

    def take(self, rows: Ints) -> Array:
        if not len(rows):
            return self.empty(0)
        if is_run(rows) and self._is_one_read(rows[0], rows[-1] + 1):
            return self.between(int(rows[0]), int(rows[-1]) + 1)
        if len(self._addresses) == 1 and len(self) * self.row_bytes <= _READ_BYTES // 4:
            return gather(self._read(len(self), self._addresses.tolist()), rows)
        if self.row_bytes >= _READ_BYTES or (
            len(rows) <= _FEW_ROWS and not self._file.open().is_mapped
        ):
            return self._read(len(rows), self._locate(rows).tolist())
        if self.all_wanted and self._pages.pending:
            self._pages.read(self._file.open().descriptor, self._locate(rows))
        if len(self._addresses) > 1:
            return self._from_mapping(partial(self._scattered, rows=rows))
        return self._from_mapping(lambda memory: gather(self._as_array(memory), rows))

    def take_into(self, out: Array, positions: Ints, rows: Ints) -> None:
        if self.row_bytes < _READ_BYTES:
            super().take_into(out, positions, rows)
        else:
            places = [as_bytes(out[at : at + 1]) for at in positions.tolist()]
            self._fill(places, self._locate(rows).tolist())

    def _scattered(self, memory: Array, rows: Ints) -> Array:
        at_every_byte = np.ndarray(
            len(memory) - self.row_bytes + 1, f"V{self.row_bytes}", memory, 0, 1
        )
        block = at_every_byte[self._locate(rows)]
        return np.ndarray((len(rows), *self.spec.shape), self.spec.dtype, block)

    def row(self, row: int) -> Any:
        file, spec = self._file, self.spec
        handle, buffer = file.open(), bytearray(self.row_bytes)
        if os.preadv(handle.descriptor, [buffer], self._address_of(row)) != self.row_bytes:
            return super().row(row)
        file.check(handle)
        out = np.ndarray(spec.shape, spec.dtype, buffer)
        return out if spec.shape else out[()]

    def select(self, selector: Selector) -> Array | None:
        if len(self._addresses) > 1:
            return None
        return self._from_mapping(lambda memory: selector(self._as_array(memory)))

    def _as_array(self, memory: Array) -> Array:
        shape = self.length, *self.spec.shape
        return np.ndarray(shape, self.spec.dtype, memory, self._addresses.item())

    def advise(self, starts: Ints, stops: Ints) -> None:
        if self.all_wanted and self._pages.is_under_way:
            return  # A small page would bar the huge one around it.
        if len(self._addresses) > 1:  # Cut the runs where extents end.
            firsts = starts // self._extent_rows
            counts = (stops - 1) // self._extent_rows + 1 - firsts
            edges = expand(firsts, counts) * self._extent_rows
            starts = np.maximum(np.repeat(starts, counts), edges)
            stops = np.minimum(np.repeat(stops, counts), edges + self._extent_rows)
        starts, stops = starts[stops > starts], stops[stops > starts]
        handle, addresses = self._file.open(), self._locate(starts)
        ends = addresses + (stops - starts) * self.row_bytes
        will_need(handle.descriptor, addresses, ends, may_wait=True)


class Held(Reader):
    """Mapped rows for a cache to hold: cheaper than visiting many small files for each slab."""

    def __init__(self, mapped: Mapped) -> None:
        self._mapped, self.length, self.row_bytes = mapped, len(mapped), mapped.row_bytes
        self.dtype, self.shape = mapped.spec.dtype, mapped.spec.shape
        self.band_rows = max(1, _HELD_BAND_BYTES // mapped.row_bytes)

    def tasks(self, starts: Ints, stops: Ints, out: Array, targets: Ints) -> list[Task]:
        runs = zip(starts.tolist(), stops.tolist(), targets.tolist(), strict=True)
        return [partial(self._read, out, *run) for run in runs]

    def _read(self, out: Array, start: int, stop: int, target: int) -> None:
        out[target : target + stop - start] = self._mapped.between(start, stop)
