"""Methods that are sliced, methods that are not, and rows that are unlike the first."""

from functools import partial

import numpy as np
import pytest
import torch

from easyloader.vectorize import rules
from tests.vectorize.methods import (
    ROWS,
    assert_like_torch,
    assert_sliced,
    dataset_of,
    table_for,
)

READS = """
return self.x[i], self.y[i]
return self.t[i], self.labels[i], self.flags[i], i
return self.images[i, 1:, ..., ::2], self.t[i, :, 0], self.x[i, -1], self.x[i, None]
return self.x.T[:, i], self.t.permute(1, 2, 0)[..., i], self.x[:, 2][i]
return self.x[i, self.y[i]], self.t[i][self.labels[i]], self.x[-1 - i]
return self.images[i, :, [1, 0]], self.t[i, [0, 3], [1, 1]], self.x[i][self.mean > 0]
return self.x[self.order[i]], self.t[self.ints[i] % 7], np.eye(3)[self.y[i]]
return self.x[self.small[i]], self.t[self.labels[i].repeat(2)]
return self.stream[i : i + 5].astype(np.int64), self.stream[i * 4 : (i + 1) * 4 : 2].astype("i4")
start = self.order[i]; x = self.stream[start : start + 9].astype(int); return x[:-1], x[1:]
return self.t[i // 8 : i // 8 + 3, 1], self.t[i, :, i % 2 : i % 2 + 2]
x = self.x[i] * 2; return x[self.y[i]], x[self.y[i] : self.y[i] + 2]
end = min(i + 3, 99); return self.stream[i:end].astype(int)
return self.ints[i], self.floats[i], self.tokens[i]
return torch.tensor(self.tokens[i]), torch.tensor(self.grids[i]), np.array(self.grids[i])
return self.arrays[i], self.tensors[i], self.arrays[i].T, self.tensors[i][1:]
return self.ragged[i][:5], self.ragged[self.order[i]][i % 2 : i % 2 + 3]
x, label = self.pairs[i]; return x * 2, label
return self.pairs[i], self.dicts[i]
return {key: torch.tensor(value) for key, value in self.dicts[i].items()}
record = self.records[i]; return record.value, record[1]
return self.names[i], {"word": self.words[i], "id": f"{i:03d}-{self.y[i]}"}
return self.codes[self.names[i]], self.codes.get(self.names[i], -1), int(self.names[i][3:])
return {key: torch.tensor(value[i]) for key, value in self.columns.items()}
return self.df.iloc[i].values, self.df.iloc[i, :2].to_numpy(), self.df.iloc[i, 2]
return self.df["a"][i], self.df.k.iloc[i], self.df.loc[i, "b"], self.df.at[i, "k"]
row = self.df.iloc[i]; return row["k"], row.a, row[["c", "a"]].values, row.iloc[-1]
return self.df[["c", "k"]].values[i], self.df["b"].values[i], self.df.to_numpy()[i, 1:]
return self.df[["b", "k"]].iloc[i].values, self.df.loc[i, "a":"k"].values.astype("f4")
return self.df.iloc[i // 2 : i // 2 + 3].values, self.df["a"].iloc[i // 2 : i // 2 + 3].values
return self.df.iloc[i // 2 : i // 2 + 3][["k", "b"]].to_numpy(np.float32)
return self.df.iloc[i].to_dict(), torch.tensor(self.df.iloc[i].tolist())
row = self.mixed.iloc[i]; return row["name"], row["k"], row.a, row["kind"]
return self.mixed.loc[i, "a"], self.mixed["name"][i], self.mixed.loc[i].to_dict()
return self.mixed.iloc[i, :4].values.astype(np.float32), self.mixed["kind"].iloc[i]
return np.array(self.mixed.iloc[i][["k", "a"]], dtype=float), self.df.iloc[i].astype("f4").values
return self.df.iloc[i].drop("k").values, self.df.drop(columns=["k", "b"]).iloc[i].values
row = self.dicts[i].copy(); row["ids"] = torch.tensor(row["ids"]); return row
return self.x[[i, (i + 1) % 22]], self.t[[i]], self.names.index(self.names[i])
a, b, k, c = self.df.iloc[i]; return a + b, int(k)
"""
STEPS = """
return torch.tensor(self.floats[i]), torch.tensor(self.ints[i]), torch.tensor(self.wide[i, 0])
return torch.FloatTensor(self.wide[i]), torch.Tensor([self.y[i]]), torch.LongTensor(self.tokens[i])
return torch.from_numpy(self.wide[i]).long(), torch.as_tensor(self.x[i]).half()
return self.t[i].double().numpy(), self.t[i].to("cpu", torch.int8), self.t[i].clone().detach()
return int(self.wide[i, 0]), float(self.y[i]), self.labels[i].item(), bool(self.y[i])
return np.float32(self.ints[i]), np.array(self.y[i]), np.array([self.x[i, 0], i, 0.5])
return self.y[i].reshape(1), self.wide[i, 0].flatten(), np.expand_dims(self.ints[i], 0)
return self.x[i].tolist(), self.x[i].copy(), np.ascontiguousarray(self.y[i])
return self.images[i].transpose(2, 0, 1), self.images[i].reshape(-1), self.x[i][::-1].copy()
return self.t[i].view(2, 8).T, self.t[i].unsqueeze(0).expand(2, 4, 4), self.t[i].roll(1)
a, b = self.t[i].chunk(2); return b, a.flip(0), np.tile(self.x[i], 2)
return torch.cat([self.t[i], self.t[i][:1].double(), torch.ones(1, 4)])
return np.stack([self.x[i]] * 2, 1)
return np.concatenate([self.x[i], [self.y[i], 1]]), torch.stack([self.t[i][k] for k in (2, 0)], -1)
return self.images[i] / 255, torch.from_numpy(self.images[i]) / 255, self.images[i] * 2
return (self.x[i] - self.mean) / self.scale, self.t[i].sub(0.1).div(0.3), 3 / self.t[i]
return torch.div(3, self.t[i]), torch.div(self.floats[i], self.t[i]), self.mean / self.t[i]
return np.stack(np.split(self.x[i], 2)), np.split(self.x[i], 2)[i % 2]
x = self.x[i].copy(); x -= x[:1]; return x, self.t[i].unfold(1, 2, 1), np.broadcast_to(i, 2) + 0
return self.x[i] * self.wide[i, 0], self.t[i] * self.weights[i], self.x[i] * self.floats[i]
return self.t[i] * torch.from_numpy(self.x[i]), self.t[i] - self.mean, 1 - self.t[i]
return self.small[i] // 3, self.small[i] % -4, self.wide[i] % 0.7, -self.labels[i] // 2
return i * 3 - 1, i / 7, i % 2 == 0, self.ints[i] * self.ints[i], 2**i
return self.x[i] > 0.1, (self.t[i] <= 0.1).float(), (self.y[i] != 1) & ~self.flags[i]
x = self.images[i].astype("f4"); x /= 255; x -= self.wide[i, 0]; return x
return self.t[i].clone().mul_(2).add_(self.weights[i]), abs(self.x[i]), self.t[i].abs()
y = np.zeros(3); y[self.y[i]] = 1; z = torch.ones(3, 2); z[self.labels[i]] = i; return y, z
x = np.zeros((2, 4), "f4"); x[0] = self.wide[i]; x[1, ::2] = [i, 2]; x += 1; return x
ids = torch.tensor(self.tokens[i]); y = ids.clone(); y[:1] = -1; y[ids > 500] = -100; return ids, y
return np.clip(self.x[i], -1, 0.5), self.t[i].clamp(min=0), self.small[i].clip(0, 2.5)
return np.where(self.x[i] > 0, 1, self.wide[i]), torch.where(self.labels[i] > 0, self.t[i], 0.1)
return np.nan_to_num(self.x[i], nan=1), np.sqrt(self.images[i]), np.floor(self.floats[i])
return torch.from_numpy(self.wide[i]).type(torch.FloatTensor) * math.log(2)
return F.one_hot(self.labels[i], 3).float(), torch.zeros_like(self.t[i]), 0, "train"
"""
AROUND = """
return {"x": self.x[i], "inner": [self.y[i], (self.names[i], 1.5)]}
i = i.tolist() if torch.is_tensor(i) else i; return self.x[i]
x = self.x[i]; return self.transform(x) if self.transform else x
x = self.t[i]; assert x.shape == (4, 4) and x.dim() == len(x.size()); return x.view(x.size(0) * 4)
assert 0 <= i < len(self); assert self.y[i] >= 0; return self.y[i]
out = {}; out.update(x=self.x[i]); out["y"] = self.y[i]; return {**out, "z": out.pop("y")}
first, *rest = self.tokens[i]; rest += [first]; return torch.tensor(rest + [0] * 2)
return tuple(one[i] for one in (self.x, self.y)), list(map(lambda one: one[i], [self.t]))
return dict(zip("ab", self.pairs[i])), [n * one for n, one in enumerate(self.x[i], 1)]
x = self.x[i] if self.transform == None and self != None else 0; return x - [1, 2, 3, 4.5]
return [self.x[i] for key in ("row1", "other") if key in self.codes.keys()]
return self.x[i] if i < 9 else -self.x[i - 9]
part, row = divmod(i, 11); return [self.x, self.x * 2][part][row]
return getattr(self, "missing", self.x)[i], hasattr(self, "x"), isinstance(self.y[i], np.integer)
"""
#: Each with some of the words that explain it.
DECLINED = {
    "self.calls += 1; return self.x[i]": "outlasts the call",
    "self.log.append(i); return self.x[i]": "outlasts the call",
    "self.codes[i] = 1; return self.x[i]": "outlasts the call",
    "self.last = 1; return self.x[i]": "outlasts the call",
    "print(end=''); return self.x[i]": "calls print",
    "x = self.x[i]; x /= 2; return x": "dataset's own",
    "return torch.from_numpy(self.x[i]).float().mul_(2)": "dataset's own",
    "x = self.arrays[i]; x += 1; return x": "dataset's own",
    "self.mean += 1; return self.x[i]": "dataset's own",
    "x = self.x[i]; x[0] += 1; return x": "writes into an array",
    "x = self.t[i]; x[0] = 1; return x": "writes into an array",
    "x = np.nan_to_num(self.x[i], copy=False); return x": "further options",
    "self.df.drop(columns='c', inplace=True, errors='ignore'); return i": "in place",
    "return 0 if self.df.iloc[i].empty else 1": "attribute empty",
    "x = self.x[i].copy(); y = x[:2]; x[0] = 1; return y": "under another name",
    "x = self.x[i] * 2; y = x[1:]; x += 1; return y": "under another name",
    "x = self.t[i].clone(); x -= x[:, :1]; return x": "view of itself",
    "x = self.t[i].clone().unfold(1, 2, 1); x += 1; return x": "overlap itself",
    "x = self.t[i].clone().expand(2, 4, 4); x[0] = 1; return x": "overlap itself",
    "return np.less(self.labels[i][None] + 2**24, 16777217.5)": "function of NumPy's",
    "return np.add(self.x[i], 1, out=self.mean).copy()": "writes a result",
    "return np.add(self.mean, 1, self.mean) + self.x[i]": "further options",
    "return np.concatenate([self.x[i]], 0, self.mean).copy()": "is an array",
    "return self.x[i] + np.random.rand()": "sample_transform",
    "return self.t[i] + torch.randn(4)": "torch.randn, which is random",
    "return self.x[i] if self.y[i] else -self.x[i]": "branches on a row's value",
    "return self.x[i] - self.x[i].mean()": "ndarray.mean",
    "return np.exp(self.x[i])": "exp",
    "return self.x[i] ** 1.5": "function of single values",
    "return torch.Tensor(self.ints[i] % 1)": "size",
    "return self.t[i].view(torch.int32)": "option",
    "return self.t[i].T.numpy().ravel('K')": "option",
    "return self.t[i] % 0.3": "torch rounds",
    "return torch.tensor(self.wide[i]).half()": "float16",
    "return list(self.stream[i : i + 70].astype(int))": "one by one",
    "if i in self.codes: return 0\nreturn self.codes.setdefault(i, 0)": "outlasts the call",
    "return self.t[i].half() * 0.1": "float16",
    "return self.x[i][self.x[i] > 0]": "depends on the row",
    "return self.ragged[i]": "differs from the first",
    "return self.x[: i + 1]": "length depends on the row",
    "return self.x[i][::-1]": "raised",
    "return self.x[i], None": "NoneType",
    "return self.x[i], {}": "empty dict",
    "return self.df.iloc[i]": "Series",
    "return self.records[i]": "Record",
    "return self.x[i + 99]": "IndexError",
    "return self.t[i].requires_grad_()": "requires_grad_",
    "return [self.x[i] for _ in range(2000)][0]": "more than 1024 items",
    "return [0 for _ in range(900) for _ in range(900) if False] or self.x[i]": "operations",
    "f = lambda n: f(n - 1) if n else self.x[i]; return f(40)": "nest more than",
    "while self.calls: pass\nreturn self.x[i]": "While",
}


def lines(text):
    return text.strip().splitlines()


@pytest.mark.parametrize("body", lines(READS) + lines(STEPS) + lines(AROUND))
def test_a_method_is_sliced_with_torchs_bits(body):
    assert_sliced(partial(dataset_of, body))


@pytest.mark.parametrize("body", lines(READS) + lines(STEPS) + lines(AROUND))
def test_a_collate_fn_gets_the_very_samples(body):
    assert_like_torch(partial(dataset_of, body), collate_fn=list, epochs=1)


def test_samples_for_a_collate_fn_are_still_read_by_the_batch():
    body = "return self.x[i], self.y[i], self.labels[i], {'i': i, 'a': np.array(i / 2)}, 'text'"
    assert_sliced(partial(dataset_of, body), collate_fn=list)


@pytest.mark.parametrize(("body", "words"), DECLINED.items())
def test_a_method_is_left_to_torch_and_the_reason_is_given(body, words):
    table = table_for(dataset_of(body))
    assert not table.is_sliced
    assert words in table.obstacle
    assert_like_torch(partial(dataset_of, body))


ODD_ROWS = [
    ("return self.ints[i]", "ints", 2.5),
    ("return self.ints[i]", "ints", 2**70),
    ("return self.ints[i] * 2**20 // 2**21", "ints", 2**50),
    ("return 7 // (self.ints[i] + 9)", "ints", -9),
    ("return self.x[self.ints[i] % 99 // 9 + self.ints[i] // 99]", "ints", 9900),
    ("self.x[self.ints[i] // 99]; return i", "ints", 9900),
    ("return self.images[i] + self.ints[i] % 1000 // 999", "ints", 998),
    ("return self.images[i] + abs(self.ints[i])", "ints", 300),
    ("return int(self.floats[i])", "floats", float("nan")),
    ("return torch.tensor(self.floats[i])", "floats", 1e300),
    ("return torch.tensor(self.tokens[i])", "tokens", [1, 2, 3]),
    ("return torch.tensor(self.tokens[i])", "tokens", [1, 2, 3, 4.5]),
    ("return torch.tensor(self.tokens[i])", "tokens", [1, 2, 3, 2**40]),
    ("return self.tokens[i]", "tokens", [1, 2, 3, 4, 5]),
    ("return self.arrays[i]", "arrays", np.ones((2, 4))),
    ("return self.arrays[i].astype(int)", "arrays", np.full((4, 2), 2**60 + 1)),
    ("return self.tensors[i]", "tensors", torch.ones(4, dtype=torch.float64)),
    ("return self.tensors[i]", "tensors", torch.ones(4, requires_grad=True)),
    ("return self.dicts[i]", "dicts", {"score": 1.0}),
    ("return self.codes[self.names[i]]", "names", "unknown"),
    ("return self.codes.get(self.names[i], -1)", "names", "unknown"),
    ("return 0 if self.names[i] is None else 1", "names", None),
    ("assert self.y[i] < 9; return self.x[i]", "y", 9),
    ("if self.y[i] > 8: raise KeyError(i)\nreturn self.x[i]", "y", 9),
    ("try: return self.x[self.y[i]]\nexcept IndexError: return self.mean", "y", 99),
    ("return self.x[self.y[i] : self.y[i] + 2]", "y", -1),
    ("return self.df.loc[self.y[i], 'a']", "y", -1),
    ("return self.t[i].clamp(min=0)", "t", -0.0),
    ("x = np.zeros(3); x[self.y[i]] = 1; return x", "y", 3),
    ("return F.one_hot(self.labels[i], 3)", "labels", 3),
]


@pytest.mark.parametrize(("body", "name", "value"), ODD_ROWS)
@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_batch_with_an_odd_row_is_the_methods_own(body, name, value, batch_size):
    def make():
        dataset = dataset_of(body)
        getattr(dataset, name)[5] = value
        return dataset

    assert table_for(make()).is_sliced
    assert_like_torch(make, batch_size=batch_size)


@pytest.mark.parametrize("operator", ["/", "//", "%"])
def test_python_refuses_to_divide_even_nan_by_zero(operator):
    def make():
        dataset = dataset_of(f"return self.floats[i] {operator} self.by[i]", by=[2.0] * ROWS)
        dataset.floats[5], dataset.by[5] = float("nan"), 0.0
        return dataset

    assert table_for(make()).is_sliced
    assert assert_like_torch(make)[-1][0] is ZeroDivisionError


def test_a_split_row_is_not_taken_for_a_constant():
    rare = np.zeros((ROWS, 4))
    rare[5] = 1  # The rows that are compared with the method are all alike.
    assert_sliced(partial(dataset_of, "return np.stack(np.split(self.rare[i], 2))", rare=rare))


@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_last_windows_may_be_cut_short(batch_size):
    make = partial(dataset_of, "return self.x[i : i + 3]")
    assert table_for(make()).is_sliced
    assert_like_torch(make, batch_size=batch_size, shuffle=False)


def test_rows_too_large_for_one_thread():
    rows = np.random.default_rng(0).integers(0, 256, (ROWS, 300, 300, 3), np.uint8)
    body = "return torch.from_numpy(self.big[i]).permute(2, 0, 1) / 255, self.held[i]"
    assert_sliced(partial(dataset_of, body, big=rows, held=list(torch.tensor(rows))), epochs=1)


def test_every_name_in_the_table_exists():
    for rule, line in rules._TABLE:
        owner, names = line.split(": ")
        if owner in ("numpy", "torch", "Tensor"):
            module = {"numpy": np, "torch": torch, "Tensor": torch.Tensor}[owner]
            assert all(rules.rule_for(getattr(module, name)) is rule for name in names.split())
