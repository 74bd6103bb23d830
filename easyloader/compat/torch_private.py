"""The names that are private to torch and that this library needs. Each has a test."""

from typing import Any

from torch.utils.data import DataLoader, get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory as _pin_memory


def pin_memory(batch: Any) -> Any:
    """A batch in pinned memory, by torch's own rules for its structure."""
    return _pin_memory(batch)  # type: ignore[no-untyped-call]


def set_workers_dataset(dataset: Any) -> None:
    """Choose what ``get_worker_info().dataset`` is in this worker."""
    object.__setattr__(get_worker_info(), "dataset", dataset)


def kept_workers(loader: DataLoader[Any]) -> Any:
    """The loader's persistent workers, whether torch's or ours; None if it has none."""
    return loader._iterator


def keep_workers(loader: DataLoader[Any], workers: Any) -> None:
    """Keep persistent workers where torch does, so that Lightning can shut them down too."""
    loader._iterator = workers
