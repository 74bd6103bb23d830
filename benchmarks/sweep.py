"""Every public call, on inputs that no other row uses, beside what a user would write instead."""

import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from sklearn.model_selection import GroupShuffleSplit, train_test_split
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data as torch_data

import easyloader
from benchmarks import data, peers
from benchmarks.harness import WORK, Figure, Result, calls, case, repeated
from easyloader import (
    ArrayDataLoader,
    ArrayDataset,
    DFDataLoader,
    DFDataset,
    H5DataLoader,
    H5Dataset,
)
from easyloader.bench.timing import Trial, drop_pages, in_turn, rate_of

SECONDS = 4.0
Torch = torch_data.DataLoader


def _versus(name: str, ours: Trial, theirs: Trial) -> Figure:
    rates = in_turn({"ours": ours, "theirs": theirs}, rounds=3, seconds=20)
    return Figure(name, rates["ours"].median / rates["theirs"].median, 1)


def call(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Figure:
    return _versus(name, calls(ours), calls(theirs))


def loop(
    name: str, ours: Callable[[], Iterable[Any]], theirs: Callable[[], Iterable[Any]]
) -> Figure:
    """Two ways to the same batches."""
    return _versus(
        name,
        *(
            repeated(lambda start=start: rate_of(start, 1, 10**12, SECONDS))
            for start in (ours, theirs)
        ),
    )


def _tensors(*arrays: Any) -> torch_data.TensorDataset:
    return torch_data.TensorDataset(*map(torch.from_numpy, arrays))


def _by_lists(dataset: Any, batch_size: int, shuffle: bool = True) -> Torch[Any]:
    """The quickest way to use torch's loader."""
    sampler = (torch_data.RandomSampler if shuffle else torch_data.SequentialSampler)(dataset)
    return Torch(dataset, None, sampler=torch_data.BatchSampler(sampler, batch_size, False))


def _arrays(name: str, x: Any, batch_size: int, shuffle: bool = True) -> Figure:
    y = np.arange(len(x))
    return loop(
        f"torch's BatchSampler: {name}",
        lambda: ArrayDataLoader([x, y], batch_size=batch_size, shuffle=shuffle),
        lambda: _by_lists(_tensors(x, y), batch_size, shuffle),
    )


@case
def u1() -> Result:
    x = data.table(300_000, 20)
    narrow = np.ones(5 * 10**7, "f4"), np.arange(5 * 10**7)
    many = {str(key): data.table(20_000, 1)[:, 0] for key in range(300)}
    tokens = np.fromiter((np.arange(5 + row % 90) for row in range(50_000)), object)
    sparse = scipy.sparse.random(30_000, 900, 0.02, "csr", np.float32, np.random.default_rng(0))
    return Result(
        "U1",
        "epochs over arrays",
        [
            _arrays("100 rows", x[:100], 10),
            loop(
                "a hand loop: 50M rows of 4 bytes",
                lambda: ArrayDataLoader(narrow, batch_size=4096, shuffle=True),
                lambda: peers.hand_loop(*narrow, 4096),
            ),
            _arrays("batches of 1", x, 1),
            _arrays("batches of 65,536", x, 65_536),
            _arrays("rows of 4 MB", data.table(100, 10**6), 4),
            _arrays("unshuffled", x, 100, shuffle=False),
            _arrays("Fortran order", np.asfortranarray(x), 100),
            loop(
                "torch's BatchSampler: 300 arrays",
                lambda: ArrayDataLoader(many, batch_size=100, shuffle=True),
                lambda: _by_lists(_tensors(*many.values()), 100),
            ),
            loop(
                "pad_sequence: padded rows",
                lambda: ArrayDataLoader(tokens, batch_size=100, shuffle=True, pad_value=0),
                lambda: Torch(
                    tokens,
                    100,
                    True,
                    collate_fn=lambda rows: pad_sequence(list(map(torch.from_numpy, rows)), True),
                ),
            ),
            loop(
                "SciPy's indexing: sparse rows",
                lambda: ArrayDataLoader(sparse, batch_size=100, shuffle=True),
                lambda: (
                    torch.from_numpy(sparse[rows.numpy()].toarray())
                    for rows in torch.randperm(30_000).split(100)
                ),
            ),
        ],
    )


def _slices(path: Path, batch_size: int) -> Iterable[Any]:
    with h5py.File(path) as file:
        datasets = list(file.values())
        for start in range(0, len(datasets[0]), batch_size):
            yield [torch.from_numpy(dataset[start : start + batch_size]) for dataset in datasets]


def _lists(path: Path, batch_size: int, share: float = 1) -> Iterable[Any]:
    with h5py.File(path) as file:
        datasets = list(file.values())
        for rows in torch.randperm(len(datasets[0]))[: int(len(datasets[0]) * share)].split(
            batch_size
        ):
            yield [torch.from_numpy(dataset[np.sort(rows.numpy())]) for dataset in datasets]


def _file(name: str, path: Path, batch_size: int, shuffle: bool = True, **options: Any) -> Figure:
    return loop(
        f"h5py's {'sorted lists' if shuffle else 'slices'}: {name}",
        lambda: H5DataLoader(path, batch_size=batch_size, shuffle=shuffle, **options),
        lambda: (
            _lists(path, batch_size, options.get("sample_fraction", 1))
            if shuffle
            else _slices(path, batch_size)
        ),
    )


def _many_keys(path: Path) -> None:
    with h5py.File(path, "w") as file:
        for key in range(300):
            file[str(key)] = data.table(20_000, 1)[:, 0]


def _many_files(folder: Path) -> None:
    folder.mkdir()
    for number in range(2000):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file["x"], file["y"] = data.table(200, 20), np.arange(200)


def _records(path: Path) -> None:
    with h5py.File(path, "w") as file:
        for number in range(10_000):
            file[f"r{number}/x"], file[f"r{number}/y"] = np.ones(20), number


def _each_record(path: Path) -> Iterable[Any]:
    with h5py.File(path) as file:
        yield from Torch(
            list(file),
            100,
            True,
            collate_fn=lambda names: torch_data.default_collate(
                [(file[name]["x"][()], file[name]["y"][()]) for name in names]
            ),
        )


def _files() -> tuple[Path, Path]:
    x = data.table(300_000, 20)
    return data.h5_file("plain", x), data.h5_file(
        "packed", x.round(1), chunks=(500, 20), compression="gzip", shuffle=True
    )


@case
def u2() -> Result:
    plain, packed = _files()
    paths = list(data.kept("many", _many_files).iterdir())
    records = data.kept("records.h5", _records)
    each_file = lambda: Torch(torch_data.ConcatDataset(map(peers.H5Items, paths)), 100, True)  # noqa: E731
    return Result(
        "U2",
        "first epochs over HDF5, with opening",
        [
            _file("100 rows", data.h5_file("tiny", data.table(100)), 10),
            _file("50M rows of 4 bytes", data.h5_file("narrow", np.ones(5 * 10**7, "f4")), 4096),
            _file("batches of 1", plain, 1),
            _file("batches of 65,536", plain, 65_536),
            _file("rows of 4 MB", data.h5_file("wide", data.table(100, 10**6)), 4),
            _file("300 keys", data.kept("keys.h5", _many_keys), 100),
            _file("a 5% sample", plain, 100, sample_fraction=0.05),
            _file(
                "uncompressed chunks",
                data.h5_file("chunks", data.table(300_000, 20), chunks=(500, 20)),
                100,
            ),
            _file("gzip, 8x the budget", packed, 100, memory_budget=3 * 10**6),
            _file("unshuffled", plain, 100, shuffle=False),
            _file("unshuffled, batches of 65,536", plain, 65_536, shuffle=False),
            _file("unshuffled gzip", packed, 100, shuffle=False),
            loop(
                "torch, per item: 2,000 files",
                lambda: H5DataLoader(paths, batch_size=100, shuffle=True),
                each_file,
            ),
            loop(
                "torch, per item: 2,000 files, 4x the budget",
                lambda: H5DataLoader(paths, batch_size=100, shuffle=True, memory_budget=10**7),
                each_file,
            ),
            loop(
                "torch, per item: a group for each row",
                lambda: H5DataLoader(records, ["*/x", "*/y"], batch_size=100, shuffle=True),
                lambda: _each_record(records),
            ),
        ],
    )


@case
def u3() -> Result:
    x, y = data.table(300_000, 20), np.arange(300_000)
    frame = pd.DataFrame({str(at): column.copy() for at, column in enumerate(x.T)})
    plain, packed = _files()
    rows = np.random.default_rng(0).integers(0, len(x), 500).tolist()
    arrays, tensors = ArrayDataset([x, y], [f"id{row}" for row in y]), _tensors(x, y)
    names, labels, groups = arrays.ids, y % 7, y // 30

    def each(name: str, ours: Any, theirs: Any) -> Figure:
        return call(
            name, lambda: [ours[row] for row in rows], lambda: [theirs[row] for row in rows]
        )

    def first(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Figure:
        return call(name, lambda: next(iter(ours())), lambda: next(iter(theirs())))

    return Result(
        "U3",
        "single calls",
        [
            first(
                "torch: building and a first batch, arrays",
                lambda: ArrayDataLoader([x, y], batch_size=100, shuffle=True),
                lambda: Torch(_tensors(x, y), 100, True),
            ),
            first(
                "torch: the same, DataFrame",
                lambda: DFDataLoader(frame, batch_size=100, shuffle=True),
                lambda: Torch(_tensors(frame.to_numpy()), 100, True),
            ),
            first(
                "torch: the same, HDF5",
                lambda: H5DataLoader(plain, batch_size=100, shuffle=True),
                lambda: Torch(peers.H5Items(plain), 100, True),
            ),
            each("TensorDataset: ds[i]", arrays, tensors),
            each("iloc: ds[i]", DFDataset(frame), frame.iloc),
            each("h5py: ds[i]", H5Dataset(plain), peers.H5Items(plain)),
            each("h5py: ds[i], gzip", H5Dataset(packed), peers.H5Items(packed)),
            each(
                "h5py: ds[i], gzip, 8x the budget",
                H5Dataset(packed, memory_budget=3 * 10**6),
                peers.H5Items(packed),
            ),
            call(
                "NumPy: shuffle(), then ids",
                lambda: (arrays.shuffle(), arrays.ids),
                lambda: names[np.random.permutation(len(y))],
            ),
            call(
                "NumPy: sample()",
                lambda: ArrayDataset(y).sample(0.1),
                lambda: np.sort(np.random.choice(len(y), 30_000, replace=False)),
            ),
            call(
                "random_split: split()",
                lambda: arrays.split([0.8, 0.2]),
                lambda: torch_data.random_split(tensors, [0.8, 0.2]),
            ),
            call(
                "scikit-learn: stratified split()",
                lambda: ArrayDataset(y).split([0.8, 0.2], stratify=labels),
                lambda: train_test_split(y, stratify=labels),
            ),
            call(
                "scikit-learn: grouped split()",
                lambda: ArrayDataset(y).split([0.8, 0.2], groups=groups),
                lambda: next(GroupShuffleSplit().split(y, groups=groups)),
            ),
        ],
    )


def _training(batches: Iterable[Any]) -> Iterable[None]:
    model = torch.nn.Sequential(torch.nn.Linear(20, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
    for x, _ in batches:
        yield model(x).sum().backward()


@case
def u4() -> Result:
    x, y = data.table(300_000, 20), np.arange(300_000)
    tensors, (plain, packed) = _tensors(x, y), _files()
    halves = torch_data.ConcatDataset([_tensors(x[:9999], y[:9999]), _tensors(x[9999:], y[9999:])])
    lists = torch.randperm(len(x)).view(-1, 100).tolist()
    train, _ = H5Dataset(packed).split([0.8, 0.2])
    tenth = easyloader.DataLoader(train, 100, True)
    for _ in range(9):
        list(tenth)
    windows, stored = H5Dataset(plain, "x").windows(30), h5py.File(plain)["x"]

    def swap(name: str, dataset: Any, **options: Any) -> Figure:
        return loop(
            f"torch: {name}",
            lambda: easyloader.DataLoader(dataset, **options),
            lambda: Torch(dataset, **options),
        )

    shuffled = {"batch_size": 100, "shuffle": True}
    return Result(
        "U4",
        "other arguments, and beside a training step",
        [
            swap("a list of batches", tensors, batch_sampler=lists),
            swap("a custom sampler, batches of 1", tensors, sampler=range(len(x))),
            swap(
                "collate_fn",
                tensors,
                collate_fn=lambda rows: torch_data.default_collate(rows),
                **shuffled,
            ),
            swap(
                "collate_fn, 2 workers",
                tensors,
                collate_fn=lambda rows: torch_data.default_collate(rows),
                num_workers=2,
                **shuffled,
            ),
            swap("2 workers", tensors, num_workers=2, **shuffled),
            swap("ConcatDataset", halves, **shuffled),
            swap("StackDataset", torch_data.StackDataset(tensors, tensors), **shuffled),
            loop(
                "h5py's sorted lists: the tenth epoch of a split",
                lambda: tenth,
                lambda: _lists(packed, 100),
            ),
            loop(
                "h5py, per item: windows",
                lambda: easyloader.DataLoader(windows, 100, True),
                lambda: Torch(
                    range(len(windows)),
                    100,
                    True,
                    collate_fn=lambda rows: torch.from_numpy(
                        np.stack([stored[row : row + 30] for row in rows])
                    ),
                ),
            ),
            loop(
                "h5py's slices: training on gzip, 8x the budget",
                lambda: _training(
                    H5DataLoader(
                        packed,
                        ["x", "y"],
                        batch_size=1000,
                        shuffle=True,
                        grain_size="auto",
                        memory_budget=3 * 10**6,
                    )
                ),
                lambda: _training(peers.grain_slices(packed, 1000, 500)),
            ),
        ],
    )


def _odd_types(path: Path) -> None:
    rows = np.arange(200_000)
    with h5py.File(path, "w") as file:
        file["text"] = np.array([f"row {row}" for row in rows], h5py.string_dtype())
        file["fixed"] = rows.astype("S8")
        file["table"] = np.rec.fromarrays([rows, rows / 2, rows % 2 == 0])
        file["swapped"] = data.table(len(rows), 20).astype(">f4")
        file.create_dataset("tiles", data=data.table(len(rows), 20).round(1), compression="gzip")


def _sliced(path: Path, key: str, size: int, finish: Callable[[Any], Any]) -> Iterable[Any]:
    with h5py.File(path) as file:
        dataset = file[key]
        for start in range(0, len(dataset), size):
            yield finish(dataset[start : start + size])


@case
def u6() -> Result:
    images, odd = data.h5_file("images", data.images(100_000)), data.kept("odd.h5", _odd_types)
    paths = list(data.kept("many", _many_files).iterdir())
    texts = lambda block: [text.decode() for text in block]  # noqa: E731
    fields = lambda block: [torch.from_numpy(block[name].copy()) for name in block.dtype.names]  # noqa: E731

    def in_order(name: str, key: str, finish: Callable[[Any], Any], **options: Any) -> Figure:
        return loop(
            f"h5py's slices: {name}",
            lambda: H5DataLoader(odd, key, batch_size=256, **options),
            lambda: _sliced(odd, key, 256, finish),
        )

    def cold(start: Callable[[], Iterable[Any]]) -> Trial:
        return repeated(lambda: drop_pages(images) * rate_of(start, 1, 10**12, SECONDS))

    def indexed(name: str, path: Path, index: Any) -> Figure:
        def theirs() -> Any:
            with h5py.File(path) as file:
                return file["x"][index]

        return call(f"h5py: {name}", lambda: H5Dataset(path, "x")[index], theirs)

    plain, packed = _files()
    return Result(
        "U6",
        "HDF5 in order, from a cold cache, and by index, with opening",
        [
            _file("images", images, 128, shuffle=False),
            _versus(
                "h5py's slices: images, cold",
                cold(lambda: H5DataLoader(images, batch_size=128)),
                cold(lambda: _slices(images, 128)),
            ),
            _versus(
                "h5py's sorted lists: images, shuffled, cold",
                cold(lambda: H5DataLoader(images, batch_size=128, shuffle=True)),
                cold(lambda: _lists(images, 128)),
            ),
            in_order("text", "text", texts),
            in_order("text of one width", "fixed", texts),
            in_order("a compound type", "table", fields),
            in_order("big-endian", "swapped", lambda block: torch.from_numpy(block.astype("f4"))),
            in_order("gzip tiles", "tiles", torch.from_numpy),
            loop(
                "h5py's slices: 2,000 files",
                lambda: H5DataLoader(paths, batch_size=100),
                lambda: (batch for path in paths for batch in _slices(path, 100)),
            ),
            indexed("ds[:]", plain, slice(None)),
            indexed("ds[:], gzip", packed, slice(None)),
            indexed("ds[::10]", plain, slice(None, None, 10)),
            indexed("ds[mask]", plain, np.arange(300_000) % 100 == 0),
        ],
    )


@case
def u7() -> Result:
    x, y = data.table(300_000, 20), np.arange(300_000)
    tensors, weights = _tensors(x, y), 1.0 + y % 3
    frame = pd.DataFrame(x[:, :4], columns=list("abcd")).assign(
        text=y.astype(str), kind=pd.Categorical(y % 9)
    )
    mapped = np.load(data.kept("table.npy", lambda path: np.save(path, x)), mmap_mode="r")
    shuffled: dict[str, Any] = {"batch_size": 100, "shuffle": True}

    def by_hand(name: str, ours: Callable[[], Any], take: Callable[[Any], Any]) -> Figure:
        return loop(
            f"a hand loop: {name}",
            ours,
            lambda: (take(rows.numpy()) for rows in torch.randperm(len(x)).split(100)),
        )

    def sampled(name: str, sampler: Any, **options: Any) -> Figure:
        return loop(
            f"torch's BatchSampler: {name}",
            lambda: ArrayDataLoader([x, y], batch_size=100, **options),
            lambda: Torch(tensors, None, sampler=torch_data.BatchSampler(sampler, 100, False)),
        )

    names = frame["text"].to_numpy()
    return Result(
        "U7",
        "the loader's own options",
        [
            by_hand(
                "a memmap",
                lambda: ArrayDataLoader(mapped, **shuffled),
                lambda rows: torch.from_numpy(mapped[rows]),
            ),
            by_hand(
                "dtype",
                lambda: ArrayDataLoader(x, dtype="float16", **shuffled),
                lambda rows: torch.from_numpy(x[rows]).half(),
            ),
            by_hand(
                "return_ids, text",
                lambda: ArrayDataLoader(x, names, return_ids=True, **shuffled),
                lambda rows: (torch.from_numpy(x[rows]), names[rows].tolist()),
            ),
            by_hand(
                'output="numpy"',
                lambda: ArrayDataLoader(x, output="numpy", **shuffled),
                x.__getitem__,
            ),
            by_hand(
                "transform",
                lambda: ArrayDataLoader(x, transform=torch.relu, **shuffled),
                lambda rows: torch.from_numpy(x[rows]).relu(),
            ),
            by_hand(
                "a frame with text and categories",
                lambda: DFDataLoader(frame, [list("abcd"), "text", "kind"], **shuffled),
                lambda rows: frame.take(rows),
            ),
            sampled("weights", torch_data.WeightedRandomSampler(weights, len(x)), weights=weights),
            sampled(
                "a rank of 8",
                torch_data.DistributedSampler(tensors, 8, 0),
                shuffle=True,
                rank=0,
                world_size=8,
            ),
            loop(
                "torch: transform, 2 workers",
                lambda: ArrayDataLoader(x, transform=torch.relu, num_workers=2, **shuffled),
                lambda: Torch(
                    x,
                    num_workers=2,
                    collate_fn=lambda rows: torch.tensor(np.stack(rows)).relu(),
                    **shuffled,
                ),
            ),
        ],
    )


def _store(frame: Any) -> None:
    with h5py.File(WORK / "theirs.h5", "w") as file:
        for name, values in frame.items():
            values = np.asarray(values)
            file.create_dataset(
                name, data=values, dtype=h5py.string_dtype() if values.dtype == object else None
            )


@case
def u5() -> Result:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(data.table(400_000, 6).round(3), columns=list("abcdef")).assign(
        text=[f"row {row}" for row in range(400_000)], gappy=rng.choice([1, 2, np.nan], 400_000)
    )
    wide = pd.DataFrame(rng.integers(0, 255, (20_000, 785))).add_prefix("pixel")

    def converting(
        name: str,
        filename: str,
        write: Callable[[Path], Any],
        read: Callable[[Path], Any],
        **options: Any,
    ) -> Figure:
        path = data.kept(filename, write)
        return call(
            name,
            lambda: easyloader.convert_to_h5(path, WORK / "ours.h5", force=True, **options),
            lambda: _store(read(path)),
        )

    european = {"sep": ";", "decimal": ","}
    return Result(
        "U5",
        "other conversions",
        [
            converting(
                "pandas: 785 columns",
                "wide.csv",
                lambda path: wide.to_csv(path, index=False),
                pd.read_csv,
            ),
            converting(
                "pandas: decimal commas",
                "european.csv",
                lambda path: frame.to_csv(path, index=False, **european),
                lambda path: pd.read_csv(path, **european),
            ),
            converting(
                "pandas: gzip",
                "packed.csv.gz",
                lambda path: frame.to_csv(path, index=False),
                pd.read_csv,
            ),
            converting(
                "pandas: JSON Lines",
                "lines.jsonl",
                lambda path: frame.to_json(path, orient="records", lines=True),
                lambda path: pd.read_json(path, lines=True),
            ),
            converting(
                "json.load: --records",
                "keyed.json",
                lambda path: frame.to_json(path, orient="table", index=False),
                lambda path: pd.DataFrame(json.loads(path.read_bytes())["data"]),
                records="data",
            ),
            converting("pandas: Parquet", "table.parquet", frame.to_parquet, pd.read_parquet),
            converting(
                "h5py: repacking gzip",
                "repacked.h5",
                lambda path: shutil.copy(_files()[1], path),
                h5py.File,
            ),
        ],
    )
