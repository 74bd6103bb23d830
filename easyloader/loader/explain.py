"""Saying how a loader reads its dataset."""

from easyloader.columns.base import Access, Column
from easyloader.dataset.table import Table
from easyloader.loader.stages.collate import Collation

_WAYS = {
    Access.MEMORY: "gathered from memory for each batch",
    Access.MAPPED: "copied from a mapped file",
    Access.READ: "read ahead of the loop",
    Access.DECODE: "read ahead of the loop and decoded by the chunk",
}
_MOST_FIELDS = 12


def _line(column: Column) -> str:
    return f"  {column.name}: {column.spec}, {_WAYS[column.access]}"


def explain(table: Table | None, collation: Collation) -> str:
    if table is None:
        return "Not sliced: the dataset is iterable or has no length, so torch reads it."
    if not table.is_sliced:
        return f"Not sliced, so the dataset is indexed row by row: {table.obstacle}"
    lines = ["Sliced: each batch is read as a whole.", *map(_line, table.columns[:_MOST_FIELDS])]
    if (hidden := len(table.columns) - _MOST_FIELDS) > 0:
        lines.append(f"  and {hidden} more fields")
    per_row = {
        "sample_processor": table.process,
        "sample_transform": collation.sample_transform,
        "collate_fn": collation.collate_fn,
    }
    if names := [name for name, function in per_row.items() if function is not None]:
        lines.append(
            f"Samples are then made row by row for {' and '.join(names)}. "
            "Code that can work on a whole batch is faster as transform."
        )
    return "\n".join(lines)
