"""Results as text, and as the tables and charts of the docs."""

import csv
import json
import shutil
from dataclasses import asdict

from matplotlib.figure import Figure as Chart

from benchmarks.harness import OURS, ROOT, WORK, Figure, Result
from easyloader.bench.timing import Rate

FIGURES = ROOT / "docs" / "figures"
#: The table that each family of rows goes to, in the order that they are run.
TABLES = {
    "MHZCT": "loading",
    "R": "real_runs",
    "G": "gpu",
    "D": "drop_in",
    "V": "own_code",
    "S": "storage",
    "N": "conventions",
    "P": "samples",
    "AW": "aligned",
    "K": "commands",
    "LX": "limits",
    "U": None,
}
#: The rows in the README's chart, each with its first figure.
CHARTED = "M1", "M3", "H1", "H2", "Z1", "Z2", "V1", "R3", "N1", "S1", "P2", "R7", "R6", "R9", "R1"


def place(key: str) -> tuple[int, int]:
    return "".join(TABLES).index(key[0]), int(key[1:])


def _count(value: float) -> str:
    scale, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{_number(value / scale)}{suffix}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.01 else f"{value:.2f}"


def _rate(rate: Rate) -> str:
    if rate.lowest == rate.highest:
        return _count(rate.median)
    return f"{_count(rate.median)} ({_count(rate.lowest)} to {_count(rate.highest)})"


def _amount(value: float, unit: str) -> str:
    return f"{_number(value)}{'' if unit in ('x', '%', 'k rows/s') else ' '}{unit}"


def _target(figure: Figure) -> str:
    if figure.bound is None:
        return ""
    limit = "at most " if figure.at_most else ""
    verdict = "" if figure.met else ", missed"
    return f" (target {limit}{_amount(figure.bound, figure.unit)}{verdict})"


def _line(figure: Figure) -> str:
    return f"{_amount(figure.value, figure.unit)} {figure.name}"


def show(result: Result) -> None:
    print(f"{result.key}  {result.workload}")
    for name, rate in sorted(result.rates.items(), key=lambda item: -item[1].median):
        print(f"      {name:32}{_rate(rate)} rows/s")
    for figure in result.figures:
        print(f"    > {_line(figure)}{_target(figure)}", flush=True)


def _load(text: str) -> Result:
    saved = json.loads(text)
    rates = {name: Rate(**rate) for name, rate in saved["rates"].items()}
    return Result(
        saved["key"], saved["workload"], [Figure(**one) for one in saved["figures"]], rates
    )


def save(result: Result) -> None:
    """Rewrite this result's line of its table, and the chart that shows it."""
    (WORK / f"{result.key}.json").write_text(json.dumps(asdict(result)))
    name = next(name for letters, name in TABLES.items() if result.key[0] in letters)
    if name is None:
        return
    table, line = FIGURES / f"{name}.csv", [result.workload]
    if result.key[0] not in "LXV":
        line.append(_rate(result.rates[OURS]) if result.rates else "")
    line.append("\n".join(f"| {_line(figure)}" for figure in result.figures))
    lines = list(csv.reader(table.open(newline=""))) if table.exists() else []
    lines = [*(one for one in lines if one[-1] != result.key), [*line, result.key]]
    with table.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            sorted(lines, key=lambda one: place(one[-1]))
        )
    if result.key == "X1":
        _draw_mixing(result)
    elif result.key == "X2":
        shutil.copy(WORK / "bench.png", FIGURES)
    elif result.key in CHARTED:
        saved = [WORK / f"{key}.json" for key in CHARTED]
        _draw_ratios([_load(path.read_text()) for path in saved if path.exists()])


def _bars(
    names: list[str], values: list[float], labels: list[str], height: float
) -> tuple[Chart, object]:
    chart = Chart(figsize=(12, height), layout="constrained")
    axes = chart.subplots()
    axes.bar_label(axes.barh(names, values, color="#4c78a8"), labels, padding=4, fontsize=9)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return chart, axes


def _draw_ratios(results: list[Result]) -> None:
    best = [result.figures[0] for result in results]
    labels = [f"{_amount(one.value, 'x')} {one.name}" for one in best]
    chart, axes = _bars([one.workload for one in results], [one.value for one in best], labels, 5)
    axes.set(
        xscale="log",
        xlim=(0.5, 100 * max(one.value for one in best)),
        xlabel="shuffled rows a second, over the peer's",
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}x")
    chart.savefig(FIGURES / "ratios.png", dpi=110)


def _draw_mixing(result: Result) -> None:
    shown = [one for one in result.figures if one.unit == "%"]
    names = [one.name.removeprefix("accuracy, ") for one in shown]
    chart, axes = _bars(
        names, [one.value for one in shown], [f"{one.value:.1f}" for one in shown], 2.6
    )
    axes.set(xlim=(0, 105), xlabel="test accuracy (%) after training on a file sorted by label")
    chart.savefig(FIGURES / "mixing.png", dpi=110)
