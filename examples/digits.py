"""Train on handwritten digits from arrays, from a DataFrame and from an HDF5 file."""

import tempfile
import timeit
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits

from easyloader import ArrayDataset, DataLoader, DFDataset, H5Dataset


def train_and_test(dataset, labels):
    train, test = dataset.split([0.8, 0.2], stratify=labels)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    loader = DataLoader(train, batch_size=64, shuffle=True)
    for _ in range(20):
        for pixels, digits in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(pixels), digits).backward()
            optimizer.step()
    pixels, digits = map(torch.from_numpy, test[:])
    return (model(pixels).argmax(1) == digits).float().mean()


class PerItem(torch.utils.data.Dataset):
    """What one writes for torch's loader."""

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return self.x[row], self.y[row]


def epoch_seconds(loader_class, dataset):
    loader = loader_class(dataset, batch_size=64, shuffle=True)
    return min(timeit.repeat(lambda: list(loader), number=1, repeat=10))


def main(folder):
    digits = load_digits()
    x, y = (digits.data / 16).astype(np.float32), digits.target
    frame = pd.DataFrame(x, columns=digits.feature_names).assign(digit=y)
    with h5py.File(folder / "digits.h5", "w") as file:
        file["x"], file["y"] = x, y

    tensors = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    with h5py.File(folder / "digits.h5") as file, H5Dataset(file, ["x", "y"]) as stored:
        backends = {
            "arrays": (ArrayDataset([x, y]), tensors),
            "DataFrame": (DFDataset(frame, [digits.feature_names, "digit"]), tensors),
            "HDF5": (stored, PerItem(file["x"], file["y"])),
        }
        for name, (ours, usual) in backends.items():
            accuracy = train_and_test(ours, y)
            speed_up = epoch_seconds(torch.utils.data.DataLoader, usual) / epoch_seconds(
                DataLoader, ours
            )
            print(f"{name:10} accuracy {accuracy:.1%}, {speed_up:.0f}x torch's DataLoader")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
