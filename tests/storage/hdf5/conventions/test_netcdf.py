"""netCDF files, against xarray."""

import pickle
import warnings

import h5py
import netCDF4
import numpy as np
import pytest
import torch
import xarray

from easyloader import DataLoader, H5Dataset
from tests.support import assert_same, real_files

f4, f8 = np.float32, np.float64


def write(path, values, compression=None, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        axes = [file.createDimension(f"d{axis}", size) for axis, size in enumerate(values.shape)]
        fill = attributes.pop("_FillValue", None)
        variable = file.createVariable("x", values.dtype, axes, compression, fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[...] = values
    return path


def by_xarray(path, key="x"):
    with warnings.catch_warnings(action="ignore"), xarray.open_dataset(path) as file:
        values = file[key].values
    return values.astype("M8[ns]").view(np.int64) if values.dtype.kind == "M" else values


@pytest.mark.parametrize("stored", ["i1", "u1", "i2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize(
    "packing",
    [{}, {"scale_factor": f8(0.0017), "add_offset": f8(258.3)}, {"scale_factor": f4(0.1)},
     {"scale_factor": f4(0.1), "add_offset": f4(7)}, {"add_offset": f4(273.15)},
     {"scale_factor": f4(0.1), "add_offset": f8(1)}],
)  # fmt: skip
def test_values_and_types_are_xarrays(path, stored, packing):
    values = np.arange(-100, 100).astype(stored).reshape(50, 4)
    values[0, 0] = -999 if stored[0] == "f" else np.iinfo(stored).min
    gaps = [{}, {"_FillValue": values[0, 0]}, {"missing_value": values[3, 1:3]}]
    gaps.append(gaps[1] | {"_Unsigned": "false" if stored == "u1" else "true"})
    for attributes in gaps:
        with H5Dataset(write(path, values, **packing, **attributes), "x") as dataset:
            assert_same(dataset[:], by_xarray(path))
        with H5Dataset(path, "x", raw=True) as dataset:
            assert_same(dataset[:], values)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("width", [3, 3000])
def test_each_file_has_its_own_packing(tmp_path, compression, width):
    values = np.random.default_rng(0).integers(-9, 9, (20, width), np.int16)
    packings = [
        {"scale_factor": 0.5, "add_offset": 280.0, "_FillValue": -1},
        {"scale_factor": f4(0.1), "add_offset": f4(3), "_FillValue": 2},
        {},
    ]
    paths = [
        write(tmp_path / f"{at}.nc", values, compression, **one) for at, one in enumerate(packings)
    ]
    expected = np.concatenate(list(map(by_xarray, paths)))
    dataset = pickle.loads(pickle.dumps(H5Dataset(paths, "x", grain_size="auto")))
    loader = DataLoader(dataset, 7, shuffle=True)
    assert_same(torch.cat(list(loader)).numpy(), expected[loader.index])
    assert dataset.grain_size == H5Dataset(paths, "x", raw=True, grain_size="auto").grain_size
    assert_same(H5Dataset(paths, "x", one_row_per_file=True)[:], expected.reshape(3, 20, -1))
    assert_same(
        dataset.patches(2, at=[[3, 1], [25, 0]])[:], np.stack([expected[3, 1:3], expected[25, :2]])
    )
    unpacked = write(tmp_path / "floats.nc", values.astype(f4))
    assert_same(H5Dataset([paths[0], unpacked], "x")[:], expected[np.r_[:20, 40:60]])


@pytest.mark.parametrize(
    ("units", "counts"),
    [
        ("hours since 1900-01-01 00:00:00.0", np.int32([0, 1_000_000])),
        ("days since 2000-1-1", f8([-0.25, 100.1, 7e3 + 1 / 3])),
        ("days since 1850-01-01", f4([0.5, 60_000.25])),
        ("seconds since 1970-01-01T00:00:00Z", np.uint32([4_000_000_000])),
        ("minutes since 2020-03-01 06:30:15.5 -03:30", np.int16([5])),
        ("nanoseconds since 2020-01-01", np.int64([2**53 + 1])),
        ("hours since 1-1-1 00:00:0.0", f8([17_067_072, 17_700_006])),
        ("days since 1500-03-01", np.int32([190_000])),
        ("days since 1700-01-01", f8([10, 120_000.5])),
    ],
)
@pytest.mark.parametrize("calendar", ["Gregorian", "proleptic_gregorian"])
def test_times_are_xarrays(path, units, counts, calendar):
    write(path, counts, units=units, calendar=calendar)
    assert_same(H5Dataset(path, "x")[:], by_xarray(path))


def test_times_of_several_files_are_distinct_ids(tmp_path):
    paths = [
        write(tmp_path / f"{year}.nc", np.arange(3), "zlib", units=f"hours since {year}-01-01")
        for year in (2020, 2021)
    ]
    assert_same(H5Dataset(paths, "x", "x").ids, np.concatenate(list(map(by_xarray, paths))))


def test_other_calendars_stay_as_stored_if_the_files_agree(tmp_path):
    def model(name, year, calendar):
        return write(tmp_path / name, f8([1]), units=f"days since {year}-01-01", calendar=calendar)

    first = model("a.nc", 2000, "noleap")
    assert_same(H5Dataset([first, model("b.nc", 2000, "365_day")], "x")[:], f8([1, 1]))
    for other in model("c.nc", 2001, "noleap"), model("d.nc", 2000, "standard"):
        with pytest.raises(ValueError, match=rf"units of time.*2000-01-01.*{other.name}"):
            H5Dataset([first, other], "x")


def test_times_that_int64_cannot_hold(path):
    write(path, np.int32([1, -1, 10**6]), units="days since 1970-01-01", _FillValue=-1)
    assert_same(H5Dataset([path, path], "x", dtype="f8")[:2], f8([86_400e9, np.nan]))
    for row, cause in (1, "missing time"), (2, "time 1000000"):
        with pytest.raises(ValueError, match=cause):
            H5Dataset(path, "x")[row]


def test_what_xarray_writes_comes_back(path):
    times = np.array(["2020-01-01T06", "2020-01-02"], "M8[ns]")
    bounds = np.stack([times, times + np.timedelta64(6, "h")], axis=1)
    file = xarray.Dataset({"wet": ("time", [True, False]), "edges": (("time", "side"), bounds)})
    file.coords["time"] = ("time", times, {"bounds": "edges"})
    file.to_netcdf(path, encoding={"time": {"units": "hours since 2020-01-01"}})
    found = H5Dataset(path)[:]
    assert sorted(found) == ["edges", "time", "wet"]  # "side" has no data.
    for key, values in found.items():
        assert_same(values, by_xarray(path, key))


def test_each_member_has_its_own_packing(path):
    with h5py.File(path, "w") as file:
        for number in (1, 2):
            file[f"r{number}/x"] = np.ones(number, np.int16)
            file[f"r{number}/x"].attrs["scale_factor"] = 0.5 * number
    assert_same(H5Dataset(path, "*/x")[:].tolist(), [f8([0.5]), f8([1, 1])])


def test_bad_files_are_explained(path):
    with pytest.raises(ValueError, match=r"scale_factor of key 'x'.*raw=True"):
        H5Dataset(write(path, np.arange(2), scale_factor="a half"), "x")
    netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC").close()
    with pytest.raises(ValueError, match="is a netCDF-3 file"):
        H5Dataset(path)


@pytest.mark.parametrize(
    "path", [one for one in real_files("hdf5") if (one.id or ".nc").endswith(".nc")]
)
def test_a_real_file(path):
    with warnings.catch_warnings(action="ignore"), xarray.open_dataset(path) as file:
        numbers = {key: one.values for key, one in file.items() if one.dtype.kind in "iuf"}
    assert len(numbers) > 10
    assert_same(H5Dataset(path, {key: key for key in numbers})[:], numbers)
