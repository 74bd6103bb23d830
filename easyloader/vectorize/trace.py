"""What one evaluation of a method records, and the limits on its size."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from easyloader.columns.base import Array
from easyloader.order.grid import Ints
from easyloader.vectorize.declined import Declined, UnlikeExample, type_name
from easyloader.vectorize.files import Files
from easyloader.vectorize.steps import Program, Step
from easyloader.vectorize.values import Memory, Numbers, PerRow, as_numpy, is_array, is_label
from easyloader.vectorize.watch import Watch

T = TypeVar("T")

#: Past these limits a method is declined, so that no attempt takes long.
LONGEST_LOOP, LONGEST_ROW_LOOP = 1024, 64
DEEPEST_CALL, MOST_OPERATIONS, MOST_CASES = 16, 20_000, 32
#: The most rows for which a value is worked out ahead, and the largest constant array.
MOST_ROWS_AHEAD, LARGEST_CONSTANT = 1 << 24, 1 << 20
DICTS = (dict, OrderedDict, defaultdict)


class Cases(Exception):
    """Raised when the method branches by row. Each set of rows is then evaluated separately."""

    def __init__(self, rows: list[Ints]) -> None:
        self.rows = rows


class Trace:
    """One evaluation of the method, for some rows. The first of them supplies the examples.

    Attributes:
        checks: The steps that may raise. They run even if the sample does not use their results.
        edits: What the method stored in the dataset at first use, with what was there before.
        paths: The paths of the files that the method opened.
        unread: HDF5 members that were looked up for each row, but not yet read. Only a read checks
            that every row has such a member.
    """

    def __init__(
        self, rows: range | Ints, watch: Watch, files: Files, apply: Callable[["Call"], Any]
    ) -> None:
        self.rows, self.watch, self.files, self._apply = rows, watch, files, apply
        self.index = Step(np.asarray, bounds=(int(rows[0]), int(rows[-1])))
        self.checks: list[Step] = []
        self.edits: list[tuple[Any, Any, Any]] = []
        self.paths: list[Any] = []
        self.unread: set[PerRow] = set()
        self.depth = self._operations = 0
        self._owned: dict[int, Any] = {}

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(Call(self, function, args, kwargs))

    def spend(self) -> None:
        """Count one operation against the limit."""
        self._operations += 1
        if self._operations > MOST_OPERATIONS:
            raise Declined(f"it takes more than {MOST_OPERATIONS} operations")

    def step(self, function: Callable[..., Any], *inputs: Step, **traits: Any) -> Step:
        """A new step that may raise, and so is run even if nothing uses its result."""
        self.checks.append(Step(function, inputs, **traits))
        return self.checks[-1]

    def own(self, value: T) -> T:
        """Note that the method made this itself, so that it may be changed and needs no guard."""
        self._owned[id(value)] = value
        return value

    def owns(self, value: Any) -> bool:
        return id(value) in self._owned

    def members(self, container: Any) -> list[Any]:
        """The items of a built-in container, or the keys of a dict."""
        if len(container) > LONGEST_LOOP:
            raise Declined(f"it goes through more than {LONGEST_LOOP} items for each row")
        if isinstance(container, list | dict | set) and not self.owns(container):
            self.watch.members(container)
        return list(container)

    def leaves(self, value: Any) -> Iterator[Any]:
        """The values nested in this one.

        The dataset's own lists and dicts cannot hold a ``PerRow``, so each counts as one leaf.
        """
        self.spend()
        if type(value) is slice:
            value = value.start, value.stop, value.step
        if (type(value) is tuple and len(value) <= LONGEST_LOOP) or (
            type(value) in (list, dict) and self.owns(value)
        ):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from self.leaves(inner)
        else:
            yield value

    def varies(self, value: Any) -> bool:
        """Whether it, or anything nested in it, depends on the row."""
        return any(isinstance(leaf, PerRow) for leaf in self.leaves(value))

    def examples(self, value: Any) -> Any:
        """A value with each ``PerRow`` in it replaced by its example.

        The rest of it must be plain data, and is watched for changes.
        """
        self.spend()
        kind = type(value)
        if isinstance(value, PerRow):
            return value.plain_example()
        if is_label(value) or kind in (pd.Index, pd.RangeIndex):
            return value
        if kind is slice:
            return slice(*self.examples((value.start, value.stop, value.step)))
        if kind in (tuple, list, set, frozenset):
            return kind(map(self.examples, self.members(value)))
        if kind in DICTS:
            return {self.examples(key): self.examples(value[key]) for key in self.members(value)}
        if not is_array(value):
            raise Declined(f"it uses a {type_name(value)}, which is not plain data")
        array = as_numpy(value)
        if array.dtype.hasobject:
            raise Declined("it uses the whole of an array of objects for each row")
        if not self.owns(value):
            if array.nbytes > LARGEST_CONSTANT:
                raise Declined("it uses the whole of a large array for each row")
            self.watch.values(value)
        return value

    def in_example(self, step: Step) -> Any:
        """A step's value in the example's row."""
        return Program(step).run(_listed(self.rows[:1]))[0]

    def settle(self, step: Step) -> None:
        """Make sure that a step has one value in all these rows, or raise ``Cases`` to split them.

        A sample of the rows is tried first, which quickly declines a step with many values.
        """
        if step.bounds is not None and step.bounds[0] == step.bounds[1]:
            return
        for rows in self.rows[:: len(self.rows) // (4 * MOST_CASES) + 1], self.rows:
            block = run_ahead(step, rows)
            codes, values = pd.factorize(np.array(block, object) if type(block) is list else block)
            if len(values) > MOST_CASES or codes.min() < 0:
                raise too_many_cases()
        if len(values) > 1:
            raise Cases([_listed(self.rows)[codes == code] for code in range(len(values))])
        if Program(step).is_live:
            self.assume(step, values[0])

    def assume(self, step: Step, value: Any) -> None:
        """Leave to the method any batch in which a step gives another value."""
        self.step(partial(_require_equal, value), step)


def run_ahead(step: Step, rows: range | Ints) -> Any:
    """A step's block for many rows, computed before the loop starts."""
    program = Program(step)
    if program.stored or len(rows) > MOST_ROWS_AHEAD:
        raise Declined("it would take too long to find out which way each row goes")
    return program.run(_listed(rows))


def places_in_row(length: int) -> range:
    """The positions in a row that is looped over. Each adds steps, so long rows are declined."""
    if length > LONGEST_ROW_LOOP:
        raise Declined(f"it goes through a row of more than {LONGEST_ROW_LOOP} values one by one")
    return range(length)


def too_many_cases() -> Declined:
    return Declined(
        f"it chooses among more than {MOST_CASES} files, arrays or branches",
        "Join the data in one array or file, as `easyloader convert` does.",
    )


def _listed(rows: range | Ints) -> Ints:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def _require_equal(value: Any, block: Array | list[Any]) -> None:
    if not (block.count(value) == len(block) if type(block) is list else np.all(block == value)):
        raise UnlikeExample


@dataclass(frozen=True)
class Call:
    """A call that the method makes. For a method of an array, the array is the first argument."""

    trace: Trace
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def varies(self) -> bool:
        return self.trace.varies((*self.args, *self.kwargs.values()))

    def example(self) -> Any:
        """Its result in the example's row."""
        return self.function(*map(self.trace.examples, self.args), **self.example_kwargs())

    def example_kwargs(self) -> dict[str, Any]:
        return {name: self.trace.examples(value) for name, value in self.kwargs.items()}

    def on(self, first: Any) -> "Call":
        """The same call with another first argument."""
        return replace(self, args=(first, *self.args[1:]))

    def require_plain_options(self) -> None:
        """Decline if a later argument depends on the row, or is an array, which may be ``out``."""
        options = self.trace.leaves((*self.args[1:], *self.kwargs.values()))
        if not self.args or any(isinstance(one, PerRow) or is_array(one) for one in options):
            raise Declined("an option of this call is an array, or depends on the row")

    def constant(self) -> Any:
        """The result of a pure call that does not depend on the row.

        If the result is a view of the first argument, it shows later edits by itself, so only the
        array's layout is watched. Otherwise its values are watched too, which limits its size.
        """
        trace, first = self.trace, self.args[0] if self.args else None
        if not is_array(first):
            result = self.example()
            return trace.own(result) if is_array(result) and _is_fresh(result, self) else result
        trace.watch.layout(first)
        result = replace(self, function=partial(self.function, first), args=self.args[1:]).example()
        if is_array(result) and not _is_fresh(result, self):
            return result
        trace.examples(first)
        return trace.own(result) if is_array(result) else result


def _is_fresh(result: Any, call: Call) -> bool:
    """Whether the result shares no memory with the call's arguments."""
    arrays = [as_numpy(one) for one in call.trace.leaves(call.args) if is_array(one)]
    return not any(np.may_share_memory(as_numpy(result), array) for array in arrays)


def repeated(trace: Trace, value: Any) -> Numbers:
    """A constant number or array, as a value that every row has."""
    array = np.array(as_numpy(trace.examples(value)))

    def repeat(rows: Ints, out: Array | None = None) -> Array:
        if out is None:
            out = np.empty((len(rows), *array.shape), array.dtype)
        out[...] = array
        return out

    return Numbers(value, Step(repeat, (trace.index,), fills=True), Memory(is_shared=True))
