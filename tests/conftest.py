import hdf5plugin  # noqa: F401  # If netCDF4 loads its own HDF5 first, h5py cannot write Blosc.
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("seeded"), max_examples=2500, derandomize=False
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.support")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"
