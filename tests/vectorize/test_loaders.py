"""A dataset's own method inside torch's containers, and with each way of loading it."""

import os
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DistributedSampler,
    StackDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    random_split,
)

import easyloader
from tests.support import assert_same
from tests.vectorize.methods import (
    ROWS,
    assert_like_torch,
    assert_sliced,
    dataset_of,
    exactly,
    run,
    sources,
)

own = partial(dataset_of, "return self.t[i] * 2, self.labels[i]")
#: What this gives depends on the type of the index, and on its sign.
by_index = partial(dataset_of, "return self.x[i] * i, torch.tensor([i / 2])")


@pytest.mark.parametrize(
    "make",
    [
        lambda: random_split(own(), [0.7, 0.3], torch.Generator().manual_seed(0))[0],
        lambda: ConcatDataset([own(), Subset(own(), range(3, 9))]),
        lambda: ConcatDataset([own(), TensorDataset(sources()["t"], sources()["labels"])]),
        lambda: StackDataset(a=own(), b=by_index()),
        lambda: Subset(by_index(), [4, 2, 9, 9, 1]),
        lambda: Subset(by_index(), np.arange(3, 20)),
        lambda: Subset(by_index(), list(np.arange(3, 20, dtype=np.int32))),
        lambda: Subset(own(), torch.arange(3, 20)),
        lambda: Subset(Subset(by_index(), np.arange(3, 20)), [5, 1, 2]),
    ],
)
def test_torchs_containers(make):
    assert_sliced(make)


@pytest.mark.parametrize("name", ["x", "t", "pairs", "dicts", "names"])
def test_an_array_or_a_list_may_be_the_dataset(name):
    data = sources()[name]
    loader = easyloader.DataLoader(data, 4)
    assert loader.is_sliced
    assert exactly(list(loader)) == exactly(list(torch.utils.data.DataLoader(data, 4)))


@pytest.mark.parametrize("indices", [[3, -1, 2], [3, np.int64(1)], torch.arange(5)])
def test_a_subset_gives_the_method_its_indices_as_they_are(indices):
    assert_like_torch(lambda: Subset(by_index(), indices), batch_size=1)


@pytest.mark.parametrize(
    "options",
    [
        {"drop_last": True},
        {"num_workers": 2},
        {"num_workers": 2, "collate_fn": list},
        {"shuffle": False, "sampler": SubsetRandomSampler([1, 5, 7, 9, 11])},
        {"shuffle": False, "sampler": WeightedRandomSampler([1.0] * ROWS, 30)},
        {"shuffle": False, "sampler": DistributedSampler(range(ROWS), 3, 1)},
        {"shuffle": False, "batch_size": 1, "batch_sampler": BatchSampler(range(ROWS), 5, False)},
    ],
)
def test_torchs_options(options):
    assert_sliced(own, **options)


def set_scale(worker):
    torch.utils.data.get_worker_info().dataset.scale = worker + 5


def test_a_worker_init_fn_may_change_the_dataset():
    make, options = partial(dataset_of, "return self.x[i] * self.scale"), {"num_workers": 2}
    loader = easyloader.DataLoader(make(), worker_init_fn=set_scale, **options)
    assert "worker_init_fn" in loader.explain()
    assert_like_torch(make, worker_init_fn=set_scale, **options)


def test_it_can_be_turned_off():
    loader = easyloader.DataLoader(own(), 4, vectorize=False)
    assert not loader.is_sliced
    assert "vectorize is False" in loader.explain()


def flip(sample):
    x, y = sample
    return x.flip(0) if torch.rand(1) < 0.5 else x, y


@pytest.mark.parametrize(
    "options",
    [
        {"sample_transform": flip},
        {"sample_transform": flip, "num_workers": 2},
        {"transform": flip},
        {"output": "numpy", "return_ids": True},
        {"weights": np.arange(ROWS) + 1.0},
    ],
)
def test_our_own_options_give_the_same_sliced_or_not(options):
    assert easyloader.DataLoader(own(), 4, **options).is_sliced
    batches, *_ = expected = run(easyloader.DataLoader, own(), vectorize=False, **options)
    assert len(batches) == 12
    assert run(easyloader.DataLoader, own(), **options) == expected


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(os.name == "nt", reason="a class made from text needs forked workers")
def test_under_lightning(monkeypatch):
    import lightning

    class Recorder(lightning.LightningModule):
        def __init__(self, loader_class):
            super().__init__()
            self.loader_class, self.seen = loader_class, []
            self.weight = torch.nn.Parameter(torch.ones(1))

        def train_dataloader(self):
            return self.loader_class(own(), 4, True, num_workers=1, multiprocessing_context="fork")

        def training_step(self, batch):
            self.seen.append(exactly(batch))
            assert getattr(self.trainer.train_dataloader, "is_sliced", True)
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    monkeypatch.setenv("PL_SEED_WORKERS", "1")
    models = [Recorder(easyloader.DataLoader), Recorder(torch.utils.data.DataLoader)]
    for model in models:
        torch.manual_seed(0)
        lightning.Trainer(accelerator="cpu", max_epochs=2, barebones=True).fit(model)
    assert len(models[0].seen) == 12
    assert models[0].seen == models[1].seen


class Echo(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index, torch.as_tensor(index * 0.1)


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("drawn", [False, True])
@pytest.mark.parametrize(
    "indices",
    [
        [1, 2, -1, 3, 4, 5],
        np.arange(8, dtype="i4"),
        torch.arange(8),
        [0, 1, np.int16(2), np.int16(3)],
    ],
    ids=["negative", "numpy", "tensors", "mixed"],
)
def test_the_method_sees_the_type_and_sign_of_a_samplers_indices(indices, drawn, num_workers):
    def batches(loader_class):
        torch.manual_seed(0)
        sampler = torch.utils.data.SubsetRandomSampler(indices) if drawn else indices
        return list(loader_class(Echo(), 2, sampler=sampler, num_workers=num_workers))

    assert_same(batches(easyloader.DataLoader), batches(torch.utils.data.DataLoader))


def test_a_sampler_of_numpys_integers_is_sliced(monkeypatch):
    monkeypatch.setattr("easyloader.loader.loop.fetch", None)
    assert len(list(easyloader.DataLoader(Echo(), 2, sampler=np.arange(8)))) == 4
