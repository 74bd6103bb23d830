"""The examples whose samples are not rows learn, and draw what they learned."""

import re

import numpy as np
from PIL import Image

from tests.support import ROOT, run_python


def scores(name, folder):
    script, picture = ROOT / "examples" / f"{name}.py", folder / "picture.png"
    code = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    output = run_python(code, picture, timeout=300)
    with Image.open(picture) as image:
        assert np.asarray(image).std() > 10
    return [float(number) for number in re.findall(r"\d+\.\d+", output.split(";")[0])]


def test_stitched_patches_segment_unseen_volumes(tmp_path):
    (dice,) = scores("segmentation", tmp_path)
    assert dice > 0.8


def test_the_forecast_beats_no_change(tmp_path):
    error, unchanged = scores("forecast", tmp_path)
    assert error < unchanged / 2
