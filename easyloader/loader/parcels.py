"""Sending a batch from a worker process, with its small tensors inside the message.

torch hands over each tensor as a descriptor of shared memory, which takes longer than copying a
few hundred kilobytes.
"""

import pickle
from io import BytesIO
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

_INLINE_BYTES = 1 << 18


def _storage_of(data: bytearray) -> torch.UntypedStorage:
    return torch.frombuffer(data, dtype=torch.uint8).clone().untyped_storage()  # Aligned as usual.


class _Pickler(ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        is_storage = type(value) is torch.UntypedStorage and value.device.type == "cpu"
        if not is_storage or not 0 < value.nbytes() <= _INLINE_BYTES:
            return NotImplemented
        values = torch.empty(0, dtype=torch.uint8, device="cpu").set_(value)
        return _storage_of, (bytearray(values.numpy().data),)


class Parcel:
    """Arrives as the batch that it holds."""

    def __init__(self, batch: Any) -> None:
        self._message = BytesIO()
        _Pickler(self._message, 4).dump(batch)  # Protocol 5 would keep arrays read-only.

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._message.getvalue(),)
