import h5py
import pytest

from easyloader import convert_to_h5


@pytest.fixture
def convert(tmp_path):
    """Convert a file, or text that is first saved as one, and give each dataset as a list."""

    def run(source, name="source.csv", **options):
        if isinstance(source, str | bytes):
            (tmp_path / name).write_bytes(source.encode() if isinstance(source, str) else source)
            source = tmp_path / name
        run.result = convert_to_h5(source, tmp_path / "out.h5", force=True, **options)
        columns, run.types = {}, {}

        def visit(key, node):
            if isinstance(node, h5py.Dataset):
                text = h5py.check_string_dtype(node.dtype)
                run.types[key] = (
                    "str" if text else str(h5py.check_vlen_dtype(node.dtype) or node.dtype)
                )
                columns[key] = plain((node.asstr() if text else node)[...])

        with h5py.File(tmp_path / "out.h5") as file:
            file.visititems(visit)
        return columns

    return run


def plain(value):
    """Nested lists, with None for NaN so that they compare."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(plain, value)) if isinstance(value, list) else None if value != value else value
