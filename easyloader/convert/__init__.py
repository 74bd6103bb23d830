"""Converting tables, folders of images and awkward HDF5 files to HDF5 that loads fast."""

from easyloader.convert.command import convert_to_h5

__all__ = ["convert_to_h5"]
