"""Memory and start-up, each in a process of its own. It needs Linux's /proc."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks import data
from benchmarks.harness import Figure, Result, case, in_process
from benchmarks.loading import packed_images

_MEASURING = """
import json, multiprocessing, threading, time, warnings
import easyloader
warnings.simplefilter("ignore")
def field(file, name):
    return int(next(line for line in open(file) if line.startswith(name)).split()[1])
def private():
    return field("/proc/self/status", "RssAnon") * 1024
def workers_memory():
    files = [f"/proc/{{one.pid}}/smaps_rollup" for one in multiprocessing.active_children()]
    return [1024 * (field(file, "Private_Dirty") + field(file, "Pss_Shmem")) for file in files]
{baseline}
base = peak = private() if {subtracts} else 0
def watch():
    global peak
    while not done.wait(0.002):
        peak = max(peak, private())
done, found = threading.Event(), {{}}
watcher = threading.Thread(target=watch)
watcher.start()
began = time.perf_counter()
try:
{code}
finally:
    done.set()
found.update(seconds=time.perf_counter() - began, left=private() - base)
print(json.dumps(found | {{"peak": max(peak, private()) - base}}))
"""


def measured(code: str, baseline: str = "from easyloader import *") -> dict[str, Any]:
    """Some code's time, its private memory over its baseline's, and what it ``found``."""
    indented = "".join(f"    {line}\n" for line in code.strip().splitlines())
    return in_process(_MEASURING.format(baseline=baseline, subtracts=bool(baseline), code=indented))


_EPOCHS = """
options = dict(batch_size=128, shuffle=True, memory_budget={budget}, grain_size={grain!r})
loader = H5DataLoader({path!r}, ["x", "y"], **options)
found["rates"], found["peaks"] = [], []
for _ in range({epochs}):
    started = time.perf_counter()
    for batch in loader:
        pass
    found["rates"].append(len(loader.dataset) / (time.perf_counter() - started))
    found["peaks"].append(peak - base)
"""


def _large(chunks: Any) -> Path:
    def write(path: Path) -> None:
        x = data.images(100_000)
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset(
                "x", (700_000, 3, 32, 32), "u1", chunks=chunks, compression="lzf"
            )
            dataset[:] = np.concatenate([x] * 7)
            file["y"] = np.arange(700_000)

    return data.kept(f"large-{'rows' if chunks is not True else 'tiles'}.h5", write)


def _budgeted(key: str, workload: str, path: Path, budget: int, grain: Any, epochs: int) -> Result:
    run = measured(_EPOCHS.format(path=str(path), budget=budget, grain=grain, epochs=epochs))
    figures = [
        Figure(
            "at most", run["peak"] / 1e6, (budget + 4 * 700_000) / 1e6 + 100, "MB", at_most=True
        ),
        Figure("in the last epoch", run["rates"][-1] / 1e3, None, "k rows/s"),
    ]
    if epochs > 2:
        figures.append(
            Figure(
                "of growth after the second epoch",
                (run["peaks"][-1] - run["peaks"][1]) / 1e6,
                20,
                "MB",
                at_most=True,
            )
        )
        figures.append(Figure("the second epoch's rate", run["rates"][-1] / run["rates"][1], 0.85))
    return Result(key, workload, figures)


@case
def l1() -> Result:
    return _budgeted(
        "L1",
        '2.15 GB of lzf images, a budget of a tenth, "auto", 6 epochs',
        _large((64, 3, 32, 32)),
        215 * 10**6,
        "auto",
        6,
    )


@case
def l2() -> Result:
    return _budgeted(
        "L2",
        "2.15 GB of lzf images, default budget, uniform shuffle",
        _large((64, 3, 32, 32)),
        512 << 20,
        1,
        1,
    )


@case
def l3() -> Result:
    return _budgeted(
        "L3",
        "2.15 GB of lzf images, default budget, the chunks h5py picks",
        _large(True),
        512 << 20,
        "auto",
        1,
    )


@case
def l4() -> Result:
    def write(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file.create_dataset("x", (10**9,), "f4")[-1] = 1

    path, options = data.kept("billion.h5", write), "batch_size=256, shuffle=True, grain_size=4096"
    code = f"next(iter(H5DataLoader({str(path)!r}, 'x', {options})))"
    run = measured(code)
    figures = [
        Figure("to open it and get a batch", run["seconds"], 1, "s", True),
        Figure("at most", run["peak"] / 1e6, 100, "MB", True),
    ]
    return Result("L4", "1 billion rows, grain_size=4096", figures)


@case
def l5() -> Result:
    baseline = "from easyloader import *; import numpy as np; x = np.ones(5 * 10**7, 'u1')"
    run = measured("dataset = ArrayDataset(x, sample_fraction=0.99); dataset.shuffle()", baseline)
    return Result(
        "L5",
        "the order of 50M rows, sampled and shuffled",
        [Figure("a row, at rest", run["left"] / 5e7, 8, "bytes", True)],
    )


@case
def l6() -> Result:
    files = {
        "gzip images": packed_images("gzip", 64)[0],
        "gzip images in h5py's chunks": packed_images("gzip", None)[0],
        "2.15 GB of lzf images": _large((64, 3, 32, 32)),
        "2.15 GB in h5py's chunks": _large(True),
    }
    code = """
loader = H5DataLoader({!r}, ["x", "y"], batch_size=128, shuffle=True, grain_size="auto")
opened, batches = time.perf_counter(), iter(loader)
next(batches)
found["first"] = time.perf_counter() - opened
"""
    figures = [
        Figure(f"for {name}", measured(code.format(str(path)))["first"], 0.5, "s", True)
        for name, path in files.items()
    ]
    return Result("L6", 'the first batch of a compressed file, "auto"', figures)


@case
def l7() -> Result:
    path, _ = packed_images("gzip", 64)
    code = f"""
options = dict(batch_size=128, shuffle=True, grain_size="auto", sample_fraction=0.01)
list(H5DataLoader({str(path)!r}, "x", **options))  # Imports would count as reading.
loader = H5DataLoader({str(path)!r}, "x", **options)
done.set(); watcher.join()
before = field("/proc/self/io", "rchar")
list(loader)
found["read"] = field("/proc/self/io", "rchar") - before
"""
    share = 100 * measured(code)["read"] / path.stat().st_size
    return Result(
        "L7", "a 1% sample of gzip images", [Figure("of the file read", share, 1.1, "%", True)]
    )


@case
def l8() -> Result:
    baseline = "from easyloader import *; import numpy as np; x = np.ones(10**7, 'f4')"
    sizes = {
        size: measured(f"windows = ArrayDataset(x).windows({size}); windows[5]", baseline)["peak"]
        for size in (10, 10_000)
    }
    return Result(
        "L8",
        "windows over 10M rows",
        [
            Figure(
                "more at size 10,000 than at 10", (sizes[10_000] - sizes[10]) / 1e6, 1, "MB", True
            )
        ],
    )


@case
def l9() -> Result:
    arrays = "import numpy as np; x = np.ones((10**6, 64), 'f4'); dataset = ArrayDataset(x)"
    keeping = """
loader = DataLoader(dataset, 256, True)
kept = [batch for _ in range(10) for number, batch in enumerate(loader) if number % 100 == 0]
found["kept"] = sum(batch.nbytes for batch in kept)
del loader
"""
    kept = measured(keeping, f"from easyloader import *; {arrays}")
    texts = (
        "import numpy as np; x = np.array([f'text {row}' * 4 for row in range(2 * 10**6)], object)"
    )
    with_workers = """
batches = iter(DataLoader(dataset, 256, True, num_workers=2, transform=len))
sizes = [max(workers_memory()) for number, _ in zip(range(7800), batches) if number % 700 == 50]
found["growth"] = sizes[-1] - sizes[0]
"""
    run = measured(with_workers, f"from easyloader import *; {texts}; dataset = ArrayDataset(x)")
    figures = [
        Figure("of batches kept over 10 epochs", kept["kept"] / 1e6, None, "MB"),
        Figure("held for them", kept["left"] / 1e6, kept["kept"] / 1e6 + 20, "MB", True),
        Figure("of growth in a worker, over 2M strings", run["growth"] / 1e6, 5, "MB", True),
    ]
    return Result("L9", "kept batches, and text with workers", figures)
