"""Checking the options of a conversion, and choosing a reader for its source."""

import errno
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py

from easyloader.convert.folders import PARQUET_SUFFIXES, holds_parquet
from easyloader.convert.report import Conversion, describe
from easyloader.convert.writer import Progress, writing
from easyloader.errors import require, whole_number
from easyloader.storage.hdf5.paths import PathLike
from easyloader.storage.remote import is_url

_TABLE_OPTIONS = {"stack", "dtype"}
_OPTIONS = {
    "images": {"size", "fit", "classes", "encoded", "skip-bad"},
    "HDF5": set(),
    "Parquet": _TABLE_OPTIONS,
    "JSON": {*_TABLE_OPTIONS, "records", "encoding"},
    "CSV": {*_TABLE_OPTIONS, "delimiter", "decimal", "skip-rows", "no-header", "encoding"},
}


def _local(given: PathLike, role: str, remedy: str) -> Path:
    """A URL is not repeated in the error, since it may hold credentials."""
    # A Path has dropped one of the two slashes of a URL.
    if is_url(os.fspath(given).replace(os.sep, "/").replace(":/", "://", 1)):
        raise ValueError(f"convert takes only local files, but the {role} is a URL; {remedy}")
    return Path(given).expanduser()


def _format_of(source: Path) -> str:
    if source.is_dir():
        return "Parquet" if holds_parquet(source) else "images"
    if not source.exists():
        raise FileNotFoundError(errno.ENOENT, "No such file or folder", str(source))
    if not source.is_file():
        raise ValueError(f"{source} is not a regular file; it may have to be read twice")
    if h5py.is_hdf5(source):
        return "HDF5"
    suffix = Path(source.name.lower().removesuffix(".gz")).suffix
    if suffix in PARQUET_SUFFIXES:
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


def _classes(classes: str | Sequence[str] | None) -> list[str] | None:
    if classes is None:
        return None
    given = map(str.strip, classes.split(",")) if isinstance(classes, str) else classes
    names = list(map(str, given))
    if not all(names) or len(set(names)) < len(names):
        raise ValueError(f"--classes takes the name of each class once, not {classes!r}")
    return names


def convert_to_h5(
    src: PathLike,
    dst: PathLike,
    *,
    stack: Mapping[str, str | Sequence[str]] | None = None,
    dtype: Mapping[str, Any] | None = None,
    records: str | None = None,
    size: str | Sequence[int] | None = None,
    fit: str | None = None,
    classes: str | Sequence[str] | None = None,
    encoded: bool = False,
    skip_bad: bool = False,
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
        src: A CSV, TSV, JSON, JSON Lines, Parquet or HDF5 file; a folder of Parquet files; or a
            folder of images, with a subfolder for each class if they have classes.
        dst: The file to write. It appears only when complete.
        stack: For each matrix, the columns to join into it: names, ranges such as ``"p0:p783"``
            and globs such as ``"p*"``.
        dtype: For a column, ``"str"``, ``"category"``, a numeric type, or a date format such as
            ``"%d/%m/%Y"``. For a matrix, a numeric type.
        records: The key of the list of records in a JSON object; ``"a.b"`` for a nested one.
        size: Resize images to ``(height, width)``.
        fit: How ``size`` is reached: ``"stretch"`` (the default), ``"crop"`` or ``"pad"``.
        classes: The subfolders' names, in the order of their labels.
        encoded: Store each image's bytes, to be decoded when it is loaded.
        skip_bad: List unreadable images in the notes and go on.
        compression: ``"gzip"``, ``"lzf"``, ``"zstd"``, ``"lz4"`` or ``"blosc"``.
        force: Replace ``dst`` if it exists.
        delimiter: What separates cells, if it cannot be told.
        decimal: ``"."`` or ``","``. Marks between thousands are then removed.
        skip_rows: The lines above the header, if they cannot be told.
        no_header: The first row is data; columns are named ``column_0`` and so on.
        encoding: Of the text, if not UTF-8.
        progress: Called with the stage, how much of it is done, and its total.
    """
    source = _local(src, "source", "download it first")
    target = _local(dst, "destination", "write a local file and upload that")
    kind = _format_of(source)
    given = {
        "stack": stack or None, "dtype": dtype or None, "records": records, "size": size,
        "delimiter": delimiter, "decimal": decimal, "skip-rows": skip_rows,
        "no-header": no_header or None, "encoding": encoding, "fit": fit, "classes": classes,
        "encoded": encoded or None, "skip-bad": skip_bad or None,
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
    if fit is not None and size is None:
        raise ValueError("--fit says how --size is reached, so it needs --size")
    if encoded and compression not in (None, "none"):
        raise ValueError("--encoded keeps each image's own compression; leave out --compression")
    like = source if kind == "HDF5" else None
    with writing(target, compression, force, progress or (lambda *_: None), like) as writer:
        # Each reader is imported only when it is needed, since its library is optional.
        if kind == "images":
            require("PIL", "pillow", "converting images")
            from easyloader.convert.images import ImageFolder

            folder = ImageFolder(source, _size(size), fit or "stretch", encoded, skip_bad, writer)
            folder.write(_classes(classes))
        elif kind == "HDF5":
            from easyloader.convert.repack import repack

            repack(source, writer)
        else:
            require("pyarrow", "pyarrow", "converting tables")
            from easyloader.convert import csv_files, fields, json_files, parquet_files, tables

            table: fields.TableFile
            if kind == "CSV":
                table = csv_files.CsvFile(source, encoding, delimiter, skip_rows, no_header)
            elif kind == "JSON":
                table = json_files.JsonFile(source, encoding, records)
            else:
                table = parquet_files.ParquetFile(source)
            tables.write_table(table, writer, stack or {}, dtype or {}, decimal)
        result = describe(target, writer, has_ids=kind in ("images", "HDF5"))
    result["size"] = target.stat().st_size
    return result
