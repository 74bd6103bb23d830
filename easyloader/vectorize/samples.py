"""From what the method returns to columns, and a last comparison of those with the method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from easyloader.columns.base import Column, Kind, Spec, objects
from easyloader.tree import Tree, leaves, map_tree
from easyloader.vectorize.conversions import numbers_of
from easyloader.vectorize.declined import MAKE_ROWS_ALIKE, Declined, type_name
from easyloader.vectorize.frames import Cells
from easyloader.vectorize.lists import Objects, objects_of
from easyloader.vectorize.protocols import items, subscript
from easyloader.vectorize.steps import Computed, Program, Step, lineage
from easyloader.vectorize.trace import Trace
from easyloader.vectorize.values import (
    TEXT,
    PerRow,
    as_numpy,
    example_of,
    is_array,
    is_numeric,
    splitter,
)
from easyloader.vectorize.vision import Picture

#: Each item of a row's list is a column that fetches the list again.
_LONGEST_LIST = 16
_COMPARED_ROWS = 4


@dataclass(frozen=True)
class Field:
    """One array, number or text in a sample."""

    name: str
    spec: Spec
    step: Step


def fields_of(trace: Trace, value: Any, is_exact: bool, name: str = "sample") -> Tree:
    """A sample as tuples and dicts of fields.

    With ``is_exact``, the user's code will see the samples, so their very types must come back.
    """
    trace.spend()
    example = example_of(value)
    kind = type(example)
    if is_exact and _is_costly_to_rebuild(value, example):
        raise Declined(
            f"collate_fn or sample_transform is to be given a {kind.__name__} as {name}, and "
            "making that from a batch would gain nothing",
            "Use the loader's transform, which takes a whole batch.",
        )
    if kind is dict:
        keys = items(trace, value)
        inner = [subscript(trace, value, key) for key in keys]
    elif kind in (tuple, list, torch.Size):
        if len(example) > _LONGEST_LIST and isinstance(value, PerRow):
            raise Declined(
                f"its {name} is a long list, which torch collates item by item",
                "Return torch.tensor(...) of it.",
            )
        inner = items(trace, value)
        keys = list(range(len(inner)))
    else:
        return _field(trace, value, is_exact, name)
    if not keys:  # It has no column to say how many batches there are.
        raise Declined(f"its {name} is an empty {kind.__name__}", "Leave it out of the sample.")
    fields = {
        key: fields_of(trace, one, is_exact, f"{name}[{key!r}]")
        for key, one in zip(keys, inner, strict=True)
    }
    return fields if kind is dict else tuple(fields.values())


def _is_costly_to_rebuild(value: Any, example: Any) -> bool:
    is_held = isinstance(value, Objects) and is_array(example)
    return is_held or isinstance(value, Picture) or type(example) in (list, np.memmap, torch.Size)


def _field(trace: Trace, value: Any, is_exact: bool, name: str) -> Field:
    if isinstance(value, Picture) and isinstance(value.example, torch.Tensor):
        value = value.pixels
    example = example_of(value)
    if type(example) in TEXT:
        step = Step(lambda block: objects(block, (len(block),)), (objects_of(trace, value),))
        return Field(name, Spec(Kind.TEXT, np.dtype(object)), step)
    if not is_numeric(example) or (isinstance(value, Cells) and value.rows is None):
        raise Declined(
            f"its {name} has the type {type_name(example)}",
            "Return numbers, arrays, tensors and text, in tuples, lists and dicts.",
        )
    numbers = numbers_of(trace, value)
    if not numbers.dtype.isnative:
        raise Declined(f"its {name} has a byte order that torch lacks")
    to_items = splitter(example) if is_exact else None
    return Field(name, Spec(Kind.NUMBERS, numbers.dtype, numbers.shape, (), to_items), numbers.step)


def columns_of(fields: Tree, checks: Sequence[Step], length: int) -> Tree:
    """A column for each field. The first also runs the checks that no field depends on."""
    listed = list(leaves(fields))
    needed = set(lineage(field.step for field in listed))
    unneeded = [step for step in checks if step not in needed]

    def column(field: Field) -> Column:
        program = Program(field.step, unneeded if field is listed[0] else ())
        return Computed(field.name, length, field.spec, program)

    return map_tree(column, fields)


def compare(columns: Tree, rows: Any, sample_at: Callable[[int], Any], is_exact: bool) -> None:
    """Decline unless a few rows come out as the method gives them, in case a rule is wrong."""
    places = np.unique(np.linspace(0, len(rows) - 1, _COMPARED_ROWS).astype(np.int64))
    for row in [int(rows[place]) for place in places]:
        try:
            blocks = [column.take(np.array([row])) for column in leaves(columns)]
        except Exception:
            if row == rows[-1] and row != rows[0]:  # The last window is often cut short.
                continue
            raise Declined(
                f"row {row} differs from the first in type or shape, or cannot be read",
                MAKE_ROWS_ALIKE,
            ) from None
        sample = sample_at(row)
        if not is_exact:
            default_collate([sample])  # It refuses some arrays, such as those that run backwards.
        if not _agrees(columns, iter(blocks), sample, is_exact):
            raise Declined(f"row {row} came out differently by the batch", "")


def _agrees(field: Tree, blocks: Any, sample: Any, is_exact: bool) -> bool:
    if type(field) is dict:
        if type(sample) is not dict or list(sample) != list(field):
            return False
        field, sample = tuple(field.values()), tuple(sample.values())
    if type(field) is tuple:
        pairs = zip(field, sample, strict=True)
        return all(_agrees(inner, blocks, one, is_exact) for inner, one in pairs)
    block = next(blocks)
    if field.spec.kind is Kind.TEXT:
        return type(block[0]) is type(sample) and block[0] == sample
    if is_exact and type(field.spec.items(block)[0]) is not type(sample):
        return False
    if isinstance(sample, torch.Tensor):
        sample = sample.as_subclass(torch.Tensor)
    values = as_numpy(sample)
    is_alike = values.dtype == block.dtype and values.shape == block.shape[1:]
    return is_alike and values.tobytes() == block.tobytes()
