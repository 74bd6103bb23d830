"""A change to the dataset shows at the next batch, and no batch shares its memory."""

from functools import partial

import numpy as np
import pytest
import torch

import easyloader
from tests.vectorize.methods import (
    assert_like_torch,
    dataset_of,
    define,
    state_of,
    table_for,
)

#: A method, and what is done to its dataset in mid-epoch.
CHANGES = [
    ("return self.x[i]", "ds.x *= 2"),
    ("return self.x[i]", "ds.x = ds.wide"),
    ("return self.x[i]", "ds.x.shape = 22, 2, 2"),
    ("return self.x[i]", "del ds.x"),
    ("return self.x[i]", "type(ds).__getitem__ = lambda self, i: self.y[i]"),
    ("return self.t[i]", "ds.t.share_memory_().mul_(3)"),
    ("return self.t[i]", "ds.t.transpose_(1, 2)"),
    ("return self.t[i]", "ds.t.requires_grad_()"),
    ("return self.t[:, 0][i], self.t.numpy()[i]", "ds.t.data = ds.t + 1"),
    ("return self.x[self.order[i]]", "ds.order.sort()"),
    ("return self.x[i] - self.mean", "ds.mean += 1"),
    ("return self.t[i] - torch.tensor(self.mean)[:, None]", "ds.mean[0] = 7"),
    ("return self.x[i] * self.ints[0] * len(self.log)", "ds.ints[0] = 9; ds.log.append(0)"),
    ("return self.x[i] * self.x[0, 0]", "ds.x[0, 0] = 5"),
    ("return self.x[i] * self.scale", "ds.scale = 3"),
    ("return self.x[i] * self.codes['row1']", "ds.codes['row1'] = 4"),
    ("return self.transform(i) if self.transform else i", "ds.transform = lambda i: -i"),
    ("return self.x[i] * getattr(self, 'factor', 1)", "type(ds).factor = 3"),
    ("return self.x[i] * FACTOR", "type(ds).__getitem__.__globals__['FACTOR'] = 5"),
    ("return self.ints[i], self.names[i]", "ds.ints.reverse(); ds.names.reverse()"),
    ("return torch.tensor(self.tokens[i])", "[row.reverse() for row in ds.tokens]"),
    ("return self.tensors[i]", "[row.zero_() for row in ds.tensors]"),
    ("return {k: np.array(v[i]) for k, v in self.columns.items()}", "ds.columns['y'] = ds.y"),
    ("return self.df.iloc[i].values", "ds.df.loc[:, 'b'] = 0.5"),
    ("return self.df.iloc[i].values", "ds.df['b'] = ds.df['b'] * 2"),
    ("return self.df.iloc[i].values", "ds.df['new'] = 1.0"),
    ("return self.df['k'].values[i]", "ds.df['k'] = ds.df['k'] + 1"),
    ("return self.df.values[i]", "ds.df.iloc[:, 2] = 7"),
    ("return self.df.loc[i, 'a']", "ds.df.index = ds.order"),
    ("return self.df['b'][i]", "ds.df.columns = list('cakb')"),
    ("return self.df.iloc[i, 0]", "ds.df.sort_values('a', inplace=True)"),
    ("return self.mixed['name'].iloc[i]", "ds.mixed.iloc[:, 4] = 'other'"),
    ("return [self.x, self.x + 1][self.y[i] % 2][i]", "ds.y += 1"),
    ("return torch.tensor(self.floats[i])", "torch.set_default_dtype(torch.float64)"),
]


@pytest.mark.parametrize(("body", "change"), CHANGES)
def test_a_change_shows_at_the_next_batch(body, change):
    def make():
        return dataset_of(body, prelude="FACTOR = 2")

    def between(dataset, batches):
        if batches == 2:
            define(change, ds=dataset)
        elif batches == 9:
            torch.set_default_dtype(torch.float32)

    assert table_for(make()).is_sliced
    assert_like_torch(make, between=between)


def test_a_dataset_may_change_at_every_batch():
    def between(dataset, batches):
        dataset.scale = batches

    assert_like_torch(partial(dataset_of, "return self.x[i] * self.scale"), between=between)


@pytest.mark.parametrize("batch_size", [1, 22])
def test_a_batch_has_memory_of_its_own(batch_size):
    body = "x = self.x[i]; return x, x, self.t[i].T, self.arrays[i], self.df.iloc[i, 1], self.mean"
    dataset = dataset_of(body)
    before = state_of(dataset)
    tensors = [one for batch in easyloader.DataLoader(dataset, batch_size) for one in batch]
    for number, tensor in enumerate(tensors):
        tensor.fill_(number)
    assert all(np.all(tensor.numpy() == number) for number, tensor in enumerate(tensors))
    assert state_of(dataset) == before
