"""Arrays that ``ArrayDataset`` reads in place."""

import pickle

import h5py
import hdf5plugin  # noqa: F401 (or h5py finds netCDF4's filters, which other tests cannot write)
import netCDF4
import numpy as np
import pytest
import torch
import xarray
import zarr

from easyloader import ArrayDataset, DataLoader
from easyloader.storage.zarr import ZarrArray
from tests.support import assert_same, write_h5

VALUES = np.arange(203 * 6, dtype=np.float32).reshape(203, 6)


class Counted:
    """The least that an array must have."""

    shape, dtype, chunks = VALUES.shape, VALUES.dtype, (10, 6)

    def __init__(self):
        self.values_read = 0

    def __getitem__(self, region):
        self.values_read += VALUES[region].size
        return VALUES[region]


def assert_epoch(dataset, expected, **options):
    loader = DataLoader(dataset, 16, shuffle=True, **options)
    assert_same(torch.cat(list(loader)).numpy(), expected[loader.index])


def test_auto_reads_each_chunk_once_within_the_budget():
    dataset = ArrayDataset(array := Counted(), grain_size="auto", memory_budget=3000)
    assert (dataset.grain_size, array.values_read) == (10, 1)
    assert_epoch(dataset, VALUES)
    assert array.values_read <= 1.2 * VALUES.size


@pytest.mark.parametrize(
    "layout",
    [{}, {"chunks": (7, 4)}, {"compressors": None}, {"shards": (40, 6)}, {"zarr_format": 2},
     {"zarr_format": 2, "order": "F"}, {"zarr_format": 2, "dtype": ">f4"},
     {"compressors": zarr.codecs.BloscCodec()}, {"compressors": zarr.codecs.GzipCodec()},
     {"compressors": [zarr.codecs.ZstdCodec(), zarr.codecs.Crc32cCodec()]},
     {"filters": zarr.codecs.TransposeCodec(order=(1, 0))},
     {"serializer": zarr.codecs.BytesCodec(endian="big")}, {"store": {}}, {"name": "inner/x"}],
)  # fmt: skip
def test_zarr_gives_what_zarr_gives(tmp_path, layout):
    options = {"store": tmp_path, "chunks": (10, 6), "dtype": "f4", "fill_value": 7} | layout
    array = zarr.create_array(shape=VALUES.shape, **options)
    array[30:] = VALUES[30:]
    dataset = ArrayDataset(array, grain_size="auto", memory_budget=4000)
    assert_epoch(pickle.loads(pickle.dumps(dataset)), array[:].astype("f4"))


def test_zarr_text_times_and_damage(tmp_path):
    names = zarr.create_array(tmp_path / "names", shape=2, dtype=str)
    names[:] = ["é", "b"]
    days = zarr.create_array(tmp_path / "days", data=np.array([0, 1], "M8[s]"))
    ((texts, times),) = DataLoader(ArrayDataset([names, days]), 2)
    assert (list(texts), times.tolist()) == (["é", "b"], [0, 10**9])
    array = zarr.create_array(tmp_path / "x", data=VALUES, chunks=(10, 6), compressors=None)
    (tmp_path / "x" / "c" / "1" / "0").write_bytes(b"1234")
    with pytest.raises(ValueError, match="reshape"):
        ArrayDataset(array)[10]


def test_a_zarr_arrays_identity_follows_its_chunks(tmp_path):
    array = zarr.create_array(tmp_path, data=VALUES, chunks=(10, 6))
    before = ZarrArray("x", array).identity
    assert ZarrArray("x", zarr.open_array(tmp_path)).identity == before
    array[50] = 0
    assert ZarrArray("x", array).identity != before
    assert ZarrArray("x", zarr.create_array({}, data=VALUES)).identity is None


@pytest.mark.parametrize("mode", ["r", "a"])
def test_h5py_datasets_are_read_in_place_and_as_stored(path, mode):
    write_h5(path, {"compression": "gzip", "chunks": (10, 6)}, x=VALUES)
    with h5py.File(path, "a") as file:
        file["x"].attrs["scale_factor"] = 2.0
    with h5py.File(path, mode) as file:
        with ArrayDataset(file["x"], grain_size="auto") as dataset:
            assert dataset.grain_size == 10
            assert_epoch(dataset, VALUES)
        assert file["x"][0, 1] == 1


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_masked_values_of_netcdf_variables_are_nan(path, kind):
    with netCDF4.Dataset(path, "w", format=kind) as file:
        axes = file.createDimension("row", 203), file.createDimension("column", 6)
        file.createVariable("packed", "i2", axes, fill_value=-1).scale_factor = 0.5
        file.createVariable("counts", "i4", axes, fill_value=-1)
        file.createVariable("plain", "i4", axes)[:200] = VALUES[:200]
        file["packed"][:] = file["counts"][:] = np.ma.masked_greater(VALUES, 1000)
    expected = np.where(VALUES > 1000, np.nan, VALUES).astype("f8")
    with netCDF4.Dataset(path) as file:
        assert_epoch(ArrayDataset(file["packed"]), expected)
        assert_epoch(pickle.loads(pickle.dumps(ArrayDataset(file["counts"]))), expected)
        with pytest.raises(ValueError, match="masked values"):
            ArrayDataset(file["plain"])[202]


def test_text_and_ragged_rows_of_netcdf_variables(path):
    with netCDF4.Dataset(path, "w") as file:
        axis = file.createDimension("row", 2)
        names = file.createVariable("names", str, [axis])
        tokens = file.createVariable("tokens", file.createVLType("i4", "list"), [axis])
        names[0], names[1], tokens[0], tokens[1] = "é", "b", np.int32([1, 2]), np.int32([3])
        ((texts, padded),) = DataLoader(ArrayDataset([names, tokens]), 2, pad_value=0)
    assert (list(texts), padded.values.tolist()) == (["é", "b"], [[1, 2], [3, 0]])


def test_zarr_is_not_called_for_plain_local_chunks(tmp_path, monkeypatch):
    dataset = ArrayDataset(zarr.create_array(tmp_path, data=VALUES, chunks=(10, 4)))
    monkeypatch.delattr(zarr.Array, "__getitem__")
    assert_epoch(dataset, VALUES)


def test_xarray_is_read_in_place_unless_it_is_loaded(path):
    array = xarray.DataArray(VALUES, name="x")
    array.to_netcdf(path, encoding={"x": {"chunksizes": (10, 6)}})
    assert ArrayDataset(array, grain_size="auto").grain_size == 1
    with xarray.open_dataarray(path) as lazy:
        dataset = ArrayDataset(lazy, grain_size="auto")
        assert dataset.grain_size == 10
        assert_epoch(dataset, VALUES)
