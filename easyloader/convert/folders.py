"""Finding the files in a folder, and the classes of its images."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from easyloader.errors import listing
from easyloader.storage.hdf5.paths import natural_order

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm",
    ".pgm", ".pbm", ".avif", ".jp2", ".heic",
)  # fmt: skip
_SPLITS = {"train", "val", "valid", "validation", "test"}


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def files_in(folder: Path, ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    """The relative paths of the files at any depth that are not hidden, in natural order."""
    real = os.path.realpath(folder)
    if real in ancestors:
        raise ValueError(f"{folder} links back to a folder that holds it")
    is_folder = {entry.name: entry.is_dir() for entry in os.scandir(folder)}
    for name in natural_order(name for name in is_folder if not _is_hidden(name)):
        if is_folder[name]:
            yield from (f"{name}/{inner}" for inner in files_in(folder / name, ancestors | {real}))
        else:
            yield name


def holds_parquet(folder: Path) -> bool:
    """Whether it has Parquet files and no images, which a table beside them would describe."""
    found = False
    for name in files_in(folder):
        if name.lower().endswith(IMAGE_SUFFIXES):
            return False
        found = found or name.lower().endswith(PARQUET_SUFFIXES)
    return found


def _top_folders(names: list[str]) -> set[str]:
    return {name.split("/", 1)[0] for name in names if "/" in name}


def list_images(
    source: Path, classes: Sequence[str] | None, notes: list[str]
) -> tuple[list[str], list[str]]:
    """The images to convert, and the classes in the order of their numbers, if there are any."""
    images: list[str] = []
    others: list[str] = []
    for name in files_in(source):
        (images if name.lower().endswith(IMAGE_SUFFIXES) else others).append(name)
    if not images:
        raise ValueError(f"{source} has no images and no Parquet files")
    if others:
        notes.append(f"skipped, as not images: {listing(others)}")
    filled = _top_folders(images)
    if not filled:
        if classes is not None:
            raise ValueError(f"--classes needs a subfolder for each class, but {source} has none")
        return images, []
    if loose := [name for name in images if "/" not in name]:
        notes.append(f"skipped, as in no class: {listing(loose)}")
        images = [name for name in images if "/" in name]
    if classes is not None:
        if unlisted := natural_order(filled - set(classes)):
            raise ValueError(f"--classes leaves out {listing(unlisted)}, which {source} has")
        if absent := [name for name in classes if name not in filled]:
            notes.append(f"these classes have no images: {listing(absent)}")
        return images, list(classes)
    if {name.lower() for name in filled} <= _SPLITS:
        splits = natural_order(filled)
        raise ValueError(
            f"{source} holds the splits {listing(splits)}, not classes; convert each split, such "
            f"as {source / splits[0]}, or pass --classes {','.join(splits)} if they are classes"
        )
    if no_images := _top_folders(others) - filled:
        notes.append(f"not classes, as they have no images: {listing(natural_order(no_images))}")
    # An empty folder keeps its number, so that training and test folders agree.
    folders = {one.name for one in source.iterdir() if one.is_dir() and not _is_hidden(one.name)}
    return images, natural_order(folders - no_images)
