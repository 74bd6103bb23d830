"""Repacked files must still open in the library that wrote them."""

import h5py
import numpy as np
import pandas as pd
import pytest

from easyloader import convert_to_h5
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
FRAME = pd.DataFrame(
    {"x": np.arange(3000) / 2, "n": np.arange(3000), "ok": [True, False] * 1500, "name": "abc"}
)


def netcdf_contents(group):
    return {
        "attributes": [(name, repr(group.getncattr(name))) for name in group.ncattrs()],
        "dimensions": [
            (one.name, len(one), one.isunlimited()) for one in group.dimensions.values()
        ],
        "variables": [
            (name, one.dimensions, str(one.dtype), repr(one.__dict__), repr(one[...].tolist()))
            for name, one in group.variables.items()
        ],
        "groups": {name: netcdf_contents(inner) for name, inner in group.groups.items()},
    }


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("model", ["NETCDF4", "NETCDF4_CLASSIC"])
def test_netcdf(path, tmp_path, model, compression):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(path, "w", format=model) as file:
        file.title, file.blank = "Weather", ""
        for name, size in {"time": None, "y": 3, "x": 4, "station": 9999}.items():
            file.createDimension(name, size)
        heat = file.createVariable("t2m", "i2", ("time", "y", "x"), zlib=True, fill_value=-9)
        heat.scale_factor, heat.units = 0.5, "K"
        heat[:] = np.ma.masked_equal(np.arange(60).reshape(5, 3, 4), 7)
        file.createVariable("short", "f4", ("time",))[:2] = 1
        file.createVariable("x", "f8", ("x",))[:] = range(4)
        file.createVariable("letters", "S1", ("y",))[:] = np.array(list("abc"), "S1")
        file.createVariable("crs", "i4").kind = "flat"
        if model == "NETCDF4":
            file.createVariable("names", str, ("y",))[:] = np.array(["é", "b", ""], object)
            pair = file.createCompoundType(np.dtype([("a", "i4"), ("b", "f8")]), "pair")
            file.createVariable("pairs", pair, ("y",))[:] = np.ones(3, pair.dtype)
            for number in range(3):
                file.createGroup(f"run{number}").createVariable("v", "f4", ("y",))[:] = number
    result = convert_to_h5(path, tmp_path / "out.nc", compression=compression)
    with netcdf.Dataset(path) as before, netcdf.Dataset(result["path"]) as after:
        assert netcdf_contents(after) == netcdf_contents(before)
    assert "keys=['t2m']" in result["load"]


@pytest.mark.filterwarnings("ignore:.*pickl")
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("layout", ["table", "fixed"])
@pytest.mark.parametrize("columns", [["x", "n"], list(FRAME)])
def test_pandas(path, tmp_path, columns, layout, compression):
    pytest.importorskip("tables")
    FRAME[columns].to_hdf(path, key="df", format=layout, complevel=1)
    result = convert_to_h5(path, tmp_path / "out.h5", compression=compression)
    pd.testing.assert_frame_equal(pd.read_hdf(result["path"]), FRAME[columns])
    assert result["rows"] == len(FRAME)
    assert all(key.endswith(("df/table", "_values")) for key in result["keys"])
    if layout == "table":
        assert len(pd.read_hdf(result["path"], where="index < 10")) == 10
    scope = {}
    exec(result["load"], scope)
    assert len(scope["loader"].dataset) == len(FRAME)


def test_matlab(path, tmp_path):
    header = b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"], file["y"], file["#refs#/a"] = np.ones((3, 7)), np.ones((1, 7)), np.ones((99, 9))
        file["cell"] = np.array([[file["#refs#/a"].ref]], h5py.ref_dtype)
        for key in ("X", "y", "#refs#/a"):
            file[key].attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as file:
        file.write(header)
    result = convert_to_h5(path, tmp_path / "out.mat")
    assert (tmp_path / "out.mat").read_bytes()[:128] == header
    with h5py.File(result["path"]) as file:
        assert_same(file[file["cell"][0, 0]][...], np.ones((99, 9)))
    assert result["rows"] == 7
    assert "keys=['X', 'y'], axis=-1" in result["load"]
