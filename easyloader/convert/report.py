"""Saying what was written, and the line of Python that loads it."""

from collections import Counter
from pathlib import Path
from typing import Any, TypedDict

import h5py

from easyloader.convert.writer import Writer
from easyloader.storage.hdf5 import marks

_MOST_NAMED_KEYS = 12


class Conversion(TypedDict):
    """What :func:`convert_to_h5` returns."""

    path: str
    rows: int
    #: Of the file, in bytes.
    size: int
    keys: list[str]
    #: What was changed, skipped, renamed or left as text.
    notes: list[str]
    #: A line of Python that loads the result.
    load: str


def _main_length(file: h5py.File, lengths: dict[str, int]) -> int:
    """The number of rows that most of the bytes have."""
    if len(distinct := set(lengths.values())) < 2:
        return max(distinct, default=0)
    sizes: Counter[int] = Counter()
    for key, length in lengths.items():
        node = file.get(key)
        values = node.get("data") if isinstance(node, h5py.Group) else node
        sizes[length] += getattr(values, "nbytes", length)
    return max(sizes, key=sizes.__getitem__)


def _rows_are_last(arrays: list[Any]) -> bool:
    """Whether MATLAB's arrays, whose axes are stored in reverse, have their rows last."""
    largest = max(arrays, key=lambda array: array.nbytes)
    first, last = (
        sum(array.shape[axis] == largest.shape[axis] > 1 for array in arrays) for axis in (0, -1)
    )
    return bool(last > first or (last == first and largest.ndim == 2))


def describe(target: Path, writer: Writer, has_ids: bool) -> Conversion:
    """All but the size, which is known only once the file is closed."""
    file, lengths, options = writer.file, writer.rows, ["batch_size=256", "shuffle=True"]
    # MATLAB's header is a user block.
    nodes = {key: file[key] for key in lengths if file.userblock_size and key in file}
    arrays = {key: node for key, node in nodes.items() if "MATLAB_class" in node.attrs}
    if arrays and _rows_are_last(list(arrays.values())):
        lengths = {key: array.shape[-1] for key, array in arrays.items()}
        options.insert(0, "axis=-1")
    rows = _main_length(file, lengths)
    keys = [key for key, length in lengths.items() if length == rows]
    if writer.chunked.intersection(keys):
        options.append("grain_size='auto'")
    is_default = len(keys) > _MOST_NAMED_KEYS and set(keys) == set(file)
    ids = next((key for key in keys if key.split("/")[-1] == "ids"), None)
    if has_ids and ids is not None and len(keys) > 1:
        keys.remove(ids)
        options.insert(0, f"ids={ids!r}")
    loaded = (file.get(key.removesuffix("/*")) for key in keys)
    has_gaps = [node is not None and marks.has_missing_times(node) for node in loaded]
    if any(has_gaps):
        options.insert(0, f"dtype={['float64' if one else None for one in has_gaps]}")
    if not keys:
        writer.notes.append("no key has rows that a loader can read")
    if not is_default or any(has_gaps):
        options.insert(0, f"keys={keys!r}")
    loader = f"H5DataLoader({str(target)!r}, {', '.join(options)})"
    load = f"from easyloader import H5DataLoader; loader = {loader}"
    if "central" in file and (mode := file["central"].attrs.get("mode")):
        dataset = f"aligned.Dataset({str(target)!r}, sampling={'coo' if mode == 'coo' else 0!r})"
        load = (
            f"from easyloader import DataLoader, aligned; loader = DataLoader({dataset}, 256, True)"
        )
        rows = int(file["central"].attrs["shape"][0])
    return Conversion(
        path=str(target), rows=rows, size=0, keys=list(writer.rows), notes=writer.notes, load=load
    )
