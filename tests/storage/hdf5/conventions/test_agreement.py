"""Files and members that spell one thing in two ways, or that mean different things."""

import anndata
import h5py
import hdf5plugin  # noqa: F401 (or h5py finds netCDF4's filters, which other tests cannot write)
import numpy as np
import pandas as pd
import pytest
import xarray

from easyloader import H5Dataset
from easyloader.storage.hdf5.conventions.units import units_differ


def cells(path, values):
    obs = pd.DataFrame({"c": values}, index=[f"cell{row}" for row in range(len(values))])
    anndata.AnnData(obs=obs).write_h5ad(path)
    return path


def labels_of(dataset, key):
    return list(dataset.categories[key][dataset[:].ravel()])


SPELLINGS = ["obs/c", "/obs/c", "obs//c/", "obs/c/codes"]


@pytest.mark.parametrize("trained", SPELLINGS)
def test_categories_apply_however_the_key_is_spelt(tmp_path, trained):
    paths = [cells(tmp_path / f"{name}.h5ad", list(name)) for name in ("aabb", "ccdd")]
    categories = H5Dataset(paths, trained).categories
    for key in SPELLINGS:
        for given in (categories, {trained: list("abcd")}):
            assert H5Dataset(paths[1], key, categories=given)[:].tolist() == [2, 2, 3, 3]
    text = cells(tmp_path / "text.h5ad", list("dc"))
    assert H5Dataset(text, "obs/c", categories=categories)[:].tolist() == [3, 2]
    with pytest.raises(ValueError, match=r"there are 'obs/c'$"):
        H5Dataset(paths, "obs/c", categories={"obs/C": True})


@pytest.mark.parametrize(
    ("numbers", "text"),
    [([1, 2], ["1", "2"]), ([1.0, 2.5], ["1", "2.50"]), ([False, True], ["FALSE", "TRUE"])],
)
def test_a_label_has_one_code_as_a_number_and_as_text(tmp_path, numbers, text):
    first = cells(tmp_path / "1.h5ad", pd.Categorical(numbers))
    second = cells(tmp_path / "2.h5ad", pd.Categorical([*text, "X"]))
    both = H5Dataset([first, second], "obs/c")
    assert both[:].tolist() == [0, 1, 0, 1, 2]
    assert H5Dataset(first, "obs/c", categories=both.categories)[:].tolist() == [0, 1]
    other = {"obs/c": [*numbers, None]}
    assert H5Dataset(second, "obs/c", categories=other)[:].tolist() == [0, 1, 2]


@pytest.mark.parametrize("option", [None, {"obs/c": True}])
def test_text_is_coded_where_another_file_has_codes(tmp_path, option):
    paths = [cells(tmp_path / f"{name}.h5ad", list(name)) for name in ("dcba", "aaee", "fbcd")]
    wanted = [label for path in paths for label in anndata.read_h5ad(path).obs["c"]]
    assert labels_of(H5Dataset(paths, "obs/c", categories=option), "obs/c") == wanted
    by_file = H5Dataset(paths, "obs/c", categories=option, one_row_per_file=True)
    assert labels_of(by_file, "obs/c") == wanted


@pytest.mark.parametrize("key", ["*/ct", "*/ct/codes"])
@pytest.mark.parametrize("last", [["NK", "T"], ["NK", "T", "T"]])
def test_members_share_their_codes(path, key, last):
    with h5py.File(path, "w") as file:
        anndata.io.write_elem(file, "p0", {"ct": pd.Categorical(["B", "T"])})
        anndata.io.write_elem(file, "p1", {"ct": pd.Categorical(last)})
    dataset = H5Dataset(path, key)
    assert [list(dataset.categories[key][row]) for row in dataset[:]] == [["B", "T"], last]
    assert H5Dataset(path, key, raw=True)[1][:2].tolist() == [0, 1]
    given = H5Dataset(path, key, categories={"*/ct": ["T", "NK", "B"]})
    assert given[0].tolist() == [2, 0]


def test_a_group_under_a_star_is_called_a_group(path):
    with h5py.File(path, "w") as file:
        file["p0/inner/x"] = [1]
    with pytest.raises(ValueError, match=r"not a dataset.*'\*/inner/x'"):
        H5Dataset(path, "*/inner")


def written(tmp_path, arrays, as_members):
    """The arguments that read these variables as one key."""
    for number, array in enumerate(arrays):
        if as_members:
            mode = "a" if number else "w"
            array.to_dataset(name="x").to_netcdf(tmp_path / "0.nc", mode, group=f"p{number}")
        else:
            array.to_dataset(name="x").to_netcdf(tmp_path / f"{number}.nc")
    return str(tmp_path / "*.nc"), "*/x" if as_members else "x"


@pytest.mark.parametrize("as_members", [False, True])
@pytest.mark.parametrize(
    "attributes",
    [
        [{"units": "hours"}, {"units": "days"}],
        [{}, {"units": "K"}, {"units": "degC"}],
        [{"units": f"days since 200{year}-01-01", "calendar": "noleap"} for year in (0, 1)],
    ],
)
def test_other_units_are_refused(tmp_path, attributes, as_members):
    arrays = [xarray.DataArray([1, 2], attrs=one) for one in attributes]
    arguments = written(tmp_path, arrays, as_members)
    with pytest.raises(ValueError, match=r"differ in the units.*raw=True"):
        H5Dataset(*arguments)
    assert H5Dataset(*arguments, raw=True)[:].size == 2 * len(arrays)


def test_spellings_of_one_unit_agree():
    same = [
        ("K", "kelvin", "Kelvin", "degK", "k"),
        ("degC", "Celsius", "degrees_Celsius", "degrees C", "\N{DEGREE SIGN}C"),
        ("m/s", "m s-1", "m s**-1", "m.s^-1", "meters per second", "M/S"),
        ("kg m-2 s-1", "kg/m2/s"),
        ("hours", "Hour", "h", "hrs"),
        ("1", "none", "kg/kg"),
        *[(one,) for one in ("mW", "MW", "ms", "m", "s", "days", "Pa", "hPa", "%", "1e-3", "0.1")],
    ]
    for ours in same:
        for theirs in same:
            found = {units_differ([one], [other]) for one in ours for other in theirs}
            assert found == {ours is not theirs}, (ours, theirs)


@pytest.mark.parametrize("as_members", [False, True])
def test_dimensions_in_another_order_are_refused(tmp_path, as_members):
    array = xarray.DataArray(np.ones((2, 3, 3)), {"lat": [0, 1, 2]}, ("time", "lat", "lon"))
    H5Dataset(*written(tmp_path, [array, array.rename(lon="longitude")], as_members)).close()
    arguments = written(tmp_path, [array, array.transpose("time", "lon", "lat")], as_members)
    with pytest.raises(ValueError, match=r"order of the dimensions.*'time', 'lon', 'lat'"):
        H5Dataset(*arguments)
    assert H5Dataset(*arguments, raw=True)[:].size == 36


@pytest.mark.parametrize("origin", ["20000102", "20000102T030405", "20000102T0304", "20000102T03"])
def test_an_origin_without_separators(tmp_path, origin):
    array = xarray.DataArray([0, 40], attrs={"units": f"days since {origin}"})
    with xarray.open_dataset(array.to_netcdf(tmp_path / "0.nc") or tmp_path / "0.nc") as file:
        ((key, times),) = file.items()
        wanted = times.values.astype("M8[ns]").view(np.int64)
    np.testing.assert_array_equal(H5Dataset(tmp_path / "0.nc", key)[:], wanted)
