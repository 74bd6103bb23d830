"""A Lightning module. With more devices in the Trainer, the same loaders shard themselves."""

import lightning as L
import torch
from sklearn.datasets import load_digits

from easyloader import DataLoader, DFDataset


class Digits(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 10)
        digits = load_digits(as_frame=True)
        dataset = DFDataset(digits.frame, [digits.feature_names, "target"], dtype=["float32", None])
        self.train_rows, self.test_rows = dataset.split([0.8, 0.2], stratify="target")

    def train_dataloader(self):
        return DataLoader(self.train_rows, batch_size=64, shuffle=True, shuffle_seed=0)

    def val_dataloader(self):
        return DataLoader(self.test_rows, batch_size=64)

    def training_step(self, batch):
        x, y = batch
        return torch.nn.functional.cross_entropy(self.layer(x / 16), y)

    def validation_step(self, batch):
        x, y = batch
        self.log("accuracy", (self.layer(x / 16).argmax(1) == y).float().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


if __name__ == "__main__":
    trainer = L.Trainer(max_epochs=10, logger=False, enable_checkpointing=False)
    trainer.fit(Digits())
    print(f"accuracy {trainer.callback_metrics['accuracy']:.1%}")
