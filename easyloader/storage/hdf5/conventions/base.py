"""What a convention is given (a ``Site``) and what it returns (a ``Meaning``)."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import h5py
import numpy as np

from easyloader.columns.base import Column
from easyloader.columns.piecewise import Decoder
from easyloader.storage.hdf5.files import DataFile
from easyloader.tree import Tree


class Shared(NamedTuple):
    """Values that all files must have in common for a key to be joined, such as their genes."""

    #: What they are, in the words of an error.
    what: str
    values: list[Any]
    #: Whether two unequal values really differ, which "K" and "kelvin" do not.
    differ: Callable[[Any, Any], bool] = operator.ne


@dataclass(frozen=True)
class Meaning:
    """What one key of one file stands for."""

    #: A few words for ``inspect``. There are none if the values stay as they are stored.
    summary: str = ""
    #: The rows, if they are put together from other datasets than the key's own.
    rows: Tree | None = None
    #: What to do to each stored value.
    decoder: Decoder | None = None
    #: The labels that codes stand for: under "" for the key itself, or by a compound's field.
    labels: Mapping[str, list[Any]] = field(default_factory=dict)
    shared: tuple[Shared, ...] = ()


class Reader(Protocol):
    """What a convention needs from ``Source``: columns over other datasets, and the budget."""

    files: list[DataFile]
    raw: bool

    def plain(self, key: str, file: DataFile) -> Tree:
        """A dataset with its text decoded and its compounds as dicts, but no convention applied."""

    def members(self, key: str, paths: Sequence[str], file: DataFile) -> Column:
        """One row from each of these datasets."""

    def reserve(self, key: str, nbytes: int) -> bool:
        """Count memory that a key will hold, and say whether the budget still covers it."""


class Site:
    """One key of one file. It keeps the file open, so no ``Meaning`` may hold on to it.

    Args:
        found: The dataset or group at the key.
        row_axis: The axis that holds the rows, or None if the whole dataset is one row.
        is_member: Whether it is one of the datasets that a key with ``*`` stands for.
    """

    def __init__(
        self,
        reader: Reader,
        file: DataFile,
        key: str,
        found: h5py.h5d.DatasetID | h5py.Group,
        *,
        row_axis: int | None = 0,
        is_member: bool = False,
    ) -> None:
        self.row_axis, self.is_member = row_axis, is_member
        self.reader, self.file, self.key, self._found = reader, file, key.strip("/"), found
        self.name, self.raw = f"key {key!r} in {file.path}", reader.raw
        self.is_group = isinstance(found, h5py.Group)
        self.id: Any = found.id if self.is_group else found
        #: The first dataset that a convention built rows from. Its read path is reported for them.
        self.main_key: str | None = None
        self._attributes: set[bytes] = set()
        h5py.h5a.iterate(self.id, self._attributes.add)

    @cached_property
    def node(self) -> Any:
        """The ``h5py.Dataset`` or ``h5py.Group``, which is slow to make and often not needed."""
        return self._found if self.is_group else h5py.Dataset(self._found)

    @property
    def h5(self) -> h5py.File:
        return self.file.h5()

    @property
    def has_peers(self) -> bool:
        """Whether there are other files or members that this one must agree with."""
        return self.is_member or len(self.reader.files) > 1

    def has(self, *attributes: str) -> bool:
        """Whether the key has any of these attributes, in far less time than h5py takes."""
        return any(name.encode() in self._attributes for name in attributes)

    def text(self, attribute: str) -> str | None:
        return text_attribute(self.node, attribute) if self.has(attribute) else None

    def column(self, key: str) -> Tree:
        """The rows of another dataset of the file, with no convention applied."""
        self.main_key = self.main_key or key
        return self.reader.plain(key, self.file)

    def members(self, paths: Sequence[str]) -> Column:
        """One row from each of these datasets of the file."""
        self.main_key = self.main_key or self.key
        return self.reader.members(self.key, paths, self.file)


def listed(values: Any) -> list[Any]:
    """A small array, or a single value, as a list in which text is ``str``."""
    items = np.ravel(values).tolist()
    return [
        one.decode("utf-8", "surrogateescape") if isinstance(one, bytes) else one for one in items
    ]


def attribute(node: h5py.HLObject, name: str) -> Any:
    """An attribute's value, or None if it is absent, empty or of a type that h5py cannot read."""
    try:
        value = node.attrs.get(name)
    except (OSError, TypeError, ValueError):
        return None
    return None if isinstance(value, h5py.Empty) else value


def text_attribute(node: h5py.HLObject, name: str) -> str | None:
    values = listed(attribute(node, name))
    return values[0] if len(values) == 1 and isinstance(values[0], str) else None
