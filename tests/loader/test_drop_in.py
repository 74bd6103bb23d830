"""torch's DataLoader is the oracle: the same batches, and generators left in the same state."""

import gc
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import data

from easyloader import ArrayDataLoader, ArrayDataset, DataLoader
from tests.support import assert_same


def tensors(length):
    return data.TensorDataset(torch.arange(length * 3.0).reshape(-1, 3), torch.arange(length))


def arrays(length):
    return ArrayDataset([np.arange(length * 3, dtype="f4").reshape(-1, 3), np.arange(length)])


def reordered(length):
    return arrays(length + 2).subset(np.arange(length)[::-1])


class Doubled(data.TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)[0] * 2


class Noisy(ArrayDataset):
    def __getitem__(self, index):
        return super().__getitem__(index) + torch.rand(()).item()


class Counted(data.IterableDataset):
    def __iter__(self):
        return iter(range(7))


class Whimsical(data.Sampler):
    """Draws from the global generator as it goes."""

    def __init__(self, length):
        self.length = length

    def __iter__(self):
        first = int(torch.randint(self.length, ()))
        return itertools.chain(
            [first], (-1 - int(torch.randint(self.length, ())) for _ in range(9))
        )

    def __len__(self):
        return 10


SLICED = {
    "tensors": tensors,
    "arrays": arrays,
    "text": lambda n: ArrayDataset({"t": np.arange(n).astype(str), "u": {"v": np.arange(n) > 2}}),
    "text in a tuple": lambda n: ArrayDataset([np.arange(n).astype(str).astype(object)]),
    "bfloat16": lambda n: data.TensorDataset(torch.arange(n * 2).bfloat16().reshape(2, n).T),
    "subset": lambda n: data.Subset(data.Subset(tensors(n + 3), range(n + 2)), [*range(-1, n - 1)]),
    "concat": lambda n: data.ConcatDataset([reordered(n // 2), arrays(n - n // 2)]),
    "concat of tensors": lambda n: tensors(n // 2) + tensors(n - n // 2),
    "stack": lambda n: data.StackDataset(tensors(n), reordered(n)),
    "named stack": lambda n: data.StackDataset(a=arrays(n), b=tensors(n)),
}
FOREIGN = {
    "list": lambda n: [{"a": number} for number in range(n)],
    "subclass": lambda n: Doubled(torch.arange(n)),
    "our subclass": lambda n: Noisy(np.arange(n)),
    "unlike parts": lambda n: (
        data.TensorDataset(torch.ones(1)) + data.TensorDataset(torch.arange(n - 1))
    ),
}
SAMPLERS = {
    "sequential": lambda n, g: data.SequentialSampler(range(n)),
    "random": lambda n, g: data.RandomSampler(range(n), generator=g),
    "fewer": lambda n, g: data.RandomSampler(range(n), num_samples=n // 2 + 1, generator=g),
    "more": lambda n, g: data.RandomSampler(range(n), num_samples=2 * n + 1, generator=g),
    "replacement": lambda n, g: data.RandomSampler(range(n), True, 70, generator=g),
    "subset": lambda n, g: data.SubsetRandomSampler(list(range(0, n, 2)), g),
    "weighted": lambda n, g: data.WeightedRandomSampler(range(1, n + 1), 13, generator=g),
    "distributed": lambda n, g: data.DistributedSampler(range(n), 3, 1, seed=5),
    "distributed, dropping": lambda n, g: data.DistributedSampler(range(n), 2, 0, drop_last=True),
    "list": lambda n, g: [n - 1, 0, 0],
    "custom": lambda n, g: Whimsical(n),
}


def run(loader_class, make_dataset, make_options, generator_kind, steps):
    """Three loops, with draws between their batches as dropout would make."""
    torch.manual_seed(0)
    generator = {"own": torch.Generator().manual_seed(1), "global": torch.default_generator}.get(
        generator_kind
    )
    loader = loader_class(make_dataset(), generator=generator, **make_options(generator))
    seen = [len(loader)]
    for epoch, most in enumerate(steps):
        if isinstance(loader.sampler, data.DistributedSampler) and epoch != 1:
            loader.sampler.set_epoch(epoch + 3)
        batches = iter(loader)
        seen.append(torch.rand(1))
        seen += [[batch, torch.rand(1)] for batch in itertools.islice(batches, most)]
        seen.append([torch.get_rng_state(), (generator or torch.default_generator).get_state()])
    return seen


def compare(*arguments):
    assert_same(run(DataLoader, *arguments), run(data.DataLoader, *arguments))


def options_for(way, length, batch_size, drop_last, **others):
    def make(generator):
        batching = {"batch_size": batch_size, "drop_last": drop_last and batch_size is not None}
        if isinstance(way, bool):
            return {"shuffle": way, **batching, **others}
        sampler = SAMPLERS[way](length, generator)
        if batch_size == 4:
            return {"batch_sampler": data.BatchSampler(sampler, 4, drop_last), **others}
        return {"sampler": sampler, **batching, **others}

    return make


def as_plain_list(samples):
    """A ``collate_fn`` that shows what it is given: a list of samples or, unbatched, a sample."""
    return samples[:] if isinstance(samples, list) else samples


GENERATORS = st.sampled_from([None, "own", "global"])
STEPS = st.lists(st.none() | st.integers(0, 6), min_size=3, max_size=3)


@pytest.mark.parametrize("way", [False, True, *SAMPLERS])
@given(
    kind=st.sampled_from([*SLICED, *FOREIGN]),
    length=st.integers(2, 30),
    batch_size=st.sampled_from([None, 1, 3, 4, 5, 64]),
    drop_last=st.booleans(),
    collate_fn=st.sampled_from([None, None, as_plain_list]),
    generator=GENERATORS,
    steps=STEPS,
)
def test_in_one_process(way, kind, length, batch_size, drop_last, collate_fn, generator, steps):
    options = options_for(way, length, batch_size, drop_last, collate_fn=collate_fn)
    compare(lambda: (SLICED | FOREIGN)[kind](length), options, generator, steps)


def noisy_collate(samples):
    return [
        data.default_collate(samples),
        torch.rand(1),
        type(data.get_worker_info().dataset).__name__,
    ]


@pytest.mark.parametrize("way", [True, "replacement", "weighted", "distributed", "custom"])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(
    ("kind", "collate_fn", "generator"),
    [
        ("tensors", None, "global"),
        ("arrays", None, None),
        ("concat", noisy_collate, "global"),
        ("our subclass", None, "own"),
    ],
)
def test_with_workers(way, persistent, kind, collate_fn, generator):
    workers = {"num_workers": 2, "persistent_workers": persistent, "collate_fn": collate_fn}
    compare(
        lambda: (SLICED | FOREIGN)[kind](21),
        options_for(way, 21, 3, False, **workers),
        generator,
        [None, 4, None],
    )


@pytest.mark.parametrize("kind", SLICED)
def test_sliceable_datasets_are_never_read_by_the_item(kind, monkeypatch):
    dataset = SLICED[kind](9)
    expected = list(data.DataLoader(dataset, batch_sampler=[[0, 8], [3]]))
    monkeypatch.setattr(data.DataLoader, "_get_iterator", None)
    assert_same(list(DataLoader(dataset, batch_sampler=[[0, 8], [3]])), expected)
    assert len(list(DataLoader(dataset, 2, True, num_workers=2))) == 5


def test_annotations_that_subscript_the_class_still_work():
    assert DataLoader[int].__origin__ is DataLoader


def test_iterable_datasets_go_through_torch():
    assert_same(list(DataLoader(Counted(), 3)), list(data.DataLoader(Counted(), 3)))
    assert [
        batch.tolist() for batch in DataLoader(Counted(), 4, transform=torch.neg, device="cpu")
    ] == [[0, -1, -2, -3], [-4, -5, -6]]
    with pytest.raises(ValueError, match="distributed needs a map-style"):
        DataLoader(Counted(), distributed=True)


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 0},
        {"num_workers": -1},
        {"timeout": -1},
        {"prefetch_factor": 2},
        {"timeout": 1},
        {"persistent_workers": True},
        {"shuffle": True, "sampler": [0]},
        {"batch_size": None, "drop_last": True},
        {"batch_size": 2, "batch_sampler": [[0]]},
        {"shuffle": True, "batch_sampler": [[0]]},
        {"multiprocessing_context": "spawn"},
        {"num_workers": 1, "multiprocessing_context": "nope"},
        {"num_workers": 1, "prefetch_factor": 0},
        {"sampler": [9]},
        {"sampler": data.SubsetRandomSampler([9])},
        {"nope": 1},
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # torch's own.
def test_bad_arguments_raise_what_torch_raises(arguments):
    with pytest.raises((ValueError, AssertionError, IndexError, TypeError)) as expected:
        list(data.DataLoader(tensors(4), **arguments))
    with pytest.raises(expected.type):
        list(DataLoader(tensors(4), **arguments))
    with pytest.raises(expected.type):
        list(ArrayDataLoader(np.arange(4), **arguments))
    del expected
    gc.collect()


def test_edits_to_a_torch_dataset_show_when_they_would_in_torch():
    def run_with_edits(loader_class):
        dataset = tensors(40)
        subset, seen = data.Subset(dataset, list(range(40))), []
        loader = loader_class(subset, 2)
        for _ in range(2):
            for _, labels in loader:
                seen.append(labels)
                dataset.tensors[1].add_(len(seen) % 3)
            subset.indices, dataset.tensors = subset.indices[::-2], tensors(50).tensors
        return seen

    assert_same(run_with_edits(DataLoader), run_with_edits(data.DataLoader))


def test_gradients_reach_tensors_that_ask_for_them():
    tensor = torch.ones(4, requires_grad=True)
    for (batch,) in DataLoader(data.TensorDataset(tensor), 2):
        batch.sum().backward()
    assert tensor.grad.tolist() == [1] * 4


@pytest.mark.parametrize(("batch_size", "width"), [(7, 33), (32, 1000), (1, 100)])
def test_training_ends_with_the_same_weights(batch_size, width):
    def train(loader_class):
        torch.manual_seed(0)
        dataset = data.TensorDataset(torch.randn(150, width), torch.randn(150, 1))
        model = torch.nn.Sequential(torch.nn.Linear(width, 1), torch.nn.Dropout())
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            for x, y in loader_class(dataset, batch_size, shuffle=True):
                optimizer.zero_grad()
                (model(x) - y).square().mean().backward()
                optimizer.step()
        return list(model.parameters())

    assert_same(train(DataLoader), train(data.DataLoader))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.uint16, torch.uint64])
def test_a_collate_fn_gets_unsigned_samples_as_torch_gives_them(dtype):
    dataset = data.TensorDataset(torch.arange(-6, 6).reshape(6, 2).to(dtype))
    ours, theirs = (
        [[(row.dtype, row.tolist()) for (row,) in batch] for batch in loader]
        for kind in (DataLoader, data.DataLoader)
        for loader in [kind(dataset, 4, sampler=[5, 0, 3, 3, 1], collate_fn=list)]
    )
    assert ours == theirs


ODD_INDICES = {
    "a Series": lambda ds: (data.Subset(ds, pd.Series([3, 4, 5], index=[2, 1, 0])), {}),
    "tensors of one": lambda ds: (data.Subset(ds, list(torch.arange(4).reshape(4, 1))), {}),
    "a column": lambda ds: (data.Subset(ds, torch.arange(4).reshape(4, 1)), {}),
    "bools": lambda ds: (data.Subset(ds, [True, True]), {}),
    "a dict": lambda ds: (data.Subset(ds, {0: 5, 1: 3}), {}),
    "scalar tensors": lambda ds: (ds, {"sampler": torch.tensor([3, 1, 2])}),
    "sampled tensors of one": lambda ds: (ds, {"sampler": torch.arange(4).reshape(4, 1)}),
    "lists": lambda ds: (ds, {"sampler": [[0, 1], [4, 2], [3, 3]]}),
    "slices": lambda ds: (ds, {"sampler": [slice(0, 2), slice(3, 5), slice(1, 3)]}),
    "some of each": lambda ds: (ds, {"sampler": [0, 1, [2], [3], 4]}),
    "drawn tensors of one": lambda ds: (
        ds,
        {"sampler": data.SubsetRandomSampler(torch.arange(4).reshape(4, 1))},
    ),
}


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "collate_fn": noisy_collate}])
@pytest.mark.parametrize("make", ODD_INDICES.values(), ids=ODD_INDICES)
def test_indices_that_are_not_plain_integers_give_torchs_batches(make, workers):
    def batches(loader_class):
        torch.manual_seed(0)
        dataset, options = make(tensors(6))
        return list(loader_class(dataset, 2, **options, **workers))

    assert_same(batches(DataLoader), batches(data.DataLoader))


def negate_tensors(worker):
    dataset = data.get_worker_info().dataset
    dataset.tensors = tuple(-tensor for tensor in dataset.tensors)


def test_a_worker_init_fn_may_change_the_workers_dataset():
    options = {"num_workers": 1, "worker_init_fn": negate_tensors}
    compare(lambda: tensors(9), options_for(True, 9, 2, False, **options), None, [None])


class Breaking(data.Sampler):
    def __iter__(self):
        yield from range(6)
        raise KeyError("the sampler broke")


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("kind", ["tensors", "arrays", "subclass", "list"])
def test_a_samplers_error_is_raised_and_never_ends_the_epoch_in_silence(kind, num_workers):
    loader = DataLoader((SLICED | FOREIGN)[kind](9), 2, sampler=Breaking(), num_workers=num_workers)
    with pytest.raises(KeyError, match="the sampler broke"):
        list(loader)


@pytest.mark.parametrize("is_set_first", [False, True])
def test_a_subclass_keeps_attributes_that_are_named_like_our_options(is_set_first):
    own = {"transform": lambda batch: batch[0] * 2, "device": "cpu", "rank": 3, "weights": "mine"}
    own |= {"ids": [7], "index": 0, "is_sliced": "never"}

    def assign(loader):
        for name, value in own.items():
            setattr(loader, name, value)

    def subclass(base):
        class Doubling(base):
            def __init__(self, dataset):
                if is_set_first:
                    assign(self)
                super().__init__(dataset, batch_size=3)
                if not is_set_first:
                    assign(self)

            def __iter__(self):
                return map(self.transform, super().__iter__())

            def output(self):
                return {name: getattr(self, name) for name in own}

        return Doubling(tensors(8))

    assert_same(list(subclass(DataLoader)), list(subclass(data.DataLoader)))
    assert subclass(DataLoader).output() == own
