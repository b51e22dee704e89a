"""Models that a release saved, which every later one must open. Never regenerate them."""

import json
import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import latentmatch as lm

SAVED = Path(__file__).parent / "saved"
RUNS = runpy.run_path(str(SAVED.parent / "released_runs.py"))["RUNS"]


@pytest.mark.parametrize("name", ["v1-table", "v1-images", "v1-pickle"])
def test_it_gives_what_it_gave_when_it_was_saved(name):
    file = SAVED / name / "wae.pickle"  # which is how a Pipeline is kept
    wae = pickle.loads(file.read_bytes()) if file.exists() else lm.load(SAVED / name, device="cpu")
    then = json.loads((SAVED / name / "expected.json").read_text())
    close = {"rtol": 1e-4, "atol": 1e-4}
    np.testing.assert_allclose(wae.transform(then["rows"]), then["codes"], **close)
    np.testing.assert_allclose(
        wae.inverse_transform(then["codes"], then["y"]), then["decoded"], **close
    )
    assert len(wae.history_) == 2
    assert np.isfinite(wae.sample(3)).all()


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_goes_on_as_it_would_have(name, tmp_path):
    folder = shutil.copytree(SAVED / name, tmp_path / name)
    first, second = json.loads((folder / "expected.json").read_text())
    for _ in range(2):  # the second time from the file that this release wrote
        history = RUNS[name](checkpoint_dir=folder, device="cpu", verbose=0)
        assert history[0] == first
        # An epoch of one step reports the saved weights' loss, and a longer one follows the rate.
        tolerance = 1e-4 if second["step"] == 2 else 0.1
        cost = pytest.approx(second["reconstruction"], rel=tolerance)
        assert (history[1]["step"], history[1]["reconstruction"]) == (
            second["step"],
            cost,
        )


def test_load_refuses_to_replace_what_the_files_hold():
    with pytest.raises(ValueError, match="prior"):
        lm.load(SAVED / "v1-table", prior="uniform")
