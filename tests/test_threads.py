"""How many threads there are, and that they share work without waiting for each other."""

import os
import threading

import numpy as np
import pytest
import torch

from easyloader import ArrayDataLoader, DataLoader, system, threads
from easyloader.compat.torch_private import pin_memory
from tests.support import build, rows_of


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """One of 64 cores, whose control groups lie in the folder that this gives."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(system, "_CGROUPS", tmp_path)
    system._cpu_quota.cache_clear()
    yield tmp_path
    system._cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("files", "variables", "cores"),
    [
        ({}, {}, 32),
        ({"cpu.max": "max 100000"}, {"LOCAL_WORLD_SIZE": "4"}, 16),
        ({"cpu.max": "250000 100000"}, {}, 3),
        ({"cpu/cpu.cfs_quota_us": "1200000", "cpu/cpu.cfs_period_us": "100000"}, {}, 12),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 32),
        ({"cpu.max": "800000 100000"}, {"LOCAL_RANK": "1", "WORLD_SIZE": "4"}, 2),
        ({"cpu.max": "100000 100000"}, {"SLURM_NTASKS_PER_NODE": "8"}, 1),
    ],
)
def test_threads_follow_the_quota_and_the_other_ranks(
    machine, monkeypatch, files, variables, cores
):
    (machine / "cpu").mkdir()
    for name, text in files.items():
        (machine / name).write_text(text + "\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert threads.usable_cores() == cores


def test_sixteen_tasks_run_at_once_and_leave_no_thread():
    before, barrier = set(threading.enumerate()), threading.Barrier(16, timeout=60)
    threads.run_all([barrier.wait] * 16, 16)
    assert set(threading.enumerate()) <= before


def test_a_caller_never_waits_for_a_helper_that_has_not_started(monkeypatch):
    monkeypatch.setattr(threads.Pool, "submit", lambda pool, task: True)
    done = []
    threads.run_all([lambda: done.append(1)] * 9, 4)
    assert len(done) == 9


@pytest.mark.parametrize("backend", ["array", "contiguous", "gzip", "files"])
def test_many_cores_give_the_same_rows(machine, tmp_path, backend):
    loader = DataLoader(
        build(backend, tmp_path, 400_000 if backend != "gzip" else 9000), 250_000, True
    )
    assert rows_of(loader) == loader.index.tolist()


@pytest.mark.parametrize("dtype", [None, torch.float32, torch.float16, torch.bfloat16])
def test_no_gather_or_cast_is_large_enough_for_openmp(dtype):
    class Sizes(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function.__name__ in ("copy_", "clone", "to", "index_select", "__getitem__"):
                largest.append(arguments[0].numel())
            return function(*arguments, **options or {})

    x, largest = torch.arange(64 * 3072).reshape(64, -1).byte(), [0]
    with Sizes():
        (batch,) = ArrayDataLoader(x, batch_size=64, dtype=dtype)
    assert torch.equal(batch, x.to(dtype))
    assert max(largest) < 32_768


def test_torchs_pinning_walks_a_batch_as_we_assume(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: -tensor)
    assert pin_memory({"x": [torch.ones(()), "text", np.int8(1)]}) == {"x": [-1, "text", 1]}
