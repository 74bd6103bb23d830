"""Columns over tensors, which may have a type or a device that NumPy lacks."""

from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Access, Array, Block, Column, Kind, Selector, Spec, raw
from easyloader.columns.gather import gather
from easyloader.columns.sparse import SparseRows
from easyloader.order.grid import Ints

_SHARED_TYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip
#: The types that torch and NumPy both have.
NUMPY_TYPES: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(name) for name in _SHARED_TYPES
}
TORCH_TYPES = {numpy: own for own, numpy in NUMPY_TYPES.items()}


def as_tensor(block: Block) -> torch.Tensor:
    if not isinstance(block, np.ndarray):  # Much quicker to ask than whether it is a tensor.
        return block
    # NumPy has two 64-bit types of each sign, and torch knows only one of the unsigned ones.
    return torch.from_numpy(block.view(np.uint64) if block.dtype.char == "Q" else block)


def tensor_items(block: Block) -> list[torch.Tensor]:
    return list(as_tensor(block).unbind())


class TensorColumn(Column):
    """A tensor, gathered where it lives. Its blocks are arrays wherever NumPy can hold them.

    Pickling a tensor for another process moves it to shared memory and frees what it had, so an
    array over it is taken anew for each read, and never on a thread that reads ahead.
    """

    access, is_volatile = Access.MEMORY, True

    def __init__(self, name: str, tensor: torch.Tensor, *, tensor_samples: bool = False) -> None:
        self._is_array = tensor.is_cpu and tensor.dtype in NUMPY_TYPES
        spec = Spec(
            Kind.NUMBERS,
            NUMPY_TYPES[tensor.dtype] if self._is_array else tensor.dtype,
            tuple(tensor.shape[1:]),
            to_items=tensor_items if tensor_samples else None,
        )
        super().__init__(len(tensor), spec, name=name)
        self.tensor = tensor

    @property
    def device(self) -> torch.device | None:
        return None if self.tensor.is_cpu else self.tensor.device

    def read(self, rows: Ints, out: Block) -> None:
        tensor = self.tensor
        if self._is_array:
            gather(tensor.numpy(), rows, out)
        elif tensor.is_cpu:
            gather(raw(tensor), rows, raw(out))
        else:
            indices = torch.from_numpy(np.array(rows)).to(tensor.device)
            if not tensor.dtype.is_signed:  # torch cannot index most unsigned types.
                signed = getattr(torch, f"int{8 * tensor.itemsize}")
                tensor, out = tensor.view(signed), out.view(signed)
            out.copy_(tensor[indices])

    def select(self, selector: Selector) -> Array | None:
        return selector(self.tensor.numpy()) if self._is_array else None


def tensor_column(name: str, tensor: torch.Tensor) -> Column:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.layout is torch.strided:
        return TensorColumn(name, tensor)
    if tensor.ndim != 2:
        raise ValueError(f"{name} is sparse with {tensor.ndim} axes; it must have 2")
    csr = tensor.cpu().to_sparse_csr()
    return SparseRows(
        name,
        data=TensorColumn(name, csr.values()),
        indices=TensorColumn(name, csr.col_indices()),
        indptr=csr.crow_indices().numpy().copy(),
        width=csr.shape[1],
    )
