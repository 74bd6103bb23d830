"""Telling what a folder holds, and the classes of its images."""

from collections.abc import Sequence
from pathlib import Path

from easyloader.errors import listing
from easyloader.storage.folders import files_in, is_hidden
from easyloader.storage.hdf5.paths import natural_order

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm",
    ".pgm", ".pbm", ".avif", ".jp2", ".heic",
)  # fmt: skip
_SPLITS = {"train", "val", "valid", "validation", "test"}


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
    folders = {one.name for one in source.iterdir() if one.is_dir() and not is_hidden(one.name)}
    return images, natural_order(folders - no_images)
