"""Files and members that spell one thing in two ways, or that mean different things."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray

from easyloader import H5Dataset
from easyloader.storage.hdf5.conventions.units import units_differ
from tests.support import assert_same, write_h5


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
            found = {units_differ(one, other) for one in ours for other in theirs}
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


def field(time=(0, 1), lat=(-10.0, 0.1, 10.0), dims=("time", "lat")):
    """A variable with these coordinates, whose values all differ."""
    coordinates = {"time": np.asarray(time), "lat": np.asarray(lat)}
    values = np.arange(len(time) * len(lat), dtype="f4").reshape(len(time), len(lat))
    return xarray.DataArray(values, coordinates, ("time", "lat")).transpose(*dims)


def days(*numbers):
    return np.array(numbers, "M8[D]").astype("M8[ns]")


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        ([-10.0, 0, 10], [10.0, 0, -10], r"position 0, .*0\.nc has -10\.0 and .*1\.nc has 10\.0"),
        ([-10.0, 0, 10], [-10.0, 0, 11], r"position 2, .* has 10\.0 and .* has 11\.0"),
        ([5e6, 5e6 + 1], [5e6 + 1, 5e6 + 2], r"position 0, .* has 5000000\.0 and"),
        ([0.0, 1, np.nan], [0.0, 1, 2], r"position 2, .* has nothing and .* has 2\.0"),
        ([850], [500], r"has 850 and .* has 500"),
        (list("rgb"), list("rbg"), r"position 1, .* has 'g' and .* has 'b'"),
        (days(0, 1), days(2, 3), r"'days since 1970-01-01.*'days since 1970-01-03"),
    ],
)
@pytest.mark.parametrize("axis", [0, -1])
def test_other_coordinates_are_refused(tmp_path, first, second, difference, axis):
    dims = ("time", "lat") if axis == 0 else ("lat", "time")
    arrays = [field((0, 1), first, dims), field((2, 3), second, dims)]
    arguments = written(tmp_path, arrays, as_members=False)
    with pytest.raises(ValueError, match=f"coordinates along axis {1 + axis}.*{difference}.*raw="):
        H5Dataset(*arguments, axis=axis)
    assert len(H5Dataset(*arguments, axis=axis, raw=True)) == 4


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_coordinates_may_differ_along_the_rows_and_by_rounding(tmp_path, axis):
    dims, lat = ("time", "lat") if axis == 0 else ("lat", "time"), np.array([359.7, 359.8, 359.9])
    arrays = [field((0, 1), lat, dims), field((3, 2), lat.astype("f4"), dims)]
    arrays.append(field((4, 5), lat, dims).drop_vars("lat"))
    dataset = H5Dataset(*written(tmp_path, arrays, as_members=False), axis=axis)
    assert_same(dataset[:], np.concatenate([one.transpose("time", "lat") for one in arrays]))


def test_coordinates_of_text_variables_and_remote_files_are_compared(server, tmp_path):
    arrays = [field(lat=lat).astype(str) for lat in ([1, 2], [2, 1])]
    written(tmp_path, arrays, as_members=False)
    with pytest.raises(ValueError, match=r"coordinates along axis 1.* has 1 and .* has 2"):
        H5Dataset(server.url("*.nc"), "x")


def test_packed_coordinates_are_compared_unpacked(tmp_path):
    def packed(name, lat, offset):
        encoding = {"dtype": "i2", "scale_factor": 0.5, "add_offset": offset, "_FillValue": -99}
        field(lat=lat).to_dataset(name="x").to_netcdf(tmp_path / name, encoding={"lat": encoding})
        return tmp_path / name

    first = packed("a.nc", [1.0, 2], 0.0)
    assert len(H5Dataset([first, packed("b.nc", [1.0, 2], 7.0)], "x")) == 4
    with pytest.raises(ValueError, match=r"has 1\.0 and .*c\.nc has 8\.0"):
        H5Dataset([first, packed("c.nc", [8.0, 9], 7.0)], "x")


@pytest.mark.parametrize("as_members", [False, True])
@pytest.mark.parametrize("cut", [slice(None), 0], ids=["map", "profile"])
def test_whole_variables_may_lie_anywhere_but_must_run_the_same_way(tmp_path, as_members, cut):
    options = {"one_row_per_file": not as_members}
    arrays = [field(days(0, 1), [0, 1, 2])[cut], field(days(2, 3), [5, 6, 7])[cut]]
    with H5Dataset(*written(tmp_path, arrays, as_members), **options) as dataset:
        assert_same(dataset[:], np.stack(arrays))
    arrays[1] = arrays[1].isel(lat=slice(None, None, -1))
    with pytest.raises(ValueError, match=r"direction of the coordinates.*'rising'.*'falling'"):
        H5Dataset(*written(tmp_path, arrays, as_members), **options)
    bands = [field(lat=list(names))[cut] for names in ("rgb", "bgr")]
    with pytest.raises(ValueError, match=r"coordinates.*has 'r' and .* has 'b'"):
        H5Dataset(*written(tmp_path, bands, as_members), **options)


@pytest.mark.parametrize("attributes", [{}, {"units": "K"}])
@pytest.mark.parametrize("types", [("i2", "i4"), ("f4", "f8"), ("u1", "i1"), ("i4", "f4")])
@pytest.mark.parametrize("compression", [{}, {"zlib": True}])
def test_numbers_of_different_types_are_promoted(tmp_path, attributes, types, compression):
    arrays = [(field() * 25).astype(one).assign_attrs(attributes) for one in types]
    for array in arrays:
        array.encoding = compression
    dataset = H5Dataset(*written(tmp_path, arrays, as_members=False))
    assert_same(dataset[[3, 0, 2]], np.concatenate(arrays)[[3, 0, 2]])


def test_a_promotion_that_would_round_is_refused(tmp_path):
    arrays = [xarray.DataArray([value], attrs={"units": "m"}) for value in (2**53 + 1, 0.5)]
    dataset = H5Dataset(*written(tmp_path, arrays, as_members=False))
    assert_same(dataset[1], np.float64(0.5))
    with pytest.raises(ValueError, match="9007199254740993, which float64 cannot hold"):
        dataset[0]


def records(path, attributes, dtype="i2"):
    """Five members that hold 1 and 2. ``attributes`` maps some members' numbers to theirs."""
    with h5py.File(path, "w") as file:
        for number in range(5):
            member = file.create_dataset(f"r{number}/x", data=[1, 2], dtype=dtype)
            member.attrs.update(attributes.get(number, {"note": "plain"}))
    return path


@pytest.mark.parametrize(
    ("attributes", "row"),
    [({"scale_factor": 0.5}, [0.5, 1]), ({"add_offset": 7.0}, [8, 9]),
     ({"_FillValue": np.int16(2)}, [1, np.nan]), ({"missing_value": np.int16(1)}, [np.nan, 2])],
)  # fmt: skip
def test_a_member_in_the_middle_is_unpacked(path, attributes, row):
    found = H5Dataset(records(path, {2: attributes}), "*/x")[:]
    np.testing.assert_array_equal(found, [[1, 2], [1, 2], row, [1, 2], [1, 2]])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({1: {"units": "K"}, 3: {"units": "degC"}}, r"units.*r1/x.*'K'.*r3/x.*'degC'"),
        ({2: {"easyloader": "categorical", "classes": [7, 8, 9]}}, r"labels elsewhere.*r0/x"),
        ({2: {"units": "days since 2000-01-01"}}, r"int64 in one place and datetime64"),
    ],
)
def test_members_in_the_middle_must_agree(path, attributes, cause):
    with pytest.raises(ValueError, match=cause):
        H5Dataset(records(path, attributes, "i8"), "*/x")


def test_categorical_members_are_found_after_any_number_of_other_datasets(path):
    with h5py.File(path, "w") as file:
        file.update({f"a{number}": number for number in range(20)})
        for name, labels in {"p0": ["B", "T"], "p1": ["NK", "T"]}.items():
            anndata.io.write_elem(file, name, {"ct": pd.Categorical(labels)})
    assert labels_of(H5Dataset(path, "*/ct"), "*/ct") == ["B", "T", "NK", "T"]


def test_a_mark_on_one_group_of_members_does_not_decide_for_the_others(path):
    with h5py.File(path, "w") as file:
        file["a/0"], file["b/0"] = [1], [np.iinfo(np.int64).min]
        file["b"].attrs.update(unit="nanoseconds", easyloader="times-with-gaps")
    with pytest.raises(ValueError, match="int64 in one place and datetime64"):
        H5Dataset(path, "*/*")
    with h5py.File(path, "a") as file:
        file["a"].attrs["unit"] = "nanoseconds"
    assert_same(H5Dataset(path, "*/*", dtype="f8")[:], np.array([[1], [np.nan]]))


def test_single_bools_of_xarray_are_bools(tmp_path):
    arguments = written(tmp_path, list(map(xarray.DataArray, (True, False))), as_members=True)
    assert_same(H5Dataset(*arguments)[:], np.array([True, False]))


@pytest.mark.parametrize("key", ["matrix", "layers/spliced"])
def test_loom_files_must_have_the_same_genes(tmp_path, key):
    counts = np.arange(6).reshape(2, 3)
    first, same, other = (
        write_h5(tmp_path / f"{at}.loom", **{key: counts, "row_attrs/Gene": genes})
        for at, genes in enumerate([["CD4", "CD8"], ["CD4", "CD8"], ["CD8", "CD4"]])
    )
    assert_same(H5Dataset([first, same], key, axis=-1)[:], np.concatenate([counts.T] * 2))
    with pytest.raises(ValueError, match=r"genes.*0\.loom has 'CD4' and .*2\.loom has 'CD8'"):
        H5Dataset([first, other], key, axis=-1)
    assert len(H5Dataset([first, other], key, axis=-1, raw=True)) == 6
    assert len(H5Dataset([first, other], key)) == 4


@pytest.mark.parametrize("key", ["pet", "table/pet"])
def test_enumerations_may_grow_from_file_to_file_but_not_conflict(tmp_path, key):
    def pets(**numbers):
        dtype, path = h5py.enum_dtype(numbers, "i1"), tmp_path / f"{''.join(numbers)}.h5"
        values = list(numbers.values())
        table = np.array([(value,) for value in values], [("pet", dtype)])
        return write_h5(path, pet=np.array(values, dtype), table=table)

    first = pets(cat=0, dog=1)
    assert H5Dataset([first, pets(dog=1, eel=2)], key)[:].tolist() == [0, 1, 1, 2]
    for other, cause in (pets(eel=0), "name for 0"), (pets(dog=2), "number for 'dog'"):
        with pytest.raises(ValueError, match=f"files differ in the {cause}.*raw=True"):
            H5Dataset([first, other], key)
        assert len(H5Dataset([first, other], key, raw=True)) == 3
