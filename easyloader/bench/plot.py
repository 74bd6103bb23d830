"""A chart of one sweep."""

import os

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from easyloader.bench.results import WELL_MIXED, Benchmark, Measurement
from easyloader.storage.hdf5.paths import PathLike

_RECOMMENDED, _OURS, _REFERENCE = "#1a7f37", "#4c78a8", "#9a9a9a"


def _colour(one: Measurement, benchmark: Benchmark) -> str:
    if one["grain_size"] is None:
        return _REFERENCE
    recommended = benchmark["recommended"], benchmark["recommends_staging"]
    return _RECOMMENDED if (one["grain_size"], one["staged"]) == recommended else _OURS


def draw(benchmark: Benchmark, path: PathLike) -> None:
    """Save a bar chart of the rates, with the mixing beside it if that was measured."""
    results = benchmark["results"]
    mixed = [one for one in results if one["mixing"] is not None]
    figure = Figure(figsize=(10 if mixed else 7.5, 1.6 + 0.42 * len(results)), layout="constrained")
    widths = [2.4, 1] if mixed else [1]
    axes = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)[0]
    colours = [_colour(one, benchmark) for one in results]
    names = [one["name"] for one in results]
    rates = [max(one["rows_per_s"], 1) for one in results]
    below = [rate - max(one["lowest"], 1) for rate, one in zip(rates, results, strict=True)]
    above = [max(one["highest"], 1) - rate for rate, one in zip(rates, results, strict=True)]
    bars = axes[0].barh(names, rates, xerr=[below, above], color=colours, log=True, capsize=2)
    short = EngFormatter(places=1, sep="")
    axes[0].bar_label(
        bars,
        [f"{short(one['rows_per_s'])}  ({one['mb_per_s']:,.0f} MB/s)" for one in results],
        padding=4,
        fontsize=9,
    )
    axes[0].set(
        xlabel="rows a second (log scale)",
        xlim=(min(rates) / 3, max(rates) * (3 * max(rates) / min(rates)) ** 0.45 * 1.5),
    )
    axes[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    axes[0].xaxis.set_minor_formatter(NullFormatter())
    axes[0].invert_yaxis()
    if mixed:
        bars = axes[1].barh(names[: len(mixed)], [one["mixing"] for one in mixed], color=colours)
        axes[1].bar_label(bars, fmt="%.2f", padding=4, fontsize=9)
        axes[1].axvline(WELL_MIXED, color="black", linestyle=":", linewidth=1)
        axes[1].set(xlabel=f"mixing (dotted: {WELL_MIXED})", xlim=(0, 1.25))
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
    cache = "cold" if benchmark["cold"] else "warm"
    figure.suptitle(
        f"{os.path.basename(benchmark['path'])}: batches of {benchmark['batch_size']}, "
        f"{cache} cache; recommended: grain_size={benchmark['recommended']!r}"
        + (" with cache_dir" if benchmark["recommends_staging"] else ""),
        parse_math=False,
    )
    figure.savefig(path, dpi=110)
