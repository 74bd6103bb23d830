"""What ``bench`` prints."""

from typing import TYPE_CHECKING

from easyloader.cli.display import say, show_table

if TYPE_CHECKING:
    from easyloader.bench.results import Benchmark


def show_benchmark(benchmark: "Benchmark") -> None:
    cache = "cold" if benchmark["cold"] else "warm"
    say(
        [
            f"{benchmark['path']}: {benchmark['rows']:,} rows of {', '.join(benchmark['keys'])}",
            f"batches of {benchmark['batch_size']}, {benchmark['workers']} workers, {cache} cache; "
            f"the median and range of {benchmark['trials']} trials",
        ]
    )
    headings = ["reader", "rows/s", "range", "MB/s", "mixing"]
    rows = (
        [one["name"], f"{one['rows_per_s']:,.0f}", f"{one['lowest']:,.0f} to {one['highest']:,.0f}",
         f"{one['mb_per_s']:,.1f}", None if one["mixing"] is None else f"{one['mixing']:.2f}"]
        for one in benchmark["results"]
    )  # fmt: skip
    show_table(headings, rows, set(headings[1:]))
    if (seconds := benchmark["staging_seconds"]) is not None:
        verdict = "pays" if benchmark["recommends_staging"] else "gains little"
        say([f"staging in cache_dir took {seconds:,.1f} s, and {verdict}"])
    recommended = f"recommended: grain_size={benchmark['recommended']!r}"
    if benchmark["recommends_staging"]:
        recommended += " with cache_dir"
    say([*benchmark["notes"], recommended, benchmark["advice"]])
