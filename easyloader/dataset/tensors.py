"""Columns over tensors, which may have a type or a device that NumPy lacks."""

from typing import Any

import numpy as np
import torch

from easyloader.columns.arrays import ArrayColumn
from easyloader.columns.base import Column, Kind, Spec
from easyloader.columns.spans import SparseRows
from easyloader.order.grid import Ints

_SHARED_TYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip
#: The types that torch and NumPy both have.
NUMPY_TYPES: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(name) for name in _SHARED_TYPES
}


class TensorColumn(Column):
    """A tensor, gathered where it lives. Its blocks are tensors."""

    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        super().__init__(
            name, len(tensor), Spec(Kind.NUMBERS, tensor.dtype, tuple(tensor.shape[1:]))
        )
        self.tensor = tensor

    def take(self, rows: Ints) -> torch.Tensor:
        indices = torch.from_numpy(np.require(rows, requirements=["C", "W"])).to(self.tensor.device)
        tensor = self.tensor
        if not tensor.is_contiguous():  # index_select may copy it whole.
            return tensor[indices].contiguous()
        if tensor.dtype.is_signed:
            return tensor.index_select(0, indices)
        signed = getattr(torch, f"int{8 * tensor.itemsize}")  # It lacks most unsigned types.
        return tensor.view(signed).index_select(0, indices).view(tensor.dtype)

    def empty(self, count: int) -> torch.Tensor:
        return self.tensor.new_empty((count, *self.spec.shape))


def tensor_column(name: str, tensor: torch.Tensor) -> Column:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.layout is not torch.strided:
        if tensor.ndim != 2:
            raise ValueError(f"{name} is sparse with {tensor.ndim} axes; it must have 2")
        csr = tensor.cpu().to_sparse_csr()
        return SparseRows(
            name,
            data=ArrayColumn(name, csr.values().numpy()),
            indices=ArrayColumn(name, csr.col_indices().numpy()),
            indptr=csr.crow_indices().numpy(),
            width=csr.shape[1],
        )
    if tensor.is_cpu and tensor.dtype in NUMPY_TYPES:
        return ArrayColumn(name, tensor.numpy())
    return TensorColumn(name, tensor)
