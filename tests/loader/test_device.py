import threading
from collections import UserDict, defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils.data import TensorDataset

from easyloader import ArrayDataLoader, ArrayDataset, DataLoader
from easyloader.loader.stages.deliver import Delivery
from tests.support import assert_same, build, ragged, rows_of

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["meta", pytest.param("cuda", marks=needs_cuda)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options", [{}, {"transform": dict}, {"transform": dict, "num_workers": 1}, {"pad_value": 0}]
)
def test_every_tensor_of_a_batch_arrives_but_ids_stay(device, options):
    arrays = {"x": np.ones((3, 2)), "tokens": ragged([1], [2, 3], [4]), "text": np.array(["a"] * 3)}
    for batch, ids in ArrayDataLoader(
        arrays, batch_size=2, device=device, return_ids=True, **options
    ):
        assert {tensor.device.type for tensor in (batch["x"], *batch["tokens"])} == {device}
        assert batch["text"][0] == "a"
        assert ids.is_cpu


@pytest.mark.parametrize("device", ["cpu", DEVICES[1]])
@pytest.mark.parametrize("backend", ["array", "contiguous", "gzip"])
def test_rows_arrive_intact_while_the_device_is_busy(tmp_path, device, backend):
    loader = DataLoader(build(backend, tmp_path, 20_000), 64, True, device=device)
    work, kept = torch.ones(2000 if device == "cuda" else 2, device=device).diag(), []
    for batch in loader:
        work = work @ work
        kept.append({key: tensor.clone() for key, tensor in batch.items()})
    assert (
        rows_of({key: tensor.cpu() for key, tensor in batch.items()} for batch in kept)
        == loader.ids.tolist()
    )


@needs_cuda
def test_tensors_on_a_gpu_are_gathered_there():
    loader = DataLoader(TensorDataset(torch.arange(999, device="cuda")), 10, True)
    assert torch.cat([batch for (batch,) in loader]).tolist() == loader.index.tolist()
    assert next(iter(loader))[0].is_cuda


@needs_cuda
@pytest.mark.parametrize("options", [{}, {"transform": torch.neg}])
def test_pinned_batches(options):
    loader = ArrayDataLoader(np.ones((999, 3), "f4"), batch_size=7, pin_memory=True, **options)
    assert all(batch.is_pinned() for batch in loader)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="there is an accelerator")
def test_pinning_without_an_accelerator_warns_as_torch_does():
    with pytest.warns(UserWarning, match="pin_memory"):
        assert len(list(ArrayDataLoader(np.ones(4), pin_memory=True))) == 4


@dataclass(frozen=True)
class Boxes:
    corners: torch.Tensor
    name: str = "boxes"


class Fields(dict):
    pass


def in_containers(batch):
    packed = torch.nn.utils.rnn.pack_sequence([batch, batch[:1]])
    return [packed, UserDict(a=batch), Fields(a=[batch]), Boxes(batch), defaultdict(list, a=batch)]


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_move_inside_any_container_which_keeps_its_type(device):
    (batch,) = ArrayDataLoader(np.ones(3), batch_size=3, transform=in_containers, device=device)
    assert list(map(type, batch)) == list(map(type, in_containers(torch.ones(3))))
    packed, user, fields, boxes, default = batch
    tensors = packed.data, user["a"], fields["a"][0], boxes.corners, default["a"]
    assert {tensor.device.type for tensor in tensors} == {device}
    assert packed.batch_sizes.is_cpu


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("stored", "dtype", "sent"),
    [
        ("u1", torch.float32, torch.uint8),
        ("u1", torch.bfloat16, torch.uint8),
        ("i4", torch.int64, torch.int32),
        ("i4", torch.float32, torch.float32),
        ("i1", torch.uint8, torch.uint8),
    ],
)
def test_narrow_types_are_sent_and_widened_on_the_device(monkeypatch, device, stored, dtype, sent):
    moved, move = [], Delivery._move
    monkeypatch.setattr(Delivery, "_move", lambda self, x: moved.append(x.dtype) or move(self, x))
    (batch,) = ArrayDataLoader(
        np.arange(99, dtype=stored), batch_size=99, dtype=dtype, device=device
    )
    assert (moved[0], batch.dtype, batch.device.type) == (sent, dtype, device)
    assert batch.is_meta or batch.tolist() == list(range(99))


@pytest.mark.parametrize("backend", ["array", "contiguous", "gzip"])
@pytest.mark.parametrize("batch_size", [7, 20_000])
def test_batches_are_gathered_into_the_memory_that_is_pinned(
    tmp_path, monkeypatch, backend, batch_size
):
    """Ordinary memory stands in for pinned, which only an accelerator's runtime can give."""
    allocated, threads = set(), set()

    def allocate(shape, dtype):
        kept.append(tensor := torch.empty(shape, dtype=dtype))
        allocated.add(tensor.untyped_storage()._cdata)
        threads.add(threading.current_thread())
        return tensor

    kept = []
    monkeypatch.setattr("easyloader.loader.stages.cut.pinned_tensor", allocate)
    monkeypatch.setattr("easyloader.loader.stages.deliver._can_pin", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor)
    loader = DataLoader(build(backend, tmp_path, 30_000), batch_size, True, pin_memory=True)
    batches = list(loader)
    assert rows_of(batches) == loader.index.tolist()
    assert {
        one.untyped_storage()._cdata for batch in batches for one in batch.values()
    } == allocated
    assert threads == {threading.current_thread()}


def keep_the_gpu_busy():
    """Queue a few milliseconds of work, so that the loop runs far ahead of the GPU."""
    torch.cuda._sleep(5_000_000)


@needs_cuda
@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("width", [3, 3000, 30_000])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": "f8"},
        {"pin_memory": True},
        {"num_workers": 2},
        {"transform": torch.clone},
        {"transform": torch.clone, "num_workers": 2},
    ],
)
def test_no_memory_is_reused_before_a_slow_gpu_has_read_it(options, width, own_stream):
    x = np.repeat(np.arange(1000, dtype="f4")[:, None], width, axis=1)
    loader = ArrayDataLoader(x, batch_size=30, shuffle=True, device="cuda", **options)
    extremes = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for batch in loader:
            keep_the_gpu_busy()
            extremes.append(torch.stack([batch.amin(1), batch.amax(1)], 1))
        found = torch.cat(extremes).tolist()
    assert found == [[row, row] for row in loader.index.tolist()]


@needs_cuda
def test_a_transform_may_reuse_its_own_pinned_buffer():
    x = np.repeat(np.arange(600, dtype="f4")[:, None], 3000, axis=1)
    for width in 3, 3000:
        buffer, kept = torch.empty(30, width, pin_memory=True), []
        options = {"batch_size": 30, "device": "cuda", "transform": buffer.copy_}
        for batch in ArrayDataLoader(x[:, :width], **options):
            keep_the_gpu_busy()
            kept.append(batch)
        assert_same(torch.cat(kept).cpu().numpy(), x[:, :width])


class Scaled(torch.utils.data.Dataset):
    def __init__(self):
        self.pixels = np.random.default_rng(0).integers(0, 256, (500, 8), np.uint8)

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, i):
        return torch.tensor(self.pixels[i]).float() / 255, i % 3


@needs_cuda
@pytest.mark.parametrize("options", [{"device": "cuda"}, {"pin_memory": True, "num_workers": 2}])
def test_training_on_a_gpu_ends_with_the_weights_that_torchs_loader_gives(options):
    def train(loader):
        torch.manual_seed(0)
        model = torch.nn.Linear(8, 3).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for x, y in [batch for _ in range(2) for batch in loader]:
            optimizer.zero_grad()
            logits = model(x.cuda(non_blocking=True))
            torch.nn.functional.cross_entropy(logits, y.cuda(non_blocking=True)).backward()
            optimizer.step()
        return model.weight

    ours = DataLoader(Scaled(), 32, True, **options)
    assert ours.is_sliced
    assert_same(train(ours), train(torch.utils.data.DataLoader(Scaled(), 32, True)))


@needs_cuda
@pytest.mark.parametrize("options", [{"device": "cuda"}, {"pin_memory": True}])
def test_sparse_rows_and_every_type_reach_a_gpu_unchanged(options):
    matrix = scipy.sparse.random(40, 30, 0.2, "csr", np.float32, random_state=0)
    types = "?", "u1", "i2", "u2", "u4", "u8", "f2", ">f4", "f8", "c8"
    arrays = [np.arange(40).astype(one) for one in types]
    dataset = ArrayDataset([matrix, *arrays, torch.arange(40).bfloat16(), np.empty((40, 0))])
    (expected,), (batch,) = (DataLoader(dataset, 40, sparse=True, **one) for one in ({}, options))
    assert all(one.is_cuda or one.is_pinned() for one in batch if one.numel())
    assert_same([one.cpu() for one in batch], expected)
