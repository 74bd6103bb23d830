"""From a dataset with its own ``__getitem__`` to a table."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from easyloader.dataset.table import Table
from easyloader.order.grid import Ints
from easyloader.storage.ledger import DEFAULT_BUDGET
from easyloader.tree import Tree, map_tree
from easyloader.vectorize.attributes import side_effect, undo
from easyloader.vectorize.calls import apply
from easyloader.vectorize.conversions import cast
from easyloader.vectorize.declined import KEEP_STATE_OUTSIDE, MAKE_ROWS_ALIKE, Declined
from easyloader.vectorize.files import Files
from easyloader.vectorize.protocols import subscript
from easyloader.vectorize.samples import columns_of, compare, fields_of
from easyloader.vectorize.steps import Chosen, lineage
from easyloader.vectorize.trace import MOST_CASES, Cases, Trace, too_many_cases
from easyloader.vectorize.values import Memory, Numbers, as_numpy
from easyloader.vectorize.watch import Watch


def vectorized(
    dataset: Any,
    *,
    exact_samples: bool = False,
    index_type: Callable[[int], Any] = int,
    memory_budget: int = DEFAULT_BUDGET,
) -> Table:
    """The dataset's samples as columns. Raises ``Declined``; the dataset is never changed.

    Args:
        dataset: Any object with ``__getitem__`` and ``__len__``.
        exact_samples: The columns must split into the very objects that the method returns.
        index_type: Converts a position to the object that the sampler would pass as the index.
        memory_budget: Bytes for what is decoded from files.
    """
    files = Files(dataset, memory_budget)
    attempt = _Attempt(dataset, len(dataset), exact_samples, index_type, Watch(), files, {})
    try:
        table = attempt.table()
        files.keep()
    except Declined as declined:
        raise declined.with_traceback(None) from None
    except Exception as error:  # If the method raised it, it will do so again under torch.
        raise Declined(f"trying it on a few rows raised {error!r:.200}", "") from None
    finally:
        files.release()
    return table


@dataclass(frozen=True)
class _Attempt:
    dataset: Any
    length: int
    is_exact: bool
    index_type: Callable[[int], Any]
    watch: Watch
    files: Files
    #: For each place in the dataset that is filled at first use, the paths that were opened for it.
    first_uses: dict[tuple[int, Any], list[Any]]

    def table(self) -> Table:
        if not self.length:
            raise Declined("the dataset is empty", "")
        if getattr(self.dataset, "__getitems__", None):
            raise Declined("it has its own __getitems__, which torch calls for each batch", "")
        self.watch.same(type, self.dataset)
        self.watch.same(_default_dtype, None)
        fields = self._chosen(self._cases())
        if not self.watch.holds():
            raise side_effect()
        return Table.plain(
            fields,
            self.length,
            resources=self.files.resources(self.length),
            guards=(self.watch.holds,),
            has_own_code=True,
        )

    def _cases(self) -> list[tuple[range | Ints, Tree]]:
        """Sets of rows that each take one way through the method, with their columns."""
        waiting: list[range | Ints] = [range(self.length)]
        cases = []
        while waiting:
            rows = waiting.pop(0)
            try:
                cases.append((rows, self._columns(rows)))
            except Cases as split:
                waiting += split.rows
            if len(cases) + len(waiting) > MOST_CASES:
                raise too_many_cases()
        return cases

    def _chosen(self, cases: list[tuple[range | Ints, Tree]]) -> Tree:
        trees = [tree for _, tree in cases]
        if len(trees) == 1:
            return trees[0]
        forms = [map_tree(lambda column: column.spec, tree) for tree in trees]
        if any(form != forms[0] for form in forms):
            raise Declined("its samples differ in structure, type or shape", MAKE_ROWS_ALIKE)
        choices = np.empty(self.length, np.uint8)
        for choice, (rows, _) in enumerate(cases):
            choices[rows] = choice
        return map_tree(lambda *parts: Chosen(parts, choices), *trees)

    def _columns(self, rows: range | Ints) -> Tree:
        first, later = (Trace(rows, self.watch, self.files, apply) for _ in range(2))
        try:
            before = len(self.files.opened)
            fields = self._evaluate(first)
            if not first.edits:
                return self._compared(first, fields)
            # The method stored something in the dataset. That is allowed only if it opened a
            # file, and if a second call gives the same fields without opening or storing more.
            after = len(self.files.opened)
            later_fields = self._evaluate(later)
            if later.edits or not before < after == len(self.files.opened):
                raise side_effect()
            for container, key, _ in first.edits:
                if self.first_uses.setdefault((id(container), key), first.paths) != first.paths:
                    raise Declined("the file that it keeps depends on which row is read first", "")
            if _outline(fields) != _outline(later_fields):
                raise Declined("its first call does more than open a file", KEEP_STATE_OUTSIDE)
            self._compared(first, fields)
            return self._compared(later, later_fields)
        finally:
            undo(later.edits)
            undo(first.edits)

    def _compared(self, trace: Trace, fields: Tree) -> Tree:
        columns = columns_of(fields, trace.checks, self.length)
        compare(columns, trace.rows, lambda row: self.dataset[self.index_type(row)], self.is_exact)
        return columns

    def _evaluate(self, trace: Trace) -> Tree:
        example = self.index_type(int(trace.rows[0]))
        step = cast(trace, Numbers(0, trace.index), as_numpy(example).dtype).step
        index = Numbers(example, step, Memory(is_shared=True))
        # The method gives its own warnings, from its own lines, when it is compared.
        with warnings.catch_warnings(action="ignore"):
            fields = fields_of(trace, subscript(trace, self.dataset, index), self.is_exact)
        if trace.unread:
            raise Declined("it looks up an HDF5 member for each row, but does not read it")
        return fields


def _outline(fields: Tree) -> Tree:
    """Each field's type and number of steps, as a rough test that two evaluations agree."""
    return map_tree(lambda field: [field.spec, len(lineage([field.step]))], fields)


def _default_dtype(_: None) -> torch.dtype:
    """A probe for the watch, which passes every probe an owner."""
    return torch.get_default_dtype()
