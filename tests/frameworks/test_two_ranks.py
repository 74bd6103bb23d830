"""Lightning, Fabric and Accelerate, for real, on two ranks over loopback."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import torchrun, write_h5


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    write_h5(folder / "x.h5", x=np.arange(96))
    torchrun(Path(__file__).with_name("two_ranks.py"), folder)
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("way", ["fit", "validate", "predict", "Fabric", "Accelerate", "by itself"])
def test_each_row_goes_to_one_rank_in_whole_grains(ranks, way):
    cases = [case for case in ranks[0] if f": {way}" in case]
    assert cases
    for case in cases:
        epochs = np.concatenate([rank[case] for rank in ranks], axis=1)
        assert (np.sort(epochs) == np.arange(96)).all(), case
        assert (np.diff(epochs.reshape(-1, 4)) == 1).all(), case
        assert len(np.unique(epochs, axis=0)) == len(epochs), case


@pytest.mark.parametrize(
    ("checkpoint", "steps"),
    [("step=2", 2), ("step=6", 6), ("step=9", 9), ("step=12", 12), ("epoch=0", 6)],
)
def test_a_lightning_checkpoint_resumes_at_the_next_batch(ranks, checkpoint, steps):
    for rank in ranks:
        resumed = np.concatenate(rank[f"resumed: {checkpoint}"])
        assert resumed.tolist() == np.ravel(rank["unbroken"])[steps * 8 :].tolist()


def test_frameworks_get_from_it_what_they_get_from_torchs_loader(ranks):
    assert all(rank["ours"] == rank["torch"] for rank in ranks)
