"""Methods that read HDF5 files and mapped arrays."""

import gc
import pickle
import weakref
from functools import partial

import h5py
import numpy as np
import pytest
import torch

import easyloader
from easyloader.storage.cached import Cached
from tests.vectorize.methods import ROWS, assert_like_torch, dataset_of, run, sources, table_for


def write(path, shift=0):
    data = sources()
    with h5py.File(path, "w") as file:
        file["x"], file["y"], file["names"] = data["x"] + shift, data["y"], data["names"]
        file["swapped"], file["mean"] = data["wide"].astype(">f8"), data["mean"]
        file.create_dataset("images", data=data["images"], chunks=(5, 2, 2, 3), compression="gzip")
        file.create_dataset("checked", data=data["x"], chunks=(3, 4), scaleoffset=2)
        file.attrs["scale"] = 0.5
        for row in range(ROWS):
            file[f"rows/row{row}"] = data["x"][row]
            file[f"{row}/image"], file[f"{row}/label"] = data["images"][row], data["y"][row]
            file[f"ragged/{row}"] = np.arange(3 + (row == 5))
    return str(path)


@pytest.fixture
def opened(path):
    with h5py.File(write(path)) as file:
        yield file


def assert_files_sliced(make, **options):
    dataset = make()
    before = dict(vars(dataset))
    table = table_for(dataset)
    assert table.is_sliced, table.obstacle
    table.take(np.arange(ROWS))
    ours = run(easyloader.DataLoader, dataset, **options)
    assert vars(dataset).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(dataset).items())
    assert ours == run(torch.utils.data.DataLoader, make(), **options)


@pytest.mark.parametrize(
    "body",
    [
        "return self.f['x'][i], self.f['y'][i], self.f['images'][i], self.f['checked'][i]",
        "return self.f['images'][i, 1:, ..., 0], self.f['x'][i, 2], self.f['x'][-1 - i, ...]",
        "return self.f['x'][i // 2 : i // 2 + 3], self.f['images'][i // 2 : i // 2 + 4 : 2, 0]",
        "x = self.f['x'][self.order[i]]; x -= self.f['mean'][:]; return x * self.f.attrs['scale']",
        "return self.f['swapped'][i].astype('f4'), self.f['swapped'][i, 0]",
        "return self.f['names'][i], self.f['names'][i].decode(), self.x[self.f['y'][i]]",
        "return self.f['rows'][self.names[i]][:], np.array(self.f[f'rows/row{i}'])",
        "group = self.f[str(i)]; return group['image'][0], group['label'][()]",
        "return {key: self.f[key][i] for key in ('x', 'y', 'z') if key in self.f}",
        "return self.f['x'][:][i], len(self.f['y']), self.f.get('x').shape[1]",
    ],
)
def test_an_open_file(opened, body):
    assert_files_sliced(partial(dataset_of, body, f=opened))


AT_FIRST_USE = (
    "if self.f is None:\n    self.f = h5py.File(self.path, 'r')\nreturn self.f['images'][i]"
)
FOR_EACH_ROW = "with h5py.File(self.path) as f:\n    return f['checked'][i], f['x'][i]"
OPENINGS = [
    AT_FIRST_USE,
    FOR_EACH_ROW,
    "if not hasattr(self, 'all'):\n    self.all = h5py.File(self.path)['x'][:]\nreturn self.all[i]",
    "f = h5py.File(self.path, 'r', locking=False); x = f['x'][i]; f.close(); return x",
    "with h5py.File(self.path, 'r', swmr=True) as f:\n    return f['images'][i]",
]


@pytest.mark.parametrize("body", OPENINGS)
@pytest.mark.parametrize("workers", [0, 1])
def test_a_file_that_the_method_opens_is_not_left_in_the_dataset(path, body, workers):
    make = partial(dataset_of, body, f=None, path=write(path))
    assert_files_sliced(make, num_workers=workers)


@pytest.mark.parametrize(
    "body",
    [
        "with h5py.File(self.paths[i // 8]) as f:\n    return f['x'][i % 8]",
        "part, row = self.places[i]; return h5py.File(f'{self.folder}/{part}.h5')['x'][row]",
        """
        path = self.paths[i % 3]
        if path not in self.handles:
            self.handles[path] = h5py.File(path, "r")
        return self.handles[path]["x"][i]
        """,
    ],
)
def test_a_choice_among_files(tmp_path, body):
    paths = [write(tmp_path / f"{part}.h5", part) for part in range(3)]
    places = [(row % 3, row) for row in range(ROWS)]

    def make():
        return dataset_of(body, paths=paths, places=places, folder=str(tmp_path), handles={})

    assert_files_sliced(make)
    dataset = make()
    assert table_for(dataset).is_sliced
    assert not dataset.handles


@pytest.mark.parametrize(
    "body",
    [
        "return self.mapped[i], torch.from_numpy(self.mapped[i, :2].copy())",
        "return np.load(self.path)[i], np.load(self.path, mmap_mode='r')[i] * 2",
        "if self.f is None:\n    self.f = np.memmap(self.path, 'u1', 'r')\nreturn self.f[i] + 0",
    ],
)
def test_mapped_arrays(tmp_path, body):
    np.save(path := tmp_path / "x.npy", sources()["x"])
    assert_files_sliced(partial(dataset_of, body, path=path, f=None, mapped=np.load(path, "r")))


@pytest.mark.parametrize(
    "body",
    [
        "return self.f['ragged'][str(i)][:]",
        "return self.f['x'][:, i % 4]",
        "try: self.f[str(i + 99 * (i == 5))]\nexcept KeyError: return 0\nreturn 1",
        "return isinstance(self.f[str(i) + '/label' * (i == 5)], h5py.Group)",
        "self.calls = len(h5py.File(self.path)) + self.calls; return self.f['x'][i]",
        "with self.f as f:\n    return f['x'][i]",
        """
        if self.transform is None:
            self.transform = h5py.File(self.path if i < 9 else self.other)
        return self.transform['x'][i]
        """,
        """
        if self.transform is None:
            self.transform = h5py.File(self.path)
            return self.f['x'][i] * 2
        return self.f['x'][i]
        """,
    ],
)
def test_what_is_left_to_torch(path, body):
    write(path)
    other = write(path.with_name("other.h5"), 1)

    def make():
        return dataset_of(body, f=h5py.File(path), path=path, other=other)

    assert not table_for(make()).is_sliced
    assert run(easyloader.DataLoader, make()) == run(torch.utils.data.DataLoader, make())


def test_a_file_that_fits_is_decoded_once(path, monkeypatch):
    dataset, decoded = dataset_of(AT_FIRST_USE, f=None, path=write(path)), []
    decode = Cached._decode_rows

    def counting(column, starts, *others):
        decoded.extend(starts.tolist())
        decode(column, starts, *others)

    monkeypatch.setattr(Cached, "_decode_rows", counting)
    for _ in range(3):
        assert len(list(easyloader.DataLoader(dataset, 4, shuffle=True))) == 6
    assert sorted(decoded) == [0, 5, 10, 15, 20]
    pickle.dumps(vars(dataset)["f"])


def test_a_file_that_does_not_fit_stays_within_the_budget(path):
    rows = np.arange(ROWS * 100_000, dtype=np.int32).reshape(ROWS, -1)
    with h5py.File(path, "w") as file:
        file.create_dataset("images", data=rows, chunks=(1, 100_000), compression="lzf")
    table = table_for(dataset_of(AT_FIRST_USE, f=None, path=path), memory_budget=4 << 20)
    np.testing.assert_array_equal(table.take(np.arange(ROWS))[0], rows)
    (cached,) = table.resources[0].ledger.fit.rotating
    assert cached.cache.slots.values.nbytes <= 4 << 20


@pytest.mark.parametrize("body", [AT_FIRST_USE.replace("images", "x"), FOR_EACH_ROW])
def test_a_file_can_be_written_between_epochs(path, body):
    dataset = dataset_of(body, f=None, path=path)
    loader = easyloader.DataLoader(dataset, 4)
    for shift in range(3):
        write(path, shift)
        batches = [batch[-1] if body is FOR_EACH_ROW else batch for batch in loader]
        np.testing.assert_array_equal(torch.cat(batches), sources()["x"] + shift)


@pytest.mark.parametrize(
    "body",
    [
        "return self.f['checked'][i], self.f['x'][i], self.x[i] / 2",
        "return [self.f[key][i] for key in 'xy']",
        "def read(key): return self.f[key][i]\nreturn read('x'), (lambda: self.x[i])()",
        "return (self.f['rows'][self.names[i]][:] / 2).mean()",
        "try: return self.missing\nexcept AttributeError: return self.x[i]",
        "return self.transform(self.t[i])",
    ],
)
def test_a_dropped_dataset_is_freed_and_its_file_closed_without_the_collector(path, body):
    dataset = dataset_of(body, f=h5py.File(write(path)), transform=torch.nn.ReLU())
    references = weakref.ref(dataset), weakref.ref(dataset.x)
    gc.disable()
    try:
        next(iter(easyloader.DataLoader(dataset, 4)))
        del dataset
        assert [reference() for reference in references] == [None, None]
        write(path)
    finally:
        gc.enable()


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_is_edited_or_closed_in_mid_epoch(path, mode):
    def between(dataset, batches):
        if batches == 2 and mode == "r+":
            dataset.x[...] = 7
        if batches == 4:
            dataset.x.file.close()

    def outcome(loader_class):
        dataset = dataset_of("return self.x[i]", x=h5py.File(write(path), mode)["x"])
        return run(loader_class, dataset, between)

    assert outcome(easyloader.DataLoader) == outcome(torch.utils.data.DataLoader)


def test_an_edited_lookup_into_a_compressed_file(opened):
    def between(dataset, batches):
        dataset.order[:] = np.roll(dataset.order, 1)

    make = partial(dataset_of, "return self.f['images'][self.order[i]]", f=opened)
    assert_like_torch(make, between=between)
