"""Each tensor of a batch owns its storage, and sources are read as they are."""

import io
import os
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch.utils import data

from easyloader import ArrayDataset, DataLoader
from tests.support import BACKENDS, assert_same, build, rows_of

WAYS = {
    "plain": {},
    "threads": {"num_workers": 1},
    "transform": {"transform": dict},
    "workers": {"transform": dict, "num_workers": 1},
}


@pytest.fixture(params=[one for one in BACKENDS if one != "aligned"])
def dataset(request, tmp_path):
    return build(request.param, tmp_path, 300, grain_size="auto")


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
def test_a_batch_holds_its_own_rows_and_nothing_else(dataset, options):
    batches = list(DataLoader(dataset, 7, True, **options))
    assert sorted(rows_of(batches)) == list(range(300))
    for batch in batches:
        assert batch["x"].data_ptr() % 64 == 0
        assert all(one.untyped_storage().nbytes() == one.nbytes for one in batch.values())
    torch.save(batches[20], saved := io.BytesIO())
    assert len(saved.getvalue()) < 2500


def test_sharing_some_batches_changes_no_other(dataset):
    loader, kept = DataLoader(dataset, 4, True), []
    for number, batch in enumerate(loader):
        if number % 3 == 0:
            batch["y"].share_memory_()
            batch["x"] = pickle.loads(ForkingPickler.dumps(batch["x"]))
        kept.append({key: tensor.numpy() for key, tensor in batch.items()})
    assert rows_of(kept) == loader.index.tolist()


@pytest.mark.skipif(os.name == "nt", reason="under Wine, torch alone crashes on this resize")
@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize(
    "grow",
    [lambda x: x.resize_(40, 3).fill_(-1), lambda x: torch.cat([torch.zeros(40, 3)], out=x)],
)
def test_growing_a_batch_changes_no_other(dataset, grow):
    batches = iter(DataLoader(dataset, 4))
    first, second = next(batches), next(batches)
    with pytest.raises(RuntimeError, match="not resizable"):
        grow(second["x"])
    assert rows_of([first, *batches]) == [0, 1, 2, 3, *range(8, 300)]


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_batch_fetched_under_inference_mode_spoils_no_later_one(tmp_path, options, dtype):
    dataset = build("gzip", tmp_path, 64, dtype={"x": dtype})
    batches = iter(DataLoader(dataset, 4, **options))
    weight = torch.ones(3, dtype=dtype, requires_grad=True)
    with torch.inference_mode():
        next(batches), next(batches)
    for batch in batches:
        (batch["x"] * weight).sum().backward()
    assert weight.grad.all()


@pytest.mark.parametrize("make", [data.TensorDataset, lambda tensor: ArrayDataset([tensor])])
@pytest.mark.parametrize("dtype", [torch.int64, torch.bfloat16])
def test_a_tensor_that_moves_to_shared_memory_keeps_its_rows(make, dtype):
    tensor = (torch.arange(400_000) % 251).to(dtype).reshape(-1, 100)
    expected, batches = tensor.clone(), iter(DataLoader(make(tensor), 100))
    first = next(batches)
    tensor.share_memory_()
    litter = [torch.ones_like(tensor) for _ in range(4)]
    assert torch.equal(torch.cat([x for (x,) in [first, *batches]]), expected)
    assert litter[0].all()


def rebind(dataset):
    dataset.tensors = tuple(-tensor for tensor in dataset.tensors)


def reshape(dataset):
    dataset.tensors[0].data = torch.cat([dataset.tensors[0]] * 2, 1)


def shorten(dataset):
    dataset.tensors = tuple(tensor[:-1] for tensor in dataset.tensors)


EDITS = {
    "data": lambda dataset: dataset.tensors[0].data.add_(1),
    "numpy": lambda dataset: dataset.tensors[0].numpy().__iadd__(1),
    "rebound": rebind,
    "reshaped": reshape,
    "shortened": shorten,
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("every", [1, 4])
def test_an_edit_shows_at_the_next_batch_as_under_torch(edit, every):
    def run(loader_class):
        torch.manual_seed(0)
        dataset, seen = data.TensorDataset(torch.arange(60.0).reshape(-1, 1)), []
        for batch in loader_class(data.Subset(dataset, range(20)), 2, True):
            seen.append(batch)
            if len(seen) % every == 0:
                edit(dataset)
        return seen

    assert_same(run(DataLoader), run(data.DataLoader))
