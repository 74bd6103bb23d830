"""A loop reuses a batch's memory, but only once nothing refers to that batch."""

import tracemalloc

import numpy as np
import pytest
import torch

from easyloader import ArrayDataLoader, H5DataLoader
from tests.support import write_h5

ROWS = np.repeat(np.arange(48, dtype="f4")[:, None], 1 << 19, axis=1)
KEEPING = {
    "the batch": lambda batch: batch,
    "a view": lambda batch: batch[1:, :9],
    "an array": lambda batch: batch.numpy()[1],
    "a buffer": lambda batch: batch.numpy().data,
    "its storage": lambda batch: torch.empty(0).set_(batch.untyped_storage()),
    "dlpack": lambda batch: np.from_dlpack(batch),
}


@pytest.fixture(scope="module", params=["array", "threads", "cast", "mapped", "chunked"])
def loader(request, tmp_path_factory):
    options = {"batch_size": 3, "shuffle": True}
    if request.param in ("mapped", "chunked"):
        layout = (
            {"chunks": (1, 1 << 19), "compression": "lzf"} if request.param == "chunked" else {}
        )
        path = write_h5(tmp_path_factory.mktemp("memory") / "x.h5", layout, x=ROWS)
        return H5DataLoader(path, "x", memory_budget=80 << 20, **options)
    if request.param == "cast":
        return ArrayDataLoader(ROWS.astype("u1"), dtype="f4", **options)
    return ArrayDataLoader(ROWS, num_workers=2 * (request.param == "threads"), **options)


@pytest.mark.parametrize("keep", KEEPING.values(), ids=KEEPING)
def test_what_is_kept_of_a_batch_never_changes(loader, keep):
    kept = [keep(batch) for number, batch in enumerate(loader) if number % 4 == 0]
    for part, rows in zip(kept, loader.index.reshape(-1, 3)[::4], strict=True):
        assert np.array_equal(np.asarray(part), np.asarray(keep(torch.from_numpy(ROWS[rows]))))


def test_a_loop_keeps_little_of_what_was_let_go_and_none_once_its_dataset_is_closed():
    loader = ArrayDataLoader(ROWS, batch_size=5, shuffle=True)
    tracemalloc.start()
    try:
        batches = iter(loader)
        last = [next(batches) for _ in range(5)][-1]
        before, _ = tracemalloc.get_traced_memory()
        loader.dataset.close()
        after, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (before // last.nbytes, after // last.nbytes) == (3, 1)


def test_a_loop_that_has_ended_holds_no_spare_memory():
    loader = ArrayDataLoader(ROWS, batch_size=3, shuffle=True)
    tracemalloc.start()
    try:
        batches = iter(loader)
        last = list(batches)[-1]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert last.nbytes <= held < 1.5 * last.nbytes
