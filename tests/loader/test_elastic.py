"""A state resumes at any batch size and on any number of ranks, with each row given once."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

from easyloader import ArrayDataset, DataLoader

ROWS = 61


class Opaque(data.Dataset):
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return sum([index])


def sharded(options):
    """Our own sharding, and none at all in a single process."""
    return lambda rank, ranks: options | ({"rank": rank, "world_size": ranks} if ranks > 1 else {})


def with_sampler(shuffle, options=None):
    """As under Lightning, which adds a DistributedSampler only where there are several ranks."""

    def make(rank, ranks):
        if ranks == 1:
            return {"shuffle": shuffle, **(options or {})}
        sampler = data.DistributedSampler(range(ROWS), ranks, rank, shuffle, seed=3)
        return {"sampler": sampler, **(options or {})}

    return make


ORDERS = {
    "in order": sharded({}),
    "unseeded": sharded({"shuffle": True}),
    "seeded": sharded({"shuffle": True, "shuffle_seed": 5}),
    "window": sharded({"shuffle": True, "shuffle_window": 12}),
    "weights": sharded({"weights": np.arange(ROWS)}),
    "more draws": sharded({"balance": np.arange(ROWS) % 3, "epoch_size": 90, "shuffle_seed": 1}),
    "epoch_size": sharded({"shuffle": True, "epoch_size": 40, "shuffle_window": 9}),
    "sampler in order": with_sampler(False),
    "sampler": with_sampler(True),
    "sampler as settings": with_sampler(True, {"shuffle_seed": 2, "epoch_size": 50}),
}
DATASETS = {
    "rows": lambda: ArrayDataset(np.arange(ROWS)),
    "grains": lambda: ArrayDataset(np.arange(ROWS), grain_size=4),
    "reversed": lambda: ArrayDataset(np.arange(ROWS), grain_size=3).subset(slice(None, None, -1)),
    "opaque": Opaque,
}
LEGS = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 5), st.integers(0, 4)), min_size=1)


def loaders(kind, order, batch_size, ranks, state=None, **more):
    made = []
    for rank in range(ranks):
        loader = DataLoader(DATASETS[kind](), batch_size, **ORDERS[order](rank, ranks), **more)
        if state is not None:
            loader.load_state_dict(json.loads(json.dumps(state)))
        made.append(loader)
    return made


def flat(batches):
    return [row for batch in batches for row in batch.tolist()]


@pytest.mark.parametrize("order", ORDERS)
@settings(max_examples=40)
@given(kind=st.sampled_from(list(DATASETS)), legs=LEGS, even=st.booleans())
def test_each_row_comes_once_after_any_sequence_of_changes(order, kind, legs, even):
    legs, (last_size, last_ranks, _) = legs[:5], legs[-1]
    torch.manual_seed(0)
    size, ranks, _ = legs[0]
    epoch = Counter(
        row for one in loaders(kind, order, size, ranks, even_batches=False) for row in flat(one)
    )
    if even and "sampler" in order:  # torch's own order, where even_batches=False would be ours.
        epoch = epoch if order == "sampler as settings" else Counter(range(ROWS))
    torch.manual_seed(0)
    state, seen = None, Counter()
    for size, ranks, steps in legs:
        running = loaders(kind, order, size, ranks, state, even_batches=even)
        loops = list(map(iter, running))
        seen.update(row for loop in loops for row in flat(islice(loop, steps)))
        state = running[0].state_dict()
        assert len(json.dumps(state)) < 2000
        if state["draws"] is None or state["spent"]:
            break
        torch.manual_seed(steps + 1)  # The rest of the epoch owes nothing to the generator.
    else:
        running = loaders(kind, order, last_size, last_ranks, state, even_batches=even)
        rests = [list(loader) for loader in running]
        assert not even or len(set(map(len, rests))) == 1
        seen.update(row for rest in rests for row in flat(rest))
    if not even:
        assert seen == epoch
    assert seen.keys() == epoch.keys()
    assert seen >= epoch
    assert seen.total() - epoch.total() <= 5 * 4 * 2


@pytest.mark.parametrize("order", ["seeded", "window", "sampler"])
def test_whole_epochs_follow_the_rest_of_one(order):
    first = loaders("grains", order, 4, 2)[0]
    next(iter(first))
    resumed, fresh = (
        loaders("grains", order, 5, 3, first.state_dict()),
        loaders("grains", order, 5, 3),
    )
    assert sum(len(flat(loader)) for loader in resumed) == 54
    for loader in resumed + fresh:
        loader.set_epoch(1)
    assert list(map(flat, resumed)) == list(map(flat, fresh))


def test_the_rest_keeps_its_grains_together():
    first = DataLoader(ArrayDataset(np.arange(960), grain_size=8), 16, True, rank=0, world_size=2)
    list(islice(first, 6))
    resumed = DataLoader(first.dataset, 32, True, rank=1, world_size=3)
    resumed.load_state_dict(first.state_dict())
    assert (np.diff(np.reshape(flat(resumed), (32, 8))) == 1).all()


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_dataset_with_code_of_its_own_is_compared_by_its_length_alone(num_workers):
    loader = DataLoader(Opaque(), 5, True, num_workers=num_workers)
    batches = iter(loader)
    next(batches)
    resumed = DataLoader([-row for row in range(ROWS)], 9, True, num_workers=num_workers)
    resumed.load_state_dict(state := loader.state_dict())
    assert [-row for row in flat(resumed)] == flat(batches)
    with pytest.raises(ValueError, match=r"number of rows \(61, now 3\)"):
        DataLoader([1, 2, 3], 5, True).load_state_dict(state)
    DataLoader([1, 2, 3], 5, True).load_state_dict(loader.state_dict())  # Between epochs.


def test_a_sampler_of_the_users_resumes_only_as_it_was():
    loader = DataLoader(Opaque(), 5, sampler=list(range(ROWS)))
    next(iter(loader))
    with pytest.raises(ValueError, match=r"batch_size \(5, now 6\)"):
        DataLoader(Opaque(), 6, sampler=list(range(ROWS))).load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="sampler"):
        DataLoader(Opaque(), 5).load_state_dict(loader.state_dict())
    ours = DataLoader(Opaque(), 5, True, shuffle_seed=0)
    next(iter(ours))
    with pytest.raises(ValueError, match="sampler"):
        loader.load_state_dict(ours.state_dict())


@pytest.mark.parametrize("options", [{}, {"shuffle_seed": 0}])
def test_a_peek_leaves_ids_and_state_to_the_running_loop(options):
    def make():
        return DataLoader(ArrayDataset(np.arange(ROWS)), 5, True, **options)

    loader, resumed = make(), make()
    batches = iter(loader)
    done = flat(islice(batches, 3))
    next(iter(loader))
    state, ids, generator = loader.state_dict(), loader.ids.tolist(), torch.get_rng_state()
    rest, next_epoch = flat(batches), flat(loader)
    assert done + rest == ids
    resumed.load_state_dict(state)
    torch.set_rng_state(generator)
    assert [flat(resumed), flat(resumed)] == [rest, next_epoch]


def test_an_old_peek_does_not_outrank_a_loop_that_was_left_early():
    loader = DataLoader(ArrayDataset(np.arange(ROWS)), 5, True)
    peek = iter(loader)
    next(peek)
    done = flat(islice(loader, 4))
    assert loader.ids[:20].tolist() == done
    assert loader.state_dict()["batch"] == 4
