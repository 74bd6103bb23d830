"""How much is decoded, and how well it is mixed, within a memory budget."""

import warnings

import h5py
import numpy as np
import pytest
import torch

from easyloader import DataLoader, H5DataLoader, H5Dataset
from easyloader.system import drop_pages
from tests.support import write_h5

ROWS, CHUNK_ROWS, WIDTH = 32_768, 32, 64
BYTES, CHUNKS = ROWS * WIDTH * 4, ROWS // CHUNK_ROWS


@pytest.fixture
def packed(path):
    values = np.repeat(np.arange(ROWS, dtype="i4"), WIDTH).reshape(ROWS, WIDTH)
    return write_h5(path, {"chunks": (CHUNK_ROWS, WIDTH), "compression": "gzip"}, x=values)


def epoch(loader):
    rows = torch.cat([batch.reshape(len(batch), -1)[:, 0] for batch in loader])
    assert rows.tolist() == loader.index.tolist()
    return rows.numpy()


def test_a_file_that_fits_is_decoded_once_for_all_epochs_and_splits(packed, decodes):
    dataset = H5Dataset(packed, "x", memory_budget=int(BYTES * 1.05))
    for part in [dataset, *dataset.split([0.5, 0.5])]:
        epoch(DataLoader(part, 64, shuffle=True))
    assert len(decodes) == CHUNKS


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("files", [1, 3])
def test_auto_decodes_a_larger_file_once_an_epoch(packed, decodes, shuffle, files):
    options = {"grain_size": "auto", "memory_budget": BYTES // 4}
    loader = H5DataLoader([packed] * files, "x", batch_size=100, shuffle=shuffle, **options)
    assert loader.dataset.grain_size == CHUNK_ROWS
    assert torch.cat([batch[:, 0] for batch in loader]).tolist() == (loader.index % ROWS).tolist()
    assert len(decodes) <= CHUNKS * files * 1.05


@pytest.mark.parametrize("files", [1, 3])
def test_long_slices_of_a_larger_file_decode_each_chunk_once(packed, decodes, files):
    dataset = H5Dataset([packed] * files, "x", memory_budget=BYTES // 4)
    rows = np.concatenate([dataset[at : at + 4999] for at in range(0, len(dataset), 4999)])
    assert (rows == np.arange(files * ROWS)[:, None] % ROWS).all()
    assert len(decodes) == CHUNKS * files


def test_a_sample_and_a_rank_decode_only_their_chunks(packed, decodes):
    epoch(
        H5DataLoader(
            packed, "x", batch_size=64, shuffle=True, grain_size="auto", sample_fraction=0.01
        )
    )
    assert len(decodes) == CHUNKS // 100
    decodes.clear()
    epoch(
        H5DataLoader(
            packed, "x", batch_size=64, shuffle=True, grain_size="auto", rank=1, world_size=4
        )
    )
    assert len(decodes) == CHUNKS // 4


def test_a_uniform_shuffle_of_a_larger_file_stays_uniform_and_says_so_once(packed, decodes):
    loader = H5DataLoader(packed, "x", batch_size=64, shuffle=True, memory_budget=BYTES // 4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.manual_seed(0)
            rows = epoch(loader)
    assert ['grain_size="auto"' in str(warning.message) for warning in caught] == [True]
    torch.manual_seed(0)
    assert (
        rows.tolist()
        == torch.cat(list(torch.utils.data.DataLoader(range(ROWS), 64, True))).tolist()
    )


def label_entropy(labels):
    shares = np.array([np.bincount(batch, minlength=10) for batch in labels.reshape(-1, 64)]) / 64
    return -(shares * np.log(np.maximum(shares, 1e-9))).sum(axis=1).mean()


@pytest.mark.parametrize(
    "chunks", [None, (64, WIDTH), (2048, 2)], ids=["contiguous", "rows", "tiles"]
)
def test_auto_mixes_a_sorted_file_nearly_as_a_full_shuffle_does(path, chunks):
    values = np.repeat(np.arange(ROWS, dtype="i4"), WIDTH).reshape(ROWS, WIDTH)
    write_h5(path, {"chunks": chunks, "compression": chunks and "gzip"}, x=values)
    options = {"grain_size": "auto", "memory_budget": BYTES // 4, "shuffle_seed": 0}
    labels = epoch(H5DataLoader(path, "x", batch_size=64, shuffle=True, **options)) * 10 // ROWS
    full = label_entropy(np.random.default_rng(0).permutation(labels))
    assert min(label_entropy(labels), label_entropy(labels[-2048:])) > 0.97 * full


def test_the_order_does_not_depend_on_threads_or_on_what_is_cached(packed):
    dataset = H5Dataset(packed, "x", grain_size="auto", memory_budget=BYTES // 4, shuffle_seed=1)
    orders = [
        epoch(DataLoader(dataset, size, True, num_workers=workers))
        for size, workers in [(64, 0), (999, 2)]
    ]
    np.testing.assert_array_equal(*orders)


def test_text_that_is_longer_than_its_sample_stays_within_the_budget(path):
    texts = np.array([""] * 4000, h5py.string_dtype())
    texts[20:500] = "x" * 100_000
    write_h5(path, x=texts)
    dataset = H5Dataset(path, "x", memory_budget=2_000_000)
    assert [len(text) for batch in DataLoader(dataset, 50) for text in batch] == list(
        map(len, texts)
    )
    assert not dataset._table.fields.select(len)


def test_a_billion_rows_need_no_list_of_them(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (10**9,), "u1")[-1] = 1
    dataset = H5Dataset(path, "x", grain_size=4096, sample_fraction=0.9)
    dataset.shuffle()
    train, _ = dataset.split([0.9, 0.1])
    batch, ids = next(iter(DataLoader(train, 256, shuffle=True, return_ids=True)))
    assert (ids - ids[0]).tolist() == list(range(len(batch)))


@pytest.fixture
def tiled(path):
    """Eight bands of 32 chunks, of a length that no number of cuts divides."""
    values = np.repeat(np.arange(ROWS, dtype="i4"), WIDTH).reshape(ROWS, WIDTH)
    return write_h5(path, {"chunks": (4099, 2), "compression": "gzip"}, x=values)


def test_any_row_of_a_tiled_file_decodes_one_band(tiled, decodes):
    for row in (0, 4098, 4099, 20_000):
        decodes.clear()
        assert H5Dataset(tiled, "x", memory_budget=BYTES // 4)[row][0] == row
        assert len(decodes) == 32


def test_the_first_batch_of_a_tiled_file_comes_from_what_decodes_at_once(tiled, monkeypatch):
    monkeypatch.setattr("easyloader.storage.grains._LEAD_BYTES", BYTES // 4 + 10_000)
    options = {"grain_size": "auto", "memory_budget": BYTES // 4}
    rows = epoch(H5DataLoader(tiled, "x", batch_size=128, shuffle=True, **options))
    assert len(set(rows[:128] // 4099)) == 2
    assert len(set(rows[512:640] // 4099)) == 8
    np.testing.assert_array_equal(np.sort(rows), np.arange(ROWS))


@pytest.mark.parametrize("options", [{}, {"grain_size": "auto", "memory_budget": BYTES // 4}])
def test_a_file_that_is_not_in_the_page_cache_gives_the_same_rows(path, options):
    values = np.arange(ROWS * WIDTH, dtype="i4").reshape(ROWS, WIDTH)
    drop_pages(write_h5(path, before=np.ones(3_000_001, "u1"), x=values))
    loader = H5DataLoader(path, "x", batch_size=2, shuffle=True, **options)
    np.testing.assert_array_equal(torch.cat(list(loader)), values[loader.index])


def test_a_small_sample_of_a_contiguous_file_leaves_the_rest_on_disk(path):
    write_h5(path, x=np.ones((1 << 14, 1024), "i4"))
    if not drop_pages(path):
        pytest.skip("this file system cannot drop a file's pages")
    resource = pytest.importorskip("resource")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    options = {"grain_size": "auto", "sample_fraction": 0.01}
    assert len(torch.cat(list(H5DataLoader(path, "x", batch_size=64, shuffle=True, **options))))
    read = 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before)
    assert read < path.stat().st_size / 2
