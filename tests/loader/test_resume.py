import itertools
import json

import numpy as np
import pytest
import torch
from torch.utils import data

from easyloader import ArrayDataset, DataLoader, H5Dataset
from easyloader.columns.arrays import ArrayColumn
from tests.support import write_h5


class Permuting(data.Sampler):
    def __iter__(self):
        yield from torch.randperm(50).tolist()

    def __len__(self):
        return 50


def own_generator():
    return torch.Generator().manual_seed(3)


SETTINGS = {
    "in order": dict,
    "seeded": lambda: {"shuffle": True, "shuffle_seed": 4},
    "unseeded": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": own_generator()},
    "window": lambda: {"shuffle": True, "shuffle_window": 12, "grain_size": 4},
    "weights": lambda: {"weights": np.arange(50)},
    "rank": lambda: {"shuffle": True, "rank": 1, "world_size": 3, "grain_size": 4},
    "threads": lambda: {"shuffle": True, "num_workers": 2, "generator": own_generator()},
    "workers": lambda: {
        "shuffle": True,
        "num_workers": 2,
        "persistent_workers": True,
        "transform": torch.clone,
    },
    "distributed sampler": lambda: {"sampler": data.DistributedSampler(range(50), 2, 1)},
    "weighted sampler": lambda: {"sampler": data.WeightedRandomSampler(range(50), 50)},
    "custom sampler": lambda: {"sampler": Permuting()},
}


def make(values=None, batch_size=6, grain_size=1, **options):
    dataset = ArrayDataset(np.arange(50) if values is None else values, grain_size=grain_size)
    return DataLoader(dataset, batch_size, **options)


def listed(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("place", ["start", "middle", "before last", "after last", "after end"])
def test_a_resumed_run_matches_an_unbroken_one(settings, place):
    loader = make(**settings())
    listed(loader)
    count = len(loader)
    batches = iter(loader)
    done = {"start": 0, "middle": 1, "before last": count - 1, "after last": count}.get(place)
    listed(itertools.islice(batches, done))
    state = json.loads(json.dumps(loader.state_dict()))
    generator_state = (loader.generator or torch.default_generator).get_state()
    unbroken = [listed(batches), listed(loader), listed(loader)]

    resumed = make(**settings())
    resumed.load_state_dict(state)
    assert resumed.state_dict()["draws"] in (state["draws"], None)
    (resumed.generator or torch.default_generator).set_state(generator_state)
    if place == "after end" or (place == "after last" and not hasattr(loader.sampler, "set_epoch")):
        del unbroken[0]
    assert [listed(resumed) for _ in unbroken] == unbroken
    assert len(json.dumps(state)) < 6000


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_the_rest_of_the_epoch_needs_no_restored_generator_even_twice(settings):
    loader = make(**settings())
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), listed(batches)
    for expected in rest[:2]:
        loader = make(**settings())
        loader.load_state_dict(state)
        assert next(iter(loader)).tolist() == expected
        state = loader.state_dict()


def test_skipped_batches_are_not_read(monkeypatch):
    loader = make(shuffle=True, shuffle_seed=0)
    listed(itertools.islice(loader, 5))
    resumed = make(shuffle=True, shuffle_seed=0)
    resumed.load_state_dict(loader.state_dict())
    taken, read = [], ArrayColumn.read
    monkeypatch.setattr(
        ArrayColumn, "read", lambda self, rows, out: taken.extend(rows) or read(self, rows, out)
    )
    listed(resumed)
    assert taken == loader.index[30:].tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shuffle_seed": 1}, "shuffle_seed"),
        ({"grain_size": 2}, "grain_size"),
        ({"values": np.arange(51)}, "rows"),
        ({"values": -np.arange(50)}, "values"),
        ({"shuffle": False}, r"shuffle \(True, now False"),
        ({"epoch_size": 20}, "epoch_size"),
        ({"weights": np.arange(50)}, "weights"),
    ],
)
def test_a_state_from_other_data_or_settings_is_refused(change, cause):
    settings = {"shuffle": True, "shuffle_seed": 0}
    with pytest.raises(ValueError, match=cause):
        make(**settings | change).load_state_dict(make(**settings).state_dict())


def test_another_sample_is_refused_but_a_moved_file_is_not(tmp_path):
    def loader(name, seed):
        path = write_h5(tmp_path / name, x=np.arange(99))
        return DataLoader(H5Dataset(path, "x", sample_fraction=0.5, sample_seed=seed))

    state = loader("a.h5", 0).state_dict()
    loader("b.h5", 0).load_state_dict(state)
    with pytest.raises(ValueError, match="order"):
        loader("c.h5", 1).load_state_dict(state)
    with pytest.raises(ValueError, match="not a state"):
        make().load_state_dict({"epoch": 1})


def test_set_epoch_to_another_epoch_drops_the_place():
    loader, fresh = make(shuffle=True, shuffle_seed=0), make(shuffle=True, shuffle_seed=0)
    epochs = [listed(fresh) for _ in range(3)]
    loader.set_epoch(1)
    next(iter(loader))
    state = loader.state_dict()
    for epoch, expected in enumerate([epochs[0], epochs[1][1:], epochs[2]]):
        loader.load_state_dict(state)
        loader.set_epoch(epoch)
        assert listed(loader) == expected


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "shuffle_seed": 0}])
def test_a_dataset_that_is_not_sliced_resumes_too(options):
    loader = DataLoader(list(range(9)), 2, **options)
    listed(loader)
    batches = iter(loader)
    next(batches)
    resumed = DataLoader(list(range(9)), 2, **options)
    resumed.load_state_dict(loader.state_dict())
    assert listed(resumed) == listed(batches)


def test_a_sampler_that_cannot_be_replayed_is_reported():
    loader = make(sampler=list(range(50)))
    next(iter(loader))
    other = make(sampler=list(range(50))[::-1])
    other.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="did not repeat"):
        next(iter(other))


def state_after_two_batches(loader):
    """The state, and the batches that follow it in this epoch."""
    batches = iter(loader)
    listed(itertools.islice(batches, 2))
    return loader.state_dict(), listed(batches)


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("is_opened_first", [False, True])
def test_a_peek_leaves_the_saved_place_to_the_loop_that_is_meant_for_it(settings, is_opened_first):
    state, rest = state_after_two_batches(make(**settings()))
    resumed = make(**settings())
    resumed.load_state_dict(state)
    loop = iter(resumed) if is_opened_first else resumed
    assert next(iter(resumed)).tolist() == rest[0]
    if not is_opened_first:
        resumed.set_epoch(0)
    elif hasattr(resumed.sampler, "set_epoch"):  # As Lightning does.
        resumed.sampler.set_epoch(0)
    assert listed(loop) == rest
    assert len(listed(resumed)) == len(resumed)


def test_a_resumed_loop_that_is_left_after_one_batch_is_followed_by_the_next_epoch():
    loader, resumed = (make(shuffle=True, shuffle_seed=0) for _ in range(2))
    state, rest = state_after_two_batches(loader)
    resumed.load_state_dict(state)
    assert listed(itertools.islice(resumed, 1)) == rest[:1]
    assert listed(resumed) == listed(loader)


def test_a_resumed_loop_that_ends_after_one_batch_was_no_peek():
    loader, resumed = (make(batch_size=9, **SETTINGS["distributed sampler"]()) for _ in range(2))
    state, rest = state_after_two_batches(loader)
    resumed.load_state_dict(state)
    assert len(rest) == 1
    assert [listed(resumed), listed(resumed)] == [rest, listed(loader)]
