"""Appends that have returned outlast a full disk and the end of the process."""

import errno
import os
import shutil

import numpy as np
import pytest

from easyloader import aligned
from tests.support import run_python

MODES = ["N-D", "csr", "vlen", "separate"]
STEPS, ROWS, WIDTH = 30, 5, 2000

WRITER = """
    import os, sys, numpy as np
    from easyloader import aligned

    folder, ending, *modes = sys.argv[1:]
    rows = lambda step: np.full((5, 2000), step + 1.0)
    files = [aligned.File(f"{folder}/{mode}.h5", "w") for mode in modes]
    for file, mode in zip(files, modes):
        file.register(np.arange(150), "central")
        file.register(rows(0), 0, length=150, name="x", mode=mode)
        for step in range(1, 30):
            if step == 10 and ending == "kill":
                break
            if step == 10:
                import resource
                limit = 1_500_000 if mode != "N-D" else 900_000
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
            try:
                file.append(rows(step), "0/x")
            except OSError:
                resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
                break
        print(step, flush=True)
    if ending == "kill":
        os._exit(0)
"""


def rows(step):
    return np.full((ROWS, WIDTH), step + 1.0)


@pytest.mark.parametrize("ending", ["kill", "full"])
def test_completed_appends_stay_and_appending_goes_on(tmp_path, ending):
    if ending == "full":
        pytest.importorskip("resource")
    completed = map(int, run_python(WRITER, tmp_path, ending, *MODES).split())
    for mode, done in zip(MODES, completed, strict=True):
        assert 10 <= done < STEPS - 1
        with aligned.File(tmp_path / f"{mode}.h5", "a") as file:
            assert file["0/x"].attrs["filled_to"] == done * ROWS
            for step in range(done, STEPS):
                file.append(rows(step), "0/x")
        found = aligned.Dataset(tmp_path / f"{mode}.h5")[:]
        np.testing.assert_array_equal(found["central"], np.arange(STEPS * ROWS))
        np.testing.assert_array_equal(
            np.stack(found["0/x"]), np.concatenate(list(map(rows, range(STEPS))))
        )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("count", "width"), [(1, 1), (3000, 1), (300, 260), (40, 9000)])
def test_the_room_that_is_asked_for_is_enough(path, mode, count, width, monkeypatch):
    bounds = []

    def note(path, descriptor, growth, written):
        bounds.append(os.fstat(descriptor).st_size + growth)

    monkeypatch.setattr("easyloader.system.require_room", note)
    with aligned.File(path, "w") as file:
        file.register(np.ones((count, width)), "central", length=4 * count, mode=mode)
        for _ in range(3):
            assert path.stat().st_size <= bounds[-1]
            file.append(np.ones((count, width)), "central")
    assert path.stat().st_size <= bounds[-1]


def test_a_disk_with_no_free_space_refuses_and_the_file_goes_on(path, monkeypatch):
    with aligned.File(path, "w") as file:
        file.register(rows(0), "central", length=2 * ROWS)
        with monkeypatch.context() as patch:
            full = shutil.disk_usage(path.parent)._replace(free=1000)
            patch.setattr(shutil, "disk_usage", lambda _: full)
            with pytest.raises(OSError, match=path.name) as caught:
                file.append(rows(9), "central")
            with pytest.raises(OSError, match=path.name):
                file.register(np.arange(2 * ROWS), 0, name="y")
        assert (caught.value.errno, list(file)) == (errno.ENOSPC, ["central"])
        file.append(rows(1), "central")
    assert aligned.Dataset(path)[:]["central"][:, 0].tolist() == [1] * ROWS + [2] * ROWS
