"""Models that a release saved, which every later one must open. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest

import latentmatch as lm

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("name", ["v1-table", "v1-images"])
def test_it_gives_what_it_gave_when_it_was_saved(name):
    wae = lm.load(SAVED / name, device="cpu")
    then = json.loads((SAVED / name / "expected.json").read_text())
    close = {"rtol": 1e-4, "atol": 1e-4}
    np.testing.assert_allclose(wae.transform(then["rows"]), then["codes"], **close)
    np.testing.assert_allclose(
        wae.inverse_transform(then["codes"], then["y"]), then["decoded"], **close
    )
    assert len(wae.history_) == 2
    assert np.isfinite(wae.sample(3)).all()


def test_load_refuses_to_replace_what_the_files_hold():
    with pytest.raises(ValueError, match="prior"):
        lm.load(SAVED / "v1-table", prior="uniform")
