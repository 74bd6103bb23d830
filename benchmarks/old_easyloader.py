"""Checks and times easyloader 1.0.1. It cannot import our timing code, which has its name."""

import sys
import time

import h5py
import pandas as pd

from easyloader import loader as old

kind, path = sys.argv[1:3]
batch_size, grain_size, seconds = int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5])
options = {"batch_size": batch_size, "grain_size": grain_size, "shuffle": True}
with h5py.File(path) as file:
    x, y = file["x"][:], file["y"][:]
if kind == "array":
    loader = old.ArrayDataLoader([x, y], **options)
elif kind == "frame":
    names = [f"x{number}" for number in range(x.shape[1])]
    loader = old.DFDataLoader(pd.DataFrame(x, columns=names).assign(y=y), [names, ["y"]], **options)
else:
    loader = old.H5DataLoader(path, ["x", "y"], **options)

values, numbers = next(iter(loader))
assert (values.numpy() == x[numbers.long().numpy().ravel()]).all()
rows, began = 0, time.perf_counter()
for _ in loader:
    rows += batch_size
    if time.perf_counter() - began > seconds:
        break
print(min(rows, len(y)) / (time.perf_counter() - began))
