"""Expanding globs, and sorting names in natural order."""

import errno
import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_DIGITS = re.compile(r"(\d+)", re.ASCII)


def _natural_key(name: str) -> tuple[list[Any], str]:
    pieces: list[Any] = _DIGITS.split(name)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted with runs of digits read as numbers: 2 before 10."""
    return sorted(names, key=_natural_key)


def numbered_alike(names: Sequence[str]) -> list[str]:
    """The names that differ only in their numbers, such as r1 and r2; none unless most names do."""
    stems = [_DIGITS.sub("0", name) for name in names]
    stem, count = Counter(stems).most_common(1)[0] if names else ("", 0)
    most = count > max(len(names) / 2, 1)
    return [name for name, own in zip(names, stems, strict=True) if most and own == stem]


def expand_pattern(path: PathLike) -> list[str]:
    """The file of that name or, failing that, the files that it matches as a glob."""
    name = os.path.expanduser(os.fsdecode(path))
    found = [name] if os.path.exists(name) else natural_order(glob.glob(name, recursive=True))
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No such file", name)
    return found
