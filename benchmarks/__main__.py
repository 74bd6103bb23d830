"""Runs the benchmarks, prints them, and with ``--save`` rewrites the figures in the docs."""

import argparse
import importlib
import sys
import warnings
from fnmatch import fnmatch

from benchmarks import report
from benchmarks.harness import CASES, WORK

#: Importing one of these adds its rows.
MODULES = [
    "aligned_files", "commands", "conventions", "drop_in", "gpu", "limits", "loading",
    "mixing", "own_code", "real_runs", "samples", "storage", "sweep",
]  # fmt: skip
for name in MODULES:
    importlib.import_module(f"benchmarks.{name}")

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument(
    "keys", nargs="*", default=["*"], help="rows to run, such as M1 or 'Z*'; by default all"
)
parser.add_argument("--save", action="store_true", help="put the results in docs/figures")
arguments = parser.parse_args()
chosen = [
    key
    for key in sorted(CASES, key=report.place)
    if any(fnmatch(key, one.upper()) for one in arguments.keys)
]
if not chosen:
    parser.error(f"the rows are {', '.join(CASES)}")

WORK.mkdir(parents=True, exist_ok=True)
warnings.filterwarnings("ignore", "this data does not fit")
missed = []
for key in chosen:
    result = CASES[key]()
    report.show(result)
    if not all(figure.met for figure in result.figures):
        missed.append(key)
    if arguments.save:
        report.save(result)
print(f"missed: {', '.join(missed)}" if missed else "every target was met")
sys.exit(bool(missed))
