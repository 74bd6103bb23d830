"""The code around a method: helpers, inheritance, mappings, and source that cannot be trusted."""

import importlib.util
import re
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

import easyloader
from tests.support import ROOT
from tests.vectorize.methods import (
    ROWS,
    assert_like_torch,
    assert_sliced,
    dataset_of,
    define,
    run,
    sources,
    table_for,
)

HELPERS = """
import dataclasses, enum, functools
OFFSET = 3
calls = []

def scaled(x, by=2, *, plus=0):
    return x * by + plus + OFFSET

def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

def counted(function):
    @functools.wraps(function)
    def wrapper(*args):
        calls.append(1)
        return function(*args)
    return wrapper

class Shift:
    __slots__ = ("by",)
    def __init__(self, by):
        self.by = by
    def __call__(self, x):
        return x + self.amount
    @property
    def amount(self):
        return self.by
    @staticmethod
    def twice(x):
        return x + x
    @classmethod
    def thrice(cls, x):
        return cls.twice(x) + x

class Standard(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.ones(4))
    def forward(self, x):
        return x - self.mean

class Split(enum.Enum):
    TRAIN, TEST = range(2)

class Noisy(np.ndarray):
    def __getitem__(self, index):
        return np.asarray(self)[index] + np.random.rand()

class Drifting:
    @property
    def noise(self):
        return random.random()
    def __getattr__(self, name):
        return random.random()

@dataclasses.dataclass
class Feature:
    ids: list
    label: int

shift, standard, drifting, hooked = Shift(0.5), Standard(), Drifting(), Standard()
hooked.register_forward_hook(lambda module, inputs, output: output + random.random())
halved, shifts = functools.partial(scaled, by=0.5), [lambda x, by=by: x + by for by in (1, 2)]
logged, plain, cached = counted(scaled), wrapped(scaled), functools.cache(scaled)
noisy = np.zeros((22, 4)).view(Noisy)
features = [Feature([row, 1], row % 2) for row in range(22)]
exec("def hidden(x): return x")
"""


@pytest.mark.parametrize(
    "body",
    [
        "return scaled(self.x[i]), scaled(self.y[i], plus=i), halved(self.t[i]), plain(i, by=4)",
        "return shift(self.x[i]), Shift.twice(self.y[i]), shift.thrice(i), standard(self.t[i])",
        "x = self.x[i]\nfor step in shifts:\n    x = step(x)\nreturn x",
        "def read(name):\n    return getattr(self, name)[i]\nreturn read('x'), read('y')",
        "return self.x[i] if Split.TRAIN == Split.TEST or Split.TEST is None else self.y[i]",
        "feature = features[i]; return torch.tensor(feature.ids), feature.label",
    ],
)
def test_helpers_are_evaluated_too(body):
    assert_sliced(partial(dataset_of, body, prelude=HELPERS))


@pytest.mark.parametrize(
    "result",
    [
        "logged(self.x[i]) + len(calls)",
        "cached(i)",
        "noisy[i]",
        "self.x[i] + drifting.noise",
        "self.x[i] + drifting.anything",
        "hooked(self.t[i])",
        "hidden(self.x[i])",
    ],
)
def test_code_that_is_not_proven_is_left_to_torch(result):
    make = partial(dataset_of, f"return {result}", prelude=HELPERS)
    assert not table_for(make()).is_sliced
    assert_like_torch(make)


CLASSES = """
class Pairs(torch.utils.data.TensorDataset):
    def __getitem__(self, i):
        x, y = super().__getitem__(i)
        return x.flatten(), y, i

class Wrapper:
    def __init__(self, inner):
        self.inner = inner
    def __len__(self):
        return len(self.inner)
    def __getitem__(self, i):
        return (*self.inner[i], i)

class Batched(Wrapper):
    def __getitems__(self, indices):
        return [self[i] for i in sorted(indices)]
"""


def test_a_dataset_may_extend_or_wrap_others():
    classes, data = define(CLASSES), sources()
    tensors = TensorDataset(data["t"], data["labels"])
    assert_sliced(lambda: classes.Pairs(*tensors.tensors))
    for inner in Subset(tensors, [5, 3, 1, 7, 9]), ConcatDataset([tensors, tensors]):
        assert_sliced(partial(classes.Wrapper, inner))
    assert "__getitems__" in table_for(classes.Batched(tensors)).obstacle
    assert_like_torch(partial(classes.Batched, tensors))


def test_a_tokenizers_output():
    from transformers import BatchEncoding

    encoding = BatchEncoding({"input_ids": sources()["tokens"], "mask": [[1, 1, 0]] * ROWS})
    body = """
        item = {key: torch.tensor(value[i]) for key, value in self.encoding.items()}
        return item, self.encoding["mask"][i], torch.tensor(self.encoding.input_ids[i])
    """
    assert_sliced(partial(dataset_of, body, encoding=encoding))


def imported(path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


MODULE = """import numpy as np

class Own:
    x = np.arange(9)

    def __len__(self):
        return 9

    def __getitem__(self, i):
        return np.float32(
            self.x[i] % {}
        )
"""


def test_source_that_was_edited_after_the_import_is_not_trusted(tmp_path, monkeypatch):
    path = tmp_path / "edited.py"
    path.write_text(MODULE.format(91))
    assert_sliced(imported(path, monkeypatch).Own)
    path.write_text(MODULE.format(92))
    module = imported(path, monkeypatch)
    path.write_text(MODULE.format(930))
    assert "is not the code that it runs" in table_for(module.Own()).obstacle


def test_explain_quotes_the_line(tmp_path, monkeypatch):
    path = tmp_path / "augmented.py"
    path.write_text(MODULE.format("np.random.randint(1, 9)"))
    loader = easyloader.DataLoader(imported(path, monkeypatch).Own(), 4)
    assert not loader.is_sliced
    assert f'File "{path}", line 11\n    self.x[i] % np.random.randint(1, 9)' in loader.explain()
    assert "sample_transform" in loader.explain()


def test_explain_names_each_field():
    loader = easyloader.DataLoader(dataset_of("return self.x[i], {'y': self.y[i]}"), 4)
    assert loader.is_sliced
    assert "sample[0]: float32 of shape 4" in loader.explain()
    assert "sample[1]['y']: int64" in loader.explain()


def test_a_patched_library_function_is_not_taken_for_the_real_one(monkeypatch):
    real = torch.tensor
    monkeypatch.setattr(torch, "tensor", lambda x: real(x) + np.random.rand())
    assert_like_torch(partial(dataset_of, "return torch.tensor(self.x[i])"))


def test_classes_as_people_write_them(tmp_path, monkeypatch):
    path = ROOT.parent / "shared" / "idioms.py"
    if not path.exists():
        pytest.skip("the collection of datasets beside the checkout is absent")
    for name, build, _, group in imported(path, monkeypatch).IDIOMS:
        dataset = build(tmp_path)
        assert table_for(dataset).is_sliced == (group == "A"), name
        some = Subset(dataset, range(0, len(dataset), 37))
        ours = run(easyloader.DataLoader, some, batch_size=16)
        assert ours == run(torch.utils.data.DataLoader, some, batch_size=16), name


def test_the_manual_shows_what_explain_says(capsys):
    page = (ROOT / "docs" / "own_datasets.rst").read_text()
    blocks = re.findall(r"code-block:: (\w+)\n\n((?:\n| {4}.*\n)+)", page)
    define("".join(text for language, text in blocks if language == "python"))
    printed = capsys.readouterr().out
    shown = [text for language, text in blocks if language == "text"]
    assert len(shown) == 2
    for line in "".join(shown).splitlines():
        assert line.strip() in printed or line.strip().startswith("File")


def test_a_private_attribute_is_that_of_the_class_whose_method_reads_it():
    source = """
    class _Base:
        def __init__(self):
            self.__x, self._Child__x = np.arange(22), np.zeros(22)
        def __len__(self):
            return 22
        def __getitem__(self, i):
            return self.__x[i]
    class Child(_Base):
        def __getitem__(self, i):
            return super().__getitem__(i), self.__x[i]
    """
    assert_sliced(define(source).Child)
