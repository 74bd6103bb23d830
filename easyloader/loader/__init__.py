"""Loaders that batch by slicing."""

from easyloader.loader.backends import ArrayDataLoader, DFDataLoader, H5DataLoader
from easyloader.loader.base import EasyDataLoader
from easyloader.loader.cutting import Padded

DataLoader = EasyDataLoader

__all__ = [
    "ArrayDataLoader",
    "DFDataLoader",
    "DataLoader",
    "EasyDataLoader",
    "H5DataLoader",
    "Padded",
]
