import h5py
import numpy as np
import pytest
from PIL import Image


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
    Image.fromarray(np.full((4, 6), 90 * 257, np.uint16)).save(folder / "2" / "wide.png")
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
     ("2/b.png", (9, 9), r"b\.png is 9x9.*--size"), ("b.png", (64, 64), "'b.png' in no class")],
)  # fmt: skip
def test_the_image_at_fault_is_named(convert, folder, name, content, cause):
    Image.effect_noise((64, 64), 50).save(folder / "2" / "a.png")
    if isinstance(content, tuple):
        Image.new("RGB", content).save(folder / name)
    else:
        whole = (folder / "2" / "a.png").read_bytes()
        (folder / name).write_bytes(
            content if isinstance(content, bytes) else whole[: content * 20]
        )
    with pytest.raises(ValueError, match=cause):
        convert(folder)
