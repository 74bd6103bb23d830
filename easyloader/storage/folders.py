"""Listing the files of a local folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from easyloader.storage.hdf5.paths import natural_order


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def files_in(folder: Path, ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    """The relative paths of the files at any depth that are not hidden, in natural order."""
    real = os.path.realpath(folder)
    if real in ancestors:
        raise ValueError(f"{folder} links back to a folder that holds it")
    is_folder = {entry.name: entry.is_dir() for entry in os.scandir(folder)}
    for name in natural_order(name for name in is_folder if not is_hidden(name)):
        if is_folder[name]:
            yield from (f"{name}/{inner}" for inner in files_in(folder / name, ancestors | {real}))
        else:
            yield name
