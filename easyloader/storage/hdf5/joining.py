"""One key of several files, as one column that means the same in all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Column, whole
from easyloader.columns.codes import Codebook, Recoding, sorted_labels, united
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
    #: The stored array, or None where a convention has put the rows together in ``meaning.rows``.
    stored: StoredRows | None
    meaning: Meaning | None
    #: Whether it is a single value, which ``stored`` holds as one row.
    is_scalar: bool = False

    def picked(self, tree: Tree) -> Tree:
        """From the columns of the whole dataset, the field that the key names, if it names one."""
        for name in self.fields:
            if not isinstance(tree, dict) or name not in tree:
                raise ValueError(
                    f"key {self.path!r} in {self.file.path} has no field {name!r}; it has "
                    f"{listing(tree if isinstance(tree, dict) else ())}"
                )
            tree = tree[name]
        return tree

    def labels(self, field: str) -> list[Any] | None:
        """The labels of one of the key's fields or, if ``field`` is empty, of the key itself."""
        labels = self.meaning.labels if self.meaning else {}
        return labels.get("/".join(filter(None, [*self.fields, field])))


def as_categorical(part: Part, text: Column, blank_is_label: bool) -> Part:
    """A file's column of text as codes, to go with the files that store it as codes."""
    values = whole(text)
    labels = [label for label in sorted_labels(values.tolist()) if label or blank_is_label]
    codes = Codebook(text.name, labels, blank_is_missing=True).encode(values)
    rows = ArrayColumn(text.name, codes.astype(np.min_scalar_type(-len(labels) - 1)))
    meaning = Meaning(f"text, as codes for {len(labels)} labels", rows, labels={"": labels})
    return Part(part.file, part.path, (), None, meaning)


def joined(key: str, parts: Sequence[Part], trees: Sequence[Tree], any_shape: bool) -> Tree:
    """Each file's columns, end to end.

    Numbers are promoted to one type if a convention describes the key, and otherwise must have one
    already. With ``any_shape``, rows that differ in shape become ragged.
    """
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
    column: Column, runs: Sequence[tuple[str, list[Any] | None]], lengths: Sequence[int]
) -> tuple[Column, list[Any] | None]:
    """Codes that mean the same in every run of rows, and their labels; None if it holds no codes.

    Each run is a file or a member, given as its name and its own labels.
    """
    coded = [labels for _, labels in runs if labels is not None]
    if not coded:
        return column, None
    if len(coded) < len(runs):
        bare = next(place for place, labels in runs if labels is None)
        raise ValueError(
            f"{column.name} has labels elsewhere, but none in {bare}; raw=True gives the codes as "
            "stored"
        )
    if column.spec.dtype.kind not in "iu":
        raise ValueError(f"{column.name} has labels, but holds {column.spec} and not their codes")
    labels = united(coded)
    codebook = Codebook(column.name, labels)
    recodings = {own: Recoding(own, codebook) for own in set(map(tuple, coded))}
    return Piecewise(column, lengths, [recodings[tuple(own)] for own in coded]), labels
