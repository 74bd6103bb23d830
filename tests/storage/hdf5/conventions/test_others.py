"""The files of NWB, MATLAB, PyTables and ``convert``, each against its writer."""

import datetime

import h5py
import hdf5storage
import numpy as np
import PIL.Image
import pynwb
import pytest
import tables
from typer.testing import CliRunner

from easyloader import DataLoader, H5Dataset, inspect_h5
from easyloader.cli.commands import app
from tests.support import assert_same, real_files


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def loader_printed_by(*arguments):
    scope = {}
    exec(run("convert", *arguments).splitlines()[-1], scope)
    return scope["loader"]


def test_nwb_columns_are_cut_by_their_index(tmp_path):
    file = pynwb.NWBFile("session", "id", datetime.datetime.now(datetime.UTC))
    file.add_unit_column("tags", "tags", index=True)
    file.add_unit_column("bursts", "bursts", index=2)
    file.add_unit(spike_times=[0.5, 1.5], tags=["a"], bursts=[[1, 2], [3]])
    file.add_unit(spike_times=[], tags=["b", "c"], bursts=[[4]])
    with pynwb.NWBHDF5IO(path := tmp_path / "units.nwb", "w") as io:
        io.write(file)
    dataset = H5Dataset(path, ["units/spike_times", "units/tags"], "units/id")
    ((spikes, tags),) = DataLoader(dataset, 2, pad_value=0)
    assert (spikes.values.tolist(), spikes.lengths.tolist()) == ([[0.5, 1.5], [0, 0]], [2, 0])
    assert list(map(list, tags)) == [["a"], ["b", "c"]]
    (bursts,) = DataLoader(H5Dataset(path, "units/bursts"), 2)
    assert [[burst.tolist() for burst in unit] for unit in bursts] == [[[1, 2], [3]], [[4]]]
    assert H5Dataset(path, "units/spike_times").explode()[:].tolist() == [0.5, 1.5]
    assert H5Dataset(path, "units/spike_times", raw=True)[:].tolist() == [0.5, 1.5]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "path", [one for one in real_files("conventions") if (one.id or ".nwb").endswith(".nwb")]
)
def test_a_real_nwb_file(path):
    with pynwb.NWBHDF5IO(path) as io:
        expected = io.read().units["spike_times"][:]
    assert_same(H5Dataset(path, "units/spike_times")[:].tolist(), expected)


def write_mat(path, **variables):
    hdf5storage.savemat(str(path), variables, appendmat=False, store_python_metadata=False)
    return path


def cells(*items):
    return np.fromiter(items, object).reshape(1, -1)


@pytest.mark.parametrize("axis", [0, -1])
def test_matlab_cells_are_ragged_rows(tmp_path, axis):
    trials = [np.ones((2, 3)), np.zeros((0, 0)), np.arange(10.0).reshape(2, 5)]
    path = write_mat(tmp_path / "a.mat", x=cells(*trials), names=cells("é", "", "cat"))
    other = write_mat(tmp_path / "b.mat", x=cells(trials[0]), names=cells("b"))
    rows, names = H5Dataset([path, other], ["x", "names"], axis=axis)[:]
    assert_same(rows.tolist(), [trials[0].T, np.zeros((0, 2)), trials[2].T, trials[0].T])
    assert_same(H5Dataset([path, other], "x").explode()[:], np.concatenate(rows))
    assert names.tolist() == ["é", "", "cat", "b"]


def test_matlab_rows_are_along_the_last_axis(tmp_path):
    x, y = np.arange(15.0).reshape(5, 3), np.arange(5.0).reshape(5, 1)
    path = write_mat(tmp_path / "a.mat", x=x, y=y)
    with pytest.raises(ValueError, match="all have 5, so try axis=-1"):
        H5Dataset(path)
    assert_same(H5Dataset(path, axis=-1)[:], {"x": x, "y": y})
    loader = loader_printed_by(path, tmp_path / "repacked.mat")
    assert_same(loader.dataset[:], (x, y))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_opaque_members_are_ragged_bytes(path, compression):
    with h5py.File(path, "w") as file:
        for number, data in enumerate([b"ab\0", b"c"]):
            values = np.void(data) if compression is None else np.array([np.void(data)])
            file.create_dataset(f"files/{number}", data=values, compression=compression)
    (batch,) = DataLoader(H5Dataset(path, "files/*"), 2)
    assert [row.numpy().tobytes() for row in batch] == [b"ab\0", b"c"]


def test_pytables_bools(path):
    dtype = [("flag", "?"), ("name", "S3"), ("pair", "?", 2), ("inner", [("n", "i4"), ("on", "?")])]
    rows = np.array([(True, b"a", [0, 1], (7, False)), (False, b"bcd", [1, 1], (8, True))], dtype)
    with tables.open_file(path, "w") as file:
        file.create_table("/", "table", rows).attrs.checked = np.True_
        file.create_carray("/", "mask", obj=rows["pair"], filters=tables.Filters(5))
        file.create_array("/", "flags", rows["flag"]).attrs.missing_value = np.True_
    found = H5Dataset(path)[:]
    assert_same((found["mask"], found["flags"]), (rows["pair"], rows["flag"]))
    assert_same((found["table"]["flag"], found["table"]["pair"]), (rows["flag"], rows["pair"]))
    assert found["table"]["name"].tolist() == ["a", "bcd"]
    assert_same(H5Dataset(path, "table/inner/on")[:], rows["inner"]["on"])
    assert_same(H5Dataset(path, "flags", raw=True)[:], np.uint8([1, 0]))
    assert {key["decoded"] for key in inspect_h5(path)["keys"]} == {"bitfields, as bools"}


def image_folder(folder, classes, height=lambda number: 4):
    for number, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        pixels = np.random.default_rng(number).integers(0, 256, (height(number), 6, 3), np.uint8)
        PIL.Image.fromarray(pixels).save(folder / name / "0.png")
    return folder


def test_converted_folders_share_their_classes(tmp_path):
    for classes in ("ac", "abc"):
        run("convert", image_folder(tmp_path / classes, classes), tmp_path / f"{classes}.h5")
    dataset = H5Dataset([tmp_path / "ac.h5", tmp_path / "abc.h5"], "labels")
    assert "".join(dataset.categories["labels"][dataset[:]]) == "acabc"


@pytest.mark.parametrize("size", [[], ["--size", "3x5", "--fit", "pad"]])
def test_encoded_images_are_decoded_unasked(tmp_path, size):
    folder = image_folder(tmp_path / "photos", "ab", lambda number: 4 + number * bool(size))
    plain = loader_printed_by(folder, tmp_path / "plain.h5", *size).dataset
    encoded = loader_printed_by(folder, tmp_path / "encoded.h5", "--encoded", *size).dataset
    for row in range(2):
        assert_same(encoded[row], plain[row])
    assert_same(H5Dataset(tmp_path / "encoded.h5")[1]["images"], plain[1][0])
    stored = H5Dataset(tmp_path / "encoded.h5", "images", raw=True)[1]
    assert stored.tobytes() == (folder / "b" / "0.png").read_bytes()
    assert "images: decoded: image files" in run("inspect", tmp_path / "encoded.h5")


def test_encoded_images_of_different_sizes_are_ragged(tmp_path):
    folder = image_folder(tmp_path / "photos", "ab", lambda number: 4 + number)
    images, _ = loader_printed_by(folder, tmp_path / "encoded.h5", "--encoded").dataset[:]
    assert_same(images.tolist(), [np.array(PIL.Image.open(folder / c / "0.png")) for c in "ab"])


def test_opaque_members_can_be_decoded(tmp_path, path):
    folder = image_folder(tmp_path / "photos", "ab", lambda number: 4 + number)
    with h5py.File(path, "w") as file:
        for name in "ab":
            file[name] = np.void((folder / name / "0.png").read_bytes())
    image = H5Dataset(path, "*", decode=True)[1]
    assert_same(image, np.array(PIL.Image.open(folder / "b" / "0.png")))


def test_converted_tables_keep_their_categories_and_gaps(tmp_path):
    for name, rows in {"a": "1970-01-02,y\n,\n", "b": "1970-01-01,x\n1970-01-01,z\n"}.items():
        (table := tmp_path / f"{name}.csv").write_text(f"day,kind\n{rows}".replace(",\n", ",y\n"))
        run("convert", table, tmp_path / f"{name}.h5", "--dtype", "kind=category")
    days, kinds = H5Dataset(tmp_path / "*.h5", ["day", "kind"], dtype=["f8", None])[:]
    assert_same((days, kinds), (np.array([86_400e9, np.nan, 0, 0]), np.int64([1, 1, 0, 2])))
    with pytest.raises(ValueError, match=r"missing time.*float dtype"):
        H5Dataset(tmp_path / "a.h5", "day")[:]


@pytest.mark.parametrize("path", real_files("conventions") + real_files("hdf5"))
def test_inspect_wraps_its_remarks(path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    remarks = run("inspect", path).split("\n\n")[-1]
    assert max(map(len, remarks.splitlines()), default=0) <= 80
