"""One key of several files, as one column that means the same in all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from easyloader.columns.base import Column
from easyloader.columns.codes import Codebook, Recoding, united
from easyloader.columns.composed import concatenated
from easyloader.columns.joining import of_one_shape, of_one_type
from easyloader.columns.piecewise import Piecewise
from easyloader.errors import listing
from easyloader.storage.hdf5.conventions.base import Meaning
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.rearranged import StoredRows
from easyloader.tree import Tree, leaves, map_tree


@dataclass(frozen=True)
class Part:
    """One file's share of a key."""

    file: DataFile
    #: The dataset or group, and the fields of a compound by which the key goes on from there.
    path: str
    fields: tuple[str, ...]
    #: None where the meaning has the rows.
    stored: StoredRows | None
    meaning: Meaning | None
    #: Whether it is a single value, which ``stored`` holds as one row.
    is_scalar: bool = False

    def picked(self, tree: Tree) -> Tree:
        """The key's own share of the dataset's fields."""
        for name in self.fields:
            if not isinstance(tree, dict) or name not in tree:
                raise ValueError(
                    f"key {self.path!r} in {self.file.path} has no field {name!r}; it has "
                    f"{listing(tree if isinstance(tree, dict) else ())}"
                )
            tree = tree[name]
        return tree

    def labels(self, field: str) -> list[Any] | None:
        """The labels of the key itself, for "", or of one of its fields."""
        labels = self.meaning.labels if self.meaning else {}
        return labels.get("/".join(filter(None, [*self.fields, field])))


def agreeing(key: str, first: Part, part: Part) -> Part:
    """A later file's part, once it is known to have what it must share with the first."""
    if not (first.meaning and first.meaning.shared and part.meaning and part.meaning.shared):
        return part
    (what, wanted), (_, found) = first.meaning.shared, part.meaning.shared
    for place, (one, other) in enumerate(zip_longest(wanted, found)):
        if one != other:
            where = f"at position {place}, " if len(wanted) > 1 else ""
            one, other = ("nothing" if value is None else repr(value) for value in (one, other))
            raise ValueError(
                f"the files differ in the {what} of key {key!r}: {where}{first.file.path} has "
                f"{one} and {part.file.path} has {other}"
            )
    return replace(part, meaning=replace(part.meaning, shared=None))  # One copy is enough.


def joined(key: str, parts: Sequence[Part], trees: Sequence[Tree], any_shape: bool) -> Tree:
    """Each file's columns end to end. Types may differ only where a convention chose them."""
    any_type = any(part.meaning for part in parts)

    def join(*columns: Column) -> Column:
        alike = of_one_type(columns) if any_type else columns
        if any_shape or all(column.spec.nests for column in alike):
            alike = of_one_shape(alike)
        require_same([column.spec for column in alike])
        return concatenated(alike)

    def require_same(forms: list[Any]) -> None:
        for part, tree, form in zip(parts, trees, forms, strict=True):
            if form != forms[0]:
                found, wanted = (
                    ", ".join(str(column.spec) for column in leaves(one))
                    for one in (tree, trees[0])
                )
                raise ValueError(
                    f"key {key!r} is {found} in {part.file.path}, but {wanted} in "
                    f"{parts[0].file.path}"
                )

    require_same([map_tree(lambda _: None, tree) for tree in trees])
    return map_tree(join, *trees)


def with_united_codes(
    column: Column, field: str, parts: Sequence[Part], lengths: Sequence[int]
) -> tuple[Column, list[Any] | None]:
    """Codes that mean the same in every file, and their labels; None if it holds no codes."""
    coded = [labels for part in parts if (labels := part.labels(field)) is not None]
    if not coded:
        return column, None
    if len(coded) < len(parts):
        bare = next(part for part in parts if part.labels(field) is None)
        raise ValueError(
            f"{column.name} has labels in some files, but none in {bare.file.path}; raw=True "
            "gives the codes as stored"
        )
    if column.spec.dtype.kind not in "iu":
        raise ValueError(f"{column.name} has labels, but holds {column.spec} and not their codes")
    labels = united(coded)
    codebook = Codebook(column.name, labels)
    recodings = {own: Recoding(own, codebook) for own in set(map(tuple, coded))}
    return Piecewise(column, lengths, [recodings[tuple(own)] for own in coded]), labels
