"""The images of a folder, stored as pixels or as their own bytes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, starmap
from pathlib import Path

import h5py
import numpy as np

from easyloader import pixels
from easyloader.columns.base import Array, Spec
from easyloader.convert.folders import list_images
from easyloader.convert.writer import Writer
from easyloader.prefetch import Prefetcher
from easyloader.storage.hdf5 import marks
from easyloader.threads import usable_cores

#: Decoding a smaller file is mostly Python, and threads only wait for each other.
_THREADED_BYTES = 1 << 12


@dataclass(frozen=True)
class ImageFolder:
    source: Path
    size: tuple[int, int] | None
    fit: str
    encoded: bool
    skip_bad: bool
    writer: Writer

    def write(self, classes: Sequence[str] | None) -> None:
        if self.fit not in pixels.FITS:
            raise ValueError(f"--fit must be one of {', '.join(pixels.FITS)}, not {self.fit!r}")
        names, classes = list_images(self.source, classes, self.writer.notes)
        # A contiguous dataset cannot shrink, so finding the readable images takes its own pass.
        if self.encoded or self.skip_bad:
            shapes = {name: image.shape[:2] for name, image in self._images(names, self.skip_bad)}
            if not (names := list(shapes)):
                raise ValueError(f"no image in {self.source} can be read; {self.writer.notes[-1]}")
        if self.encoded:
            size, *others = set(shapes.values())
            marks.mark_encoded_images(self._write_files(names), None if others else size, self.fit)
        else:
            self._write_pixels(names)
        if classes:
            numbers = {name: number for number, name in enumerate(classes)}
            labels = np.array([numbers[name.split("/", 1)[0]] for name in names], np.int64)
            marks.mark_categories(self.writer.write_array("labels", labels), classes)
        ids = np.array([os.fsencode(name) for name in names])
        self.writer.write_array("ids", ids.view(h5py.string_dtype(length=ids.itemsize)))

    def _decode(self, name: str) -> Array | str:
        """The pixels, or the reason that there are none."""
        try:
            with open(f"{self.source}/{name}", "rb", buffering=0) as file:
                return pixels.decode(file.read(), self.size, self.fit, keep_depth=not self.encoded)
        except (OSError, ValueError) as error:
            return str(error)

    def _images(self, names: list[str], skip_bad: bool = False) -> Iterator[tuple[str, Array]]:
        threads = usable_cores() + 1  # One more, to run while another waits for the GIL.
        with suppress(OSError):  # It is reported in its turn.
            threads = 0 if os.path.getsize(self.source / names[0]) < _THREADED_BYTES else threads
        with closing(Prefetcher(threads)) as prefetcher:
            for done, (name, image) in enumerate(prefetcher.map(self._decode, names, 4 * threads)):
                self.writer.progress("decoding", done, len(names))
                if not isinstance(image, str):
                    yield name, image
                elif skip_bad:
                    self.writer.notes.append(f"skipped {name!r}, as unreadable: {image}")
                else:
                    raise ValueError(
                        f"{self.source / name} cannot be read as an image: {image}; "
                        "pass --skip-bad to leave out such files"
                    )

    def _write_pixels(self, names: list[str]) -> None:
        _, first = next(images := self._images(names))
        if first.dtype != np.uint8:
            self.writer.notes.append(f"the images have more than 8 bits, and stay {first.dtype}")

        def row(name: str, image: Array) -> Array:
            if image.dtype != first.dtype:
                raise ValueError(
                    f"{self.source / name} holds {image.dtype}, but the first image holds "
                    f"{first.dtype}; save all at one depth, or convert them apart"
                )
            if image.shape != first.shape:
                raise ValueError(
                    f"{self.source / name} is {image.shape[0]}x{image.shape[1]}, but the first "
                    f"image is {first.shape[0]}x{first.shape[1]}; pass --size, or --encoded"
                )
            return image[None]

        rows = chain([first[None]], starmap(row, images))
        self.writer.write("images", len(names), Spec.plain(first.dtype, first.shape), rows)

    def _write_files(self, names: list[str]) -> h5py.Group:
        sizes = [os.path.getsize(self.source / name) for name in names]

        def files() -> Iterator[Array]:
            for done, (name, size) in enumerate(zip(names, sizes, strict=True)):
                self.writer.progress("copying", done, len(names))
                if len(data := np.fromfile(self.source / name, np.uint8)) != size:
                    raise ValueError(f"{self.source / name} changed while it was being converted")
                yield data

        group = self.writer.file.create_group("images")
        group[marks.OFFSETS] = np.cumsum([0, *sizes], dtype=np.int64)
        self.writer.fill(group.create_dataset(marks.DATA, (sum(sizes),), np.uint8), files())
        self.writer.rows["images"] = len(names)
        return group
