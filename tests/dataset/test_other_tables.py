"""Polars, Arrow, Hugging Face and Parquet give what the same table gives through pandas."""

import datetime
import pickle

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from easyloader import DFDataLoader, DFDataset, H5Dataset, convert_to_h5
from tests.support import assert_same, run_python

TABLE = pa.table(
    {
        "x": pa.array([0.5, None, 2.5], pa.float32()),
        "n": [1, None, 3],
        "big": [2**53 + 1, 0, 1],
        "flag": [True, None, False],
        "text": ["b", None, "é"],
        "day": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        "time": pa.array([1, 2, 3], pa.timestamp("ms", "Europe/Oslo")),
        "tokens": [[1, 2], [], [3]],
        "matrix": [[[1.0, 2.0]], [[3.0, 4.0], [5.0, 6.0]], []],
    }
)


@pytest.fixture(params=["arrow", "polars", "hugging face", "file", "folder"])
def make(request, tmp_path):
    def make(table):
        if request.param == "folder":
            pq.write_table(table[:1], tmp_path / "0.parquet")
            pq.write_table(table[1:], tmp_path / "1.parquet")
            return tmp_path
        if request.param == "file":
            pq.write_table(table, tmp_path / "table.parquet")
            return str(tmp_path / "table.parquet")
        return {"arrow": pa.table, "polars": pl.from_arrow, "hugging face": datasets.Dataset}[
            request.param
        ](table)

    return make


def test_each_kind_of_column_is_as_in_pandas(make):
    columns = {name: name for name in TABLE.column_names} | {"both": ["x", "n"]}
    found, expected = DFDataset(make(TABLE), columns), DFDataset(TABLE.to_pandas(), columns)
    assert_same(found[:], expected[:])
    assert_same(found.ids, expected.ids)


def test_other_columns_can_be_named_later(make):
    dataset = pickle.loads(pickle.dumps(DFDataset(make(TABLE), "x", ids="big")))
    assert dataset.ids[0] == 2**53 + 1
    assert len(dataset.split([2, 1], groups="day")[0]) == 2
    with pytest.raises(ValueError, match="no column 'nope'"):
        DFDataset(make(TABLE), "nope")


def test_matrices_are_ragged_rows(make):
    (batch,) = DFDataLoader(make(TABLE), "matrix", batch_size=3, dtype="f4", pad_value=0)
    assert_same(batch.values[1].numpy(), np.float32([[3, 4], [5, 6]]))
    assert batch.lengths.tolist() == [1, 2, 0]


@pytest.mark.parametrize("values", [[2**53 + 1, None], [[2**53 + 1, None], [1]]])
def test_integers_beside_gaps_are_not_rounded(make, values):
    with pytest.raises(ValueError, match="column 'c' holds 9007199254740993"):
        DFDataset(make(pa.table({"c": values})), "c")


def test_categorical_columns():
    for table in (
        pl.DataFrame({"c": pl.Series(["b", None, "a"], dtype=pl.Categorical)}),
        pl.DataFrame({"c": pl.Series(["b", None, "a"], dtype=pl.Enum(["z", "a", "b"]))}),
        pa.table({"c": pa.array(["b", None, "a"]).dictionary_encode()}),
    ):
        found, expected = DFDataset(table, "c"), DFDataset(table.to_pandas(), "c")
        assert_same(found[:], expected[:])
        assert list(found.categories["c"]) == list(expected.categories["c"])


def test_hugging_face_keeps_its_selection_and_its_arrays():
    features = datasets.Features(n=datasets.Value("int64"), image=datasets.Array2D((1, 2), "int8"))
    rows = {"n": range(5), "image": [[[row, 1]] for row in range(5)]}
    chosen = datasets.Dataset.from_dict(rows, features).select([4, 0, 2]).with_format("torch")
    found = DFDataset(chosen, {"n": "n", "image": "image"})[:]
    assert found["n"].tolist() == [4, 0, 2]
    assert_same(found["image"][0], np.int8([[4, 1]]))


@pytest.mark.parametrize("index", [range(5, 8), pd.Index(list("abc"), name="id"), [7, 7, 2]])
def test_parquet_keeps_pandas_index_and_labels(path, index):
    frame = pd.DataFrame({0: [1.0, 2, 3], 1: pd.period_range("2020", periods=3)}, index)
    frame[2] = pd.Categorical(list("bab"), list("bza"))
    frame.to_parquet(path)
    found, expected = DFDataset(path, [[0], 1, 2]), DFDataset(pd.read_parquet(path), [[0], 1, 2])
    assert_same((found[:], found.ids), (expected[:], expected.ids))


def test_folders_give_their_partitions_as_columns(tmp_path):
    pd.DataFrame({"x": [1, 2, 3], "site": list("bab")}).to_parquet(tmp_path, partition_cols="site")
    found, expected = DFDataset(tmp_path), DFDataset(pd.read_parquet(tmp_path))
    assert_same((found[:], found.ids), (expected[:], expected.ids))


def test_parquet_reads_only_the_columns_that_it_needs(path):
    pq.write_table(TABLE, path, write_page_checksum=True, use_dictionary=False)
    chunk = pq.read_metadata(path).row_group(0).column(2)
    with open(path, "r+b") as file:
        file.seek(chunk.data_page_offset + chunk.total_compressed_size - 2)
        file.write(b"\xff\xff")
    dataset = DFDataset(path, "x")
    assert dataset[0] == 0.5
    with pytest.raises(ValueError, match="cannot be read"):
        DFDataset(path, "big")
    pq.write_table(TABLE[::-1], path)
    with pytest.raises(ValueError, match="changed after it was opened"):
        dataset.split([2, 1], groups="day")


def test_distant_times_from_spark_do_not_wrap_round(path):
    table = pa.table({"end": [datetime.datetime(9999, 12, 31)]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    with pytest.raises(ValueError, match="out of bounds"):
        DFDataset(path, "end")


def test_what_is_no_table_is_named(path):
    for given, cause in ({"a": [1]}, "not builtins.dict"), (pl.LazyFrame({"a": [1]}), "collect"):
        with pytest.raises(TypeError, match=cause):
            DFDataset(given)
    with pytest.raises(FileNotFoundError, match=path.name):
        DFDataset(path)
    path.write_text("a,b")
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        DFDataset(path)


def test_none_of_them_is_required():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["pyarrow", "polars", "datasets", "zarr", "netCDF4"]))
        import easyloader, numpy, pandas
        print(len(easyloader.DFDataset(pandas.DataFrame({"a": [1]}))))
        print(len(easyloader.ArrayDataset(numpy.ones(2))))
        try:
            easyloader.DFDataset("table.parquet")
        except ImportError as error:
            print(error)
    """
    assert run_python(code) == "1\n2\nreading Parquet needs pyarrow: pip install pyarrow"


def test_a_folder_has_the_order_that_convert_gives_it(tmp_path):
    folder = tmp_path / "outer=1" / "table"
    for month in (10, 2):
        (folder / f"month={month}").mkdir(parents=True)
        for part in (10, 2):
            table = pa.table({"x": [100 * month + part]})
            pq.write_table(table, folder / f"month={month}" / f"part-{part}.parquet")
    dataset = DFDataset(folder, {"x": "x", "month": "month"})
    converted = H5Dataset(convert_to_h5(folder, tmp_path / "out.h5")["path"], "x")
    assert dataset[:]["x"].tolist() == converted[:].tolist() == [202, 210, 1002, 1010]
    assert dataset.categories["month"][dataset[:]["month"]].tolist() == [2, 2, 10, 10]
    assert DFDataset(folder)[:].shape == (4, 2)


def test_a_folder_keeps_what_its_first_file_could_not_hold(tmp_path):
    pq.write_table(pa.table({"x": np.float32([1])}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"x": [1e300], "y": [0.5]}), tmp_path / "2.parquet")
    np.testing.assert_array_equal(DFDataset(tmp_path)[:], [[1, np.nan], [1e300, 0.5]])
    pq.write_table(pa.table({"x": ["one"]}), tmp_path / "3.parquet")
    with pytest.raises(OSError, match=r"cannot be read as one table.* x "):
        DFDataset(tmp_path)


def test_a_missing_list_and_a_struct_are_named_with_a_remedy(make):
    with pytest.raises(ValueError, match=r"column 'a' .* row 1 is missing; .* empty lists"):
        DFDataset(make(pa.table({"a": [[1, 2], None, [3]]})), "a")
    with pytest.raises(ValueError, match=r"column 'a' holds dicts; .* a column of its own"):
        DFDataset(make(pa.table({"a": [{"b": 1}, {"b": 2}]})), "a")


def test_hugging_face_images_are_decoded(tmp_path):
    pixels = np.arange(2 * 4 * 5 * 3, dtype="u1").reshape(2, 4, 5, 3)
    images = datasets.Dataset.from_dict({"image": list(map(Image.fromarray, pixels))})
    images.to_parquet(tmp_path / "images.parquet")
    for table in images, tmp_path / "images.parquet":
        assert_same(list(DFDataset(table, "image", decode=True)[:]), list(pixels))
    paths = datasets.Dataset.from_dict({"image": ["a.png"]}).cast_column("image", datasets.Image())
    with pytest.raises(ValueError, match="row 0 of column 'image' holds only the path"):
        DFDataset(paths, "image", decode=True)
