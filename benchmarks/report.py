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
    "D": "drop_in",
    "V": "own_code",
    "S": "storage",
    "N": "conventions",
    "P": "samples",
    "AW": "aligned",
    "K": "commands",
    "LX": "limits",
    "U": "sweep",
}


def place(key: str) -> tuple[int, int]:
    return "".join(TABLES).index(key[0]), int(key[1:])


def _count(value: float) -> str:
    scale, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{_number(value / scale)}{suffix}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.01 else f"{value:.2f}"


def _rate(rate: Rate) -> str:
    return f"{_count(rate.median)} ({_count(rate.lowest)} to {_count(rate.highest)})"


def _amount(value: float, unit: str) -> str:
    return f"{_number(value)}{'' if unit in ('x', '%', 'k rows/s') else ' '}{unit}"


def _target(figure: Figure) -> str:
    if figure.bound is None:
        return ""
    wanted = "at most " * figure.at_most + _amount(figure.bound, figure.unit)
    return f" (target {wanted}{'' if figure.met else ', missed'})"


def _line(figure: Figure) -> str:
    return f"{_amount(figure.value, figure.unit)} {figure.name}{_target(figure)}"


def show(result: Result) -> None:
    print(f"{result.key}  {result.workload}")
    for name, rate in sorted(result.rates.items(), key=lambda item: -item[1].median):
        print(f"      {name:32}{_rate(rate)} rows/s")
    for figure in result.figures:
        print(f"    > {_line(figure)}", flush=True)


def _load(text: str) -> Result:
    saved = json.loads(text)
    rates = {name: Rate(**rate) for name, rate in saved["rates"].items()}
    return Result(
        saved["key"], saved["workload"], [Figure(**one) for one in saved["figures"]], rates
    )


def save(result: Result) -> None:
    """Rewrite this result's lines of its table, and the chart that shows it."""
    (WORK / f"{result.key}.json").write_text(json.dumps(asdict(result)))
    table = (
        FIGURES
        / f"{next(name for letters, name in TABLES.items() if result.key[0] in letters)}.csv"
    )
    FIGURES.mkdir(exist_ok=True)
    ours = [_rate(result.rates[OURS]) if result.rates else ""] * (result.key[0] not in "LXU")
    results = "\n".join(f"| {_line(figure)}" for figure in result.figures)
    rows = (
        [row for row in csv.reader(table.open(newline="")) if row[0] != result.key]
        if table.exists()
        else []
    )
    with table.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows(
            sorted(
                [*rows, [result.key, result.workload, *ours, results]],
                key=lambda row: place(row[0]),
            )
        )
    if result.key == "X1":
        _draw_mixing(result)
    elif result.key == "X2":
        shutil.copy(WORK / "bench.png", FIGURES)
    elif result.key[0] in "MHZT":
        saved = sorted(WORK.glob("[MHZT][0-9].json"), key=lambda path: place(path.stem))
        _draw_ratios([_load(path.read_text()) for path in saved])


def _bars(
    names: list[str], values: list[float], labels: list[str], height: float
) -> tuple[Chart, object]:
    chart = Chart(figsize=(9, height), layout="constrained")
    axes = chart.subplots()
    axes.bar_label(axes.barh(names, values, color="#4c78a8"), labels, padding=4, fontsize=9)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return chart, axes


def _draw_ratios(results: list[Result]) -> None:
    best = [result.figures[0] for result in results]
    labels = [f"{_amount(one.value, 'x')} {one.name}" for one in best]
    chart, axes = _bars(
        [f"{one.workload}  {one.key}" for one in results], [one.value for one in best], labels, 5
    )
    axes.set(
        xscale="log",
        xlim=(1, 12 * max(one.value for one in best)),
        xlabel="shuffled rows a second, over the best peer's",
    )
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
