"""One HDF5 file with a central object and others aligned to its axes, in h5torch's layout."""

from easyloader.aligned.datasets import Dataset, SliceDataset
from easyloader.aligned.file import File

__all__ = ["Dataset", "File", "SliceDataset"]
