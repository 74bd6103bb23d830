"""Fast PyTorch datasets and loaders for NumPy arrays, DataFrames and HDF5 files."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from easyloader import aligned as aligned
    from easyloader.bench import bench_h5
    from easyloader.columns.base import Column
    from easyloader.convert import convert_to_h5
    from easyloader.dataset import ArrayDataset, DFDataset, EasyDataset, H5Dataset
    from easyloader.errors import DataFileError
    from easyloader.inspection import inspect_h5
    from easyloader.loader import (
        ArrayDataLoader,
        DataLoader,
        DFDataLoader,
        EasyDataLoader,
        H5DataLoader,
        Padded,
    )

__version__ = "3.0.0"

# Imported on first use, so that commands that need no torch start at once.
_EXPORTS = {
    "dataset": ("ArrayDataset", "DFDataset", "EasyDataset", "H5Dataset"),
    "loader": (
        "ArrayDataLoader",
        "DFDataLoader",
        "DataLoader",
        "EasyDataLoader",
        "H5DataLoader",
        "Padded",
    ),
    "columns.base": ("Column",),
    "errors": ("DataFileError",),
    "convert": ("convert_to_h5",),
    "inspection": ("inspect_h5",),
    "bench": ("bench_h5",),
    "aligned": (),
}

__all__ = [
    "ArrayDataLoader",
    "ArrayDataset",
    "Column",
    "DFDataLoader",
    "DFDataset",
    "DataFileError",
    "DataLoader",
    "EasyDataLoader",
    "EasyDataset",
    "H5DataLoader",
    "H5Dataset",
    "Padded",
    "bench_h5",
    "convert_to_h5",
    "inspect_h5",
]


def __getattr__(name: str) -> Any:
    for module_name, names in _EXPORTS.items():
        if name == module_name or name in names:
            module = importlib.import_module(f"{__name__}.{module_name}")
            globals()[name] = module if name == module_name else getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
