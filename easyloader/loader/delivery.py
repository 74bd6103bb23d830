"""Pinning batches and moving them to a device."""

import warnings
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data._utils.pin_memory import pin_memory


def _can_pin() -> bool:
    accelerator = (
        torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    )
    return accelerator is not None and accelerator.type != "mps"


class Delivery:
    """``send`` starts the copy, from any thread; ``receive`` makes the caller's stream wait for it.

    Sources are pinned by torch's own allocator, which reuses none until its copy has ended.
    """

    def __init__(self, device: torch.device | None) -> None:
        self._stream = None
        if device is not None and device.type == "cuda":
            # Other threads have another current device, so "cuda" is settled here.
            device = torch.device(
                "cuda", torch.cuda.current_device() if device.index is None else device.index
            )
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._device = device

    @classmethod
    def of(cls, device: torch.device | None, pin: bool) -> "Delivery | None":
        if pin and not _can_pin():
            warnings.warn("pin_memory is set, but there is no accelerator to pin for", stacklevel=3)
            pin = False
        return cls(device) if pin or device is not None else None

    def _move(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            movable = self._device is not None and callable(getattr(value, "to", None))
            return value.to(self._device) if movable else value
        if self._stream is None or not value.is_cpu or value.layout is not torch.strided:
            return value.to(self._device)
        pinned = value.pin_memory()
        with torch.cuda.stream(self._stream):
            return pinned.to(self._device, non_blocking=True)

    def send(self, batch: Any) -> tuple[Any, Any]:
        if self._device is None:
            return pin_memory(batch), None  # type: ignore[no-untyped-call]
        moved = tree_map(self._move, batch)
        return moved, None if self._stream is None else self._stream.record_event()

    def receive(self, batch: Any, copied: Any) -> Any:
        if copied is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(copied)
            for value in tree_leaves(batch):
                if (
                    isinstance(value, torch.Tensor)
                    and value.is_cuda
                    and value.layout is torch.strided
                ):
                    value.record_stream(stream)  # Else the side stream may reuse it while in use.
        return batch

    def __call__(self, batch: Any) -> Any:
        return self.receive(*self.send(batch))
