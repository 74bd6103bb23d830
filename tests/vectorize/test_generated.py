"""Generated methods, allowed and not, under torch's loader and under ours."""

import os
import random
from functools import partial

import pytest

from tests.vectorize.methods import assert_like_torch, dataset_of, table_for

INDICES = ["i"] * 6 + [
    "self.order[i]",
    "i // 2",
    "-i",
    "self.ints[i] % 22",
    "self.labels[i]",
    "i + 1",
]
READS = """
self.x[@]; self.y[@]; self.wide[@]; self.small[@]; self.flags[@]; self.images[@]; self.t[@]
self.weights[@]; self.labels[@]; self.ints[@]; self.floats[@]; self.tokens[@]; self.grids[@]
self.arrays[@]; self.tensors[@]; self.ragged[@]; self.pairs[@][0]; self.dicts[@]["score"]; @
self.x[@, 1]; self.t[@, :, 1:3]; self.images[@, ..., [2, 0]]; self.wide.T[:, @]; self.t[@][2]
self.stream[@ : @ + 4]; self.t[i // 2 : i // 2 + 4, 0]; self.x[@ : @ + 2]; self.mean; self.scale
self.df.iloc[@].values; self.df.iloc[@, 2]; self.df.loc[@, "a"]; self.df["k"][@]; self.df.iloc[@]
self.mixed.iloc[@, :3].values; self.mixed.loc[@].k; self.mixed.iloc[@]["a"]; self.mixed.kind[@]
self.df[["k", "a"]].values[@]; self.df.iloc[@].tolist(); self.columns["ids"][@]; self.names[@]
"""
STEPS = """
torch.tensor(#); torch.as_tensor(#); torch.from_numpy(#); torch.tensor(#, dtype=torch.TYPE)
torch.FloatTensor([#]); torch.LongTensor([#]); torch.tensor([#, $]); np.array(#); np.asarray(#)
np.array(#, dtype=np.TYPE); np.array([#, $]); #.astype(np.TYPE); np.float32(#); #.to(torch.TYPE)
#.float(); #.long(); #.double(); #.numpy(); #.item(); #.tolist(); int(#); float(#); bool(#)
#.copy(); #.clone(); #.contiguous(); #.reshape(-1); #.reshape(2, -1); #.view(-1); #.T; #.flatten()
#.unsqueeze(-1); #.squeeze(); #.transpose(1, 0); np.expand_dims(#, 0); #[0]; #[-1]; #[1:]; #[None]
#[::-1]; #[..., ::2]; #[[1, 0]]; #[i % 2]; #[i % 2 : i % 2 + 2]; np.roll(#, 1); #.flip(0)
np.concatenate([#, $]); np.stack([#, $], -1); np.hstack([#, $]); torch.cat([#, $])
torch.stack([#, $]); (-#); abs(#); (~#); #.div(NUMBER); #.mul($); #.sub_(NUMBER); max(#, $)
np.where(# > 1, $, NUMBER); torch.where(# > 0, NUMBER, $); #.clip(0, NUMBER); #.clamp(max=NUMBER)
np.nan_to_num(#); np.sqrt(#); np.floor(#); np.square(#); np.zeros_like(#); torch.ones_like(#)
(# OP NUMBER); (# OP NUMBER); (NUMBER OP #); (# OP $); (# OP $); (# OP $); (# OP $); len(#)
"""
FORBIDDEN = """
#.sum(); np.exp(#); (# + random.random()); (# * torch.rand(1)); (# + np.random.rand())
(# if self.y[i] else $); (# if i % 3 else $); (self.log.append(i) or #); (# ** 2)
"""
STATEMENTS = """
# += NUMBER; # *= $; # /= NUMBER; # -= $; #[0] = NUMBER; #[1:] = $; #[i % 2] = self.wide[i, 0]
#[# > 0] = NUMBER; #[0] += 1; self.calls += 1; assert # < 90
"""
WORDS = {
    "TYPE": ["float32", "float64", "float16", "int64", "int32", "int8", "uint8"],
    "NUMBER": [
        "2",
        "-3",
        "255",
        "300",
        "0.1",
        "1e-3",
        "0",
        "True",
        "np.float32(0.3)",
        "np.int64(7)",
    ],
    "OP": ["+", "-", "*", "/", "/", "//", "%", "<", ">=", "==", "&"],
    "@": INDICES,
}
#: Set this higher to search for longer.
METHODS = int(os.environ.get("EASYLOADER_METHODS", 50))


def listed(text):
    return [one for line in text.strip().splitlines() for one in line.split("; ")]


def filled(rng, template, names):
    for word, choices in WORDS.items():
        template = template.replace(word, rng.choice(choices))
    return template.replace("#", names[-1]).replace("$", rng.choice(names))


def raises(body):
    try:
        dataset_of(body)[0]
    except Exception:
        return True
    return False


def method(rng):
    """Most random lines make no sense, so nearly all that raise for the first row are dropped."""
    names = ["a", "b"]
    lines = [f"{name} = {filled(rng, rng.choice(listed(READS)), names)}" for name in names]
    wanted = len(lines) + rng.randint(1, 5)
    for _ in range(30):
        kind, name = rng.random(), f"v{len(lines)}"
        if kind < 0.08:
            line = filled(rng, rng.choice(listed(STATEMENTS)), rng.sample(names, len(names)))
        else:
            template = rng.choice(listed(FORBIDDEN if kind < 0.11 else STEPS))
            line = f"{name} = {filled(rng, template, names)}"
        if rng.random() < 0.005 or not raises("\n".join([*lines, line])):
            lines.append(line)
            if line.startswith(f"{name} ="):
                names.append(name)
        if len(lines) == wanted:
            break
    result = rng.choice(["#", "#, $", "[#, $]", "{'x': #, 'y': ($, i)}"])
    return "\n".join([*lines, f"return {filled(rng, result, names)}"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(6))
def test_whole_runs_are_torchs(seed):
    rng, sliced = random.Random(seed), 0
    for _ in range(METHODS):
        body = method(rng)
        options = rng.choice([{}, {}, {"batch_size": 1}, {"collate_fn": list}])
        print(f"{body}\n# with {options}\n")  # The last of these is the one that failed.
        assert_like_torch(partial(dataset_of, body), epochs=1, **options)
        table = table_for(dataset_of(body))
        assert "came out differently" not in table.obstacle  # The rules must not need the backstop.
        sliced += table.is_sliced
    assert METHODS / 4 < sliced < METHODS
