"""Races between contenders that are first checked to deliver the same rows."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from easyloader.bench.timing import Rate, Trial, in_turn, rate_of

ROOT = Path(__file__).parent.parent
WORK = ROOT / "build" / "benchmarks"
OURS = "easyloader"
OLD = "easyloader 1.0.1"
#: A slow contender is timed for this long; a fast one repeats its epoch for at least this long.
LONGEST, SHORTEST = 2.5, 0.3
#: A race stops once its time is up, but not before it has had enough rounds for a median.
FEWEST_ROUNDS, MOST_ROUNDS, RACE_SECONDS = 3, 5, 20

Start = Callable[[], Iterable[Any]]


@dataclass
class Figure:
    """A ratio or a measurement, and the bound that it must keep."""

    name: str
    value: float
    bound: float | None
    unit: str = "x"
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.bound is None or (
            self.value <= self.bound if self.at_most else self.value >= self.bound
        )


@dataclass
class Result:
    key: str
    workload: str
    figures: list[Figure]
    rates: dict[str, Rate] = field(default_factory=dict)


Case = Callable[[], Result]
CASES: dict[str, Case] = {}


def case(function: Case) -> Case:
    CASES[function.__name__.upper()] = function
    return function


def repeated(run: Callable[[], float]) -> Trial:
    """A trial in which a run that is short first warms up, then repeats to average out noise."""

    def trial() -> float:
        began, first = time.perf_counter(), run()
        if time.perf_counter() - began >= LONGEST:
            return first
        began, rates = time.perf_counter(), [run()]
        while time.perf_counter() - began < SHORTEST:
            rates.append(run())
        return len(rates) / sum(1 / rate for rate in rates)

    return trial


def calls(function: Callable[[], Any], count: float = 1) -> Trial:
    """A trial of one call that does ``count`` rows' worth of work."""

    def run() -> float:
        began = time.perf_counter()
        function()
        return count / (time.perf_counter() - began)

    return repeated(run)


def numbered(expected: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A check of batches ``(x, row numbers)`` against the true rows; it gives the numbers."""

    def check(batch: Any) -> Any:
        x, numbers = batch
        truth = expected(np.asarray(numbers))
        if isinstance(x, list | tuple):
            assert all(np.array_equal(*pair) for pair in zip(x, truth, strict=True))
        else:
            np.testing.assert_array_equal(np.asarray(x), truth, strict=True)
        return np.asarray(numbers)

    return check


def epochs(
    starts: Mapping[str, Start],
    rows: int,
    batch_size: int,
    check: Callable[[Any], Any],
    *,
    repeats: bool = False,
) -> dict[str, Trial]:
    """Trials of these loaders, each of which first shows that it delivers the right rows."""
    for name, start in starts.items():
        seen = np.concatenate(list(map(check, _for_a_while(start()))))
        assert repeats or len(np.unique(seen)) == len(seen), f"{name} repeats rows"
    return {
        name: repeated(lambda start=start: rate_of(start, batch_size, rows, LONGEST))
        for name, start in starts.items()
    }


def _for_a_while(batches: Iterable[Any]) -> Iterator[Any]:
    deadline = time.perf_counter() + 0.5
    for batch in islice(batches, 2000):
        yield batch
        if time.perf_counter() > deadline:
            return


def race(
    key: str, workload: str, trials: Mapping[str, Trial], targets: Mapping[str, float | None]
) -> Result:
    """``targets`` has the ratio wanted over named contenders, or the "best peer" of the rest."""
    rates = in_turn(trials, MOST_ROUNDS, RACE_SECONDS, FEWEST_ROUNDS)
    figures = []
    for name, bound in targets.items():
        if name == "best peer":
            peers = rates.keys() - targets.keys() - {OURS}
            name = max(peers, key=lambda peer: rates[peer].median)
        figures.append(Figure(name, rates[OURS].median / rates[name].median, bound))
    return Result(key, workload, figures, rates)


def with_ratios(result: Result, *wanted: tuple[str, str, float | None]) -> Result:
    """Adds figures of one contender's rate over another's."""
    for name, other, bound in wanted:
        ratio = result.rates[name].median / result.rates[other].median
        result.figures.append(Figure(f"{other} ({name})", ratio, bound))
    return result


def in_process(code: str, *arguments: Any, **options: Any) -> Any:
    """What a new Python process prints last, as JSON."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    output = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, **{"cwd": ROOT} | options
    )
    return json.loads(output.stdout.splitlines()[-1])


@cache
def _old_package() -> Path:
    folder = WORK / "easyloader-1.0.1"
    if not folder.exists():
        install = ["install", "-q", "--no-deps", "--target", str(folder), "easyloader==1.0.1"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True, cwd=WORK)
    return folder


def old_easyloader(kind: str, path: Path, batch_size: int, grain_size: int = 1) -> Trial:
    """It has our import name, so it runs in a process of its own."""
    code = Path(__file__).with_name("old_easyloader.py").read_text()
    folder = _old_package()
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder)}}
    return lambda: in_process(code, kind, path, batch_size, grain_size, LONGEST, **options)
