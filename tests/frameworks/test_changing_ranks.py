"""Lightning launches two ranks, and later three that resume from the first run's checkpoint."""

import json
from pathlib import Path

import pytest

from tests.support import run_python, run_script

SCRIPT = Path(__file__).with_name("launched_by_lightning.py")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, seen = tmp_path_factory.mktemp("runs"), {}
    for ranks, batch_size in (2, 3), (3, 8):
        run_script(SCRIPT, folder, ranks, batch_size)
        files = (folder / f"{rank}-of-{ranks}.json" for rank in range(ranks))
        seen[ranks] = [json.loads(file.read_text()) for file in files]
    return seen


def rows(ranks, epoch, most=None):
    return [row for rank in ranks for row in rank["epochs"][str(epoch)][:most]]


def test_every_rank_of_every_run_has_the_same_unseeded_sample(runs):
    assert len({tuple(rank["train"]) for ranks in runs.values() for rank in ranks}) == 1
    assert sorted(rows(runs[2], 0)) == runs[2][0]["train"]


def test_three_ranks_finish_the_epoch_that_two_began_and_then_run_whole_ones(runs):
    train = runs[2][0]["train"]
    assert sorted(rows(runs[2], 0, most=8 * 3) + rows(runs[3], 0)) == train
    assert sorted(rows(runs[3], 1)) == sorted(rows(runs[3], 2)) == train
    assert rows(runs[3], 1) != rows(runs[3], 2)


def test_a_loader_that_is_first_imported_in_a_hook_predicts():
    code = """
        import lightning as L, numpy as np, easyloader
        class Module(L.LightningModule):
            def predict_dataloader(self):
                return easyloader.DataLoader(easyloader.ArrayDataset(np.arange(5)), 2)
            def predict_step(self, batch, _):
                return batch.tolist()
        trainer = L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
        print(trainer.predict(Module()))
    """
    assert run_python(code) == "[[0, 1], [2, 3], [4]]"
