import h5py
import numpy as np
import pytest

from easyloader.storage.hdf5 import marks


@pytest.fixture
def file(path):
    with h5py.File(path, "w") as file:
        yield file


@pytest.mark.parametrize("labels", [["b", "é", "caf\udce9"], [3, 10], [0.5], []])
def test_labels_come_back_as_they_were(file, labels):
    marks.mark_categories(file.create_dataset("y", (2,), "i8"), labels)
    assert marks.categories(file["y"]) == labels


def test_labels_of_released_files_are_recognised_and_look_alikes_are_not(file):
    for key in ("labels", "other"):
        file.create_dataset(key, (2,), "i8").attrs["classes"] = ["a", "c"]
    assert marks.categories(file["labels"]) == ["a", "c"]
    assert marks.categories(file["other"]) is None
    file["labels"].attrs["classes"] = 10
    assert marks.categories(file["labels"]) is None


def test_only_marked_nodes_have_a_meaning(file):
    group, times = file.create_group("images"), file.create_dataset("t", (2,), "i8")
    assert (marks.encoded_images(group), marks.has_missing_times(times)) == (None, False)
    marks.mark_encoded_images(group, None, "pad")
    assert marks.encoded_images(group).size is None
    marks.mark_encoded_images(group, (4, 6), "pad")
    marks.mark_missing_times(times)
    assert (marks.encoded_images(group), marks.has_missing_times(times)) == (((4, 6), "pad"), True)
    assert np.isnat(np.int64(marks.MISSING_TIME).view("M8[ns]"))
