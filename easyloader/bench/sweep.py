"""A sweep of grain sizes over the user's own file, beside a per-item loader and the disk itself."""

import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Any

import h5py
import numpy as np

from easyloader.bench.per_item import per_item_rate
from easyloader.bench.results import Benchmark, Grain, Measurement, recommend
from easyloader.bench.timing import drop_pages, in_turn, label_entropy, rate_of, sequential_read
from easyloader.dataset import H5Dataset
from easyloader.dataset.labels import codes_of
from easyloader.errors import require, whole_number
from easyloader.loader import DataLoader
from easyloader.prefetch import TimedOut
from easyloader.storage.hdf5.files import DataFile
from easyloader.storage.hdf5.paths import PathLike
from easyloader.storage.hdf5.source import Source, csr_shape
from easyloader.storage.ledger import DEFAULT_BUDGET
from easyloader.tree import leaves

_FEWEST_ROUNDS, _ROUNDS, _MIXED_BATCHES, _QUANTILES = 3, 5, 200, 10
#: However short a trial, a batch may take this long before the reader counts as stalled.
_PATIENCE_SECONDS = 2
PER_ITEM, SEQUENTIAL, STAGED = (
    "torch DataLoader, per item",
    "sequential read",
    "grain_size=1, cache_dir",
)


def _unchanged(batch: Any) -> Any:
    """A transform that does nothing. The loader starts workers only if it has one to run."""
    return batch


def _main_keys(source: Source) -> list[str]:
    """The largest top-level dataset and those that have as many rows."""
    h5 = source.only_file().h5()
    if isinstance(h5.get("X"), h5py.Group) and csr_shape(h5["X"]):
        return ["X"]
    datasets = {key: h5[key] for key in source.top_level_datasets() if h5[key].shape}
    rows = len(max(datasets.values(), key=lambda dataset: dataset.nbytes, default=()))
    return [key for key, dataset in datasets.items() if len(dataset) == rows]


class _Sweep:
    """One file and its keys, with a method to time each way of reading them."""

    def __init__(
        self,
        path: PathLike,
        keys: Sequence[str] | None,
        batch_size: int,
        workers: int,
        budget: int,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        with closing(Source(path, None, budget, storage_options)) as source:
            file = source.only_file()
            self.keys = list(keys or _main_keys(source))
        if file.bytes is None:
            raise ValueError(f"{file.path} is open for writing; close it first")
        self.name, self.bytes = file.path, file.bytes
        self._path, self._storage_options = path, storage_options
        self._batch_size, self._workers, self._budget = batch_size, workers, budget
        with self._dataset("auto") as dataset:
            self.rows, self.auto_grain = len(dataset), dataset.grain_size
            self.row_bytes = sum(column.row_bytes for column in leaves(dataset._table.fields))
            fit = dataset._resources.ledger.fit
            self.can_be_staged, self.fits_budget = bool(fit.cached), fit.all_fits
            self._names: Any = (
                dataset.ids if any("*" in key for key in self.keys) else range(self.rows)
            )
        if not self.rows:
            raise ValueError(f"{self.name} has no rows to load")

    def _dataset(
        self, grain: Grain, keys: list[str] | None = None, cache_dir: PathLike | None = None
    ) -> H5Dataset:
        return H5Dataset(
            self._path,
            keys or self.keys,
            storage_options=self._storage_options,
            grain_size=grain,
            memory_budget=self._budget,
            shuffle_seed=0,
            cache_dir=cache_dir,
        )

    def stage(self, cache_dir: PathLike, report: Callable[[str, int, int], None]) -> float:
        """The seconds that it takes to read every row into the cache."""
        began = time.perf_counter()
        with self._dataset(1, cache_dir=cache_dir) as dataset:
            loader = DataLoader[Any](dataset, self._batch_size)
            for done, _ in enumerate(loader, 1):
                report("staging", done, len(loader))
        return time.perf_counter() - began

    def ours(
        self, grain: Grain, cache_dir: PathLike | None, seconds: float, before: Callable[[], Any]
    ) -> float:
        """Rows a second from a new dataset. ``before`` is called just before the clock starts."""
        with self._dataset(grain, cache_dir=cache_dir) as dataset, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "this data does not fit")
            # A timeout needs num_workers, but with no transform no process is started. Real workers
            # get no timeout, since they may take longer than that to start.
            options: dict[str, Any] = {"num_workers": 1, "timeout": max(seconds, _PATIENCE_SECONDS)}
            if self._workers:
                options = {"num_workers": self._workers, "transform": _unchanged}
            loader = DataLoader[Any](dataset, self._batch_size, True, **options)
            before()
            delivered, began = 0, time.perf_counter()

            def batches() -> Any:
                nonlocal delivered
                for batch in loader:
                    delivered += self._batch_size
                    yield batch

            with suppress(TimedOut):
                return rate_of(batches, self._batch_size, self.rows, seconds)
            return delivered / (time.perf_counter() - began)

    def per_item(self, seconds: float, before: Callable[[], Any]) -> float:
        file = DataFile(self.bytes if self.bytes.is_remote else self.name)
        before()
        return per_item_rate(file, self.keys, self._names, self._batch_size, self._workers, seconds)

    def sequential(self, seconds: float, before: Callable[[], Any]) -> float:
        before()
        return sequential_read(self.bytes, seconds) * self.rows / self.bytes.size

    def line(self, grain: Grain, cache_dir: PathLike | None) -> str:
        """Python that builds a loader with these settings."""
        options: dict[str, Any] = {
            "batch_size": self._batch_size,
            "shuffle": True,
            "grain_size": grain,
        }
        if self._budget != DEFAULT_BUDGET:
            options["memory_budget"] = self._budget
        if cache_dir is not None:
            options["cache_dir"] = os.path.abspath(os.path.expanduser(cache_dir))
        written = ", ".join(f"{name}={value!r}" for name, value in options.items())
        loader = f"H5DataLoader({self.name!r}, {self.keys!r}, {written})"
        return f"from easyloader import H5DataLoader; loader = {loader}"

    def mixing(self, label: str, grains: Sequence[Grain]) -> dict[Grain, float]:
        """For each grain, the label entropy within batches, as a share of a full shuffle's."""
        entropies = {}
        rng = np.random.default_rng(0)
        count = min(self.rows, _MIXED_BATCHES * self._batch_size)
        with self._dataset(1, [label]) as labels:
            if len(labels) != self.rows:
                raise ValueError(f"{label!r} has {len(labels)} labels for {self.rows} rows")
            drawn: dict[Any, Any] = {None: rng.choice(self.rows, count, replace=False)}
            for grain in grains:
                with self._dataset(grain) as dataset:
                    drawn[grain] = np.fromiter(
                        islice(DataLoader(dataset, shuffle=True).sampler, count), np.int64
                    )
            (values,) = labels[np.concatenate(list(drawn.values()))]
        is_float = values.dtype.kind == "f" and values.ndim == 1
        if is_float and len(np.unique(values)) > 10 * _QUANTILES:  # A continuous target is binned.
            values = np.digitize(
                values, np.nanquantile(values, np.linspace(0, 1, _QUANTILES + 1)[1:-1])
            )
        for grain, codes in zip(drawn, codes_of(values).reshape(len(drawn), -1), strict=True):
            entropies[grain] = label_entropy(
                np.split(codes, range(self._batch_size, count, self._batch_size))
            )
        full = entropies.pop(None)
        return {grain: entropy / full if full else 1.0 for grain, entropy in entropies.items()}


def bench_h5(
    path: PathLike,
    keys: str | Sequence[str] | None = None,
    *,
    batch_size: int = 256,
    grain_sizes: Sequence[Grain] = (1, 8, 64, 512, "auto"),
    label: str | None = None,
    cold: bool = False,
    plot: PathLike | None = None,
    seconds: float = 30,
    memory_budget: int = DEFAULT_BUDGET,
    progress: Callable[[str, int, int], None] | None = None,
    workers: int = 0,
    cache_dir: PathLike | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Benchmark:
    """Measure a first shuffled epoch of a file at several grain sizes, and recommend one.

    Args:
        path: The HDF5 file, or its URL.
        keys: What to load. By default, the largest top-level dataset and those of its length.
        batch_size: The rows in a batch.
        grain_sizes: The settings to try.
        label: A key of labels, by which to judge how well each setting mixes.
        cold: Drop this file's pages from the cache before each trial.
        plot: Save a chart here.
        seconds: About how long to take in all.
        memory_budget: As for a dataset.
        progress: Called with the stage, how much of it is done, and its total.
        workers: Send batches through this many worker processes.
        cache_dir: Stage the rows in this folder, however long that takes, and time a uniform
            shuffle from it too.
        storage_options: For a URL, passed to fsspec.
    """
    if plot is not None:
        require("matplotlib", "matplotlib", "--plot")
        if not os.path.isdir(os.path.dirname(os.path.abspath(plot))):
            raise FileNotFoundError(f"there is no folder for the plot {plot}")
    if not grain_sizes or not seconds > 0:
        raise ValueError("there must be at least one grain size, and seconds must be above 0")
    grains: list[Grain] = [
        one if one == "auto" else whole_number("a grain size", one)
        for one in dict.fromkeys(grain_sizes)
    ]
    report = progress or (lambda *_: None)
    sweep = _Sweep(
        path,
        [keys] if isinstance(keys, str) else keys,
        whole_number("batch_size", batch_size),
        whole_number("workers", workers, minimum=0),
        memory_budget,
        storage_options,
    )
    notes = []
    if cache_dir is not None and not sweep.can_be_staged:
        cache_dir = None
        notes.append("these keys are read straight from the file, so cache_dir has nothing to keep")
    if cache_dir is not None and sweep.fits_budget:
        notes.append("these keys fit memory_budget, so cache_dir helps only a run's first epoch")
    staging_seconds = None if cache_dir is None else sweep.stage(cache_dir, report)
    began = time.perf_counter()
    mixing = {} if label is None else sweep.mixing(label, list(dict.fromkeys([*grains, 1])))
    if cold and (sweep.bytes.is_remote or not drop_pages(sweep.name)):
        cold = False
        notes.append(
            "this file's pages cannot be dropped from the cache here, so the cache is warm"
        )
    if not cold and not sweep.bytes.is_remote:
        sequential_read(sweep.bytes, seconds / 6)
    left = max(seconds - (time.perf_counter() - began), seconds / 2)

    def before() -> None:
        report("timing", int(100 * min((time.perf_counter() - began) / seconds, 1)), 100)
        if cold:
            drop_pages(sweep.name)

    settings: dict[str, Grain] = {f"grain_size={grain}": grain for grain in grains}
    runs: dict[str, Callable[..., float]] = {
        name: partial(sweep.ours, grain, None) for name, grain in settings.items()
    }
    if cache_dir is not None:
        settings[STAGED], runs[STAGED] = 1, partial(sweep.ours, 1, cache_dir)
    runs |= {PER_ITEM: sweep.per_item, SEQUENTIAL: sweep.sequential}
    each = 0.9 * left / len(runs) / _FEWEST_ROUNDS
    trials = {name: partial(run, each, before) for name, run in runs.items()}
    rates = in_turn(trials, _ROUNDS, left, _FEWEST_ROUNDS)
    stored_row_bytes = sweep.bytes.size / sweep.rows
    results: list[Measurement] = [
        {
            "name": name,
            "grain_size": settings.get(name),
            "staged": name == STAGED,
            "rows_per_s": rate.median,
            "lowest": rate.lowest,
            "highest": rate.highest,
            "mb_per_s": rate.median
            * (stored_row_bytes if name == SEQUENTIAL else sweep.row_bytes)
            / 1e6,
            "mixing": mixing.get(settings[name]) if name in settings else None,
        }
        for name, rate in rates.items()
    ]
    if label is None:
        notes.append("without --label, only 1 and auto are known to mix a sorted file well")
    if sweep.bytes.is_remote and (storage_options or sweep.name != path):
        notes.append("the line below leaves out storage_options, and the URL's user and query")
    best = recommend(results)
    grain = settings[best["name"]]
    benchmark: Benchmark = {
        "path": sweep.name, "keys": sweep.keys, "rows": sweep.rows, "batch_size": batch_size,
        "workers": workers, "cold": cold, "trials": rates[SEQUENTIAL].trials,
        "auto_grain": sweep.auto_grain, "staging_seconds": staging_seconds, "results": results,
        "recommended": grain, "recommends_staging": best["staged"],
        "advice": sweep.line(grain, cache_dir if best["staged"] else None), "notes": notes,
    }  # fmt: skip
    if plot is not None:
        from easyloader.bench.plot import draw

        draw(benchmark, plot)
    return benchmark
