"""Runs each framework on two ranks and saves what every rank was given. Started by torchrun."""

import json
import os
import sys
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import torch
from accelerate import Accelerator
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint

from easyloader import ArrayDataLoader, DataLoader, DFDataLoader, H5DataLoader

FOLDER, ROWS, GRAIN = Path(sys.argv[1]), 96, 4
OPTIONS = {
    "batch_size": 8,
    "grain_size": GRAIN,
    "dtype": "float32",
    "transform": torch.neg,
    "return_ids": True,
}
LOADERS = {
    "array": lambda **options: ArrayDataLoader(np.arange(ROWS), **OPTIONS | options),
    "frame": lambda **options: DFDataLoader(
        pd.DataFrame({"x": range(ROWS)}), "x", **OPTIONS | options
    ),
    "h5": lambda **options: H5DataLoader(FOLDER / "x.h5", "x", **OPTIONS | options),
    "self-sharding": lambda **options: LOADERS["array"](distributed=True, **options),
}


def rows_in(batch):
    values, ids = batch
    assert values.dtype == torch.float32
    assert (-values).tolist() == ids.tolist()
    return ids.tolist()


class Recorder(L.LightningModule):
    def __init__(self, make=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.make, self.epochs, self.validated = make, {}, []

    def train_dataloader(self):
        return self.make(shuffle=True)

    def predict_dataloader(self):
        return self.make()

    def training_step(self, batch, _):
        self.epochs.setdefault(str(self.current_epoch), []).extend(rows_in(batch))
        return self.weight.sum()

    def validation_step(self, batch, _):
        self.validated += rows_in(batch)

    def predict_step(self, batch, _):
        return rows_in(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class CheckedWriter(BasePredictionWriter):
    def write_on_batch_end(self, trainer, module, prediction, batch_indices, *_):
        assert list(batch_indices) == prediction


def trainer(*callbacks):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(one, ModelCheckpoint) for one in callbacks)
    return L.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, callbacks=list(callbacks),
        enable_checkpointing=saves, **quiet,
    )  # fmt: skip


def epochs(loader):
    return [[row for batch in loader for row in rows_in(batch)] for _ in range(2)]


def main():
    seen = {}
    torch.manual_seed(int(os.environ["RANK"]))
    for name, make in LOADERS.items():
        for hooked in (False, True):
            module, case = Recorder(make), f"{name}, in a hook" if hooked else name
            trainer().fit(module, None if hooked else make(shuffle=True))
            seen[f"shuffled: fit, {case}"] = list(module.epochs.values())
            predictions = trainer(CheckedWriter()).predict(module, None if hooked else make())
            seen[f"in order: predict, {case}"] = [[row for batch in predictions for row in batch]]
        trainer().validate(module, make(), verbose=False)
        seen[f"in order: validate, {name}"] = [module.validated]

    module = Recorder(LOADERS["array"])
    every_step = ModelCheckpoint(FOLDER, "{step}", every_n_train_steps=1, save_top_k=-1)
    every_epoch = ModelCheckpoint(FOLDER, "{epoch}", save_top_k=-1)
    trainer(every_step, every_epoch).fit(module)
    seen["unbroken"] = list(module.epochs.values())
    for name in ("step=2", "step=6", "step=9", "step=12", "epoch=0"):
        module = Recorder(LOADERS["array"])
        trainer().fit(module, ckpt_path=FOLDER / f"{name}.ckpt")
        seen[f"resumed: {name}"] = list(module.epochs.values())

    fabric = L.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    accelerator = Accelerator(cpu=True)
    for name, make in LOADERS.items():
        seen[f"shuffled: Fabric, {name}"] = epochs(fabric.setup_dataloaders(make(shuffle=True)))
        seen[f"shuffled: Accelerate, {name}"] = epochs(accelerator.prepare(make(shuffle=True)))
    seen["shuffled: by itself"] = epochs(LOADERS["self-sharding"](shuffle=True))

    tensors = torch.utils.data.TensorDataset(torch.arange(ROWS - 1))
    for name, loader_class in {"ours": DataLoader, "torch": torch.utils.data.DataLoader}.items():
        torch.manual_seed(0)
        wrappers = (fabric.setup_dataloaders, accelerator.prepare)
        loaders = [wrap(loader_class(tensors, 8, True)) for wrap in wrappers]
        seen[name] = [batch.tolist() for loader in loaders * 2 for (batch,) in loader]
    (FOLDER / f"rank{os.environ['RANK']}.json").write_text(json.dumps(seen))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
    os._exit(0)  # Gloo's threads can abort a process whose interpreter shuts down under them.
