"""Tables and progress bars for people."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from easyloader.convert.report import Conversion


def printable(text: object) -> str:
    """Text from a file, with what a terminal would act on spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], right: set[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(cell)) for cell in row))
    Console(width=shutil.get_terminal_size().columns).print(table)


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


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:  # More would round to 1e+03.
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def show_conversion(conversion: "Conversion") -> None:
    amount = f"{conversion['rows']:,} rows ({size_text(conversion['size'])})"
    wrote = f"Wrote {amount} to {conversion['path']}. Load them with:"
    say([*conversion["notes"], wrote, conversion["load"]])
