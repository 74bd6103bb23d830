"""What ``bench`` prints."""

from typing import TYPE_CHECKING

from easyloader.cli.display import say, show_table

if TYPE_CHECKING:
    from easyloader.bench.sweep import Benchmark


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
    show_table(["reader", "rows/s", "MB/s", "mixing"], rows, {"rows/s", "MB/s", "mixing"})
    say([*benchmark["notes"], f"recommended: grain_size={benchmark['recommended']!r}"])
