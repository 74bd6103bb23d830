"""AnnData's and 10x's files, against anndata and SciPy."""

import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from easyloader import DataLoader, H5Dataset, inspect_h5
from tests.support import assert_same, real_files, write_h5

COUNTS = np.float32([[0, 1, 2], [3, 0, 0]])


def write(path, matrix=COUNTS, genes="abc", **obs):
    frame = pd.DataFrame(obs, index=pd.Index(["c0", "c1"], dtype=object))
    var = pd.DataFrame(index=pd.Index(list(genes), dtype=object))
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(matrix, frame, var).write_h5ad(path, convert_strings_to_categoricals=False)
    return path


def labels_of(dataset, key):
    return [None if code < 0 else dataset.categories[key][code] for code in dataset[:]]


@pytest.fixture
def two_files(tmp_path):
    kinds = {"a": ["B", "T"], "b": pd.Categorical(["NK", None], ["NK", "T"])}
    return [write(tmp_path / f"{at}.h5ad", kind=pd.Categorical(one)) for at, one in kinds.items()]


@pytest.mark.parametrize("key", ["obs/kind", "obs/kind/codes"])
def test_files_share_one_set_of_codes(two_files, key):
    dataset = H5Dataset(two_files, key)
    assert_same(dataset[:], np.int64([0, 2, 1, -1]))
    assert labels_of(dataset, key) == ["B", "T", "NK", None]
    assert labels_of(H5Dataset(two_files[::-1], key), key) == ["NK", None, "B", "T"]
    raw = H5Dataset(two_files, key, raw=True)
    assert (raw[:].tolist(), raw.categories) == ([0, 1, 0, -1], {})


def test_a_file_opened_apart_takes_the_codes_of_another(two_files):
    train = H5Dataset(two_files, "obs/kind")
    assert H5Dataset(two_files[1], "obs/kind", categories=train.categories)[:].tolist() == [1, -1]
    assert H5Dataset(two_files[1], "obs/kind", categories={"obs/kind": ["NK"]})[0] == 0
    with pytest.raises(ValueError, match="'NK', which is not among"):
        H5Dataset(two_files[1], "obs/kind", categories={"obs/kind": ["B", "T"]})[:]


def test_nullable_columns(tmp_path):
    def columns(last):
        return {
            "n": pd.array([1, last and 2], "Int32"),
            "flag": pd.array([True, last], "boolean"),
            "text": pd.array(["a", last and "b"], "string"),
        }

    full, gaps = write(tmp_path / "a", **columns(True)), write(tmp_path / "b", **columns(None))
    assert_same(H5Dataset(full, "obs/n")[:], np.int32([1, 2]))
    numbers, flags, texts = H5Dataset([full, gaps], ["obs/n", "obs/flag", "obs/text"])[:]
    assert_same((numbers, flags), (np.array([1, 2, 1, np.nan]), np.array([1, 1, 1, np.nan])))
    assert texts.tolist() == ["a", "b", "a", ""]


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_genes_must_agree(tmp_path, layout):
    first = write(tmp_path / "a.h5ad", scipy.sparse.csr_matrix(COUNTS))
    second = write(tmp_path / "b.h5ad", layout(COUNTS))
    assert_same(H5Dataset([first, second], "X")[:], np.concatenate([COUNTS] * 2))
    swapped = write(tmp_path / "c.h5ad", layout(COUNTS), "acb")
    with pytest.raises(ValueError, match=r"genes.*position 1, .*a\.h5ad has 'b'.*c\.h5ad has 'c'"):
        H5Dataset([first, swapped], "X")
    assert len(H5Dataset([first, swapped], "X", raw=True)) == 4


def test_csc_is_read_whole_only_if_it_fits_and_is_sound(path):
    write(path, scipy.sparse.csc_matrix(COUNTS))
    with H5Dataset(path, "X") as dataset:
        (batch,) = DataLoader(dataset, 2, sparse=True)
    assert_same(batch.to_dense().numpy(), COUNTS)
    with pytest.raises(ValueError, match="save it as CSR"):
        H5Dataset(path, "X", memory_budget=20)
    with h5py.File(path, "a") as file:
        file["X/indices"][0] = 99
    with pytest.raises(ValueError, match="damaged"):
        H5Dataset(path, "X")


def write_10x(path, genes):
    """A matrix as Cell Ranger 3 stores it: genes by cells, compressed by column."""
    matrix = scipy.sparse.csc_array(COUNTS.T)
    parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    parts |= {"barcodes": [b"AC-1", b"GT-1"], "features/id": list(map(str.encode, genes))}
    return write_h5(path, **{f"matrix/{name}": values for name, values in parts.items()})


def test_a_10x_matrix_has_a_row_for_each_cell(tmp_path):
    first = write_10x(tmp_path / "a.h5", "abc")
    dataset = H5Dataset([first, first], "matrix", ids="matrix/barcodes")
    assert_same(dataset[:], np.concatenate([COUNTS] * 2))
    assert dataset.ids.tolist() == ["AC-1", "GT-1"] * 2
    with pytest.raises(ValueError, match=r"genes.*position 1, .*a\.h5 has 'b'.*b\.h5 has 'c'"):
        H5Dataset([first, write_10x(tmp_path / "b.h5", "acb")], "matrix")


def real(suffix):
    files = real_files("conventions") + real_files("hdf5")
    return [file for file in files if (file.id or suffix).endswith(suffix)]


@pytest.mark.parametrize("path", real(".h5ad"))
def test_real_files_of_each_version(path):
    with warnings.catch_warnings(action="ignore"):
        expected = anndata.read_h5ad(path)
    assert_same(H5Dataset([path, path], "X")[: len(expected)], expected.to_df().to_numpy())
    for name, column in expected.obs.items():
        dataset = H5Dataset(path, f"obs/{name}")
        found = labels_of(dataset, f"obs/{name}") if dataset.categories else dataset[:].tolist()
        assert found == column.tolist()
    assert any("codes" in (key["decoded"] or "") for key in inspect_h5(path)["keys"])


@pytest.mark.parametrize("path", real("10x_v2.h5"))
def test_a_real_10x_matrix(path):
    with h5py.File(path) as file:
        ((key, group),) = file.items()
        parts = tuple(group[part][:] for part in ("data", "indices", "indptr"))
        expected = scipy.sparse.csc_array(parts, group["shape"][:]).T.toarray()
    dataset = H5Dataset([path, path], key, f"{key}/barcodes")
    assert_same(dataset[:12], expected)
    assert dataset.ids[0].endswith("-1")
    assert inspect_h5(path)["keys"][0]["shape"] == [12, 343]
