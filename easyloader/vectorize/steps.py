"""The batch form of a method: steps over blocks, and the columns that run them.

A step's block has one entry for each row of the batch. It is an array for numbers, and a list for
any other objects. No step changes its inputs, so a block may be a view of another.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from easyloader.columns.base import Access, Array, Column, Spec
from easyloader.order.grid import Ints

_serials = count()


class Line(NamedTuple):
    """Integers that are ``base * scale + shift``."""

    base: "Step"
    scale: int
    shift: int


@dataclass(eq=False)
class Step:
    """One operation on blocks, with what is known about it."""

    #: From the blocks of ``inputs`` to this step's. The step with no inputs is the index.
    function: Callable[..., Any]
    inputs: tuple["Step", ...] = ()
    #: Whether the function takes ``out``, an array to fill, or None to have it make one.
    fills: bool = False
    #: Whether ``out`` may be the first input's own block.
    overwrites: bool = False
    #: Whether it may overflow or divide by zero, which the method would have to report itself.
    calculates: bool = False
    #: Whether it reads memory that the user may edit between batches.
    is_live: bool = False
    #: If it reads a file, a function that gives the column that it reads from.
    stored: Callable[[], Column] | None = None
    #: For integers, the least and the greatest that they can be.
    bounds: tuple[int, int] | None = None
    #: For integers, their linear relation to an earlier step.
    line: Line | None = None
    #: The order of creation, in which every step comes after its inputs.
    serial: int = field(default_factory=_serials.__next__)


def lineage(steps: Iterable[Step]) -> list[Step]:
    """These steps and all that they need, each after its inputs."""
    found, waiting = set(), list(steps)
    while waiting:
        if (step := waiting.pop()) not in found:
            found.add(step)
            waiting.extend(step.inputs)
    return sorted(found, key=lambda step: step.serial)


class Program:
    """The steps that lead to a result, and some others that are run only in case they raise."""

    def __init__(self, result: Step, checks: Sequence[Step] = ()) -> None:
        steps = lineage([result, *checks])
        places = {step: place for place, step in enumerate(steps)}
        filling = _filling(result, steps)
        self._plan = [
            (step.function, [places[one] for one in step.inputs], step in filling)
            for step in steps[1:]
        ]
        self._result = places[result]
        self.is_live = any(step.is_live for step in steps)
        self.stored = [step.stored for step in steps if step.stored is not None]
        self._calculates = any(step.calculates for step in steps)

    def run(self, rows: Ints, out: Array | None = None) -> Any:
        """The result's block. An overflow or a division by zero raises."""
        if not self._calculates:
            return self._run(rows, out)
        with np.errstate(all="raise", under="ignore"):
            return self._run(rows, out)

    def _run(self, rows: Ints, out: Array | None) -> Any:
        blocks = [rows]
        for function, places, fills in self._plan:
            if len(places) > 1:
                inputs = [blocks[place] for place in places]
                blocks.append(function(*inputs, out=out) if fills else function(*inputs))
            elif fills:
                blocks.append(function(blocks[places[0]], out=out))
            else:
                blocks.append(function(blocks[places[0]]))
        return blocks[self._result]


def _filling(result: Step, steps: list[Step]) -> set[Step]:
    """The last steps before the result that can all write into the output, one over another."""
    uses = Counter(one for step in steps for one in step.inputs)
    filling, step = set(), result
    while step.fills:
        filling.add(step)
        if not step.overwrites or uses[step.inputs[0]] > 1:
            break
        step = step.inputs[0]
    return filling


class Computed(Column):
    """One field of the method's samples."""

    def __init__(self, name: str, length: int, spec: Spec, program: Program) -> None:
        parts = tuple(dict.fromkeys(stored() for stored in program.stored))
        super().__init__(length, spec, name=name, parts=parts)
        self.row_bytes = max([self.row_bytes, *(part.row_bytes for part in parts)])
        self._program = program

    def read(self, rows: Ints, out: Array) -> None:
        block = self._program.run(rows, out)
        if block is not out:
            out[...] = block

    @property
    def access(self) -> Access:
        if not self.parts:
            return Access.MEMORY
        # A decoded column is read many batches ahead, so an edit of the dataset would show late.
        return min(super().access, Access.READ) if self.is_volatile else super().access

    @property
    def is_volatile(self) -> bool:
        return self._program.is_live


class Chosen(Column):
    """A field of a method that branches by row. ``choices`` says which part gives each row."""

    def __init__(self, parts: Sequence[Column], choices: Array) -> None:
        first, row_bytes = parts[0], max(part.row_bytes for part in parts)
        super().__init__(
            len(first), first.spec, name=first.name, row_bytes=row_bytes, parts=tuple(parts)
        )
        self._choices = choices

    def read(self, rows: Ints, out: Array) -> None:
        choices = self._choices[rows]
        for choice in set(choices.tolist()):
            (places,) = (choices == choice).nonzero()
            out[places] = self.parts[choice].take(rows[places])
