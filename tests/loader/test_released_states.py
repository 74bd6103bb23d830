"""States that a released version saved resume to the batches that it gave."""

import json
from itertools import chain
from pathlib import Path

import pytest
import torch

from easyloader import DataLoader
from tests.loader.released import SETUPS, array, continued, file

SAVED = json.loads((Path(__file__).parent / "fixtures" / "states-2.2.0.json").read_text())


#: Datasets that now have other rows, and how a user gets the old ones from a saved ``index``.
UPGRADES = {
    "auto, sample": lambda folder: file(folder, (4, 32)),
    "auto, split": lambda folder: file(folder, (4, 32)),
    "unseeded sample": lambda _: array(),
}


@pytest.mark.parametrize("saved", SAVED, ids=lambda saved: saved["setup"])
def test_a_released_state_gives_the_same_batches(saved, tmp_path):
    torch.manual_seed(0)
    dataset, options = SETUPS[saved["setup"]](tmp_path)
    if upgrade := UPGRADES.get(saved["setup"]):
        with pytest.raises(ValueError, match="which rows it has"):
            DataLoader(dataset, 7, **options).load_state_dict(saved["state"])
        dataset = upgrade(tmp_path).subset(saved["index"])
    loader = DataLoader(dataset, 7, **options)
    loader.load_state_dict(saved["state"])
    assert continued(loader) == saved["continued"]


@pytest.mark.parametrize("setup", ["unseeded", "window", "auto, tiles", "random sampler"])
def test_a_released_state_resumes_at_another_batch_size(setup, tmp_path):
    saved = next(one for one in SAVED if one["setup"] == setup)
    dataset, options = SETUPS[setup](tmp_path)
    loader = DataLoader(dataset, 11, **options)
    loader.load_state_dict(saved["state"])
    assert [*chain(*continued(loader)[0])] == [*chain(*saved["continued"][0])]
