"""Writing an aligned file.

HDF5 does not recover from a write that fails: it can crash, and leave the whole file unreadable. So
room is asked for before anything is written. The rows are then flushed, and only after that
counted as filled, so that the file on disk is whole between any two calls.
"""

import os
from dataclasses import replace
from typing import Any, Literal

import h5py
import numpy as np

from easyloader import system
from easyloader.aligned.layout import MODES, Header, parse_type
from easyloader.aligned.memory import Group, read_all
from easyloader.aligned.modes import BY_MODE, Data
from easyloader.errors import listing, whole_number
from easyloader.storage.hdf5.files import PLAIN_DRIVERS
from easyloader.storage.hdf5.paths import PathLike

#: Room for the headers and indexes that come with any write.
_METADATA_BYTES = 1 << 16


class File(h5py.File):  # type: ignore[misc]
    """An ``h5py.File`` that holds a central object and others aligned to its axes."""

    def __init__(self, path: PathLike, mode: str = "r", driver: str | None = None) -> None:
        super().__init__(path, mode, driver=driver)

    def register(
        self,
        data: Any,
        axis: int | Literal["central", "unstructured"],
        length: int | None = None,
        name: str | None = None,
        mode: Literal["N-D", "csr", "coo", "vlen", "separate"] = "N-D",
        dtype_save: Any = None,
        dtype_load: Any = None,
        csr_load_sparse: bool = False,
    ) -> None:
        """Store a new object. If it is refused, the file stays as it was.

        Args:
            data: For ``"N-D"``, an array. For ``"csr"``, a dense or SciPy matrix. For ``"coo"``,
                those or ``(indices, values, shape)``. For ``"vlen"``, a list of arrays with one
                axis; for ``"separate"``, with any number.
            axis: ``"central"``, which comes first; an axis of the central object, to which the
                rows are aligned; or ``"unstructured"``.
            length: Reserve this many rows, to be filled by :meth:`append`.
            name: Required except for the central object.
            mode: How it is stored.
            dtype_save: The type on disk; ``"bytes"`` for text. By default, the data's.
            dtype_load: The type of samples; ``"str"`` for text. By default, the data's.
            csr_load_sparse: Give a ``"csr"`` row as ``(indices, values)``, not dense.
        """
        key = self._new_key(axis, name)
        if mode not in MODES:
            raise ValueError(f"mode must be one of {listing(MODES)}, not {mode!r}")
        if mode == "coo" and (length is not None or not isinstance(axis, str)):
            raise ValueError('a "coo" object has no rows, to be reserved or aligned to an axis')
        saved = None if dtype_save is None else parse_type(dtype_save, "dtype_save")
        ready = BY_MODE[mode](data, saved, repr(key))
        loaded = ready.given_type if dtype_load is None else parse_type(dtype_load, "dtype_load")
        if loaded.kind in "SU":
            loaded = np.dtype(loaded.kind)  # A width would only cut text short.
        elif ready.saved.kind == "S":
            raise ValueError(f"{key!r} is saved as text, which cannot be loaded as {loaded}")
        ready.require_loadable(loaded)
        rows = ready.shape[0]
        length = rows if length is None else whole_number("length", length, minimum=rows)
        if not isinstance(axis, str):
            self._require_aligned(key, axis, length)
        shape = (length, *ready.shape[1:])
        header = Header(mode, shape, ready.saved, loaded, 0, bool(csr_load_sparse))
        group = key.split("/")[0]
        created = key if group in self else group  # What to remove if the write fails.
        self._require_room(ready, None, length)
        try:
            node = ready.create(self, key, length)
            if rows or mode == "coo":
                ready.write(node, header)
            replace(header, filled=rows).write(node)
        except BaseException:
            if created in self:
                del self[created]
            raise
        self.flush()

    def append(self, data: Any, name: str) -> None:
        """Fill the next reserved rows of an object, such as ``"central"`` or ``"0/y"``.

        Once it returns, the rows outlast the process. If the disk has no room for them, it raises
        ``OSError`` and leaves the file as it was.
        """
        self._require_writable()
        if name not in self:
            raise ValueError(f"there is no object {name!r}; there are {listing(object_keys(self))}")
        node = self[name]
        header = Header.of(node, name)
        if header.mode == "coo":
            raise ValueError(f'{name!r} is a "coo" object, which has no rows to append to')
        ready = BY_MODE[header.mode](data, header.saved, repr(name))
        ready.require_loadable(header.loaded)
        rows, room = ready.shape[0], header.shape[0] - header.filled
        if ready.shape[1:] != header.shape[1:]:
            raise ValueError(
                f"the rows of {name!r} have shape {header.shape[1:]}, not {ready.shape[1:]}"
            )
        if rows > room:
            raise ValueError(
                f"{name!r} has room for {room} more rows of {header.shape[0]}, not {rows}"
            )
        if rows:
            self._require_room(ready, node, header.shape[0])
            ready.write(node, header)
            self.flush()
            self[name].attrs.modify("filled_to", header.filled + rows)
            self.flush()

    def to_dict(self) -> Group:
        """The whole file in memory, which the datasets take in place of a file."""
        return read_all(self)

    def _require_writable(self) -> None:
        if self.mode == "r":
            raise ValueError(f'{self.filename} is open for reading; open it with mode "a"')

    def _require_room(self, ready: Data, node: Any, length: int) -> None:
        if self.driver in PLAIN_DRIVERS:
            self.flush()  # What h5py's own calls wrote counts too.
            growth = ready.growth(node, length) + _METADATA_BYTES
            path, descriptor = os.path.abspath(self.filename), self.id.get_vfd_handle()
            system.require_room(path, descriptor, growth, ready.nbytes + _METADATA_BYTES)

    def _new_key(self, axis: Any, name: str | None) -> str:
        self._require_writable()
        key = "central"
        if axis != "central":
            if axis != "unstructured":
                whole_number('axis, if not "central" or "unstructured",', axis, minimum=0)
            if "central" not in self:
                raise ValueError("the central object must be registered first")
            if not isinstance(name, str) or name in ("", ".") or "/" in name or "\0" in name:
                raise ValueError(f'an object needs a name without "/", not {name!r}')
            key = f"{axis}/{name}"
        if key in self:
            raise ValueError(f"{key!r} is already registered")
        return key

    def _require_aligned(self, key: str, axis: int, length: int) -> None:
        shape = Header.of(self["central"], "central").shape
        if axis >= len(shape):
            raise ValueError(f"the central object has shape {shape}, so there is no axis {axis}")
        if length != shape[axis]:
            raise ValueError(
                f"{key!r} has {length} rows, but axis {axis} of the central object has "
                f"{shape[axis]}; to fill it later, pass length={shape[axis]}"
            )


def object_keys(file: Any, axis: int | None = None) -> list[str]:
    """The objects aligned to one axis, or all that the file has."""
    if axis is not None:
        return [f"{axis}/{name}" for name in sorted(file[str(axis)])] if str(axis) in file else []
    groups = [top for top in file if top.isdecimal() or top == "unstructured"]
    others = [f"{top}/{name}" for top in groups for name in file[top]]
    return ["central", *others] if "central" in file else others
