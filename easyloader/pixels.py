"""From the bytes of an image file to its pixels, for ``convert`` and for datasets alike.

An image is turned upright by its EXIF tag, laid on white if it is transparent, and given three
channels. Nothing here keeps state, and Pillow releases the GIL while it decodes and resizes, so any
number of threads may call it. Pillow is optional: import this module only when it is needed.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

#: How a size is reached: by scaling each axis alone, by covering it and cutting at the centre, or
#: by scaling to lie within it on black.
FITS = ("stretch", "crop", "pad")

Image.init()
# Only these are tried, since some of Pillow's other readers run outside programs.
_FORMATS: list[str] = [
    name
    for name in ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
    if name in Image.OPEN
]
#: JPEG can shrink as it decodes; stopping at twice the final size leaves no visible trace.
_DRAFT_MARGIN = 2
#: The values of EXIF's orientation that swap height and width.
_SIDEWAYS = (5, 6, 7, 8)
#: Values of TIFF's tags.
_WHITE_IS_ZERO, _SIGNED = 0, 2
#: The start of a JPEG 2000 codestream, and how far from there its first channel's depth lies.
_CODESTREAM, _DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42
_END_OF_JPEG = b"\xff\xd9"


def decode(
    data: bytes | memoryview | NDArray[np.uint8],
    size: tuple[int, int] | None = None,
    fit: str = "crop",
    *,
    keep_depth: bool = False,
) -> NDArray[Any]:
    """An image as a new (height, width, 3) array of uint8.

    Args:
        data: The whole file.
        size: The ``(height, width)`` to give it, bicubically.
        fit: One of :data:`FITS`.
        keep_depth: Give grey of more than 8 bits as uint16, int32 or float32 instead of refusing
            it.

    Raises:
        ValueError: The image is damaged, too deep, past Pillow's limit on pixels, or has several
            pages. The message says which, and leaves it to the caller to name the image.
    """
    if fit not in FITS:
        raise ValueError(f"fit must be one of {', '.join(FITS)}, not {fit!r}")
    with _damage_as_value_error():
        return _decode(bytes(data), size, fit, keep_depth)


def shape_of(data: bytes) -> tuple[int, ...]:
    """The shape that :func:`decode` gives with no ``size``. Of a JPEG, only the header is read."""
    with _damage_as_value_error():
        image = _open(data)
        if image.format not in ("JPEG", "MPO"):  # Others may keep their EXIF after the pixels.
            return _decode(data, None, "crop", keep_depth=False).shape
        orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else 1
        height, width = image.height, image.width
        return (width, height, 3) if orientation in _SIDEWAYS else (height, width, 3)


@contextmanager
def _damage_as_value_error() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise ValueError("its format is unknown, or its header is damaged") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers report damage with a dozen types of error.
        raise ValueError(str(error) or type(error).__name__) from None


def _open(data: bytes) -> Any:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    # Pillow itself only warns, until an image has twice as many.
    if (limit := Image.MAX_IMAGE_PIXELS) is not None and image.width * image.height > limit:
        raise ValueError(
            f"it has {image.width * image.height:,} pixels, which exceeds the limit of {limit:,} "
            "that PIL.Image.MAX_IMAGE_PIXELS sets"
        )
    return image


def _decode(data: bytes, size: tuple[int, int] | None, fit: str, keep_depth: bool) -> NDArray[Any]:
    image = _open(data)
    # A camera's JPEG (MPO) keeps previews after the photograph.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise ValueError(f"it has {image.n_frames} pages or frames; save each as its own image")
    bits = _bits(image, data)
    if bits > 8:
        if not keep_depth:
            raise ValueError(f"it has {bits} bits a channel, more than the 8 that uint8 holds")
        return _deep_grey(image, bits, size, fit)
    if image.format == "TIFF" and _SIGNED in image.tag_v2.get(ExifTags.Base.SampleFormat, ()):
        raise ValueError("it holds signed bytes, which Pillow would read as unsigned")
    if _is_plain_jpeg(image, data) and size in (None, (image.height, image.width)):
        import imagecodecs  # The same libjpeg-turbo, without Pillow's two further copies.

        return imagecodecs.jpeg8_decode(data, outcolorspace="RGB")
    if size is not None:
        image.draft(None, (max(size) * _DRAFT_MARGIN,) * 2)
    image.decodermaxblock = len(data)  # One call to the decoder, so the GIL is taken once.
    image = _upright(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.array(_resized(image, size, fit))


def _is_plain_jpeg(image: Any, data: bytes) -> bool:
    """Whether it is an upright, whole colour JPEG. imagecodecs would accept a truncated one."""
    is_upright = image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return is_upright and image.mode == "RGB" and data.endswith(_END_OF_JPEG)


def _bits(image: Any, data: bytes) -> int:
    """The depth of a channel in the file, which Pillow's mode may have narrowed."""
    if image.format == "TIFF":
        return max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,)))
    if image.format == "PNG":
        return 16 if ";16" in image.tile[0][3] else 8
    if image.format == "JPEG2000":
        return (data[data.index(_CODESTREAM) + _DEPTH_OFFSET] & 0x7F) + 1
    if image.format == "PPM" and image.mode != "1":
        decoder, _, _, arguments = image.tile[0]
        if decoder != "raw":
            return int(arguments[-1]).bit_length()  # Of the largest value that it may hold.
    return {"I": 16, "F": 32}.get(image.mode, 8)


def _deep_grey(image: Any, bits: int, size: tuple[int, int] | None, fit: str) -> NDArray[Any]:
    """A grey image of more than 8 bits, with its values kept, in three equal channels."""
    if not image.mode.startswith(("I", "F")):
        raise ValueError(f"it has several channels of {bits} bits, which Pillow would cut to 8")
    tags = image.tag_v2 if image.format == "TIFF" else {}
    is_rescaled = image.format == "PPM" and image.tile[0][0] != "raw"
    if is_rescaled or (image.format == "JPEG2000" and bits != 16):
        raise ValueError(f"Pillow would rescale its values of {bits} bits; save it as PNG or TIFF")
    values = np.asarray(_upright(image))
    is_unsigned = image.mode != "F" and _SIGNED not in tags.get(ExifTags.Base.SampleFormat, ())
    if is_unsigned and values.min() < 0:
        raise ValueError("it has values of 2**31 or more, which int32 cannot hold")
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        if not is_unsigned or bits > 16:
            raise ValueError("it stores white as zero, and its type has no value for black")
        values = 2**bits - 1 - values
    if image.mode == "F":
        values = np.asarray(_resized(Image.fromarray(values), size, fit))
    else:
        values = np.asarray(_resized(Image.fromarray(values.astype(np.int32)), size, fit))
        if is_unsigned and bits <= 16:
            values = values.clip(0, 2**bits - 1).astype(np.uint16)  # Bicubic scaling overshoots.
    return np.repeat(values[:, :, None], 3, axis=2)


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    if "exif" in image.info or image.format == "TIFF":
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _resized(image: Image.Image, size: tuple[int, int] | None, fit: str) -> Image.Image:
    if size is None or (image.height, image.width) == tuple(size):
        return image
    height, width = size
    if fit == "stretch":
        return image.resize((width, height), Image.Resampling.BICUBIC)
    if fit == "crop":
        return ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
    # ImageOps.pad fails where a thin image would round to no pixels.
    scale = min(width / image.width, height / image.height)
    inner = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    canvas = Image.new(image.mode, (width, height))
    corner = round((width - inner[0]) / 2), round((height - inner[1]) / 2)
    canvas.paste(image.resize(inner, Image.Resampling.BICUBIC), corner)
    return canvas
