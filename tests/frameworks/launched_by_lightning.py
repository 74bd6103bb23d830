"""A script that Lightning starts again for each further rank. Each saves what it was given."""

import json
import os
import sys
from pathlib import Path

import lightning as L
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import easyloader

FOLDER, RANKS, BATCH_SIZE = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
CHECKPOINT = FOLDER / "step=8.ckpt"

# Rank 0 runs this before it can know that there are other ranks.
sample = easyloader.ArrayDataset(np.arange(300), sample_fraction=0.5)
train, validation = sample.split([120, 30])


class Recorder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.epochs = torch.nn.Parameter(torch.ones(1)), {}

    def train_dataloader(self):
        assert "easyloader.loader" not in sys.modules  # Lightning has not seen the class.
        return easyloader.DataLoader(train, BATCH_SIZE, True)

    def training_step(self, batch, _):
        self.epochs.setdefault(self.current_epoch, []).extend(batch.tolist())
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


module, resumes = Recorder(), RANKS != 2
saver = ModelCheckpoint(FOLDER, "{step}", every_n_train_steps=0 if resumes else 8, save_top_k=-1)
trainer = L.Trainer(
    accelerator="cpu", devices=RANKS, strategy="ddp", max_epochs=3, logger=False,
    callbacks=[saver], enable_progress_bar=False, enable_model_summary=False,
)  # fmt: skip
trainer.fit(module, ckpt_path=CHECKPOINT if resumes else None)
seen = {"epochs": module.epochs, "train": train.index.tolist()}
(FOLDER / f"{trainer.global_rank}-of-{RANKS}.json").write_text(json.dumps(seen))
trainer.strategy.barrier()
os._exit(0)  # Gloo's threads can abort a process whose interpreter shuts down under them.
