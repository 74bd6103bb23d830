"""From a Parquet file with categories and gaps to predictions that are written back by ID."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from easyloader import DataLoader, DFDataset

NUMBERS = ["age", "income"]
TOWNS = ["Bergen", "Cork", "Graz", "Porto", "Turku"]


def write_customers(path, count=6000):
    rng = np.random.default_rng(0)
    age, income = rng.integers(18, 80, count), rng.normal(50_000, 15_000, count)
    town = rng.integers(len(TOWNS), size=count)
    score = (income - 50_000) / 15_000 - (age - 45) / 18 + np.array([1, -2, 0, -1, -3])[town]
    customers = pd.DataFrame(
        {
            "customer": [f"C{number:05}" for number in rng.permutation(count)],
            "age": age,
            "income": pd.Series(income).mask(rng.random(count) < 0.05),
            "town": pd.Series(np.array(TOWNS)[town]).mask(rng.random(count) < 0.05),
            "plan": np.where(score > 0, "premium", "basic"),
        }
    )
    customers.to_parquet(path)


class Model(torch.nn.Module):
    """It keeps the training set's statistics, so that they are saved with its weights."""

    def __init__(self, stats, towns, plans):
        super().__init__()
        self.register_buffer("mean", torch.tensor(stats.mean, dtype=torch.float32))
        self.register_buffer("std", torch.tensor(stats.std, dtype=torch.float32))
        self.towns = torch.nn.Embedding(towns, 4)
        self.head = torch.nn.Sequential(
            torch.nn.Linear(2 * len(stats.mean) + 4, 32),
            torch.nn.ReLU(),
            torch.nn.Linear(32, plans),
        )

    def forward(self, batch):
        numbers = (batch["numbers"] - self.mean) / self.std
        # A gap becomes the mean, and a flag says that it was one.
        inputs = numbers.nan_to_num(), numbers.isnan(), self.towns(batch["town"])
        return self.head(torch.cat(inputs, dim=1))


def main(folder):
    torch.manual_seed(0)
    write_customers(path := folder / "customers.parquet")
    dataset = DFDataset(
        path,
        {"numbers": NUMBERS, "town": "town", "plan": "plan"},
        ids="customer",
        # None gives missing and unknown towns a code of their own, which the embedding can learn.
        categories={"town": [*TOWNS, None], "plan": True},
        dtype={"numbers": "float32"},
    )
    train, test = dataset.split([0.8, 0.2], stratify="plan")
    towns, plans = dataset.categories["town"], dataset.categories["plan"]

    model = Model(train.stats("numbers"), len(towns), len(plans))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    loader = DataLoader(train, batch_size=128, shuffle=True)
    for _ in range(5):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), batch["plan"]).backward()
            optimizer.step()

    predicted = {}
    with torch.no_grad():
        for batch, ids in DataLoader(test, batch_size=512, return_ids=True):
            predicted.update(zip(ids, plans[model(batch).argmax(1).numpy()], strict=True))

    customers = pd.read_parquet(path)
    customers["predicted"] = customers["customer"].map(predicted)
    customers.to_parquet(folder / "scored.parquet")
    scored = customers.dropna(subset="predicted")
    print(f"accuracy {(scored['predicted'] == scored['plan']).mean():.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
