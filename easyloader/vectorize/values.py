"""The values that depend on the row, and tests for the ordinary values that are safe to use."""

import pathlib
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from easyloader.columns.base import Array
from easyloader.dataset.tensors import NUMPY_TYPES, tensor_items
from easyloader.vectorize.declined import AVOID_IN_PLACE, Declined, type_name
from easyloader.vectorize.steps import Step

if TYPE_CHECKING:
    from easyloader.vectorize.trace import Trace

PYTHON_NUMBERS: dict[type, np.dtype[Any]] = {
    bool: np.dtype(bool),
    int: np.dtype(np.int64),
    float: np.dtype(np.float64),
}
TEXT = (str, bytes, np.str_, np.bytes_)
_NUMPY_NUMBERS = {np.dtype(code).type for code in "?bhilqBHILQefd"}
_IMMUTABLE = {
    *PYTHON_NUMBERS, *_NUMPY_NUMBERS, *TEXT, NoneType, type(...), type, range, type(pathlib.Path()),
    torch.dtype, torch.device, torch.Size, torch.memory_format, type(torch.FloatTensor),
}  # fmt: skip


def is_immutable(value: Any) -> bool:
    return type(value) in _IMMUTABLE or isinstance(value, np.dtype)


def is_label(value: Any) -> bool:
    """Whether hashing and comparing it runs none of the user's code."""
    if type(value) is tuple:
        return all(map(is_label, value))
    if isinstance(value, Enum):
        return type(value).__eq__ in (object.__eq__, str.__eq__, int.__eq__)
    return is_immutable(value)


def is_array(value: Any) -> bool:
    """Whether it is an array or a tensor. Subclasses may run their own code, so do not count."""
    return type(value) in (np.ndarray, np.memmap, torch.Tensor)


def is_ordinary(tensor: Any) -> bool:
    """Whether it is a dense tensor whose memory holds its values, and which needs no gradients."""
    return (
        type(tensor) is torch.Tensor
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)
        and not (tensor.is_conj() or tensor.is_neg())
    )


def is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return is_array(value) and value.dtype.type in _NUMPY_NUMBERS
    return type(value) in PYTHON_NUMBERS or type(value) in _NUMPY_NUMBERS or is_array(value)


def require_numeric(value: Any) -> None:
    if not is_numeric(value):
        kind = getattr(value, "dtype", type_name(value))
        raise Declined(f"it makes values of type {kind}, which are not plain numbers")


def as_numpy(value: Any) -> Array:
    """A number, an array or a tensor as an array, over the same memory if it has any."""
    if type(value) in PYTHON_NUMBERS:
        return np.array(value, PYTHON_NUMBERS[type(value)])
    if type(value) is not torch.Tensor:
        return np.asarray(value)
    if not value.is_cpu:
        raise Declined(
            f"it uses a tensor on {value.device}",
            "Keep the data on the CPU, and give the loader device=.",
        )
    if not is_ordinary(value):
        raise Declined("it uses a tensor that requires gradients, or is not an ordinary dense one")
    if value.dtype not in NUMPY_TYPES or value.is_complex():
        raise Declined(f"it uses a tensor of {value.dtype}")
    return value.numpy()


def like(example: Any, array: Array) -> Any:
    """An array as a tensor, if the example is one."""
    return torch.from_numpy(array) if type(example) is torch.Tensor else array


def _scalar_arrays(block: Array) -> list[Array]:
    return [block[row, ...] for row in range(len(block))]


def splitter(example: Any) -> Callable[[Array], list[Any]]:
    """A function that splits a block into one object for each row, of the example's type."""
    if type(example) is torch.Tensor:
        return tensor_items
    if type(example) in PYTHON_NUMBERS:
        return np.ndarray.tolist
    return _scalar_arrays if isinstance(example, np.ndarray) and not example.ndim else list


@dataclass(eq=False)
class PerRow:
    """A value that depends on the row."""

    #: Its value in one real row.
    example: Any

    def plain_example(self) -> Any:
        """The example, if a library can be given it without running the user's code."""
        return self.example

    def numbers(self, trace: "Trace", dtype: np.dtype[Any] | None = None) -> "Numbers":
        """Its values as numbers. Those of mixed types, as in a list, are cast to ``dtype``."""
        raise Declined(f"it uses a {type_name(self.example)} where numbers are needed")


def example_of(value: Any) -> Any:
    return value.example if isinstance(value, PerRow) else value


@dataclass(eq=False)
class Memory:
    """The memory behind a row's array. Views of one array have the same ``Memory``."""

    #: It may belong to the dataset, or overlap itself, so it must not be edited in place.
    is_shared: bool = False
    #: How often it has been edited in place. A view made before an edit is out of date.
    edits: int = 0


@dataclass(eq=False)
class Numbers(PerRow):
    """A number, an array or a tensor, of one type and shape in every row."""

    _step: Step
    memory: Memory = field(default_factory=Memory)
    #: For ``array[index]``, that pair, so that a further subscript need not copy the whole row.
    origin: tuple[Any, "Numbers"] | None = None

    def __post_init__(self) -> None:
        require_numeric(self.example)
        array = as_numpy(self.example)
        self.dtype: np.dtype[Any] = array.dtype
        self.shape: tuple[int, ...] = array.shape
        self._edits = self.memory.edits

    @property
    def step(self) -> Step:
        if self._edits != self.memory.edits:
            raise Declined(
                "it uses an array after editing it in place under another name", AVOID_IN_PLACE
            )
        return self._step

    def overwrite(self, result: "Numbers") -> None:
        """Take on the result of an edit in place, which leaves every other view out of date."""
        self.example, self._step = result.example, result.step
        self._edits = self.memory.edits = self.memory.edits + 1

    def numbers(self, trace: "Trace", dtype: np.dtype[Any] | None = None) -> "Numbers":
        return self


@dataclass(frozen=True)
class Method:
    """A method of an array, a container or the like, that is yet to be called."""

    owner: Any
    name: str


def method_of(owner: Any, name: str) -> Method:
    example = example_of(owner)
    if not callable(getattr(type(example), name)):
        raise Declined(f"it uses the attribute {name} of a {type_name(example)}")
    return Method(owner, name)
