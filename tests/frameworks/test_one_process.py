import gc
import math
from functools import partial

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import BatchSizeFinder, ModelCheckpoint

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


def test_a_loader_has_a_state_after_lightning_has_dropped_its_copy():
    loader = ArrayDataLoader(np.arange(99), batch_size=8)
    L.Trainer(limit_predict_batches=2, **QUIET).predict(Recorder(), loader)
    gc.collect()
    assert loader.state_dict()["batch"] == 2


def fitted(loader, *callbacks, checkpoint=None, module=None, **options):
    module = module or Recorder()
    saves = any(isinstance(one, ModelCheckpoint) for one in callbacks)
    trainer = L.Trainer(callbacks=list(callbacks), enable_checkpointing=saves, **options, **QUIET)
    trainer.fit(module, loader, ckpt_path=checkpoint)
    return module


@pytest.mark.parametrize("first", [2, 3])
def test_lightning_resumes_from_the_checkpoints_of_a_resumed_run(tmp_path, first):
    def fit(folder, checkpoint=None):
        saver = ModelCheckpoint(tmp_path / folder, "{step}", every_n_train_steps=1, save_top_k=-1)
        loader = ArrayDataLoader(np.arange(6), batch_size=2, shuffle=True, shuffle_seed=0)
        return fitted(loader, saver, checkpoint=checkpoint, max_epochs=3).seen

    unbroken = fit("unbroken")
    fit("resumed", tmp_path / f"unbroken/step={first}.ckpt")
    for step in range(first + 1, 9):
        assert fit(f"from-{step}", tmp_path / f"resumed/step={step}.ckpt") == unbroken[step:]


@pytest.mark.parametrize("dataset", [ArrayDataset(np.arange(12)), list(range(12))], ids=type)
def test_a_callback_that_peeks_leaves_lightnings_resumed_epoch_whole(tmp_path, dataset):
    class Peek(L.Callback):
        def on_train_start(self, trainer, _):
            next(iter(trainer.train_dataloader))

    def fit(callback, checkpoint=None):
        loader = DataLoader(dataset, 2, True)
        return fitted(loader, callback, checkpoint=checkpoint, max_epochs=1).seen

    unbroken = fit(ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1))
    assert fit(Peek(), tmp_path / "step=2.ckpt") == unbroken[2:]


class Validating(Recorder):
    def val_dataloader(self):
        return [0]

    def validation_step(self, *_):
        self.seen.append(["validated"])


@pytest.mark.parametrize("batch_size", [2, 5, 9, 40])
@pytest.mark.parametrize("dataset", [ArrayDataset(np.arange(23)), list(range(23))], ids=type)
def test_lightning_resumes_every_checkpoint_at_another_batch_size(tmp_path, dataset, batch_size):
    def fit(size, *callbacks, **resume):
        loader = DataLoader(dataset, size, True, shuffle_seed=0)
        options = {"max_epochs": 3, "num_sanity_val_steps": 0, "module": Validating()}
        return fitted(loader, *callbacks, **options, **resume).seen

    unbroken = fit(
        4,
        ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(tmp_path, "end-{step}", save_top_k=-1),
    )
    for name in ("step=1", "step=5", "step=6", "end-step=6", "step=8", "step=12", "step=17"):
        steps = int(name.split("=")[1])
        expected = [row for batch in unbroken[steps + steps // 6 :] for row in batch]
        seen = [
            row for batch in fit(batch_size, checkpoint=tmp_path / f"{name}.ckpt") for row in batch
        ]
        # A checkpoint from an epoch's last step may still owe that epoch's validation.
        allowed = [expected, ["validated", *expected]] if steps % 6 == 0 else [expected]
        assert seen in allowed, name


@pytest.mark.parametrize(
    "options",
    [{"weights": np.arange(20)}, {"shuffle_seed": 0}, {"distributed": True}, {"epoch_size": 12}],
    ids=lambda options: next(iter(options)),
)
def test_lightning_overfits_the_same_batches(options):
    loader = ArrayDataLoader(np.arange(20), batch_size=2, shuffle=True, **options)
    assert fitted(loader, max_epochs=3, overfit_batches=2).seen == [[0, 1], [2, 3]] * 3


def test_lightning_finds_a_batch_size_at_a_later_epoch(tmp_path):
    class Later(BatchSizeFinder):
        def on_fit_start(self, *_):
            pass

        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1 and module.batch_size == 2:
                self.scale_batch_size(trainer, module)

    class Tuned(Recorder):
        batch_size = 2

        def train_dataloader(self):
            return ArrayDataLoader(np.arange(64), batch_size=self.batch_size, shuffle=True)

    finder = Later(init_val=4, max_trials=2, steps_per_trial=1)
    module = fitted(None, finder, module=Tuned(), max_epochs=3, default_root_dir=tmp_path)
    assert module.batch_size > 2
    last_epoch = module.seen[-math.ceil(64 / module.batch_size) :]
    assert sorted(row for batch in last_epoch for row in batch) == list(range(64))


@pytest.mark.parametrize("options", [{}, {"grain_size": 4}, {"weights": np.arange(30)}])
def test_ids_follow_lightnings_predictions(options):
    loader = ArrayDataLoader(np.arange(30), batch_size=8, shuffle=True, **options)
    predictions = L.Trainer(enable_checkpointing=False, **QUIET).predict(Recorder(), loader)
    assert torch.cat(predictions).tolist() == loader.ids.tolist() != list(range(30))


def test_lightnings_seeder_is_known_to_leave_datasets_alone():
    from lightning.fabric.utilities.seed import pl_worker_init_function

    tensors = torch.utils.data.TensorDataset(torch.arange(9))
    seeder = partial(pl_worker_init_function, rank=0)
    assert DataLoader(tensors, num_workers=1, worker_init_fn=seeder).is_sliced
    assert not DataLoader(tensors, num_workers=1, worker_init_fn=print).is_sliced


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


def test_keras_learns_from_a_loader(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    history = model.fit(DataLoader(ArrayDataset([X, Y]), 32, True), epochs=4, verbose=0)
    assert history.history["accuracy"][-1] > 0.9
