"""A chart of one sweep."""

import os
from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from easyloader.storage.hdf5.paths import PathLike

if TYPE_CHECKING:
    from easyloader.bench.sweep import Benchmark

_RECOMMENDED, _OURS, _REFERENCE = "#1a7f37", "#4c78a8", "#9a9a9a"


def draw(benchmark: "Benchmark", path: PathLike) -> None:
    results = benchmark["results"]
    mixed = [one for one in results if one["mixing"] is not None]
    figure = Figure(figsize=(10 if mixed else 7.5, 1.6 + 0.42 * len(results)), layout="constrained")
    axes = figure.subplots(
        1, 1 + bool(mixed), sharey=True, squeeze=False, width_ratios=[2.4, 1][: 1 + bool(mixed)]
    )[0]
    colours = [
        _REFERENCE
        if one["grain_size"] is None
        else _RECOMMENDED
        if one["grain_size"] == benchmark["recommended"]
        else _OURS
        for one in results
    ]
    names = [
        one["name"] + (f" ({benchmark['auto_grain']:,})" if one["grain_size"] == "auto" else "")
        for one in results
    ]
    rates = [max(one["rows_per_s"], 1) for one in results]
    bars = axes[0].barh(names, rates, color=colours, log=True)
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
        axes[1].set(xlabel="mixing (1 is a full shuffle's)", xlim=(0, 1.25))
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
    cache = "cold" if benchmark["cold"] else "warm"
    figure.suptitle(
        f"{os.path.basename(benchmark['path'])}: batches of {benchmark['batch_size']}, "
        f"{cache} cache; recommended: grain_size={benchmark['recommended']}",
        parse_math=False,
    )
    figure.savefig(path, dpi=110)
