import os

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from easyloader import ArrayDataLoader, ArrayDataset, DataLoader

pytestmark = pytest.mark.filterwarnings("ignore")  # The frameworks' own advice and deprecations.

X = np.random.default_rng(0).normal(size=(256, 4)).astype("f4")
Y = (X[:, 0] > 0).astype("i8")
QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


class Recorder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch, _):
        self.seen.append(batch.tolist())
        return self.weight.sum()

    def predict_dataloader(self):
        self.loader = ArrayDataLoader(np.arange(99), batch_size=8, sample_fraction=0.3)
        return self.loader

    def predict_step(self, batch, _):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "transform": torch.neg}])
@pytest.mark.parametrize("limit", [None, 3])
def test_lightning_resumes_from_every_checkpoint(tmp_path, options, limit):
    def fit(callbacks=None, **resume):
        module = Recorder()
        loader = ArrayDataLoader(
            np.arange(15), batch_size=4, shuffle=True, shuffle_seed=0, **options
        )
        limits = {
            "max_epochs": 3,
            "limit_train_batches": limit,
            "enable_checkpointing": bool(callbacks),
        }
        L.Trainer(callbacks=callbacks, **limits, **QUIET).fit(module, loader, **resume)
        return module.seen

    unbroken = fit([ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1),
                    ModelCheckpoint(tmp_path, "end-{step}", save_top_k=-1)])  # fmt: skip
    for checkpoint in tmp_path.glob("*.ckpt"):
        steps = int(checkpoint.stem.split("=")[1])
        assert fit(ckpt_path=checkpoint) == unbroken[steps:], checkpoint.name


def test_lightning_predicts_on_the_sample_that_the_hook_drew():
    module = Recorder()
    predictions = L.Trainer(enable_checkpointing=False, **QUIET).predict(module)
    assert torch.cat(predictions).tolist() == module.loader.dataset.ids.tolist()


def test_fabric_counts_on_from_a_resumed_epoch():
    def make():
        return ArrayDataLoader(np.arange(20), batch_size=4, shuffle=True, shuffle_seed=0)

    original, resumed = make(), make()
    original.set_epoch(3)
    batches = iter(original)
    next(batches)
    resumed.load_state_dict(original.state_dict())
    wrapped = L.Fabric(accelerator="cpu").setup_dataloaders(resumed)
    assert torch.cat([*wrapped, *wrapped]).tolist() == torch.cat([*batches, *original]).tolist()


def test_hugging_faces_trainer_learns_from_a_dataset(tmp_path):
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels=None):
            logits = super().forward(x)
            return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}

    dataset = ArrayDataset({"x": X, "labels": Y})
    arguments = TrainingArguments(
        tmp_path,
        learning_rate=0.1,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = Trainer(Model(4, 2), arguments, train_dataset=dataset)
    trainer.train()
    assert (trainer.predict(dataset).predictions.argmax(1) == Y).mean() > 0.9


def test_keras_learns_from_a_loader(tmp_path):
    os.environ.update(KERAS_BACKEND="torch", KERAS_HOME=str(tmp_path))
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    history = model.fit(DataLoader(ArrayDataset([X, Y]), 32, True), epochs=4, verbose=0)
    assert history.history["accuracy"][-1] > 0.9
