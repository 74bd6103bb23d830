"""Times annbatch with zarrs. It needs Python 3.12, so it runs in an environment of its own.

Its batches stay NumPy or SciPy arrays, which spares it the step to tensors.
"""

import json
import sys
import time

import anndata
import numpy as np
import zarr
from annbatch import Loader

zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
path, (chunk_rows, batch_size) = sys.argv[1], map(int, sys.argv[2:])


def stored():
    node = zarr.open(path, mode="r")
    return anndata.io.sparse_dataset(node) if isinstance(node, zarr.Group) else node


def batches():
    options = {"shuffle": True, "return_index": True, "to": None}
    loader = Loader(chunk_size=chunk_rows, preload_nchunks=64, batch_size=batch_size, **options)
    return loader.add_dataset(stored())


truth, rows = stored()[:], []
for batch in batches():  # This also warms it up.
    rows.append(np.array(batch["index"]))
    assert not (batch["X"] != truth[rows[-1]]).sum()
assert (np.sort(np.concatenate(rows)) == np.arange(truth.shape[0])).all()
began = time.perf_counter()
for _ in batches():
    pass
rate = truth.shape[0] / (time.perf_counter() - began)
print(json.dumps({"rate": rate, "batches": [one.tolist() for one in rows[:: len(rows) // 200]]}))
