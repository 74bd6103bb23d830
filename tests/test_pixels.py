import io
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from easyloader.pixels import decode
from tests.support import assert_same, run_python

NOISE = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
RAMP = np.arange(600).reshape(20, 30)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def in_three_channels(grey):
    return np.stack([grey] * 3, axis=2)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "JPEG2000"])
def test_lossless_formats_give_their_pixels_in_a_new_array(kind):
    pixels = decode(np.frombuffer(saved(NOISE, kind), np.uint8))
    assert_same(pixels, NOISE)
    assert pixels.flags.writeable


def test_threads_give_what_libjpeg_gives():
    files = [saved(np.roll(NOISE, shift), "JPEG", subsampling=0) for shift in range(64)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(decode, files))
    np.testing.assert_allclose(found, list(map(imagecodecs.jpeg_decode, files)), atol=2)


@pytest.mark.parametrize("size", [(8, 8), (5, 21), (50, 40)])
def test_each_fit_matches_pillow(size):
    image, data = Image.fromarray(NOISE), saved(NOISE)
    assert_same(decode(data, size), np.array(ImageOps.fit(image, size[::-1])))
    assert_same(decode(data, size, "pad"), np.array(ImageOps.pad(image, size[::-1])))
    assert_same(decode(data, size, "stretch"), np.array(image.resize(size[::-1])))


def test_a_thin_image_can_be_padded():
    padded = decode(saved(np.full((1, 99), 9, np.uint8)), (3, 3), "pad")
    assert padded[:, 0, 0].tolist() == [0, 9, 0]


def test_every_kind_of_transparency_is_laid_on_white():
    rgba = np.zeros((1, 3, 4), np.uint8)
    rgba[0, :, 3] = [255, 128, 0]
    for image in (Image.fromarray(rgba), Image.fromarray(rgba).convert("LA")):
        assert decode(saved(image))[0, :, 1].tolist() == [0, 127, 255]
    grey = Image.fromarray(np.uint8([[0, 7]]))
    for image, clear in ((grey, 7), (grey.convert("P"), 7), (grey.convert("RGB"), (7, 7, 7))):
        assert decode(saved(image, transparency=clear))[0, :, 1].tolist() == [0, 255]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        *[(RAMP.astype(np.uint16), kind) for kind in ("PNG", "TIFF", "PPM", "JPEG2000")],
        (RAMP.astype(np.int32) * 1000 - 5, "TIFF"),
        (RAMP.astype(np.float32) / 7, "TIFF"),
    ],
)
def test_deep_grey_is_kept_or_refused(values, kind):
    data = saved(values, kind)
    assert_same(decode(data, keep_depth=True), in_three_channels(values))
    assert decode(data, (4, 5), "pad", keep_depth=True).dtype == values.dtype
    with pytest.raises(ValueError, match="more than the 8"):
        decode(data)


def test_white_is_zero_means_the_same_at_any_depth():
    for dtype in (np.uint8, np.uint16):
        values = (RAMP % 200).astype(dtype)
        data = imagecodecs.tiff_encode(values, photometric="miniswhite")
        assert_same(decode(data, keep_depth=True), in_three_channels(np.iinfo(dtype).max - values))


def test_a_scan_of_12_bits_keeps_its_values():
    data = imagecodecs.tiff_encode(RAMP.astype(np.uint16), bitspersample=12)
    assert_same(decode(data, keep_depth=True), in_three_channels(RAMP.astype(np.uint16)))


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "format is unknown"),
        (saved(NOISE)[:500], "(?i)truncated"),
        (saved(NOISE, "JPEG")[:800], "(?i)truncated"),
        (flipped(saved(NOISE), 900), "broken"),
        (imagecodecs.png_encode(NOISE.astype(np.uint16)), "several channels of 16 bits"),
        (imagecodecs.tiff_encode(NOISE.astype(np.uint16)), "several channels of 16 bits"),
        (imagecodecs.jpeg2k_encode(NOISE.astype(np.uint16)), "several channels of 16 bits"),
        (b"P6 1 1 65535 \0\1\0\2\0\3", "several channels of 16 bits"),
        (imagecodecs.tiff_encode(np.int8([[-3, 5]])), "signed bytes"),
        (b"P5 1 1 4095 \0\1", "rescale"),
        (imagecodecs.tiff_encode(np.full((2, 2), 2**31, np.uint32)), "int32 cannot hold"),
        *[
            (saved(NOISE, kind, save_all=True, append_images=[Image.fromarray(~NOISE)]), "2 pages")
            for kind in ("TIFF", "GIF", "PNG")
        ],
        (b"P5 20000 20000 255 ", "exceeds limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_decoded_faithfully_is_refused(data, cause):
    with pytest.raises(ValueError, match=cause):
        decode(data, keep_depth=True)


def test_a_camera_preview_is_not_a_page():
    data = saved(NOISE, "MPO", save_all=True, append_images=[Image.new("RGB", (3, 2))])
    assert_same(decode(data), decode(saved(NOISE, "JPEG")))


def test_torch_is_not_imported():
    assert run_python("import sys, easyloader.pixels; print('torch' in sys.modules)") == "False"
