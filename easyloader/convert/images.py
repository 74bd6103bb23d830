"""The images of a folder, stored as pixels or as their own bytes."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from os import fsencode
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from easyloader import pixels
from easyloader.columns.base import Array, Spec
from easyloader.convert.folders import list_images
from easyloader.convert.writer import Writer
from easyloader.prefetch import Prefetcher
from easyloader.storage.hdf5 import marks
from easyloader.threads import usable_cores

#: Below this, decoding is mostly Python, and threads only wait for each other.
_THREADED_PIXELS = 96 * 96
_BLOCK_BYTES, _THREADED_BLOCK_IMAGES, _BLOCK_IMAGES = 1 << 22, 32, 512


@dataclass(frozen=True)
class ImageOptions:
    size: tuple[int, int] | None
    fit: str
    classes: Sequence[str] | None
    encoded: bool
    skip_bad: bool


class _Decoded(NamedTuple):
    name: str
    file_size: int
    #: The pixels, or the reason that there are none.
    image: Array | str


def _decode(
    source: Path, options: ImageOptions, wanted: tuple[int, ...] | None, names: list[str]
) -> list[_Decoded]:
    """An image that lacks the ``wanted`` shape keeps only its shape and type, to bound memory."""
    results = []
    for name in names:
        try:
            with open(f"{source}/{name}", "rb", buffering=0) as file:
                data = file.readall()
            image = pixels.decode(data, options.size, options.fit, keep_depth=not options.encoded)
            if image.shape != wanted:
                image = np.broadcast_to(np.zeros((), image.dtype), image.shape)
            results.append(_Decoded(name, len(data), image))
        except (OSError, ValueError) as error:
            results.append(_Decoded(name, 0, str(error)))
    return results


def _decode_all(
    source: Path,
    options: ImageOptions,
    wanted: tuple[int, ...] | None,
    names: list[str],
    writer: Writer,
) -> Iterator[_Decoded]:
    """Each image in order, decoded ahead on threads if the first is large enough to gain."""
    shape = (_THREADED_PIXELS, 1)
    with suppress(OSError, ValueError):  # It is reported in its turn.
        shape = pixels.decode((source / names[0]).read_bytes(), keep_depth=True).shape[:2]
    height, width = options.size or shape
    threads, most = 1, _BLOCK_IMAGES
    if max(shape[0] * shape[1], height * width) >= _THREADED_PIXELS:
        # One more than there are cores, to run while another waits for the GIL.
        threads, most = usable_cores() + 1, _THREADED_BLOCK_IMAGES
    step = max(1, min(_BLOCK_BYTES // (height * width * 3), most))
    jobs = (names[start : start + step] for start in range(0, len(names), step))
    with closing(Prefetcher(threads)) as prefetcher:
        blocks = prefetcher.map(partial(_decode, source, options, wanted), jobs, 2 * threads)
        for number, (_, block) in enumerate(blocks):
            writer.progress("decoding", number * step + len(block), len(names))
            yield from block


def _pixels_of(source: Path, decoded: _Decoded) -> Array:
    if isinstance(decoded.image, str):
        raise ValueError(
            f"{source / decoded.name} cannot be read as an image: {decoded.image}; "
            "pass --skip-bad to leave out such files"
        )
    return decoded.image


def _survey(
    source: Path, options: ImageOptions, names: list[str], writer: Writer
) -> tuple[dict[str, int], set[tuple[int, int]]]:
    """The file size of each readable image, and their shapes.

    A contiguous dataset cannot grow or shrink, so this takes a pass of its own.
    """
    file_sizes, shapes = {}, set()
    for decoded in _decode_all(source, options, None, names, writer):
        if options.skip_bad and isinstance(decoded.image, str):
            writer.notes.append(f"skipped {decoded.name!r}, as unreadable: {decoded.image}")
        else:
            shapes.add(_pixels_of(source, decoded).shape[:2])
            file_sizes[decoded.name] = decoded.file_size
    if not file_sizes:
        raise ValueError(f"no image in {source} can be read; {writer.notes[-1]}")
    return file_sizes, shapes


def _write_pixels(source: Path, options: ImageOptions, names: list[str], writer: Writer) -> None:
    first = _pixels_of(source, _decode(source, options, None, names[:1])[0])
    if first.dtype != np.uint8:
        writer.notes.append(f"the images have more than 8 bits, and are stored as {first.dtype}")

    def rows() -> Iterator[Array]:
        for decoded in _decode_all(source, options, first.shape, names, writer):
            image, path = _pixels_of(source, decoded), f"{source}/{decoded.name}"
            if image.dtype != first.dtype:
                raise ValueError(
                    f"{path} holds {image.dtype}, but the first image holds {first.dtype}; "
                    "save all at one depth, or convert them apart"
                )
            if image.shape != first.shape:
                raise ValueError(
                    f"{path} is {image.shape[0]}x{image.shape[1]}, but the first image is "
                    f"{first.shape[0]}x{first.shape[1]}; pass --size to resize them, or --encoded"
                )
            yield image[None]

    writer.write("images", len(names), Spec.plain(first.dtype, first.shape), rows())


def _write_files(source: Path, file_sizes: dict[str, int], writer: Writer) -> h5py.Group:
    def files() -> Iterator[Array]:
        for number, (name, size) in enumerate(file_sizes.items()):
            writer.progress("copying", number, len(file_sizes))
            data = (source / name).read_bytes()
            if len(data) != size:
                raise ValueError(f"{source / name} changed while it was being converted")
            yield np.frombuffer(data, np.uint8)

    offsets = np.cumsum([0, *file_sizes.values()], dtype=np.int64)
    group = writer.file.create_group("images")
    group[marks.OFFSETS] = offsets
    writer.fill(group.create_dataset(marks.DATA, (offsets[-1],), np.uint8), files())
    writer.rows["images"] = len(file_sizes)
    return group


def write_images(source: Path, writer: Writer, options: ImageOptions) -> None:
    if options.fit not in pixels.FITS:
        raise ValueError(f"--fit must be one of {', '.join(pixels.FITS)}, not {options.fit!r}")
    names, classes = list_images(source, options.classes, writer.notes)
    if options.encoded or options.skip_bad:
        file_sizes, shapes = _survey(source, options, names, writer)
        names = list(file_sizes)
    if options.encoded:
        group = _write_files(source, file_sizes, writer)
        marks.mark_encoded_images(group, shapes.pop() if len(shapes) == 1 else None, options.fit)
    else:
        _write_pixels(source, options, names, writer)
    if classes:
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers[name.split("/", 1)[0]] for name in names], np.int64)
        marks.mark_categories(writer.write_array("labels", labels), classes)
    ids = np.array([fsencode(name) for name in names])
    writer.write_array("ids", ids.view(h5py.string_dtype(length=ids.itemsize)))
