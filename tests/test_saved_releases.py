"""Models that a release saved, which every later one must open. Never regenerate them."""

import json
import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

import latentmatch as lm

SAVED = Path(__file__).parent / "saved"
RUNS = runpy.run_path(str(SAVED.parent / "released_runs.py"))["RUNS"]
MODELS = sorted(path.name for path in SAVED.iterdir() if "checkpoint" not in path.name)
MODELS.remove("v3-frame")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def opened(name, folder=None):
    file = SAVED / name / "wae.pickle"
    if file.exists():
        return pickle.loads(file.read_bytes())
    own = {"encoder": nn.Linear(5, 2)} if name == "v2-own" else {}
    return lm.load(folder or SAVED / name, device="cpu", **own)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_it_gives_what_it_gave_when_it_was_saved(name, monkeypatch):
    # The solver of those releases, so that all else is compared.
    monkeypatch.setattr(lm.samplers.MapFlow, "_carry", lm.samplers.Flow._carry)
    then = json.loads((SAVED / name / "expected.json").read_text())
    rows = pd.DataFrame(then["rows"], columns=list("abcde")) if name == "v2-table" else then["rows"]
    y = [] if then["y"] is None else [then["y"]]
    for model in opened(name), pickle.loads(pickle.dumps(opened(name))):  # and in today's format
        np.testing.assert_allclose(model.transform(rows), then["codes"], **CLOSE)
        decoded = model.inverse_transform(np.array(then["codes"]), *y)
        np.testing.assert_allclose(decoded, then["decoded"], **CLOSE)
        wae = model[-1] if hasattr(model, "steps") else model
        assert len(wae.history_) == 2
        samples = wae.sample(3, random_state=0)
        assert np.isfinite(samples).all()
        np.testing.assert_allclose(samples, then.get("samples", samples), rtol=1e-3, atol=1e-3)


def test_a_frames_model_and_detector_give_what_they_gave():
    then = json.loads((SAVED / "v3-frame/expected.json").read_text())
    wae, detector = (lm.load(SAVED / "v3-frame" / name) for name in ("wae", "detector"))
    rows = pd.DataFrame(then["rows"])
    np.testing.assert_allclose(wae.transform(rows), then["codes"], **CLOSE)
    np.testing.assert_allclose(detector.score_samples(rows), then["scores"], **CLOSE)
    pd.testing.assert_frame_equal(
        wae.sample(3, random_state=0), pd.DataFrame(then["samples"]), **CLOSE
    )


def test_old_models_keep_their_names_classes_and_kind():
    table = opened("v2-table")
    assert table.feature_names_in_.tolist() == list("abcde") and table.kind_ == "table"
    with pytest.raises(ValueError, match="same order"):
        table.transform(pd.DataFrame(np.ones((1, 5)), columns=list("edcba")))
    assert opened("v2-images").classes_.tolist() == ["ant", "bee", "cat"]
    assert opened("v2-signals").kind_ == "image"  # as it was trained


@pytest.mark.parametrize("name", ["v1-table", "v2-own", "v2-signals", "v3-maps"])
def test_an_old_model_trains_further(name):
    model, rows = opened(name), json.loads((SAVED / name / "expected.json").read_text())["rows"]
    X, before = np.tile(rows, (6, *[1] * (np.ndim(rows) - 1))), opened(name).transform(rows)
    model.set_params(warm_start=True, lr=1e-9, epochs=1).fit(X, np.arange(len(X)) % 3)
    np.testing.assert_allclose(model.transform(rows), before, atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_goes_on_as_it_would_have(name, tmp_path, monkeypatch):
    if name.startswith("v1"):  # that release's schedule and decays, so that all else is compared
        monkeypatch.setattr(lm.training.run, "_decay", lambda spent: max(1 - spent, 1e-3))
        monkeypatch.setattr(lm.training.stepper, "BETAS", (0.9, 0.99))
    folder = shutil.copytree(SAVED / name, tmp_path / name)
    first, second = json.loads((folder / "expected.json").read_text())
    for _ in range(2):  # the second time from the file that this release wrote
        history = RUNS[name](checkpoint_dir=folder, device="cpu", verbose=0)
        assert history[0] == first and history[1]["step"] == second["step"]
        assert history[1]["reconstruction"] == pytest.approx(second["reconstruction"], rel=1e-3)


def test_an_old_checkpoint_still_refuses_other_settings(tmp_path):
    folder = shutil.copytree(SAVED / "v2-checkpoint-signals", tmp_path / "run")
    with pytest.raises(ValueError, match=r"differs in: lr \(was 0.01, is 0.5\)"):
        RUNS["v2-checkpoint-signals"](checkpoint_dir=folder, lr=0.5)


@pytest.mark.parametrize(
    "edit",
    [{"width": 12_800}, {"depth": 10**6}, {"bounded": True}, {"shape": [10**9]}, {"decoder": None}],
    ids=str,
)
def test_an_edit_to_an_old_file_is_refused(edit, tmp_path):
    file = shutil.copytree(SAVED / "v2-table", tmp_path / "model") / "config.json"
    saved = json.loads(file.read_text())
    edited = (saved["architecture"] | edit).items()
    file.write_text(
        json.dumps(saved | {"architecture": {k: v for k, v in edited if v is not None}})
    )
    with pytest.raises(ValueError, match=r"config\.json"):
        lm.load(file.parent)


def test_load_refuses_to_replace_what_the_files_hold():
    with pytest.raises(ValueError, match="prior"):
        lm.load(SAVED / "v1-table", prior="uniform")
