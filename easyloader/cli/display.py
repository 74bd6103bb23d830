"""Tables and progress bars for people."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from easyloader.bench.sweep import Benchmark
    from easyloader.convert.report import Conversion
    from easyloader.inspection import Inspection

_UNWRAPPED = 400


def printable(text: object) -> str:
    """Text from a file, with what a terminal would act on spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def _table(headings: Sequence[str], rows: Iterable[Sequence[Any]], right: set[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _UNWRAPPED).print(table)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=printable(stage), completed=done, total=total
        )


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def _shape(sizes: Sequence[int | None] | None) -> str | None:
    return None if sizes is None else "x".join(map(str, sizes)) or "scalar"


def show_conversion(conversion: "Conversion") -> None:
    amount = f"{conversion['rows']:,} rows ({_size(conversion['size'])})"
    wrote = f"Wrote {amount} to {conversion['path']}. Load them with:"
    say([*conversion["notes"], wrote, conversion["load"]])


def show_inspection(inspection: "Inspection") -> None:
    keys = inspection["keys"]
    say([f"{inspection['path']}: {_size(inspection['size'])}"])
    headings = [
        "key",
        "shape",
        "type",
        "chunks",
        "compression",
        "size",
        "stored",
        "read",
        "auto grain",
    ]
    rows = (
        [
            one["key"],
            _shape(one["shape"]),
            one["dtype"],
            _shape(one["chunks"]),
            one["compression"],
            _size(one["nbytes"]),
            _size(one["stored_bytes"]),
            "direct" if one["direct"] else one["read_path"],
            one["auto_grain"],
        ]
        for one in keys
    )
    _table(headings, rows, {"size", "stored", "auto grain"})
    say(f"{one['key']}: not direct: {one['reason']}" for one in keys if not one["direct"])
    say(f"{one['key']}: {advice}" for one in keys for advice in one["advice"])
    say(inspection["notes"])


def show_benchmark(benchmark: "Benchmark") -> None:
    cache = "cold" if benchmark["cold"] else "warm"
    say(
        [
            f"{benchmark['path']}: {benchmark['rows']:,} rows of {', '.join(benchmark['keys'])}",
            f"batches of {benchmark['batch_size']}, {cache} cache; "
            f"auto is {benchmark['auto_grain']:,} rows",
        ]
    )
    rows = (
        [one["name"], f"{one['rows_per_s']:,.0f}", f"{one['mb_per_s']:,.1f}",
         None if one["mixing"] is None else f"{one['mixing']:.2f}"]
        for one in benchmark["results"]
    )  # fmt: skip
    _table(["reader", "rows/s", "MB/s", "mixing"], rows, {"rows/s", "MB/s", "mixing"})
    say([*benchmark["notes"], f"recommended: grain_size={benchmark['recommended']!r}"])
