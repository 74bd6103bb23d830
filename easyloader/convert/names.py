"""From the names of a table's columns to the keys of its datasets and the parts of a stack."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import chain, count

from easyloader.convert.fields import Path, name_of


def _unused(name: str, taken: set[str]) -> str:
    """The name, numbered if it is taken. It is taken from then on."""
    numbered = (f"{name}_{number}" for number in count(2))
    taken.add(name := next(one for one in chain([name], numbered) if one not in taken))
    return name


def columns_named(given: str | Sequence[str], columns: list[str]) -> list[str]:
    """The columns that names, ranges and globs stand for. What matches none is given back."""
    places = {name: place for place, name in enumerate(columns)}

    def expanded(item: str) -> list[str]:
        if item in places:
            return [item]
        for colon in (at for at, character in enumerate(item) if character == ":"):
            first, last = item[:colon].strip(), item[colon + 1 :].strip()
            if first in places and last in places:
                if places[first] > places[last]:
                    raise ValueError(f"--stack {item} is empty, since {last!r} comes first")
                return columns[places[first] : places[last] + 1]
        return [name for name in columns if fnmatchcase(name, item)] or [item]

    items = map(str.strip, given.split(",")) if isinstance(given, str) else given
    return [name for item in items for name in expanded(item)]


def unique_names(header: list[str], notes: list[str]) -> list[str]:
    """A name for each cell of a header, even for one that is blank or repeated."""
    given = [cell.strip() for cell in header]
    names, reserved = dict[str, None](), set(given)
    for at, cell in enumerate(given):
        name = cell
        if not cell or cell in names:
            name = _unused(cell or f"column_{at}", reserved)
        if cell and name != cell:
            notes.append(f"a second column named {cell!r} is stored as {name!r}")
        names[name] = None
    return list(names)


def keys_for(paths: Sequence[Path], notes: list[str]) -> dict[Path, str]:
    """A key for each field that HDF5 accepts and that no other has."""
    keys: dict[Path, str] = {(): ""}
    nodes = list(dict.fromkeys(path[:depth] for path in paths for depth in range(1, len(path) + 1)))
    taken: set[str] = set()

    def cleaned(name: str) -> str:
        name = name.strip().replace("/", "_").replace("\0", "_")
        return "_" if name in ("", ".") else name

    # Parents first, and of siblings, those that need no new name.
    for node in sorted(nodes, key=lambda node: (len(node), cleaned(node[-1]) != node[-1])):
        key = keys[node] = _unused(f"{keys[node[:-1]]}/{cleaned(node[-1])}".lstrip("/"), taken)
        if key.rsplit("/", 1)[-1] != node[-1].strip():
            notes.append(f"column {name_of(node)!r} is stored as {key!r}")
    return keys
