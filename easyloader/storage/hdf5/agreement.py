"""Refusing files, or members of a group, whose rows would not mean the same once joined."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

from easyloader.storage.hdf5.conventions.base import Meaning, Shared


class Agreement:
    """Compares what each file or member of one key declares as ``Shared`` with the earlier ones."""

    def __init__(self, key: str, between: str = "files") -> None:
        self._key, self._between = key, between
        #: For each ``Shared.what``, the distinct lists of values so far, and where each was found.
        self._seen: dict[str, list[tuple[str, list[Any]]]] = {}

    def checked(self, place: str, meaning: Meaning | None) -> Meaning | None:
        """Raise unless a meaning agrees with the earlier ones.

        It is returned without its ``shared``, so that many files do not each keep a list of genes.
        """
        if meaning is None or not meaning.shared:
            return meaning
        for shared in meaning.shared:
            seen = self._seen.setdefault(shared.what, [])
            if any(values == shared.values for _, values in seen):
                continue
            for earlier, values in seen:
                self._compare(earlier, values, place, shared)
            seen.append((place, shared.values))
        return replace(meaning, shared=())

    def _compare(self, earlier: str, wanted: list[Any], place: str, shared: Shared) -> None:
        for position, pair in enumerate(zip_longest(wanted, shared.values)):
            if pair[0] != pair[1] and (None in pair or shared.differ(*pair)):
                where = f"at position {position}, " if len(wanted) > 1 else ""
                one, other = ("nothing" if value is None else repr(value) for value in pair)
                raise ValueError(
                    f"the {self._between} differ in the {shared.what} of key {self._key!r}: {where}"
                    f"{earlier} has {one} and {place} has {other}; raw=True joins them as they are "
                    "stored"
                )
