"""The optimiser of the patch networks' blocks."""

import numpy as np
import pytest
import torch
from scipy.linalg import polar
from torch import nn

import latentmatch as lm
from latentmatch.support.muon import STRIDE, Muon


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_step_is_the_polar_factor_of_the_gradient(dtype):
    shapes = (8, 4, 3, 3), (8, 4, 3, 3), (6, 10)
    weights = [nn.Parameter(torch.zeros(shape)) for shape in shapes]
    gradients = [torch.randn(shape) * 100.0**i for i, shape in enumerate(shapes)]
    muon = Muon(weights, dtype)
    muon.lr.fill_(1 / STRIDE)
    muon.step(weights, gradients)
    for weight, gradient in zip(weights, gradients, strict=True):
        expected = -polar(gradient.flatten(1).numpy())[0]
        assert np.linalg.norm(weight.detach().flatten(1).numpy() - expected, 2) < 0.12


def test_no_gradient_moves_nothing():
    weights = [nn.Parameter(torch.ones(2, 2)) for _ in range(2)]
    muon = Muon(weights)
    muon.lr.fill_(0.1)
    muon.step(weights, [None, torch.zeros(2, 2)])
    assert all(weight.eq(1).all() for weight in weights)


def test_a_run_with_it_resumes_exactly(tmp_path):
    X = np.random.default_rng(0).random((24, 3, 8, 8))
    wae = lm.WAE((2, 2, 2), epochs=3, batch_size=8, sampler="prior", verbose=0, random_state=0)
    expected = wae.fit(X).transform(X)
    assert wae.config_.muon
    wae.set_params(checkpoint_dir=tmp_path, callbacks=[lambda *_: True]).fit(X)
    np.testing.assert_array_equal(wae.set_params(callbacks=None).fit(X).transform(X), expected)
