"""Workers, two loops at once and other libraries' loops: the right rows, and no wasted work."""

import io
import sys
import warnings

import h5py
import imagecodecs
import numpy as np
import pytest
import torch
from accelerate.data_loader import prepare_data_loader, skip_first_batches
from torch.utils import data

from easyloader import ArrayDataset, DataLoader, H5DataLoader, H5Dataset
from easyloader.dataset.table import Table
from tests.support import features, run_python, write_h5

ROWS, CHUNKS = 16_384, 512


@pytest.fixture
def large(path):
    """Four times its budget."""
    values = np.repeat(np.arange(ROWS, dtype="i4"), 64).reshape(ROWS, 64)
    write_h5(path, {"chunks": (32, 64), "compression": "gzip"}, x=values)
    return H5Dataset(path, "x", grain_size="auto", memory_budget=values.nbytes // 4)


@pytest.fixture
def decodes(monkeypatch, tmp_path):
    """Counts the chunks decoded by this process and by any that it forks."""
    log, decode = tmp_path / "decodes", imagecodecs.deflate_decode

    def counted(*arguments, **options):
        with log.open("ab") as file:
            file.write(b".")
        return decode(*arguments, **options)

    monkeypatch.setattr(imagecodecs, "deflate_decode", counted)
    return lambda: log.stat().st_size


def first_column(batches):
    return torch.cat([batch[:, 0] for batch in batches]).tolist()


def test_workers_decode_nothing(large, decodes):
    loader = DataLoader(large, 100, True, num_workers=3, transform=torch.clone)
    assert first_column(loader) == loader.index.tolist()
    assert decodes() <= 1.05 * CHUNKS


def test_two_loops_do_not_evict_each_others_windows(large, decodes):
    loaders = [DataLoader(half, 100, True) for half in large.split([0.5, 0.5], shuffle=False)]
    rows = map(first_column, zip(*zip(*loaders, strict=True), strict=True))
    assert list(rows) == [loader.index.tolist() for loader in loaders]
    assert decodes() <= 1.05 * CHUNKS


@pytest.mark.parametrize("seedable", [False, True])
@pytest.mark.parametrize("split_batches", [False, True])
@pytest.mark.parametrize("ranks", [1, 3])
def test_accelerate_deals_out_our_epoch(large, decodes, ranks, split_batches, seedable):
    expected = first_column(DataLoader(large, 96, True, shuffle_seed=0))
    before, dealt = decodes(), []
    for rank in range(ranks):
        loader = DataLoader(large, 96, True, shuffle_seed=0)
        options = {"split_batches": split_batches, "use_seedable_sampler": seedable}
        prepared = prepare_data_loader(loader, None, ranks, rank, even_batches=False, **options)
        dealt.append([batch[:, 0].tolist() for batch in prepared])
        with pytest.raises(AttributeError, match="return_ids"):
            _ = loader.ids
    in_turn = [one[at] for at in range(len(dealt[0])) for one in dealt if at < len(one)]
    assert [row for batch in in_turn for row in batch] == expected
    assert decodes() - before <= 1.1 * CHUNKS * ranks


def test_accelerates_loop_is_read_ahead(large, monkeypatch):
    unforeseen, take = [], Table.take
    monkeypatch.setattr(Table, "take", lambda *given: unforeseen.append(1) or take(*given))
    prepared = prepare_data_loader(DataLoader(large, 100, True), None, 2, 1, even_batches=False)
    assert len(set(first_column(prepared))) == 8184
    assert len(unforeseen) == 1


@pytest.mark.parametrize("options", [{"weights": np.arange(96) % 2}, {"shuffle": True}])
def test_accelerates_seedable_sampler_keeps_weights_and_grains(options):
    def share(rank):
        torch.manual_seed(rank)
        loader = DataLoader(ArrayDataset(np.arange(96), grain_size=4), 8, **options)
        prepared = prepare_data_loader(loader, None, 2, rank, use_seedable_sampler=True)
        return [torch.cat(list(prepared)).tolist() for _ in range(2)]

    epochs = np.concatenate([share(0), share(1)], axis=1)
    assert epochs[0].tolist() != epochs[1].tolist()
    if "weights" in options:
        assert (epochs % 2).all()
    else:
        assert (np.sort(epochs) == np.arange(96)).all()
        assert (np.diff(epochs.reshape(-1, 4)) == 1).all()


def test_skipping_batches_keeps_a_loaders_own_sharding():
    def make():
        return DataLoader(ArrayDataset(np.arange(50)), 4, True, rank=1, world_size=2)

    skipped = skip_first_batches(make(), 2)
    assert len(skipped) == 5
    assert [batch.tolist() for batch in skipped] == [batch.tolist() for batch in make()][2:]


@pytest.mark.parametrize("shuffle", [False, True])
def test_torchs_loader_gets_our_warning_of_a_slow_shuffle(large, shuffle):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(set(first_column(data.DataLoader(large, 64, shuffle)))) == ROWS
    advised = ['grain_size="auto"' in str(one.message) for one in caught]
    assert advised == ([True] if shuffle else [])


@pytest.mark.parametrize("loader_class", [DataLoader, data.DataLoader])
def test_workers_leave_a_file_with_unflushed_chunks_whole(path, loader_class):
    x = np.random.default_rng(0).integers(0, 99, (40_000, 64))
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("x", x.shape, x.dtype, chunks=(100, 64), compression="gzip")
        stored[:] = x
        options = {"num_workers": 1, "collate_fn": np.stack}
        batches = list(loader_class(H5Dataset(file, "x"), 1000, **options))
        file["results"] = np.arange(100_000)
    np.testing.assert_array_equal(np.concatenate(batches), x)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["x"], x)
        np.testing.assert_array_equal(file["results"], np.arange(100_000))


@pytest.mark.parametrize("loader_class", [DataLoader, data.DataLoader])
@pytest.mark.parametrize("kind", ["rb", "r+b", "in memory"])
def test_a_file_object_gives_the_right_rows_with_forked_workers(path, loader_class, kind):
    x = features(range(30_000))
    write_h5(path, {"chunks": (100, 3), "compression": "gzip"}, x=x)
    stream = io.BytesIO(path.read_bytes()) if kind == "in memory" else path.open(kind)
    with stream, h5py.File(stream, "r") as file:
        loader = loader_class(H5Dataset(file, "x"), 100, num_workers=2, collate_fn=np.stack)
        if kind == "r+b" and loader_class is data.DataLoader:
            with pytest.raises(TypeError, match="give its path"):
                list(loader)
        else:
            np.testing.assert_array_equal(np.concatenate(list(loader)), x)


@pytest.mark.parametrize("loader_class", [DataLoader, data.DataLoader])
def test_a_swmr_reader_reaches_spawned_workers(path, loader_class):
    code = "import h5py, os, sys; f = h5py.File(sys.argv[1], 'w', libver='latest'); "
    run_python(code + "f['x'] = range(9); f.swmr_mode = True; f.flush(); os._exit(0)", path)
    with h5py.File(path, "r", swmr=True) as file:
        options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": np.stack}
        assert [batch.tolist() for batch in loader_class(H5Dataset(file, "x"), 9, **options)] == [
            list(range(9))
        ]


def test_a_file_in_memory_loads_with_spawned_workers():
    with h5py.File(io.BytesIO(), "w") as file:
        file["x"] = np.arange(5)
        options = {"num_workers": 1, "multiprocessing_context": "spawn", "transform": torch.neg}
        assert next(iter(H5DataLoader(file, "x", batch_size=2, **options))).tolist() == [0, -1]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads a process's memory from /proc")
def test_workers_do_not_copy_a_datasets_strings():
    code = """
        import numpy as np, easyloader
        def megabytes(batch):
            with open("/proc/self/smaps_rollup") as file:
                return int(file.read().split("Private_Dirty:")[1].split()[0]) // 1024
        texts = np.array([f"{row:0100}" for row in range(500_000)], object)  # 75 MB.
        options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
        loader = easyloader.ArrayDataLoader(texts, batch_size=1000, transform=megabytes, **options)
        first_workers = list(loader)[::2]
        print(first_workers[-1] - first_workers[10])
    """
    assert int(run_python(code)) < 10
