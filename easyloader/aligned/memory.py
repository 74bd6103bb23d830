"""A whole file in memory, indexed as the file is."""

from typing import Any

import h5py
import numpy as np

from easyloader.storage.hdf5.sliced import mend_byte_order, require_filters


class Values(np.ndarray[Any, Any]):
    """A dataset's values, with its ``attrs``."""

    attrs: dict[str, Any]

    def __array_finalize__(self, parent: Any) -> None:
        self.attrs = getattr(parent, "attrs", {})

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _values, (np.asarray(self), self.attrs)


def _values(array: Any, attrs: dict[str, Any]) -> Values:
    values: Values = array.view(Values)
    values.attrs = attrs
    return values


class Group(dict[str, Any]):
    """A group's members, with its ``attrs``. A key may be a path, such as ``"0/y"``."""

    attrs: dict[str, Any]

    def __missing__(self, key: str) -> Any:
        first, slash, rest = key.strip("/").partition("/")
        if not super().__contains__(first) or (slash and not isinstance(self[first], Group)):
            raise KeyError(key)
        return self[first][rest] if slash else self[first]

    def __contains__(self, key: object) -> bool:
        try:
            self[str(key)]
        except KeyError:
            return False
        return True

    def close(self) -> None:
        """Nothing is open; this lets a dict stand wherever a file does."""


def read_all(node: h5py.Group | h5py.Dataset) -> Any:
    attrs = dict(node.attrs) if len(node.attrs) else {}
    if isinstance(node, h5py.Dataset):
        require_filters(node, repr(node.name))
        array = node[...]
        mend_byte_order(array, node.dtype.base)
        return _values(array, attrs)
    group = Group({name: read_all(member) for name, member in node.items()})
    group.attrs = attrs
    return group
