"""h5py is the oracle, on generated files and on real ones."""

import ctypes
import io
import os
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from hypothesis import given
from hypothesis import strategies as st

from easyloader import H5Dataset
from tests.support import assert_same, real_files, write_h5

TYPES = ["u1", "i1", "<i2", ">i4", "u8", "f2", ">f4", "f8", "c8", "?", "S5", "(3,)f4", "i2,>f8",
         np.dtype("u1,f8", align=True), h5py.enum_dtype({"a": 0, "b": 1}, "i2")]  # fmt: skip
CODECS = [
    {},
    {"compression": "gzip"},
    {"compression": "lzf"},
    hdf5plugin.Zstd(),
    hdf5plugin.Blosc(),
    hdf5plugin.LZ4(),
]


def as_promised(values, dtype):
    """What a dataset gives for values that h5py read."""
    if dtype.names:
        return {name: as_promised(values[name], dtype[name].base) for name in dtype.names}
    if h5py.check_string_dtype(dtype):
        items = [text.decode("utf-8", "surrogateescape") for text in values.ravel().tolist()]
    elif (inner := h5py.check_vlen_dtype(dtype)) is not None:
        items = [as_promised(row, inner) for row in values.ravel()]
    else:
        return values.astype(values.dtype.newbyteorder("="))
    return np.fromiter(items, object, len(items)).reshape(values.shape)


def check(path, key="x", way=None, **options):
    with h5py.File(path) as file:
        expected, dtype = file[key][...], file[key].dtype.base
    with H5Dataset(path, key, raw=True, **options) as dataset:
        assert way in (None, dataset.read_paths[key].path)
        rows = np.random.default_rng(0).integers(0, max(len(expected), 1), min(len(expected), 12))
        for index in (rows[:1], rows, slice(None), rows):
            assert_same(dataset[index], as_promised(expected[index], dtype))


@given(st.data())
def test_generated_files(tmp_path_factory, data):
    draw, path = data.draw, tmp_path_factory.mktemp("generated") / "x.h5"
    shape = (draw(st.integers(1, 40)), *draw(st.lists(st.integers(1, 6), max_size=3)))
    dtype, options = np.dtype(draw(st.sampled_from(TYPES))), {}
    if draw(st.integers(0, 5)):
        maxshape = tuple(draw(st.sampled_from([None, size, size, size + 9])) for size in shape)
        chunks = tuple(
            draw(st.just(size) | st.integers(1, most or size + 2))
            for size, most in zip(shape, maxshape, strict=True)
        )
        options = {
            "chunks": chunks,
            "maxshape": maxshape,
            "shuffle": draw(st.booleans()),
            **draw(st.sampled_from(CODECS)),
        }
        options["fletcher32"] = draw(st.booleans())
    noise = np.random.default_rng(0).integers(
        0,
        2 if dtype.kind == "b" else draw(st.sampled_from([2, 60])),
        np.prod(shape) * dtype.itemsize,
    )
    values = np.frombuffer(noise.astype("u1").tobytes(), dtype).reshape(shape + dtype.shape)
    libver, userblock = (
        draw(st.sampled_from(["earliest", "latest"])),
        draw(st.sampled_from([0, 512])),
    )
    with h5py.File(path, "w", libver=libver, userblock_size=userblock) as file:
        written = draw(st.just(shape[0]) | st.integers(0, shape[0]))
        dataset = file.create_dataset("x", shape, dtype, **options)
        if written:
            dataset[:written] = values[:written]
    check(path, memory_budget=draw(st.sampled_from([1, 500, 3000, 10**8])))


@pytest.mark.parametrize("codec", CODECS[1:], ids=["gzip", "lzf", "zstd", "blosc", "lz4"])
@pytest.mark.parametrize("chunks", [(64, 300), (500, 7), (1, 300)])
def test_each_codec_is_decoded_directly_even_where_it_was_skipped(path, codec, chunks):
    values = np.random.default_rng(0).integers(0, 2**32, (1000, 300), "u4")
    values[::200] = values[500:] = 5
    write_h5(path, {"chunks": chunks, **codec}, x=values)
    check(path, way="chunked")
    check(path, way="chunked", memory_budget=300_000)


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((50, 41), (16, 2)), ((50, 3, 20), (16, 2, 3)), ((9, 2, 5, 35), (4, 1, 2, 1))],
)
@pytest.mark.parametrize("dtype", ["u1", ">f4", "S3"])
@pytest.mark.parametrize("codec", CODECS[:2], ids=["plain", "gzip"])
def test_narrow_tiles_with_edges_and_unwritten_neighbours(path, shape, chunks, dtype, codec):
    values = np.random.default_rng(0).integers(1, 200, shape).astype(dtype)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", shape, dtype, chunks=chunks, **codec)
        dataset[..., :3], dataset[..., 10:] = values[..., :3], values[..., 10:]
    check(path, way="chunked")
    check(path, way="chunked", memory_budget=500)


@pytest.mark.parametrize("shape", [(9_000_001,), (3, 3_000_001), (130, 70_001)])
def test_long_reads_that_threads_share(tmp_path, shape):
    values = np.random.default_rng(0).integers(0, 256, shape, "u1")
    paths = [write_h5(tmp_path / f"{number}.h5", x=values + number) for number in range(2)]
    check(paths[0], way="mapped")
    rows = np.random.default_rng(0).permutation(2 * len(values))[:300]
    assert_same(H5Dataset(paths, "x")[rows], np.concatenate([values, values + 1])[rows])


@pytest.mark.parametrize("codec", [hdf5plugin.Bitshuffle(), hdf5plugin.BZip2(), {"scaleoffset": 0}])
def test_other_filters_go_through_h5py(path, codec):
    check(
        write_h5(path, {"chunks": (64,), **codec}, x=np.arange(500)), way="h5py", memory_budget=2000
    )


def low_level(path, file_type, values, prepare=lambda properties: None):
    properties = h5p.create(h5p.DATASET_CREATE)
    prepare(properties)
    with h5py.File(path, "w", libver="latest") as file:
        dataset = h5d.create(file.id, b"x", file_type, h5s.create_simple(values.shape), properties)
        dataset.write(h5s.ALL, h5s.ALL, values)
    return path


def altered(file_type, **changes):
    file_type = file_type.copy()
    for name, arguments in changes.items():
        getattr(file_type, f"set_{name}")(*arguments)
    return file_type


def swapped_complex():
    file_type = h5t.create(h5t.COMPOUND, 8)
    file_type.insert(b"r", 4, h5t.IEEE_F32LE)
    file_type.insert(b"i", 0, h5t.IEEE_F32LE)
    return file_type


@pytest.mark.parametrize(
    ("file_type", "values"),
    [
        (altered(h5t.STD_I16LE, precision=[12], offset=[2]), np.int16([-5, 7])),
        (
            altered(h5t.IEEE_F32LE, fields=[15, 7, 8, 0, 7], precision=[16], size=[2]),
            np.float32([1.5, -2]),
        ),
        (altered(h5t.C_S1, size=[4], strpad=[h5t.STR_SPACEPAD]), np.array([b"a", b"bc"], "S4")),
        (altered(h5t.C_S1, size=[4]), np.array([b"a\0b", b"c"], "S4")),
        (swapped_complex(), np.complex64([1 + 2j])),
        (h5t.NATIVE_LDOUBLE, np.longdouble([1, 2])),
    ],
    ids=[
        "12 bits",
        "bfloat16",
        "space-padded",
        "null-terminated",
        "swapped complex",
        "long double",
    ],
)
def test_types_that_hdf5_converts(path, file_type, values):
    is_double = file_type == h5t.NATIVE_DOUBLE  # As a long double is on Windows.
    check(low_level(path, file_type, values), way="mapped" if is_double else "h5py")


def test_a_type_that_numpy_lacks_is_named(path):
    low_level(path, altered(h5t.STD_I32LE, size=[3]), np.int32([1]))
    with pytest.raises(ValueError, match=r"key 'x'.*type that NumPy lacks"):
        H5Dataset(path, "x")


def test_compact_storage(path):
    check(
        low_level(path, h5t.STD_I32LE, np.int32([1, 2]), lambda p: p.set_layout(h5d.COMPACT)),
        way="h5py",
    )


def test_filters_in_any_order(path):
    def prepare(properties):
        properties.set_chunk((10,))
        properties.set_fletcher32()
        properties.set_deflate(4)
        properties.set_shuffle()

    check(low_level(path, h5t.STD_I64LE, np.arange(45), prepare), way="chunked")


@pytest.mark.skipif(os.name == "nt", reason="h5py's module does not export HDF5's calls there")
def test_edge_chunks_that_are_stored_unfiltered(path):
    def prepare(properties):
        properties.set_chunk((10,))
        properties.set_shuffle()
        assert ctypes.CDLL(h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) >= 0

    check(low_level(path, h5t.STD_I64LE, np.arange(45) * 1001, prepare), way="chunked")


def test_a_checksum_from_before_1_6_3(path):
    write_h5(path, {"chunks": (9,), "fletcher32": True}, x=np.arange(9) * 999)
    with h5py.File(path, "r+") as file:
        _, data = file["x"].id.read_direct_chunk((0,))
        file["x"].id.write_direct_chunk(
            (0,), data[:-4] + bytes(data[at] for at in (-3, -4, -1, -2))
        )
    check(path, way="chunked")


def test_a_mask_skips_one_filter_of_two(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(
            "x", (4,), "i4", chunks=(4,), shuffle=True, compression="gzip"
        )
        dataset.id.write_direct_chunk((0,), zlib.compress(np.int32([1, 2, 3, 4]).tobytes()), 0b01)
    check(path, way="chunked")


def test_only_a_later_axis_unlimited(path):
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset(
            "x", data=np.arange(48).reshape(6, 8), chunks=(2, 2), maxshape=(6, None)
        )
    check(path, way="h5py")


@pytest.mark.parametrize("options", [{}, {"chunks": (2,)}, {"chunks": (2,), "fill_time": "never"}])
def test_storage_that_was_never_written(path, options):
    with h5py.File(path, "w", userblock_size=512) as file:
        dataset = file.create_dataset("x", (6,), "i4", fillvalue=7, **options)
        if options:
            dataset[:2] = 1
    check(path)


def test_a_shrunk_and_regrown_dataset(path):
    write_h5(path, {"chunks": (8, 8), "maxshape": (None, None)}, x=np.arange(400).reshape(20, 20))
    with h5py.File(path, "r+") as file:
        file["x"].resize((3, 5))
        file["x"].resize((7, 6))
    check(path, way="chunked")


def test_a_user_block_that_was_put_in_front_later(path):
    write_h5(path, x=np.arange(9.0))
    path.write_bytes(bytes(512) + path.read_bytes())
    check(path, way="mapped")


def test_large_rows_are_read_without_a_mapping(path):
    check(write_h5(path, x=np.arange(200_000).reshape(10, -1)), way="mapped")


def test_external_storage_virtual_datasets_and_links(tmp_path):
    other = write_h5(tmp_path / "other.h5", pad=np.zeros(99), y=np.arange(5))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("raw", data=np.arange(4), external=[(str(tmp_path / "raw.bin"), 0, 32)])
        layout = h5py.VirtualLayout((5,), "i8")
        layout[:] = h5py.VirtualSource(other.name, "y", (5,))
        file.create_virtual_dataset("virtual", layout)
        file["link"], file["soft"] = h5py.ExternalLink(other.name, "y"), h5py.SoftLink("/link")
    for key, way in {"raw": "h5py", "virtual": "h5py", "link": "mapped", "soft": "mapped"}.items():
        check(tmp_path / "x.h5", key, way)
    in_memory = h5py.File(io.BytesIO((tmp_path / "x.h5").read_bytes()))
    with in_memory, pytest.raises(ValueError, match="by its path"):
        H5Dataset(in_memory, "link")


@pytest.mark.parametrize(
    "opening", [{}, {"driver": "core"}, {"driver": "stdio"}, {"swmr": True}, {"locking": False}]
)
def test_open_files_of_any_driver_stay_the_users(path, opening):
    with h5py.File(path, "w", libver="latest") as file:
        file["x"] = np.arange(9)
    with h5py.File(path, **opening) as file:
        with H5Dataset(file, "x") as dataset:
            assert dataset[[8, 1]].tolist() == [8, 1]
            assert dataset.read_paths["x"].path == (
                "h5py" if opening.keys() - {"locking"} else "mapped"
            )
        assert file["x"][0] == 0


def test_a_writer_in_this_process_is_seen_unflushed(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.arange(9), chunks=(3,))
        for given_as in (file, path):
            with H5Dataset(given_as, "x") as dataset:
                before = dataset[:]
                file["x"][4] += 10
                assert dataset[4] == before[4] + 10


def test_variable_length_rows_of_the_other_byte_order(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (1,), h5py.vlen_dtype(">i4"))[0] = np.array([1, 2], ">i4")
    assert_same(H5Dataset(path, "x")[0], np.int32([1, 2]))


@pytest.mark.parametrize("path", real_files("hdf5"))
def test_every_dataset_of_real_files(path):
    readable = []

    def visit(key, node):
        if isinstance(node, h5py.Dataset) and node.shape:
            try:
                node[...]
            except (ValueError, TypeError, OSError):
                return
            if h5py.check_ref_dtype(node.dtype) is None:
                readable.append(key)

    with h5py.File(path) as file:
        file.visititems(visit)
    if not readable and "szip" in path.name:
        pytest.skip("this build of HDF5 lacks szip")
    assert readable
    for key in readable:
        check(path, key)
