import os

import h5py
import numpy as np
import pytest
from PIL import Image, ImageOps

from easyloader import convert_to_h5, pixels
from easyloader.storage.hdf5 import marks
from tests.support import assert_same


@pytest.fixture
def folder(tmp_path):
    for name in ("10", "2", "empty", ".hidden"):
        (tmp_path / "images" / name).mkdir(parents=True)
    return tmp_path / "images"


def test_any_mode_becomes_upright_rgb(convert, folder):
    grey = Image.new("RGB", (6, 4), (90, 90, 90))
    for mode, suffix in {"L": "JPG", "RGBA": "png", "CMYK": "tif"}.items():
        grey.convert(mode).save(folder / "2" / f"{mode}.{suffix}")
    grey.quantize().save(folder / "2" / "palette.gif")
    grey.convert("LA").save(folder / "2" / "clear.png")
    upright = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(folder / "10" / "é.png", exif=exif)
    for name in ("2/.DS_Store", "2/notes.txt", ".hidden/a.png"):
        (folder / name).touch()
    columns = convert(folder)
    assert columns["images"] == [np.full((4, 6, 3), 90).tolist()] * 5 + [upright.tolist()]
    assert columns["labels"] == [0] * 5 + [1]
    assert columns["ids"][-1] == "10/é.png"
    assert convert.types == {"images": "uint8", "labels": "int64", "ids": "str"}
    assert convert.result["notes"] == ["skipped, as not images: '2/notes.txt'"]
    with h5py.File(convert.result["path"]) as file:
        assert list(file["labels"].attrs["classes"]) == ["2", "10", "empty"]


def test_resizing_on_threads_keeps_the_order(convert, folder):
    ramp = np.linspace(0, 100, 400)[None, :, None] + np.zeros((300, 1, 3))
    for number in range(70):
        Image.fromarray((ramp + 2 * number).astype(np.uint8)).save(folder / "2" / f"{number}.jpg")
    expected = [
        np.asarray(Image.open(folder / "2" / f"{number}.jpg").resize((16, 12)))
        for number in range(70)
    ]
    np.testing.assert_allclose(convert(folder, size="12x16")["images"], expected, atol=1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("2/b.png", b"no image", r"b\.png cannot be read"), ("2/b.png", 50, r"b\.png cannot be read"),
     ("2/b.png", (9, 9), r"b\.png is 9x9.*--size"),
     ("2/b.png", np.ones((64, 64), np.uint16), r"b\.png holds uint16")],
)  # fmt: skip
def test_the_image_at_fault_is_named(convert, folder, name, content, cause):
    Image.effect_noise((64, 64), 50).save(folder / "2" / "a.png")
    if isinstance(content, tuple):
        Image.new("RGB", content).save(folder / name)
    elif isinstance(content, np.ndarray):
        Image.fromarray(content).save(folder / name)
    else:
        whole = (folder / "2" / "a.png").read_bytes()
        (folder / name).write_bytes(
            content if isinstance(content, bytes) else whole[: content * 20]
        )
    with pytest.raises(ValueError, match=cause):
        convert(folder)


def save(root, *names, shape=(20, 30, 3)):
    """An image of noise at each name."""
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
        Image.fromarray(noise).save(root / name)
    return root


def classes_of(result):
    with h5py.File(result["path"]) as file:
        return marks.categories(file["labels"])


def test_masks_of_16_bits_keep_their_values(convert, folder):
    Image.fromarray(np.uint16([[0, 3, 4095]])).save(folder / "2" / "mask.png")
    assert convert(folder)["images"] == [[[[0] * 3, [3] * 3, [4095] * 3]]]
    assert "uint16" in convert.result["notes"][0]
    with pytest.raises(ValueError, match=r"mask\.png.*16 bits"):
        convert(folder, encoded=True)


@pytest.mark.parametrize(("fit", "oracle"), [("crop", ImageOps.fit), ("pad", ImageOps.pad)])
def test_fit(convert, folder, fit, oracle):
    save(folder, "2/a.png")
    with Image.open(folder / "2/a.png") as image:
        expected = np.array(oracle(image, (10, 12))).tolist()
    assert convert(folder, size=(12, 10), fit=fit)["images"] == [expected]


@pytest.mark.parametrize("options", [{}, {"size": "8x9"}, {"size": "8x9", "fit": "pad"}])
def test_encoded_images_decode_to_the_plain_pixels(convert, folder, tmp_path, options):
    save(folder, "2/a.jpg", "2/b.bmp", shape=(90, 80, 3))
    save(folder, "10/clear.png", shape=(90, 80, 4))
    plain = convert(folder, **options)
    encoded = convert(folder, encoded=True, **options)
    assert (encoded["labels"], encoded["ids"]) == (plain["labels"], plain["ids"])
    files = np.split(np.uint8(encoded["images/data"]), encoded["images/offsets"][1:-1])
    assert [one.tobytes() for one in files] == [(folder / one).read_bytes() for one in plain["ids"]]
    with h5py.File(convert.result["path"]) as file:
        mark = marks.encoded_images(file["images"])
        assert file["images/data"].chunks is None
    assert_same(np.stack([pixels.decode(one, *mark) for one in files]), np.uint8(plain["images"]))
    assert mark.size == np.shape(plain["images"])[1:3]
    assert convert_to_h5(convert.result["path"], tmp_path / "again.h5")["rows"] == 3


def test_encoded_images_may_differ_in_size_and_take_little_more_room(folder, path):
    save(folder, *(f"2/{number}.jpg" for number in range(100)), shape=(64, 64, 3))
    save(folder, "10/small.jpg")
    result = convert_to_h5(folder, path, encoded=True)
    assert result["size"] <= 1.05 * sum(one.stat().st_size for one in folder.rglob("*.jpg"))
    assert result["keys"] == ["images", "labels", "ids"]
    with h5py.File(path) as file:
        assert marks.encoded_images(file["images"]).size is None


@pytest.mark.parametrize("encoded", [False, True])
def test_bad_images_can_be_skipped(convert, folder, encoded):
    save(folder, "2/b.png", "10/b.png")
    (folder / "2/a.png").write_text("<html>")
    if os.name == "nt":  # A link needs a privilege there.
        (folder / "10/a.png").touch()
    else:
        (folder / "10/a.png").symlink_to("gone.png")
    with pytest.raises(ValueError, match=r"a\.png.*--skip-bad"):
        convert(folder, encoded=encoded)
    columns = convert(folder, encoded=encoded, skip_bad=True)
    assert (columns["ids"], columns["labels"]) == (["2/b.png", "10/b.png"], [0, 1])
    assert [note.split("'")[1] for note in convert.result["notes"]] == ["2/a.png", "10/a.png"]


def test_only_folders_of_images_are_classes(convert, tmp_path):
    root = save(tmp_path / "pets", "cat/1.png", "dog/1.png", "cover.png")
    (root / "annotations").mkdir()
    (root / "annotations" / "boxes.parquet").touch()
    assert convert(root)["labels"] == [0, 1]
    assert classes_of(convert.result) == ["cat", "dog"]
    assert [note.split("'")[1] for note in convert.result["notes"]][1:] == [
        "cover.png",
        "annotations",
    ]
    assert convert(root, classes="dog, bird,cat")["labels"] == [2, 0]
    assert classes_of(convert.result) == ["dog", "bird", "cat"]
    assert set(convert(root / "cat")) == {"images", "ids"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "convert each split"),
        ({"classes": ["val"]}, "leaves out 'Train'"),
        ({"classes": "val,val"}, "once"),
        ({"fit": "crop"}, "needs --size"),
        ({"fit": "zoom", "size": "4x4"}, "stretch, crop, pad"),
        ({"encoded": True, "compression": "gzip"}, "leave out --compression"),
    ],
)
def test_splits_and_bad_options_are_refused(convert, tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        convert(save(tmp_path / "pets", "Train/cat/1.png", "val/cat/1.png"), **options)
