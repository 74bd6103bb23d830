"""Long and rude use: random sequences of calls, interrupts, forks and exits."""

import gc
import os
import pickle
import shutil
import tempfile
import textwrap
import threading
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from easyloader import DataLoader
from tests.support import BACKENDS, build, features, rows_of, run_python, write_h5

LOADER_OPTIONS = st.fixed_dictionaries(
    {
        "batch_size": st.integers(1, 9),
        "shuffle": st.booleans(),
        "shuffle_seed": st.none() | st.integers(0, 3),
        "shuffle_window": st.none() | st.integers(1, 20),
        "drop_last": st.booleans(),
    }
)


class AgainstAList(RuleBasedStateMachine):
    """The model is the list of rows that the dataset should hold, and the set that it samples."""

    @initialize(
        backend=st.sampled_from(BACKENDS),
        length=st.integers(1, 60),
        grain=st.sampled_from([1, 4, "auto"]),
    )
    def build(self, backend, length, grain):
        self.folder, self.loops = Path(tempfile.mkdtemp()), []
        warnings.filterwarnings("ignore", "this data does not fit")
        self.dataset = build(backend, self.folder, length, grain_size=grain, sample_seed=0)
        self.rows, self.population = list(range(length)), set(range(length))

    def teardown(self):
        if hasattr(self, "folder"):
            shutil.rmtree(self.folder, ignore_errors=os.name == "nt")  # Its files are open.

    @invariant()
    def holds_the_models_rows(self):
        assert self.dataset.index.tolist() == self.dataset.ids.tolist() == self.rows
        assert rows_of(DataLoader(self.dataset, 64)) == self.rows

    @rule()
    def shuffle(self):
        self.dataset.shuffle()
        assert sorted(self.dataset.index) == sorted(self.rows)
        self.rows = self.dataset.index.tolist()

    @rule(fraction=st.floats(0.1, 1), subsample=st.booleans())
    def sample(self, fraction, subsample):
        self.dataset.sample(fraction, subsample)
        drawn = self.dataset.index.tolist()
        assert drawn == sorted(set(drawn) & (set(self.rows) if subsample else self.population))
        self.rows = drawn

    @rule(step=st.sampled_from([-1, 2, -3]))
    def subset(self, step):
        self.dataset, self.rows = self.dataset.subset(slice(None, None, step)), self.rows[::step]
        self.population = set(self.rows)

    @precondition(lambda self: len(set(self.dataset.grain_index)) > 1)
    @rule(seed=st.integers(0, 9))
    def split(self, seed):
        kept, other = self.dataset.split([0.7, 0.3], seed=seed)
        assert sorted([*kept.index, *other.index]) == sorted(self.rows)
        other.close()
        self.dataset, self.rows, self.population = kept, kept.index.tolist(), set(kept.index)

    @rule()
    def pickle(self):
        self.dataset = pickle.loads(pickle.dumps(self.dataset))

    @rule()
    def close(self):
        self.dataset.close()

    @rule(options=LOADER_OPTIONS, workers=st.sampled_from([0, 1]), steps=st.integers(0, 3))
    def start_a_loop_and_resume_a_copy(self, options, workers, steps):
        if self.dataset._table.process is not None:
            workers = 0  # It would start processes, which is slow. Otherwise workers are threads.
        loader, resumed = (
            DataLoader(self.dataset, num_workers=workers, **options) for _ in range(2)
        )
        batches = iter(loader)
        done = rows_of(next(batches) for _ in range(min(steps, len(loader))))
        listed = loader.ids.tolist()
        dropped = len(self.rows) % options["batch_size"] if options["drop_last"] else 0
        assert len(listed) == len(self.rows) - dropped
        assert listed == (listed if options["shuffle"] else self.rows[: len(listed)])
        assert len(set(listed) & set(self.rows)) == len(listed)
        resumed.load_state_dict(loader.state_dict())
        assert done + rows_of(resumed) == listed
        self.loops.append((batches, listed[len(done) :]))

    @precondition(lambda self: self.loops)
    @rule(abandon=st.booleans())
    def end_an_earlier_loop(self, abandon):
        batches, rest = self.loops.pop(0)
        assert abandon or rows_of(batches) == rest


TestAgainstAList = AgainstAList.TestCase
TestAgainstAList.settings = settings(stateful_step_count=20)


@pytest.mark.parametrize("backend", ["array", "contiguous", "tight"])
def test_1000_epochs_leave_memory_threads_and_descriptors_flat(tmp_path, backend):
    loader = DataLoader(build(backend, tmp_path, 60, grain_size="auto"), 16, True, return_ids=True)

    process = psutil.Process()

    def usage(epochs):
        for _ in range(epochs):
            assert len(list(loader)) == 4
        gc.collect()
        return np.array(
            [
                tracemalloc.get_traced_memory()[0],
                threading.active_count(),
                process.num_handles() if os.name == "nt" else process.num_fds(),
            ]
        )

    tracemalloc.start()
    try:
        before, after = usage(300), usage(700)  # NumPy's small caches fill first.
    finally:
        tracemalloc.stop()
    assert (after - before <= [30_000, 0, 0]).all()


PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, torch, easyloader
loader = easyloader.H5DataLoader(
    sys.argv[1], "x", batch_size=50, shuffle=True, grain_size="auto", memory_budget=300_000,
    return_ids=True, **OPTIONS,
)
def checked(batches):
    rows = []
    for x, ids in batches:
        assert (x[:, 0] == 3 * ids).all()
        rows += ids.tolist()
    return rows
"""
SCENARIOS = {
    "Ctrl-C, again and again": """
        import random
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(40):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, 0.01))
                while True:
                    checked(loader)
            except KeyboardInterrupt:
                pass
        assert sorted(checked(loader)) == list(range(100_000))
    """,
    "Ctrl-C just as a lock is taken": """
        enter = threading.Condition.__enter__
        def interrupted(condition):
            global countdown
            taken = enter(condition)
            if threading.get_ident() == threading.main_thread().ident:
                countdown -= 1
                if not countdown:
                    raise KeyboardInterrupt
            return taken
        threading.Condition.__enter__ = interrupted
        for countdown in range(1, 12):
            try:
                checked(batch for batch, _ in zip(loader, range(20)))
            except KeyboardInterrupt:
                pass
        threading.Condition.__enter__ = enter
        assert sorted(checked(loader)) == list(range(100_000))
    """,
    "a fork while it reads ahead": """
        big = easyloader.ArrayDataLoader(np.ones((99_999, 16)), batch_size=999, shuffle=True)
        list(big)
        for _ in range(10):
            batches = iter(loader)
            first = checked([next(batches)])
            child = os.fork()
            same = first + checked(batches) == loader.ids.tolist() and len(list(big)) == 101
            if not child:
                os._exit(0 if same and len(checked(loader)) == 100_000 else 1)
            assert same and os.waitpid(child, 0)[1] == 0
    """,
    "an exit with loops alive": """
        alive = [iter(loader) for _ in range(3)]
        checked(map(next, alive))
    """,
    "two threads on one dataset": """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(2) as pool:
            for rows in pool.map(checked, [loader] * 4):
                assert sorted(rows) == list(range(100_000))
    """,
    "a worker that is killed": """
        import multiprocessing
        batches = iter(loader)
        try:
            checked([next(batches)])
            multiprocessing.active_children()[0].kill()
            checked(batches)
        except (RuntimeError, OSError, EOFError):
            del batches
        else:
            raise AssertionError("the loop ended as if nothing had happened")
    """,
}


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize(
    "layout",
    [{"chunks": (500, 3), "compression": "gzip"}, {"chunks": (500, 3), "scaleoffset": 0}],
    ids=["direct", "h5py"],
)
def test_nothing_hangs_and_no_row_is_wrong(path, scenario, layout):
    if os.name == "nt" and scenario.startswith(("Ctrl-C, again", "a fork")):
        pytest.skip("Windows has no timer signals and no fork")
    write_h5(path, layout, x=features(range(100_000)).astype("i4"))
    options = "dict(num_workers=2, transform=torch.clone)" if "worker" in scenario else "{}"
    code = (
        PRELUDE.replace("OPTIONS", options) + textwrap.dedent(SCENARIOS[scenario]) + "print('done')"
    )
    assert run_python(code, path, timeout=60) == "done"
