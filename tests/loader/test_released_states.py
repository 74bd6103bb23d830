"""States that a released version saved resume to the batches that it gave."""

import json
from pathlib import Path

import pytest
import torch

from easyloader import DataLoader
from tests.loader.released import SETUPS, continued

SAVED = json.loads((Path(__file__).parent / "fixtures" / "states-2.2.0.json").read_text())


@pytest.mark.parametrize("saved", SAVED, ids=lambda saved: saved["setup"])
def test_a_released_state_gives_the_same_batches(saved, tmp_path):
    torch.manual_seed(0)
    dataset, options = SETUPS[saved["setup"]](tmp_path)
    loader = DataLoader(dataset, 7, **options)
    loader.load_state_dict(saved["state"])
    assert continued(loader) == saved["continued"]
