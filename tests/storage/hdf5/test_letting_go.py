"""A dataset that is dropped frees its file and its memory at once."""

import gc
import weakref

import h5py
import numpy as np
import pytest

from easyloader import H5DataLoader


@pytest.mark.parametrize("layout", [{}, {"compression": "gzip"}])
def test_a_dropped_dataset_does_not_wait_for_the_garbage_collector(tmp_path, layout):
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", data=np.arange(100), **layout)

    def used_and_dropped():
        loader = H5DataLoader(path, "x", batch_size=10, shuffle=True)
        assert len(list(loader)) == 10
        return weakref.ref(loader.dataset)

    used_and_dropped()  # A first import can leave the frames that called it in a cycle.
    gc.collect()
    gc.disable()
    try:
        assert used_and_dropped()() is None
        h5py.File(path, "w").close()
    finally:
        gc.enable()
