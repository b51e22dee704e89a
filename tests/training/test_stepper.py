import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import latentmatch as lm
from latentmatch import modes, recipe
from latentmatch.data import as_source, survey
from latentmatch.training import stepper as stepper_module
from latentmatch.training.stepper import Stepper, capturable

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MATCHERS = [
    {"matcher": name, "prior": "sphere" if name == "spherical-sliced" else "auto"}
    for name in lm.matchers.names()
]
PARTS = [
    *(params for params in MATCHERS if params["matcher"] != "exact-ot"),
    *({"regularizers": [name], "random_encoder": True} for name in lm.regularizers.names()),
    *({"mode": mode} for mode in modes.MODES),
    *({"prior": prior, "matcher": "sinkhorn"} for prior in lm.priors.names()),
]
LABELS = np.arange(200) % 3


def label(params):
    return "-".join(str(value) for value in params.values())


def objective(model, X):
    source = as_source(X, LABELS)
    facts = survey(source, model.mode in recipe.LABELLED_MODES)
    return recipe.assemble(model.get_params(), source, facts, {})[0]._objective(facts)


@pytest.mark.parametrize("params", PARTS, ids=label)
def test_a_step_reads_nothing_back_from_the_device(wae, table, params):
    meta = torch.device("meta")
    stepper = Stepper(objective(wae(**params), table), meta, 0.1, "float32", compile=False)
    labels = torch.zeros(16, dtype=torch.long, device=meta)
    terms = stepper(torch.empty(16, 5, device=meta), labels, 1e-3)
    assert terms.is_meta and terms.shape == (len(stepper.objective.names),)
    assert capturable(stepper.objective)


class Own(nn.Linear):
    pass


class OwnLoss(lm.gan.Standard):
    pass


class OwnKernel(lm.kernels.RBF):
    pass


@pytest.mark.parametrize(
    "params",
    [
        {"matcher": "exact-ot"},
        {"encoder": Own(5, 2)},
        {"cost": lambda a, b: (a - b).abs()},
        {"prior": torch.distributions.Normal(0.0, 1.0)},
        {"matcher": lm.matchers.Adversarial(lm.priors.Gaussian(2), OwnLoss())},
        {"matcher_params": {"kernel": OwnKernel(1.0)}},
    ],
    ids=["exact-ot", "encoder", "cost", "prior", "loss", "kernel"],
)
def test_code_that_may_run_on_the_host_is_never_captured(wae, table, params):
    assert not capturable(objective(wae(**params), table))


@pytest.mark.parametrize("matcher", ["sinkhorn", "wgan-gp"])
def test_bfloat16_trains_as_well_and_transform_stays_float32(wae, digits, matcher, device):
    X, test = digits[0][:400], digits[1]
    full, half = (
        wae(latent_dim=8, matcher=matcher, precision=precision, device=device).fit(X)
        for precision in ("float32", "bfloat16")
    )
    errors = [-model.score_samples(test).mean() for model in (full, half)]
    assert errors[0] != errors[1] and errors[1] == pytest.approx(errors[0], rel=0.05)
    with torch.autocast(device.type, torch.bfloat16):
        codes = half.transform(test)
    model = half.autoencoder_.cpu().double()
    exact = model.encoder(model.scaler(torch.tensor(test)).double())
    np.testing.assert_allclose(codes, exact.detach(), atol=1e-4)


@pytest.mark.parametrize(("native", "width"), [(True, 50_000), (True, 8), (False, 50_000)])
def test_auto_precision_is_bfloat16_only_where_it_pays(wae, table, monkeypatch, native, width):
    monkeypatch.setattr(stepper_module, "has_native_bfloat16", lambda device: native)
    model = wae(encoder=nn.Sequential(nn.Linear(5, width), nn.Linear(width, 2)))
    stepper = Stepper(objective(model, table), torch.device("cpu"), 0, "auto", compile=False)
    assert stepper.objective.autocasts == (native and width > 8)


@pytest.mark.slow
def test_compiled_networks_train_like_plain_ones(wae, table, device):
    plain, compiled = (
        wae(matcher="wgan-gp", compile=flag, device=device).fit_transform(table)
        for flag in (False, True)
    )
    np.testing.assert_allclose(compiled, plain, atol=1e-2)


@needs_gpu
@pytest.mark.parametrize("params", PARTS, ids=label)
def test_a_cuda_graph_trains_like_eager_steps(wae, table, monkeypatch, params):
    model = wae(device="cuda", epochs=3, batch_size=32, **params)  # batches of two sizes
    graphed = model.fit(table, LABELS).transform(table)
    monkeypatch.setattr(stepper_module, "capturable", lambda objective: False)
    np.testing.assert_allclose(graphed, model.fit(table, LABELS).transform(table), atol=1e-2)


@needs_gpu
@pytest.mark.parametrize("params", MATCHERS, ids=label)
def test_every_matcher_fits_on_a_gpu(wae, table, params):
    assert np.isfinite(wae(device="cuda", **params).fit(table).score(table))


@needs_gpu
def test_a_gpu_run_loads_and_continues_without_one(wae, table, tmp_path):
    wae(device="cuda", matcher="wgan-gp", checkpoint_dir=tmp_path).fit(table).save(tmp_path)
    np.save(tmp_path / "X.npy", table)
    script = (
        "import latentmatch as lm, numpy as np; model = lm.load('.'); first = model.history_;"
        "assert model.set_params(epochs=3).fit(np.load('X.npy')).history_[:2] == first"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=hidden, check=True)
