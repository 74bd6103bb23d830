"""Choosing a reader for a source, and reporting what was written."""

import errno
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import h5py

from easyloader.convert.writer import Progress, Writer, writing
from easyloader.errors import require, whole_number
from easyloader.storage.hdf5.paths import PathLike

_TABLE_OPTIONS = {"stack", "dtype"}
_OPTIONS = {
    "images": {"size"},
    "HDF5": set(),
    "Parquet": _TABLE_OPTIONS,
    "JSON": {*_TABLE_OPTIONS, "records", "encoding"},
    "CSV": {*_TABLE_OPTIONS, "delimiter", "decimal", "skip-rows", "no-header", "encoding"},
}


class Conversion(TypedDict):
    """What :func:`convert_to_h5` returns."""

    path: str
    rows: int
    keys: list[str]
    #: What was skipped or renamed.
    notes: list[str]
    #: A line of Python that loads the result.
    load: str


def _format_of(source: Path) -> str:
    if source.is_dir():
        return "images"
    if not source.exists():
        raise FileNotFoundError(errno.ENOENT, "No such file or folder", str(source))
    if not source.is_file():
        raise ValueError(f"{source} is not a regular file; it may have to be read twice")
    if h5py.is_hdf5(source):
        return "HDF5"
    suffix = Path(source.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".parq", ".pq"):
        return "Parquet"
    if suffix in (".json", ".jsonl", ".ndjson"):
        return "JSON"
    if suffix in (".csv", ".tsv", ".tab", ".txt", ".psv", ".dat", ".data", ""):
        return "CSV"
    raise ValueError(
        f"{source} is not HDF5, and its name does not end in .csv, .tsv, .json, .jsonl or .parquet"
    )


def _size(size: str | Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    text = size if isinstance(size, str) else "x".join(map(str, size))
    if not (match := re.fullmatch(r"([1-9]\d{0,3})[xX]([1-9]\d{0,3})", text)):
        raise ValueError(
            f"--size must be HEIGHTxWIDTH, each below 10000, such as 64x48, not {size!r}"
        )
    return int(match[1]), int(match[2])


def convert_to_h5(
    src: PathLike,
    dst: PathLike,
    *,
    stack: Mapping[str, Sequence[str]] | None = None,
    dtype: Mapping[str, Any] | None = None,
    records: str | None = None,
    size: str | Sequence[int] | None = None,
    compression: str | None = None,
    force: bool = False,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    no_header: bool = False,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Convert a table, a folder of images or an HDF5 file to HDF5 that loads fast.

    Args:
        src: A CSV, TSV, JSON, JSON Lines or Parquet file; a folder with a subfolder of images for
            each class; or an HDF5 file.
        dst: The file to write. It appears only when complete.
        stack: For each matrix, the columns to join into it.
        dtype: For a column or matrix, ``"str"``, a numeric type, or a date format such as
            ``"%d/%m/%Y"``.
        records: The key of the list of records in a JSON object; ``"a.b"`` for a nested one.
        size: Resize images to ``(height, width)``.
        compression: ``"gzip"``, ``"lzf"``, ``"zstd"``, ``"lz4"`` or ``"blosc"``.
        force: Replace ``dst`` if it exists.
        delimiter: What separates cells, if it cannot be told.
        decimal: ``"."`` or ``","``, if it cannot be told.
        skip_rows: The lines above the header, if they cannot be told.
        no_header: The first row is data; columns are named ``column_0`` and so on.
        encoding: Of the text, if not UTF-8.
        progress: Called with the stage, how much of it is done, and its total.
    """
    source, target = Path(src).expanduser(), Path(dst).expanduser()
    kind = _format_of(source)
    given = {
        "stack": stack or None, "dtype": dtype or None, "records": records, "size": size,
        "delimiter": delimiter, "decimal": decimal, "skip-rows": skip_rows,
        "no-header": no_header or None, "encoding": encoding,
    }  # fmt: skip
    for option, value in given.items():
        if value is not None and option not in _OPTIONS[kind]:
            raise ValueError(f"--{option} does not apply to {kind}")
    if target.exists() and target.samefile(source):
        raise ValueError(f"{target} is the source itself; write to another file")
    if decimal not in (None, ".", ","):
        raise ValueError(f'--decimal must be "." or ",", not {decimal!r}')
    if skip_rows is not None:
        whole_number("--skip-rows", skip_rows, minimum=0)
    with writing(target, compression, force, progress or (lambda *_: None)) as writer:
        # Each reader is imported only when it is needed, since its library is optional.
        if kind == "images":
            require("PIL", "pillow", "converting images")
            from easyloader.convert.images import write_images

            write_images(source, writer, _size(size))
        elif kind == "HDF5":
            from easyloader.convert.repack import repack

            repack(source, writer)
        else:
            require("pyarrow", "pyarrow", "converting tables")
            from easyloader.convert import csv_files, json_files, parquet_files, tables

            table: tables.TableFile
            if kind == "CSV":
                table = csv_files.CsvFile(source, encoding, delimiter, skip_rows, no_header)
            elif kind == "JSON":
                table = json_files.JsonFile(source, encoding, records)
            else:
                table = parquet_files.ParquetFile(source)
            tables.write_table(table, writer, stack or {}, dtype or {}, decimal)
        return _report(target, writer, has_ids=kind in ("images", "HDF5"))


def _main_length(writer: Writer) -> int:
    """The number of rows that most of the bytes have."""
    if len(lengths := set(writer.rows.values())) < 2:
        return max(lengths, default=0)
    sizes: Counter[int] = Counter()
    for key, length in writer.rows.items():
        node = writer.file.get(key)
        values = node.get("data") if isinstance(node, h5py.Group) else node
        sizes[length] += getattr(values, "nbytes", length)
    return max(sizes, key=sizes.__getitem__)


def _report(target: Path, writer: Writer, has_ids: bool) -> Conversion:
    rows = _main_length(writer)
    keys = [key for key, length in writer.rows.items() if length == rows]
    ids = next(
        (key for key in keys if has_ids and len(keys) > 1 and key.split("/")[-1] == "ids"), None
    )
    arguments = [repr(str(target)), f"keys={[key for key in keys if key != ids]!r}"]
    if len(keys) > 12 and set(keys) == set(writer.file):  # The default is all of them.
        del arguments[1]
    arguments += [f"ids={ids!r}"] * (ids is not None) + ["batch_size=256", "shuffle=True"]
    if writer.chunked.intersection(keys):
        arguments.append("grain_size='auto'")
    load = f"from easyloader import H5DataLoader; loader = H5DataLoader({', '.join(arguments)})"
    if mode := writer.file["central"].attrs.get("mode") if "central" in writer.file else None:
        dataset = f"aligned.Dataset({str(target)!r}, sampling={'coo' if mode == 'coo' else 0!r})"
        load = (
            f"from easyloader import DataLoader, aligned; loader = DataLoader({dataset}, 256, True)"
        )
        rows = int(writer.file["central"].attrs["shape"][0])
    return {
        "path": str(target),
        "rows": rows,
        "keys": list(writer.rows),
        "notes": writer.notes,
        "load": load,
    }
