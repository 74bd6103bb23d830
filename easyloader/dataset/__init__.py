"""Datasets over arrays, DataFrames and HDF5 files."""

from easyloader.dataset.array import ArrayDataset
from easyloader.dataset.base import EasyDataset
from easyloader.dataset.df import DFDataset
from easyloader.dataset.h5 import H5Dataset

__all__ = ["ArrayDataset", "DFDataset", "EasyDataset", "H5Dataset"]
