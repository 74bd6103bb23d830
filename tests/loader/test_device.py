import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from easyloader import ArrayDataLoader, DataLoader
from tests.support import build, ragged, rows_of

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
