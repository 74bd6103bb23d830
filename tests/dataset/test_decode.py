"""Rows of image files, as pixels."""

import io

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFile, ImageOps

from easyloader import ArrayDataset, DataLoader, DFDataset, H5Dataset
from easyloader.columns.composed import Concatenated
from easyloader.columns.images import Images
from easyloader.columns.objects import object_column
from tests.support import assert_same, ragged


def encoded(height, width, kind, orientation=1):
    values = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    Image.fromarray(values).save(file, kind, exif=exif)
    return file.getvalue()


FILES = [encoded(12, 20, "JPEG"), encoded(9, 9, "PNG"), encoded(16, 10, "JPEG", orientation=6)]
UPRIGHT = [ImageOps.exif_transpose(Image.open(io.BytesIO(file))) for file in FILES]
NAMES = ["cat", "dog", "fox"]


def as_arrays(files):
    return ragged(*[np.frombuffer(file, np.uint8) for file in files])


@pytest.fixture(params=["bytes", "arrays", "frame", "vlen", "fixed", "members"])
def make(request, path):
    def build(files=FILES, **options):
        kind, names = request.param, np.array(NAMES, object)
        if kind in ("bytes", "arrays"):
            x = np.array(files, object) if kind == "bytes" else as_arrays(files)
            return ArrayDataset({"x": x, "name": names}, NAMES, **options)
        if kind == "frame":
            frame = pd.DataFrame({"x": files, "name": names})
            return DFDataset(frame, {"x": "x", "name": "name"}, "name", **options)
        with h5py.File(path, "w") as file:
            file["name"] = NAMES
            if kind == "vlen":
                file.create_dataset("x", data=as_arrays(files), dtype=h5py.vlen_dtype("u1"))
            elif kind == "fixed":
                file["x"] = np.array(files)
            else:
                for name, one in zip(NAMES, files, strict=True):
                    file[f"x/{name}"] = np.frombuffer(one, "u1")
        key = "x" if kind in ("vlen", "fixed") else "x/*"
        return H5Dataset(path, {"x": key, "name": "name"}, "name", **options)

    return build


@pytest.mark.parametrize("decode", [True, [True, None], {"x": True}])
def test_images_arrive_as_pillow_shows_them(make, decode):
    rows = make(decode=decode)[:]
    assert_same(list(rows["x"]), list(map(np.asarray, UPRIGHT)))
    assert rows["name"].tolist() == NAMES


def test_a_size_is_covered_and_cut_at_the_centre(make):
    (batch,) = DataLoader(make(decode=(8, 6)), 3)
    expected = [ImageOps.fit(image, (6, 8), Image.Resampling.BICUBIC) for image in UPRIGHT]
    assert_same(batch["x"].numpy(), np.stack(expected))


def test_patches_are_cut_from_the_pixels(make):
    patches = make(decode=True).patches((4, 4), 99, axes={"x": (0, 1)})
    assert_same(patches[3::4]["x"], np.stack([np.asarray(one)[-4:, -4:] for one in UPRIGHT]))


@pytest.mark.parametrize("damaged", [FILES[0][:-60], b"not an image"], ids=["cut", "unknown"])
def test_a_damaged_image_is_named_by_its_id(make, damaged):
    dataset = make([FILES[0], damaged, FILES[2]], decode=(4, 4))
    assert dataset[2]["x"].shape == (4, 4, 3)
    with pytest.raises(ValueError, match=r"image with the ID 'dog' in .* cannot be decoded"):
        list(DataLoader(dataset, 2, shuffle=True))


@pytest.mark.parametrize("limit", [239, 100])
@pytest.mark.filterwarnings("ignore:Image size")
def test_an_image_past_pillows_limit_is_refused_before_it_is_decoded(monkeypatch, limit):
    dataset, loads = ArrayDataset(as_arrays(FILES), NAMES, decode=True), []
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    monkeypatch.setattr(ImageFile.ImageFile, "load", loads.append)
    with pytest.raises(ValueError, match=r"'cat'.*exceeds"):
        dataset[0]
    assert not loads


def test_a_column_that_decodes_already_gets_its_size_and_ids():
    parts = [Images(object_column("x", as_arrays(files)), None) for files in (FILES[:2], [b"?"])]
    for column in (Concatenated(parts), Images(Concatenated([p.parts[0] for p in parts]), None)):
        assert ArrayDataset(column, decode=(5, 7))[:2].shape == (2, 5, 7, 3)
        with pytest.raises(ValueError, match="ID 'fox'"):
            ArrayDataset(column, NAMES)[2]


def test_dtype_applies_to_the_pixels(make):
    assert_same(make(decode=True, dtype="f4")[1]["x"], np.asarray(UPRIGHT[1], "f4"))


def test_other_bytes_are_left_alone():
    tokens = ragged(*[np.arange(length, dtype="u1") for length in (3, 4, 5)])
    image, same = ArrayDataset([as_arrays(FILES), tokens], decode=True)[1]
    assert_same(image, np.asarray(UPRIGHT[1]))
    assert same.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("decode", "message"),
    [(True, "no field that holds"), ([True], "cannot be decoded as image"), ("yes", "must be True"),
     ([(0, 4)], "must be True"), ({"x": True}, "decode is a dict")],
)  # fmt: skip
def test_a_bad_decode_is_named(decode, message):
    with pytest.raises(ValueError, match=message):
        ArrayDataset(np.zeros((2, 3)), decode=decode)
