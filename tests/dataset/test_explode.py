"""Exploded rows, and windows over them."""

import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from easyloader import ArrayDataset, DataLoader, H5Dataset
from easyloader.storage.hdf5.members import Members
from tests.dataset.volumes import DENSE, RAGGED, count_decoded, quiet, stored, volumes
from tests.support import assert_same, features, ragged

pytestmark = quiet


@pytest.mark.parametrize("backend", DENSE + RAGGED)
@given(st.data(), st.integers(0, 99), st.sampled_from([200, 10**8]), st.sampled_from([None, "f8"]))
def test_exploded_rows_are_the_items_of_the_old(tmp_path, backend, data, seed, budget, dtype):
    inner = st.tuples(*[st.integers(1, 3)] * data.draw(st.integers(0, 2)))
    lengths = [data.draw(st.integers(2, 7)), *data.draw(st.lists(st.integers(0, 7), max_size=3))]
    if data.draw(st.booleans()):
        inner = st.just(data.draw(inner))
    shapes = [(length, *data.draw(inner)) for length in lengths]
    rows = volumes(shapes if backend in RAGGED else [shapes[0]] * len(shapes))
    kept = [0, *data.draw(st.lists(st.integers(0, len(rows) - 1), max_size=3, unique=True))][::-1]
    kept = data.draw(st.sampled_from([kept, list(range(len(rows)))]))
    options = {"memory_budget": budget, "dtype": {"x": dtype}, "grain_size": "auto"}
    with stored(backend, tmp_path, rows, seed, **options) as dataset:
        steps = dataset.subset(kept).explode()
        expected = [item for row in kept for item in rows[row].astype(dtype or "i4")]
        assert_same(list(steps[:]["x"]), expected)
        assert steps[:]["y"].tolist() == steps.ids.tolist() == [r for r in kept for _ in rows[r]]
        loader = DataLoader(steps, 3, shuffle=True, output="numpy")
        delivered = [item.tolist() for batch in loader for item in batch["x"]]
        assert delivered == [expected[at].tolist() for at in np.argsort(steps.index)[loader.index]]
        pairs = [rows[row][at : at + 2] for row in sorted(kept) for at in range(len(rows[row]) - 1)]
        windows = steps.windows(2, across_files=True)[:]["x"]
        assert [np.stack(list(one)).tolist() for one in windows] == [one.tolist() for one in pairs]
        steps.close()


@pytest.fixture(params=[None, "gzip"])
def episodes(path, request):
    with h5py.File(path, "w") as file:
        for number, length in enumerate([5, 2, 7, 6]):
            steps, episode = np.arange(length) + 100 * number, file.create_group(f"demo_{number}")
            episode.create_dataset("obs", data=features(steps), compression=request.param)
            episode["action"], episode["phase"] = steps, np.arange(length) // 3
            episode["said"] = [f"step {step}" for step in steps]
            episode["notes"] = ["a", "b", "c"]
            episode["task"], episode["goal"] = f"task {number % 2}", [number] * 3
    return lambda *keys: H5Dataset(path, {key: f"*/{key}" for key in keys})


def test_scalars_text_ids_and_named_fields_are_repeated(episodes):
    dataset = episodes("obs", "said", "task", "goal")
    with pytest.raises(ValueError, match=r"'demo_0'.*goal' has \[3\]; name in repeat"):
        dataset.explode()
    steps = pickle.loads(pickle.dumps(dataset.explode(repeat=["goal"])))
    expected = {"obs": features(101), "said": "step 101", "task": "task 1", "goal": np.ones(3, int)}
    assert_same(steps[6], expected)
    assert steps.ids[4:8].tolist() == ["demo_0", "demo_1", "demo_1", "demo_2"]
    assert episodes("obs", "notes").explode()[6]["notes"].tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="repeat names 'aim'"):
        dataset.explode(repeat="aim")
    with pytest.raises(ValueError, match="no field is left"):
        episodes("task").explode()


def test_history_and_target_stay_in_an_episode_and_no_member_is_read_whole(episodes, monkeypatch):
    dataset, whole_reads = episodes("obs", "action"), []
    read = Members.read
    monkeypatch.setattr(Members, "read", lambda *given: whole_reads.append(1) or read(*given))
    decoded = count_decoded(monkeypatch)
    windows = dataset.explode().windows({"obs": range(-2, 1), "action": 1})
    for _ in range(2):
        targets = []
        for batch in DataLoader(windows, 4, shuffle=True, output="numpy"):
            assert_same(batch["obs"], features(batch["action"][:, None] + np.arange(-3, 0)))
            targets += batch["action"].tolist()
        assert sorted(targets) == [3, 4, 203, 204, 205, 206, 303, 304, 305]
    assert not whole_reads
    assert len(decoded) <= 4


def test_a_name_stands_for_each_steps_value_or_for_its_episodes(episodes):
    steps = episodes("action").explode()
    within_phases = steps.windows(3, groups="*/phase")[:]["action"]
    assert within_phases[:, 0].tolist() == [0, 200, 203, 300, 303]
    for part in steps.split([0.5, 0.5], groups="*/task"):
        assert len({action // 100 % 2 for action in part[:]["action"]}) == 1
    for part in steps.split([0.5, 0.5], stratify="*/phase"):
        assert len(set(part.ids)) == 2
    with pytest.raises(ValueError, match="'demo_0' are in several groups"):
        steps.split([0.5, 0.5], groups="*/phase")


def test_a_slice_of_a_volume_decodes_only_its_own_chunks(path, monkeypatch):
    rows = volumes([(8, 4, 4), (8, 6, 4)])
    with h5py.File(path, "w") as file:
        for number, row in enumerate(rows):
            file.create_dataset(str(number), data=row, chunks=(2, 4, 4), compression=1)
    decoded = count_decoded(monkeypatch)
    assert_same(H5Dataset(path, "*").explode()[11], rows[1][3])
    assert len(decoded) == 2


def test_exploded_windows_of_ragged_rows_are_the_callers_own():
    dataset = ArrayDataset(ragged([1], [2, 3], [4]))
    items = dataset.windows(2).explode()
    items[0][:] = 0
    assert [item.tolist() for item in items[:]] == [[1], [2, 3], [2, 3], [4]]
    assert items.explode()[:].tolist() == [1, 2, 3, 2, 3, 4]
