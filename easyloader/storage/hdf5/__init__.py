"""Columns over HDF5 files: read directly where the bytes equal h5py's, else through h5py."""
