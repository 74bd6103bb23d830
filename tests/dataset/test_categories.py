"""``categories``, and the other arguments that each backend has to handle itself."""

import inspect
import pickle

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from easyloader import ArrayDataset, DataLoader, DFDataset, H5Dataset
from easyloader.dataset.arguments import LOADER_OPTIONS
from tests.support import assert_same, ragged, write_h5


@pytest.fixture(params=["array", "frame", "hdf5"])
def make(request, tmp_path):
    def make(columns, **options):
        if request.param == "array":
            return ArrayDataset(columns, **options)
        if request.param == "frame":
            return DFDataset(pd.DataFrame(columns), {name: name for name in columns}, **options)
        stored = {
            name: np.array([one or "" for one in values], h5py.string_dtype())
            if isinstance(values[0], str)
            else values
            for name, values in columns.items()
        }
        path = write_h5(tmp_path / f"{len(list(tmp_path.iterdir()))}.h5", **stored)
        return H5Dataset(path, **options)

    return make


@pytest.mark.parametrize(
    ("values", "given", "labels", "codes"),
    [
        (["b", None, "a"], True, ["a", "b"], [1, -1, 0]),
        ([10.5, np.nan, 2.0], True, [2, 10.5], [1, -1, 0]),
        ([30, 7, 30], True, [7, 30], [1, 0, 1]),
        (["b", None, "a"], ["z", "b", "a"], ["z", "b", "a"], [1, -1, 2]),
        (["b", None, "a"], [None, "b"], [None, "b"], [1, 0, 0]),
        ([30, 7, 30], [30, None], [30, None], [0, 1, 0]),
    ],
)
def test_labels_become_codes(make, values, given, labels, codes):
    dataset = make({"c": values}, categories={"c": given})
    assert_same(dataset[:]["c"], np.int64(codes))
    assert list(dataset.categories["c"]) == labels
    other = make({"c": values[2:]}, categories=dataset.categories, dtype="i1")
    assert_same(other[:]["c"], np.int8(codes[2:]))


@pytest.mark.parametrize(
    ("categories", "cause"),
    [({"c": ["a"]}, "holds 'b', which is not among"), ({"c": ["a", "b", "a"]}, "repeat"),
     ({"nope": True}, "names 'nope'"), ({"nope": ["a"]}, "names 'nope'"), (["c"], "must be a dict"),
     ({"c": "ab"}, "list of labels"), ({"c": {"a", "b"}}, "list of labels")],
)  # fmt: skip
def test_bad_categories_are_named(make, categories, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make({"c": ["a", "b"]}, categories=categories)


def test_another_datasets_labels_may_name_what_this_one_lacks(make):
    train = make({"c": ["a", "b"], "target": ["y", "n"]}, categories={"c": True, "target": True})
    assert make({"c": ["b"]}, categories=train.categories)[0] == {"c": 1}
    assert make({"x": [5]}, categories=train.categories)[0] == {"x": 5}
    extended = pickle.loads(pickle.dumps(train.categories)) | {"x": True}
    assert make({"c": ["b"], "x": [5]}, categories=extended)[0] == {"c": 1, "x": 0}


def test_a_mistyped_name_is_refused_wherever_its_labels_come_from(make):
    train = make({"label": [3, 7]}, categories={"label": True})
    for labels in train.categories["label"], pd.Index([3, 7]):
        with pytest.raises(ValueError, match="names 'lable', but there are 'label'"):
            make({"label": [7]}, categories={"lable": labels})


@pytest.mark.parametrize("kind", ["pandas", "arrow", "hdf5"])
def test_a_column_never_keeps_its_own_codes_because_its_labels_have_another_name(tmp_path, kind):
    def read(name, values, columns=None, **options):
        frame = pd.DataFrame({name: pd.Categorical(values), "x": 5})
        columns = columns or name
        if kind != "hdf5":
            return DFDataset(frame if kind == "pandas" else pa.table(frame), columns, **options)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.h5"
        with h5py.File(path, "w") as file:
            anndata.io.write_elem(file, name, frame[name].array)
            file["x"] = frame["x"]
        return H5Dataset(path, columns, **options)

    labels = read("pet", ["cat", "dog"]).categories
    with pytest.raises(ValueError, match=r"labels for 'pet'.* none for 'animal'"):
        read("animal", ["dog"], categories=labels)
    assert read("animal", ["dog"], categories={"animal": labels["pet"]})[0] == 1
    assert read("animal", ["dog"], "x", categories=labels)[0] == 5


def test_ids_and_weights_from_a_coded_column_are_its_values_and_not_its_codes():
    columns = {"name": ["y", "x"], "weight": [5, 0]}
    options = {"ids": "name", "categories": {"name": True, "weight": [5, 0]}}
    for dataset in ArrayDataset(columns, **options), DFDataset(pd.DataFrame(columns), **options):
        assert dataset.ids.tolist() == ["y", "x"]
        assert next(iter(DataLoader(dataset, 2, weights="weight", return_ids=True)))[1] == [
            "y",
            "y",
        ]


def test_a_field_of_a_structured_array_is_named_by_its_key():
    records = np.array([(30, 1), (7, 2)], [("c", "i2"), ("x", "i2")])
    assert ArrayDataset(records, categories={"c": True})[0] == {"c": 1, "x": 1}


def test_codes_can_join_a_matrix_and_rows_of_labels_keep_their_shape():
    frame = pd.DataFrame({"x": [1.5, 2.5], "n": [9.0, 4.0], "c": ["b", 3]})
    dataset = DFDataset(frame, categories={"n": True, "c": True})
    assert dataset[:].tolist() == [[1.5, 1, 1], [2.5, 0, 0]]
    arrays = [np.uint8([[255, 0], [0, 9]]), ragged(["a", "c"], ["b"])]
    masks, words = ArrayDataset(arrays, categories={0: True, 1: True})[:]
    assert_same((masks, words), (np.int64([[2, 0], [0, 1]]), ragged([0, 2], [1])))


def test_text_where_numbers_are_needed_points_to_categories(make):
    with pytest.raises(ValueError, match="categories"):
        make({"c": ["a"]}, dtype={"c": "int64"})
    with pytest.raises(ValueError, match="categories"):
        DataLoader(DFDataset(pd.DataFrame({"x": [1], "c": ["a"]})))


def test_a_list_of_names_stratifies_by_all_of_them(make):
    rows = np.arange(60)
    dataset = make({"a": rows % 2, "b": ["xyz"[row % 3] for row in rows]})
    for part in dataset.split([0.5, 0.5], stratify=["a", "b"]):
        assert np.bincount(part.index % 6).tolist() == [5] * 6
    with pytest.raises(ValueError, match="'nope'"):
        dataset.split([0.5, 0.5], stratify=["a", "nope"])


def test_options_of_the_loader_are_sent_there(make):
    assert set(LOADER_OPTIONS) <= set(inspect.signature(DataLoader).parameters)
    with pytest.raises(TypeError, match=r"DataLoader\(dataset, transform=\.\.\.\)"):
        make({"c": [1]}, transform=print)
