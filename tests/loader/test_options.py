import copy
import multiprocessing
import os
import pickle
import threading

import numpy as np
import pytest
import torch
from torch.utils import data

from easyloader import ArrayDataLoader, ArrayDataset, Column, DataLoader, H5DataLoader
from tests.support import build, rows_of


def numbered(length, **options):
    return ArrayDataLoader(np.arange(length), **options)


def flat(loader):
    return [row for batch in loader for row in batch.tolist()]


def test_a_batch_is_the_callers():
    source = np.ones((100_000, 16), np.float32)
    loader = ArrayDataLoader(source, batch_size=16)
    batches = list(loader)
    weight = torch.ones(16, requires_grad=True)
    loss = (batches[20] * weight).sum()
    batches[21] *= 2
    loss.backward()
    assert sum(batch.sum() for batch in batches) == source.size + 16 * 16
    assert source.min() == source.max() == torch.cat(list(loader)).max() == 1


def test_loops_are_independent_and_leave_the_dataset_as_it_is():
    loader = numbered(9, batch_size=3, shuffle=True)
    assert loader.ids.tolist() == list(range(9))
    assert len([None for _ in loader for _ in loader]) == 9
    first, second = iter(loader), iter(loader)
    loader.dataset.sample(0.4)
    rows = [flat([next(first)]), flat(second), flat(first)]
    assert sorted(rows[0] + rows[2]) == sorted(rows[1]) == list(range(9))
    assert sorted(flat(loader)) == loader.dataset.index.tolist()
    assert len(loader) == 1


def test_ids_list_the_whole_latest_loop():
    loader = numbered(10, ids=list("abcdefghij"), batch_size=3, shuffle=True, drop_last=True)
    batches = iter(loader)
    listed = loader.ids.tolist()
    assert ["abcdefghij"[row] for row in flat(batches)] == listed
    assert len(listed) == 9
    streamed = DataLoader(loader.dataset, batch_sampler=[[4, 4], [-1]])
    assert flat(streamed) == streamed.index.tolist() == [4, 4, 9]


def test_a_seeded_epoch_depends_on_seed_and_epoch_alone():
    loader = numbered(50, batch_size=7, shuffle=True, shuffle_seed=1)
    epochs = [flat(loader) for _ in range(3)]
    assert len({*map(tuple, epochs)}) == 3
    other = DataLoader(ArrayDataset(np.arange(50)), 4, True, shuffle_seed=1)
    other.dataset.shuffle()
    other.set_epoch(1)
    assert [flat(other), flat(other)] == epochs[1:]
    assert flat(numbered(50, shuffle=True, shuffle_seed=2)) not in epochs


def test_an_unseeded_shuffle_of_grains_follows_torchs_seed():
    def epoch(seed):
        torch.manual_seed(seed)
        return flat(numbered(50, batch_size=7, shuffle=True, grain_size=3))

    assert epoch(0) == epoch(0) != epoch(1)


def test_transform_runs_once_a_batch_in_the_callers_thread():
    calls = []

    def transform(batch):
        calls.append(threading.current_thread())
        return -batch

    batches = iter(numbered(100, batch_size=2, transform=transform, return_ids=True))
    for step, (batch, ids) in enumerate(batches, 1):
        assert (-batch).tolist() == ids.tolist()
        assert calls == [threading.current_thread()] * step


def test_numpy_output():
    arrays = {"x": np.arange(3), "text": np.array(["a", "b", "c"], object)}
    batch, ids = next(iter(ArrayDataLoader(arrays, batch_size=2, output="numpy", return_ids=True)))
    assert all(isinstance(one, np.ndarray) for one in (*batch.values(), ids))
    assert [type(batch) for batch in DataLoader([1, 2], 2, output="numpy")] == [np.ndarray]


def test_a_foreign_dataset_takes_the_options_that_need_no_slicing():
    loader = DataLoader(
        list(range(10)), 3, True, shuffle_seed=0, return_ids=True, rank=1, world_size=2
    )
    expected = numbered(10, batch_size=3, shuffle=True, shuffle_seed=0, rank=1, world_size=2)
    batches, ids = zip(*loader, strict=True)
    assert flat(batches) == flat(ids) == flat(expected)
    with pytest.raises(ValueError, match="pad_value"):
        DataLoader([1], pad_value=0, vectorize=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output": "jax"}, "output"),
        ({"output": "numpy", "device": "cpu"}, "device"),
        ({"rank": 0}, "together"),
        ({"rank": 2, "world_size": 2}, "rank"),
        ({"shuffle_window": 0}, "shuffle_window"),
        ({"weights": [1]}, "1 values for 3"),
        ({"weights": [1, -1, 1]}, "negative"),
        ({"weights": [0] * 3}, "zero"),
        ({"weights": [1] * 3, "balance": [1] * 3}, "only one"),
        ({"epoch_size": 2}, "needs shuffle=True"),
        ({"epoch_size": 4, "shuffle": True}, "only 3 rows"),
        ({"epoch_size": 0, "shuffle": True}, "epoch_size must"),
        ({"epoch_size": 2, "sampler": [0]}, "epoch_size cannot"),
        ({"sparse": True, "output": "numpy"}, "sparse needs tensors"),
        ({"sparse": True, "sample_transform": abs}, "sparse needs a dataset"),
        ({"weights": [1] * 3, "sampler": [0]}, "weights cannot"),
        ({"distributed": True, "sampler": [0]}, "distributed cannot"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        numbered(3, **options)


def test_a_datasets_option_is_sent_to_the_dataset():
    with pytest.raises(TypeError, match="grain_size is an option of the dataset"):
        DataLoader(ArrayDataset(np.arange(3)), grain_size=2)


def test_a_dataset_that_is_already_built_takes_no_more_options(tmp_path):
    dataset = build("contiguous", tmp_path, 3)
    assert rows_of(H5DataLoader(dataset=dataset, batch_size=2)) == [0, 1, 2]
    for name, value in {"keys": "x", "ids": "y", "raw": True, "dtype": "f8"}.items():
        with pytest.raises(TypeError, match=f"{name} has no effect"):
            H5DataLoader(dataset=dataset, **{name: value})


def test_weights_stay_with_their_rows():
    dataset = ArrayDataset({"y": np.arange(4000), "w": np.arange(4000) % 2}, grain_size=16)
    dataset = dataset.subset(slice(None, None, -1))
    loaders = [DataLoader(dataset, 64, weights=weights) for weights in ("w", dataset[:]["w"])]
    dataset.shuffle()
    dataset.sample(0.5)
    for loader in loaders:
        rows = flat(batch["y"] for batch in loader)
        assert len(rows) == 2000
        assert all(row % 2 for row in rows)
        assert set(rows) < set(dataset.index)


def test_more_weights_than_torch_can_draw_from():
    weights = np.zeros(2**24 + 1, np.float32)
    weights[-1] = 1
    assert next(iter(ArrayDataLoader(weights, batch_size=9, weights=weights))).tolist() == [1] * 9


@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_cover_the_rows(shuffle):
    def shares(**options):
        loaders = [
            numbered(10, batch_size=2, shuffle=shuffle, rank=rank, world_size=3, **options)
            for rank in range(3)
        ]
        epochs = [list(loader) for loader in loaders]
        assert list(map(len, epochs)) == list(map(len, loaders))
        return [flat(epoch) for epoch in epochs]

    assert sorted(row for share in shares(even_batches=False) for row in share) == list(range(10))
    assert {len(share) for share in shares()} == {4}
    assert {row for share in shares() for row in share} == set(range(10))


def test_a_loader_never_shards_unasked(monkeypatch):
    loader = numbered(8, distributed=True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert flat(numbered(8)) == list(range(8))
    assert flat(loader) == [4, 5, 6, 7]


def test_a_distributed_sampler_keeps_grains_whole():
    dataset = ArrayDataset(np.arange(96), grain_size=8)
    loaders = [
        DataLoader(dataset, 8, sampler=data.DistributedSampler(dataset, 2, rank)) for rank in (0, 1)
    ]
    epochs = []
    for epoch in range(2):
        for loader in loaders:
            loader.sampler.set_epoch(epoch)
        epochs.append([row for loader in loaders for row in flat(loader)])
        assert sorted(epochs[-1]) == list(range(96))
        assert (np.reshape(epochs[-1], (-1, 8)) % 8 == np.arange(8)).all()
    assert epochs[0] != epochs[1]


def with_pid(batch):
    return {**batch, "pid": os.getpid()}


@pytest.mark.parametrize("context", multiprocessing.get_all_start_methods())
def test_persistent_workers_follow_a_dataset_that_is_reordered(tmp_path, context):
    parts = [
        build(backend, tmp_path, 40, grain_size=3)
        for backend in ("gzip", "contiguous", "records", "frame")
    ]
    rows_of(DataLoader(parts[0], 5))
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": context}
    loader = DataLoader(
        data.ConcatDataset(parts), 7, True, return_ids=True, transform=with_pid, **workers
    )
    pids = set()
    for _ in range(2):
        batches, ids = zip(*loader, strict=True)
        assert rows_of(batches) == flat(ids) == loader.ids.tolist()
        pids |= {batch["pid"] for batch in batches}
        for part in parts:
            part.shuffle()
    assert len(pids - {os.getpid()}) == len(pids) == 1


def test_two_loops_over_persistent_workers_are_independent():
    loader = numbered(
        6, batch_size=2, num_workers=1, persistent_workers=True, transform=torch.clone
    )
    assert [(a[0].item(), b[0].item()) for a in loader for b in loader] == [
        (a, b) for a in (0, 2, 4) for b in (0, 2, 4)
    ]


def fails_on_one(batch):
    return 1 // int(batch - 1)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_failed_transform_costs_only_its_batch(num_workers):
    loader = numbered(3, transform=fails_on_one, num_workers=num_workers, return_ids=True)
    batches = iter(loader)
    next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert [(value, ids.tolist()) for value, ids in batches] == [(1, [2])]


def test_timeout_applies_to_threads():
    class Stuck(Column):
        def read(self, rows, out):
            released.wait(60)

    released = threading.Event()
    loader = DataLoader(ArrayDataset(Stuck(9, "f4")), num_workers=1, timeout=0.01)
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(loader))
    released.set()


def test_a_loader_can_be_pickled_and_copied_after_a_loop():
    loader = numbered(
        20, batch_size=3, shuffle=True, shuffle_seed=0, grain_size=2, return_ids=False
    )
    flat(loader)
    copies = [pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)]
    assert [flat(one) for one in copies] == [flat(loader)] * 2


def awkward(batch):
    large = torch.arange(100_000.0) + batch[0]
    grid = torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last)
    return {
        "views": (batch, batch[1:]),
        "large": large,
        "array": np.frombuffer(b"read-only", "u1"),
        "grid": grid,
        "narrow": batch.bfloat16(),
        "empty": batch[:0].clone(),
        "sparse": torch.eye(2).to_sparse(),
    }


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")  # From torch, as it unpickles.
def test_tensors_arrive_from_workers_as_the_transform_left_them():
    pairs = zip(
        *[numbered(6, batch_size=3, transform=awkward, num_workers=n) for n in (0, 1)], strict=True
    )
    for expected, batch in pairs:
        array = batch.pop("array")
        assert array.tobytes() == expected.pop("array").tobytes()
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)
        assert batch["grid"].stride() == expected["grid"].stride()
        assert batch["grid"].data_ptr() % 64 == 0
        assert array.flags.writeable
        whole, tail = batch["views"]
        whole[1] = -1
        assert tail[0] == -1


def unpicklable(batch):
    return lambda: batch


def test_a_batch_that_cannot_leave_its_worker_is_an_error():
    with pytest.raises(Exception, match="local object"):
        next(iter(numbered(6, transform=unpicklable, num_workers=1)))


def test_a_rank_with_no_draws_of_its_own_repeats_another_ranks():
    loaders = [numbered(2, weights=[0, 1], rank=rank, world_size=3) for rank in range(3)]
    assert [flat(loader) for loader in loaders] == [[1]] * 3
