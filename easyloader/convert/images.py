"""A folder with one subfolder of images for each class."""

import io
import os
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from easyloader.columns.base import Array, Spec, objects
from easyloader.convert.writer import Writer
from easyloader.errors import listing
from easyloader.prefetch import Prefetcher
from easyloader.storage.hdf5.paths import natural_order
from easyloader.threads import usable_cores

_SUFFIXES = {
    ".jpg": "JPEG", ".jpeg": "JPEG", ".jpe": "JPEG", ".jfif": "JPEG", ".png": "PNG", ".bmp": "BMP",
    ".gif": "GIF", ".tif": "TIFF", ".tiff": "TIFF", ".webp": "WEBP", ".ppm": "PPM", ".pgm": "PPM",
    ".pbm": "PPM", ".avif": "AVIF", ".jp2": "JPEG2000", ".heic": "HEIF",
}  # fmt: skip
#: Below this, decoding is mostly Python, and threads only wait for each other.
_THREADED_PIXELS = 96 * 96
_BLOCK_BYTES, _BLOCK_IMAGES = 1 << 22, 32
#: JPEG can shrink as it decodes; stopping at twice the final size leaves no visible trace.
_DRAFT_MARGIN = 2


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _files(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:
        raise ValueError(f"{folder} links back to a folder that holds it")
    is_folder = {entry.name: entry.is_dir() for entry in os.scandir(folder)}
    for name in natural_order(name for name in is_folder if not _is_hidden(name)):
        if is_folder[name]:
            yield from _files(f"{folder}/{name}", f"{prefix}{name}/", ancestors | {real})
        else:
            yield prefix + name


def _listed(source: Path, writer: Writer) -> list[str]:
    images: list[str] = []
    others: list[str] = []
    for name in _files(str(source), "", frozenset()):
        (images if os.path.splitext(name)[1].lower() in _SUFFIXES else others).append(name)
    loose = [name for name in images if "/" not in name]
    if loose or not images:
        found = f"{listing(loose)} in no class" if loose else "no images"
        raise ValueError(
            f"{source} must have a subfolder of images for each class, but has {found}"
        )
    if others:
        writer.notes.append(f"skipped, as not images: {listing(others)}")
    return images


def _decode(path: str, size: tuple[int, int] | None, formats: list[str]) -> Image.Image:
    """Upright RGB, of ``size`` (height, width) if that is given."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.readall()
        image: Image.Image = Image.open(io.BytesIO(data), formats=formats)
        image.decodermaxblock = len(data)  # type: ignore[attr-defined]
        if size is not None:
            image.draft(None, (max(size) * _DRAFT_MARGIN,) * 2)
        image.load()
        if ("exif" in image.info or image.format == "TIFF") and image.getexif().get(
            ExifTags.Base.Orientation, 1
        ) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I") or image.mode == "F":
            image = _eight_bits(image)
        elif image.mode == "P" and "transparency" in image.info:
            image = image.convert("RGBA")
        image = image if image.mode == "RGB" else image.convert("RGB")
        return image if size is None or image.size == size[::-1] else image.resize(size[::-1])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise ValueError(f"{path} cannot be read as an image: {cause}") from None


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16-bit grey to white."""
    values = np.asarray(image)
    if values.dtype.kind == "f" or values.min() < 0 or values.max() >= 2**16:
        raise ValueError("its pixels are floats or wider than 16 bits, with no agreed range")
    return Image.fromarray((values >> 8).astype(np.uint8))


def _block(
    source: Path,
    size: tuple[int, int] | None,
    shape: tuple[int, ...],
    formats: list[str],
    names: list[str],
) -> Array:
    block = np.empty((len(names), *shape), np.uint8)
    for pixels, name in zip(block.reshape(len(names), -1), names, strict=True):
        image = _decode(f"{source}/{name}", size, formats)
        if image.size != (shape[1], shape[0]):
            raise ValueError(
                f"{source / name} is {image.height}x{image.width}, but the first image is "
                f"{shape[0]}x{shape[1]}; pass --size to resize them"
            )
        pixels[:] = np.frombuffer(image.tobytes(), np.uint8)
    return block


def write_images(source: Path, writer: Writer, size: tuple[int, int] | None) -> None:
    names = _listed(source, writer)
    Image.init()
    formats = [name for name in dict.fromkeys(_SUFFIXES.values()) if name in Image.OPEN]
    first = _decode(f"{source}/{names[0]}", None, formats)
    shape = (*(size or (first.height, first.width)), 3)
    # One more than there are cores, to run while another waits for the GIL.
    threads = (
        usable_cores() + 1
        if max(first.height * first.width, shape[0] * shape[1]) >= _THREADED_PIXELS
        else 1
    )
    step = max(1, min(_BLOCK_BYTES // int(np.prod(shape)), _BLOCK_IMAGES if threads > 1 else 512))
    jobs = (names[start : start + step] for start in range(0, len(names), step))

    def blocks(prefetcher: Prefetcher) -> Iterator[Array]:
        decoded = prefetcher.map(partial(_block, source, size, shape, formats), jobs, 2 * threads)
        for number, (_, block) in enumerate(decoded):
            writer.progress("decoding", number * step + len(block), len(names))
            yield block

    with closing(Prefetcher(threads)) as prefetcher:
        writer.write(
            "images", len(names), Spec.plain(np.dtype(np.uint8), shape), blocks(prefetcher)
        )
    # A class with no images keeps its number, so that training and test folders agree.
    classes = natural_order(
        one.name for one in source.iterdir() if one.is_dir() and not _is_hidden(one.name)
    )
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers[name.split("/", 1)[0]] for name in names], np.int64)
    node = writer.write("labels", len(names), Spec.plain(labels.dtype), [labels])
    node.attrs["classes"] = objects(map(os.fsencode, classes), (len(classes),)).astype(
        h5py.string_dtype()
    )
    ids = np.array([os.fsencode(name) for name in names])
    ids = ids.view(h5py.string_dtype(length=ids.itemsize))
    writer.write("ids", len(names), Spec.plain(ids.dtype), [ids])
