"""The patch networks, and the defaults for signals, images and volumes."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data
from sklearn.decomposition import PCA
from sklearn.feature_extraction.image import extract_patches_2d
from torch.nn import functional

import latentmatch as lm
from latentmatch.config import patches
from latentmatch.kinds import Image, Signal, Volume
from latentmatch.nets import Tiling
from latentmatch.nets.layers import Smooth
from latentmatch.nets.patches import Block

PATCHES = {"encoder": "patches", "decoder": "patches", "verbose": 0, "random_state": 0}


@pytest.fixture(scope="module")
def photos():
    """Crops of the left and the right of a photograph, channels last."""
    sides = np.split(data.astronaut()[::2, ::2], 2, axis=1)
    return [extract_patches_2d(x, (28, 28), max_patches=160, random_state=0) for x in sides]


def pca_error(train, test, size):
    known, new = (x.reshape(len(x), -1).astype(float) for x in (train, test))
    pca = PCA(size, svd_solver="full").fit(known)
    return np.mean((pca.inverse_transform(pca.transform(new)) - new) ** 2)


def test_patches_are_those_of_pixel_unshuffle():
    x = torch.randn(2, 3, 8, 12)
    expected = functional.pixel_unshuffle(x, 4).movedim(1, -1)
    assert Tiling((3, 8, 12), (2, 3)).cut(x).equal(expected)


@pytest.mark.parametrize(
    ("shape", "grid"), [((2, 37), (5,)), ((9, 7), (8, 2)), ((2, 5, 6, 7), (2, 3, 2))]
)
def test_any_size_is_cut_and_joined(shape, grid):
    x, tiling = torch.randn(3, *shape), Tiling(shape, grid)
    assert tiling.cut(x).shape == (3, *grid, tiling.entries)
    assert tiling.join(tiling.cut(x)).equal(x)


@pytest.mark.parametrize(
    ("kind", "grid"),
    [
        (Image((3, 32, 32)), (8, 8)),
        (Image((3, 256, 256)), (16, 16)),
        (Image((3, 2048, 2048)), (32, 32)),
        (Signal((12, 5000)), (79,)),
        (Volume((1, 32, 32, 32)), (4, 4, 4)),
    ],
)
def test_a_vectors_grid_stays_coarse(kind, grid):
    assert kind.tiling((16,)).grid == grid


@pytest.mark.parametrize("shape", [(2, 100), (3, 10, 9), (2, 5, 6, 7)])
def test_untrained_networks_are_pca(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6)) * [6, 5, 4, 3, 1, 1] @ rng.normal(size=(6, np.prod(shape)))
    X = X.reshape(-1, *shape)
    wae = lm.WAE(4, "none", epochs=1, lr=1e-9, scaling="none", sampler="prior", **PATCHES).fit(X)
    error = np.mean((wae.reconstruct(X) - X) ** 2)
    assert error == pytest.approx(pca_error(X, X, 4), rel=0.01)


def test_160_photographs_are_enough_to_beat_pca(photos):
    train, test = photos
    wae = lm.WAE(64, epochs=15, sampler="prior", verbose=0, random_state=0).fit(train)
    assert wae.config_.encoder == "patches"
    assert np.mean((wae.reconstruct(test) - test) ** 2) < pca_error(train, test, 64)


def test_so_are_160_small_faces():
    train, test = np.split(data.lfw_subset()[np.random.default_rng(0).permutation(200)], [160])
    wae = lm.WAE(8, epochs=20, sampler="prior", verbose=0, random_state=0).fit(train)
    assert np.mean((wae.reconstruct(test) - test) ** 2) < 1.02 * pca_error(train, test, 8)


def test_a_thin_volume_has_sound_gradients_in_bfloat16():
    block, h, gradients = Block(64, 3), torch.randn(24, 2, 4, 4, 64), []
    for fast in False, True:
        with torch.autocast("cpu", torch.bfloat16, fast):
            loss = block(h).square().mean()
        gradients += torch.autograd.grad(loss, block.mix.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()


def test_a_decoder_that_reads_labels_is_not_on_pca():
    X, y = np.random.default_rng(0).random((16, 3, 28, 28)), np.arange(16) % 2
    options = {"mode": "supervised", "epochs": 1, "sampler": "prior"}
    assert lm.WAE(2, verbose=0, **options).fit(X, y).config_.decoder == "conv"
    with pytest.raises(ValueError, match="carry the labels"):
        lm.WAE(2, **options, **PATCHES).fit(X, y)


def test_networks_grow_with_the_budget_and_the_data(monkeypatch):
    def size(n, epochs=None, max_time=None):
        given = {"epochs": epochs, "max_time": max_time, "device": "cpu"}
        return patches.choose_size(Tiling((3, 32, 32), (8, 8)), n, given)

    assert size(50_000) == size(50_000, max_time=90) == size(160, epochs=10**6) == (48, 4)
    assert (48, 4) < size(50_000, max_time=600) < size(50_000, epochs=200)
    monkeypatch.setattr(patches, "_on_cpu", lambda _: False)
    assert size(50_000, max_time=3600) == (256, 10)


def test_the_default_budget_is_bounded_in_work(monkeypatch):
    X = np.random.default_rng(0).normal(size=(64, 1, 256))
    options = {"callbacks": [lambda *_: True], "sampler": "prior", **PATCHES}
    assert lm.WAE(2, **options).fit(X).config_.epochs == 300
    monkeypatch.setattr(patches, "ENTRY_WORK", 10**8)  # as if the rows were huge
    assert lm.WAE(2, **options).fit(X).config_.epochs < 10


def test_samples_of_a_signal_hold_whole_events():
    rng = np.random.default_rng(0)
    X = np.exp(-(((np.arange(64) - rng.uniform(4, 60, (2000, 1, 1))) / 2) ** 2))
    X += 0.01 * rng.normal(size=X.shape)
    samples = lm.WAE(8, epochs=15, verbose=0, random_state=0).fit(X).sample(500, random_state=0)
    whole = (samples.max(2) > 0.7) & ((samples > 0.4).sum(2) <= 5)
    assert whole.mean() > 0.85


def test_a_clipped_output_is_pulled_back_but_never_pushed_out():
    decoder = lm.nets.PatchDecoder(Tiling((1, 4), (2,)), (1, 2), bounded=True, margin=0.04)
    decoder.basis.mean.fill_(2.0).requires_grad_()
    rows = decoder(torch.zeros(1, 1, 2))
    (rows * torch.tensor([1.0, 1, -1, -1])).sum().backward()
    assert rows.eq(1).all() and decoder.basis.mean.grad.tolist() == [[1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("n", "ground", "network"), [(600, 0.5, "mlp"), (600, 0, "patches"), (60, 0.5, "patches")]
)
def test_shapes_on_a_plain_ground_need_fewer_images_for_an_mlp(n, ground, network):
    X = (np.random.default_rng(0).random((n, 17, 17)) - ground).clip(0)
    assert lm.WAE(epochs=1, sampler="prior", verbose=0).fit(X).config_.decoder == network


@pytest.mark.parametrize("passes", [0, 1, 3])
def test_smoothing_is_scipys(passes):
    expected = x = torch.randn(2, 3, 7, 10)
    for axis in [2, 3] * passes:
        expected = ndimage.convolve1d(expected, [0.25, 0.5, 0.25], axis, mode="nearest")
    np.testing.assert_allclose(Smooth((7, 10), passes)(x), expected, atol=1e-6)


def test_photographs_are_smoothed_but_not_patterns_that_pca_holds():
    def passes(X):
        wae = lm.WAE(16, epochs=1, batch_size=1000, sampler="prior", **PATCHES)
        return wae.fit(X).config_.smoothing

    crops = extract_patches_2d(data.camera(), (28, 28), max_patches=1000, random_state=0)
    rng = np.random.default_rng(0)
    patterns = (rng.normal(size=(1000, 4)) @ rng.normal(size=(4, 784))).reshape(-1, 28, 28)
    assert (passes(crops), passes(crops[:200]), passes(patterns)) == (1, 0, 0)


def test_a_long_vector_gets_a_flow_on_its_grid(photos, tmp_path):
    train = photos[0]
    wae = lm.WAE(64, epochs=1, verbose=0, random_state=0).fit(train)
    assert isinstance(wae.sampler_, lm.samplers.PatchFlow)
    codes, draws = wae.transform(train), wae.sampler_.sample(1500).numpy()
    np.testing.assert_allclose(draws.std(0), codes.std(0), rtol=0.1)
    wae.save(tmp_path)
    np.testing.assert_array_equal(*(m.sample(3, random_state=0) for m in (wae, lm.load(tmp_path))))
    assert isinstance(wae.fit_sampler("flow", train, steps=1).sampler_, lm.samplers.PatchFlow)
    for dim, flow in (64, lm.samplers.PatchFlow), (8, lm.samplers.Flow):
        assert type(lm.WAE(dim, epochs=1, sampler="flow", **PATCHES).fit(train).sampler_) is flow


def test_a_flow_on_a_grid_is_the_same_in_any_mode_of_the_caller(photos):
    wae = lm.WAE(64, epochs=1, sampler="prior", **PATCHES).fit(photos[0])

    def samples():
        return wae.fit_sampler("flow", photos[0], steps=10, width=8).sampler_.network.stem.weight

    expected = samples()
    for mode in torch.inference_mode(), torch.autocast("cpu"):
        with mode:
            assert samples().equal(expected)


def test_a_named_flow_keeps_to_the_budget(photos):
    wae = lm.WAE(64, epochs=2, batch_size=40, sampler="flow", **PATCHES).fit(photos[0])
    assert wae.sampler_.steps == 4


def test_a_resumed_run_leaves_the_flow_only_the_rest_of_its_time(photos, tmp_path, monkeypatch):
    wae = lm.WAE(64, epochs=1, max_time=1000, checkpoint_dir=tmp_path, **PATCHES)
    with monkeypatch.context() as late:
        late.setattr(lm.training.run.Budget, "seconds", lambda _: 749.0)
        wae.fit(photos[0])
    wae.fit(photos[0])
    assert 200 < wae.sampler_.max_time <= 251


def test_a_default_network_beside_the_users_never_convolves_over_channels(photos):
    own = {"encoder": lm.nets.mlp(28 * 28 * 3, 8), "epochs": 1, "sampler": "prior", "verbose": 0}
    assert lm.WAE(8, **own).fit(photos[0]).config_.decoder == "mlp"
    with pytest.raises(ValueError, match="channels first"):
        lm.WAE((2, 2, 2), **own).fit(photos[0])
