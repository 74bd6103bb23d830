import h5py
import hdf5plugin  # noqa: F401  The oracle needs its filters.
import numpy as np
import pytest

from easyloader import H5Dataset, aligned, convert_to_h5
from tests.support import assert_same, real_files, write_h5


@pytest.fixture
def repacked(tmp_path):
    def run(path, **options):
        convert_to_h5(path, tmp_path / "out.h5", **options)
        return h5py.File(tmp_path / "out.h5")

    return run


@pytest.mark.parametrize(("compression", "chunks"), [(None, None), ("gzip", (327, 50))])
def test_tiles_become_whole_rows_with_attributes_and_links(path, repacked, compression, chunks):
    values = np.arange(50_000).reshape(1000, 50)
    write_h5(path, {"chunks": (1000, 1), "compression": "lzf"}, x=values)
    with h5py.File(path, "a") as file:
        file.attrs["title"], file["x"].attrs["unit"], file["deep/count"] = (
            "é",
            np.float32([1, 2]),
            7,
        )
        file["deep/loop"], file["soft"] = file["deep"], h5py.SoftLink("/x")
        file["scale"] = np.arange(1000)
        file["scale"].make_scale("rows")
        file["x"].dims[0].attach_scale(file["scale"])
    with repacked(path, compression=compression) as file:
        assert_same(file["soft"][:], values)
        assert_same(file["x"].attrs["unit"], np.float32([1, 2]))
        assert (file["x"].chunks, file["x"].compression) == (chunks, compression)
        assert (file.attrs["title"], file["deep/loop/count"][()]) == ("é", 7)
        assert file["x"].dims[0][0].name == "/scale"


@pytest.fixture
def records(path):
    with h5py.File(path, "w") as file:
        file["version"] = file["config/rate"] = 2
        file.attrs.create("unit", b"\xb5m", dtype=h5py.string_dtype("ascii"))
        for number in (10, 2, 1):
            record = file.create_group(f"r{number}")
            record["label"], record["signal"], record["in/image"] = (
                f"é{number}",
                np.arange(number),
                np.ones((number, 2)),
            )
            record.attrs["age"], record["signal"].attrs["unit"] = number, "mV"
    return path


def test_records_fold_into_columns(records, repacked):
    with repacked(records) as file:
        assert set(file) == {"version", "config", "label", "signal", "in", "ids", "attrs"}
        assert (file["attrs/age"][:].tolist(), file["signal"].attrs["unit"]) == ([1, 2, 10], "mV")
        folded = H5Dataset(file, ["label", "signal", "in/image/*"], "ids")
        original = H5Dataset(records, ["r*/label", "r*/signal", "r*/in/image"])
        assert_same([folded[:], folded.ids], [original[:], original.ids])


def test_the_printed_line_loads_sparse_and_aligned_files_by_the_row(path, tmp_path):
    def rows_loaded():
        scope = {}
        exec(convert_to_h5(path, tmp_path / "out.h5", force=True)["load"], scope)
        return len(scope["loader"].dataset)

    with aligned.File(path, "w") as file:
        file.register(np.ones((7, 3)), "central", mode="csr")
    assert rows_loaded() == 7
    with h5py.File(path, "a") as file:
        file.move("central", "X")
        file["X"].attrs["encoding-type"] = "csr_matrix"
    assert rows_loaded() == 7


def test_groups_that_differ_and_splits_are_left_as_they_are(records, repacked):
    with h5py.File(records, "a") as file:
        file["r2/extra"] = file["sets/fold1/x"] = file["sets/fold2/x"] = 1
    with repacked(records) as file:
        assert (file["r2/extra"][()], list(file["sets"])) == (1, ["fold1", "fold2"])


@pytest.mark.parametrize("path", real_files("hdf5"))
def test_real_files_keep_every_value(path, repacked):
    def compare(key, node):
        assert set(after[key].attrs) == set(node.attrs)
        if isinstance(node, h5py.Dataset) and "quad" not in key and not node.dtype.hasobject:
            assert_same(after[key][...], node[...])

    with h5py.File(path) as before, repacked(path) as after:
        before.visititems(compare)


@pytest.mark.parametrize("shape", [(70, 80, 90), (400_000,)])
def test_records_of_differing_shapes_are_compressed_in_tiles(path, tmp_path, shape):
    volumes = [np.full((shape[0] + number, *shape[1:]), number, "f4") for number in range(3)]
    with h5py.File(path, "w") as file:
        for number, volume in enumerate(volumes):
            file[f"case{number}/scan"], file[f"case{number}/tags"] = volume, np.arange(number)
    result = convert_to_h5(path, tmp_path / "out.h5", compression="gzip")
    assert result["size"] == (tmp_path / "out.h5").stat().st_size < path.stat().st_size / 20
    assert "'tags' is not compressed" in result["notes"][0]
    with h5py.File(result["path"]) as file:
        assert_same([file[f"scan/{number}"][...] for number in range(3)], volumes)
        assert np.less(file["scan/0"].chunks, shape).all()


PACKED = {"scale_factor": 0.5, "_FillValue": np.int16(-1)}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (lambda n: (np.int16([1, -1]), PACKED), None),
        (lambda n: (np.int16(n - 1), PACKED), None),
        (lambda n: ([1.0, n], {"scale_factor": 2.0, "_FillValue": np.nan}), None),
        (lambda n: ([0, n], {"units": "days since 2000-01-01"}), None),
        (lambda n: ([0, n], {"long_name": "mV" * n}), None),
        (lambda n: (np.int16([1, -1]), PACKED | {"scale_factor": 10.0**n}), "'scale_factor'"),
        (lambda n: (np.int16([1, -1]), {"_FillValue": np.int16(-n - 1)}), "'_FillValue'"),
        (lambda n: ([0, 1], {"units": f"days since 200{n}-01-01"}), "'units'"),
        (lambda n: (np.ones(n + 1, "i2"), PACKED), "shape"),
        (lambda n: (np.ones((n + 1, 2), "i2"), PACKED), "shape"),
        (lambda n: (np.array([-1], f"i{2**n}"), {"_Unsigned": "true"}), "type"),
    ],
)
def test_folding_keeps_the_decoded_values(path, tmp_path, record, cause):
    with h5py.File(path, "w") as file:
        for number in range(3):
            file[f"d{number}/x"], attributes = record(number)
            file[f"d{number}/x"].attrs.update(attributes)
    result = convert_to_h5(path, tmp_path / "out.h5")
    assert [note.rpartition("differs in ")[2] for note in result["notes"]] == (
        [cause] if cause else []
    )
    assert_same(H5Dataset(result["path"], "*/x" if cause else "x")[:], H5Dataset(path, "*/x")[:])


def test_records_in_different_units_stay_apart(path, tmp_path):
    with h5py.File(path, "w") as file:
        for number, units in enumerate(["mV", "V"]):
            file.create_dataset(f"d{number}/x", data=[1.0]).attrs["units"] = units
    result = convert_to_h5(path, tmp_path / "out.h5")
    assert result["keys"] == ["d0/x", "d1/x"]
    assert "differs in 'units'" in result["notes"][0]


def test_numbered_sparse_matrices_are_not_folded(path, tmp_path):
    with h5py.File(path, "w") as file:
        for number in (1, 2):
            group = file.create_group(f"m{number}")
            group.update(data=[number], indices=[1], indptr=[0, 1])
            group.attrs.update(h5sparse_format="csr", h5sparse_shape=(1, 2))
    result = convert_to_h5(path, tmp_path / "out.h5")
    assert H5Dataset(result["path"], "m2")[:].tolist() == [[0, 2]]


def test_the_printed_line_loads_records_that_are_not_folded(path, tmp_path):
    with h5py.File(path, "w") as file:
        for number in range(3):
            file[f"r{number}/x"], file[f"r{number}/y"] = np.full(number + 1, number), number
        file["r1"].attrs["remark"] = "odd"
    result = convert_to_h5(path, tmp_path / "out.h5")
    assert "'r1' and 'r0' differ in their keys or in the names of attributes" in result["notes"][0]
    exec(result["load"], scope := {})
    ((x, y),) = scope["loader"]
    assert sorted(y.tolist()) == [0, 1, 2]
    assert [row.tolist() for row in x] == [[number] * (number + 1) for number in y.tolist()]
