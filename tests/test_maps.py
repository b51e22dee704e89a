"""Codes that are maps."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import fft, stats
from skimage import data
from sklearn.feature_extraction.image import extract_patches_2d
from torch import nn

import latentmatch as lm
from latentmatch.model.costs import mse
from latentmatch.model.maps import Tiled
from latentmatch.training.objective import Objective

StrictDevice = runpy.run_path(str(Path(__file__).with_name("devices.py")))["StrictDevice"]


def rows(*shape, n=48):
    return np.random.default_rng(0).normal(size=(n, *shape)).cumsum(-1).astype("float32")


def fit(X, code=(2, 3, 3), matcher="sliced", y=None, **options):
    return lm.WAE(code, matcher, **{"epochs": 2, "verbose": 0, "random_state": 0} | options).fit(
        X, y
    )


@pytest.mark.parametrize(
    ("shape", "code"), [((2, 50), (3, 7)), ((10, 9, 3), (2, 4, 3)), ((1, 6, 6, 6), (2, 2, 3, 2))]
)
def test_every_method_takes_maps(shape, code, tmp_path):
    X = rows(*shape)
    wae = fit(X, code)
    Z, rebuilt = wae.transform(X), wae.reconstruct(X)
    assert Z.shape == (48, *code) and isinstance(wae.sampler_, lm.samplers.MapFlow)
    np.testing.assert_allclose(wae.inverse_transform(Z), rebuilt, atol=1e-4)
    np.testing.assert_allclose(wae.interpolate(X[:2], X[2:4], 3)[:, 2], rebuilt[2:4], atol=1e-4)
    wae.save(tmp_path)
    for twin in lm.load(tmp_path), pickle.loads(pickle.dumps(wae)):
        np.testing.assert_array_equal(twin.sample(3, random_state=0), wae.sample(3, random_state=0))
    with pytest.raises(ValueError, match="expecting"):
        wae.inverse_transform(np.moveaxis(Z, 1, -1))


def test_export_and_evaluation():
    X = rows(3, 9, 9)
    wae = fit(X)
    encoder, decoder = (program.module() for program in wae.export())
    Z = encoder(torch.from_numpy(X))
    np.testing.assert_allclose(Z, wae.transform(X), atol=1e-5)
    np.testing.assert_allclose(decoder(Z), wae.reconstruct(X), atol=1e-4)
    report = lm.evaluate(wae, X)
    assert report["active_dimensions"] == 2  # of a position
    assert report["mse"] == pytest.approx(np.mean((wae.reconstruct(X) - X) ** 2), rel=1e-3)
    assert lm.plots.latent_grid(wae, X, size=2).images and wae.score(X) < 0


def test_the_matcher_sees_positions():
    seen = []

    class Spy(lm.matchers.Matcher):
        def forward(self, z, y=None):
            seen.append(z.detach())
            return z.sum()

    x, prior = torch.randn(4, 2, 3, 5), lm.priors.Gaussian(2)
    model = lm.Autoencoder(nn.Identity(), nn.Identity(), prior, grid=(3, 5))
    Objective(model, Spy(prior), mse, {})(x)
    assert sorted(seen[0].tolist()) == sorted(x.movedim(1, -1).reshape(-1, 2).tolist())


def test_each_position_follows_the_prior():
    X, gaps = rows(1, 64, n=256), {}
    for name in "none", "sliced":
        Z = fit(X, (2, 8), name, prior="uniform", epochs=10, sampler="prior").transform(X)
        gaps[name] = stats.kstest(Z[:, 1].ravel(), stats.uniform(-1, 2).cdf).statistic
    assert gaps["sliced"] < 0.7 * gaps["none"]
    lengths = np.linalg.norm(fit(X, (3, 8), prior="sphere", epochs=1).transform(X), axis=1)
    np.testing.assert_allclose(lengths, 1, atol=1e-5)


def test_a_tiled_gaussian_is_a_larger_one():
    z = torch.randn(5, 12)
    expected = stats.norm(0, 2).logpdf(z).sum(1)
    np.testing.assert_allclose(Tiled(lm.priors.Gaussian(3, 2), (2, 2)).log_prob(z), expected, 1e-5)


def test_own_networks_get_maps_and_a_run_resumes(tmp_path):
    X = rows(3, 9, 9)
    own = {"encoder": nn.Conv2d(3, 4, 3, 3), "decoder": nn.ConvTranspose2d(2, 3, 3, 3)}
    options = {"matcher": "vae", "sampler": "prior", **own}
    fit(X, checkpoint_dir=tmp_path, callbacks=[lambda *_: True], **options)
    resumed = fit(X, checkpoint_dir=tmp_path, **options)
    np.testing.assert_array_equal(resumed.transform(X), fit(X, **options).transform(X))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((9,), {}, "table's codes are vectors"),
        ((9, 9), {"code": (2, 3)}, "has 3 sizes"),
        ((9, 9), {"code": (2, 3, 10)}, "finer grid"),
        ((9, 9), {"code": (2, 0, 3)}, "latent_dim"),
        ((9, 9), {"encoder": "mlp"}, "maps need encoder='patches'"),
        ((9, 9), {"mode": "supervised", "y": np.arange(48) % 2}, "codes that are vectors"),
        ((3, 9, 9), {"encoder": nn.Conv2d(3, 18, 9)}, "on a grid of"),
    ],
)
def test_refusals(shape, options, message):
    with pytest.raises(ValueError, match=message):
        fit(rows(*shape), **options)


def test_a_step_stays_on_the_device():
    model = fit(rows(3, 9, 9), epochs=1, sampler="prior").autoencoder_.train()
    realism = lm.regularizers.make("realism")
    realism.attach(model, (3, 9, 9))
    matcher = lm.matchers.make("mmd", model.matched_prior)
    parts = model.encoder, model.decoder, model.prior, realism, matcher
    objective = Objective(model, matcher, mse, {"realism": realism})
    for part in *parts, objective.balance:
        part.to("meta")
    with StrictDevice() as device:
        objective(torch.zeros(8, 3, 9, 9, device="meta"))[0].backward()
    assert "convolution.default" in device.operators


def test_the_flows_cosines_are_scipys():
    x = torch.randn(2, 3, 4, 5)
    ours = lm.samplers.MapFlow((3, 4, 5))._uncorrelated(x.flatten(1)).reshape(x.shape)
    np.testing.assert_allclose(ours, fft.dctn(x.numpy(), axes=(2, 3), norm="ortho"), atol=1e-5)


def test_the_flow_starts_gaussian_and_learns_what_is_not():
    signs = torch.randn(1000, 1).sign()
    codes = signs + 0.1 * torch.randn(1000, 8)  # all of a map is near 1, or all near -1
    for steps, low, high in (1, 0.2, 0.45), (150, 0.85, 1):
        draws = lm.samplers.MapFlow((1, 8), steps, 64, 32).fit(codes).sample(500)
        assert draws.std(1).mean() == pytest.approx(0.1, abs=0.04)
        assert low < ((draws.mean(1).abs() - 1).abs() < 0.35).float().mean() <= high


def test_the_gain_gives_a_short_fit_more_of_a_photographs_flat_areas(monkeypatch):
    crops = extract_patches_2d(
        data.astronaut()[::8, ::8, 1], (4, 4), max_patches=2000, random_state=0
    )
    codes = torch.tensor(crops).flatten(1).float()

    def flat(maps):
        return (maps.view(-1, 4, 4).diff().abs() < 10).float().mean()

    def draws(seed, least_steps):
        monkeypatch.setattr(lm.samplers.map_flow, "GAIN_STEPS", least_steps)
        torch.manual_seed(seed)
        return lm.samplers.MapFlow((1, 4, 4), 100, 64, 16).fit(codes).sample(1000)

    plain, gained = (torch.cat([draws(seed, least) for seed in range(3)]) for least in (101, 100))
    assert 1.05 * flat(plain) < flat(gained) < flat(codes)


def test_an_untrained_flow_keeps_both_ends_of_the_spectrum():
    spectrum = torch.logspace(1.5, -1.5, 8)
    codes = torch.tensor(fft.idct((torch.randn(4000, 8) * spectrum).numpy(), norm="ortho"))
    draws = lm.samplers.MapFlow((1, 8), 1, width=8).fit(codes).sample(4000)
    np.testing.assert_allclose(fft.dct(draws.numpy(), norm="ortho").std(0), spectrum, rtol=0.1)
