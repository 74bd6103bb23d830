"""Text in an HDF5 file, tokenised by the batch in two worker processes."""

import tempfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import torch

from easyloader import H5DataLoader

VOCABULARY = 4096


def tokenise(batch):
    """Any tokeniser that takes a list of strings fits here."""
    texts, labels = batch
    rows = [
        [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in text.split()]
        for text in texts
    ]
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True), labels


def write_reviews(path):
    rng = np.random.default_rng(0)
    verdicts = [["dull", "clichéd", "tiring"], ["gripping", "moving", "superb"]]
    labels = rng.integers(0, 2, 4000)
    texts = [f"a {'very ' * rng.integers(4)}{rng.choice(verdicts[label])} film" for label in labels]
    with h5py.File(path, "w") as file:
        file["text"], file["label"] = np.array(texts, h5py.string_dtype()), labels


def main(path):
    write_reviews(path)
    loader = H5DataLoader(
        path, ["text", "label"], batch_size=64, shuffle=True, transform=tokenise, num_workers=2
    )
    model = torch.nn.EmbeddingBag(VOCABULARY, 2, padding_idx=0)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for tokens, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(tokens), labels).backward()
        optimizer.step()
    correct = sum((model(tokens).argmax(1) == labels).sum() for tokens, labels in loader)
    print(f"accuracy {correct / len(loader.dataset):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "reviews.h5")
