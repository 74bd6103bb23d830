"""Loaders that batch by slicing."""

from easyloader.loader.array import ArrayDataLoader
from easyloader.loader.base import EasyDataLoader
from easyloader.loader.df import DFDataLoader
from easyloader.loader.h5 import H5DataLoader
from easyloader.loader.stages.convert import Padded

DataLoader = EasyDataLoader

__all__ = [
    "ArrayDataLoader",
    "DFDataLoader",
    "DataLoader",
    "EasyDataLoader",
    "H5DataLoader",
    "Padded",
]
