"""Values worked out by quadrature, POT, geomloss or by hand."""

import math
from functools import partial

import pytest
import torch

from latentmatch import distances as D
from latentmatch.kernels import IMQ

approx = partial(pytest.approx, abs=1e-6)
DIRECTIONS = torch.tensor([[1, 0], [0, 1], [0.6, 0.8]], dtype=torch.float64)


@pytest.mark.parametrize(
    ("kernel", "bandwidth", "rows", "unbiased", "biased"),
    [
        ("imq", None, 4, -0.683360, 1.103551),
        ("imq", 2.0, 3, -0.895249, 1.215021),
        ("rbf", 1.0, 4, -0.182275, 0.232334),
        ("energy", None, 4, -0.479526, 0.617812),
    ],
)
def test_mmd(Z, Y, kernel, bandwidth, rows, unbiased, biased):
    assert D.mmd(Z[:rows], Y, kernel, bandwidth).item() == approx(unbiased)
    assert D.mmd(Z[:rows], Y, kernel, bandwidth, unbiased=False).item() == approx(biased)


def test_mmd_to_gaussian(Z):
    assert D.mmd_to_gaussian(Z, 1.0).item() == approx(-0.054053)
    assert D.mmd_to_gaussian(Z, 1.0, unbiased=False).item() == approx(0.163916)
    assert D.mmd_to_gaussian(3 * Z, 3.0, std=3.0).item() == approx(-0.054053)


@pytest.mark.parametrize(("shift", "unbiased", "biased"), [(2, 0.5, 1.0), (0, -0.5, 0.0)])
def test_mmd_on_a_line(device, shift, unbiased, biased):
    z, kernel = torch.tensor([[0.0], [1.0]], device=device), IMQ(1.0, scales=[1])
    assert D.mmd(z, z + shift, kernel).item() == approx(unbiased)
    assert D.mmd(z, z + shift, kernel, unbiased=False).item() == approx(biased)


@pytest.mark.parametrize(
    ("rows", "p", "answer"), [(4, 1, 0.558333), (4, 2, 0.549167), (3, 1, 0.666667), (3, 2, 0.71)]
)
def test_sliced(Z, Y, rows, p, answer):
    assert D.sliced_wasserstein(Z[:rows], Y, p=p, directions=DIRECTIONS).item() == approx(answer)


def test_sliced_over_all_directions(Z, Y):
    angles = torch.arange(20_000, dtype=torch.float64) * (math.pi / 20_000)
    grid = torch.stack([angles.cos(), angles.sin()], dim=1)
    assert D.sliced_wasserstein(Z, Y, directions=grid).item() == approx(0.591327)
    # The maximum is at a kink, so a grid finds it only with a step as small as the tolerance.
    angles = torch.linspace(0, math.pi, 1001, dtype=torch.float64, device=Z.device)
    for _ in range(3):
        grid = torch.stack([angles.cos(), angles.sin()])
        along = ((Z @ grid).sort(0).values - (Y @ grid).sort(0).values).square().mean(0)
        angles = angles[along.argmax()] + (angles - angles.mean()) / 100
    assert D.max_sliced_wasserstein(Z, Y, steps=30, seed=0).item() == approx(along.max().item())


@pytest.mark.parametrize(("p", "answer"), [(1, 0.675), (2, 0.7725)])
def test_max_sliced_starts_from_the_best_direction(Z, Y, monkeypatch, p, answer):
    monkeypatch.setattr(D.sliced, "_directions", lambda like, *_: DIRECTIONS.to(like))
    assert D.max_sliced_wasserstein(Z, Y, p=p, steps=0).item() == approx(answer)


@pytest.mark.parametrize(("p", "answer"), [(1, 0.743631), (2, 0.737348)])
@pytest.mark.parametrize("std", [1.0, 3.0])
def test_sliced_to_gaussian(Z, p, answer, std):
    value = D.sliced_wasserstein_to_gaussian(std * Z, std, p=p, directions=DIRECTIONS)
    assert value.item() / std**p == approx(answer)


def test_bin_means_leave_only_the_constant(Z):
    means = Z.new_tensor([[1.271106], [-0.324663], [0.324663], [-1.271106]]).requires_grad_()
    value = D.sliced_wasserstein_to_gaussian(means)
    assert value.item() == approx(0.139441)
    assert torch.autograd.grad(value, means)[0].abs().max() < 1e-6


def test_spherical(Z):
    z = Z.new_tensor([[1, 0, 0], [0, 0.6, 0.8], [-0.6, 0, 0.8], [0.48, 0.64, 0.6]])
    y = Z.new_tensor([[0.6, -0.8, 0], [-0.8, 0, -0.6], [0, 0.8, -0.6], [-0.48, -0.64, 0.6]])
    frames = torch.stack([torch.eye(3)[:, [0, 1]], torch.eye(3)[:, [0, 2]]])
    assert D.spherical_sliced_wasserstein(z, frames=frames).item() == approx(0.022005)
    assert D.spherical_sliced_wasserstein(z, y, frames=frames).item() == approx(0.034178)


def test_cramer_wold(Z, Y):
    assert D.cramer_wold(Z).item() == approx(0.037079)
    assert D.cramer_wold(Z).log().item() == approx(-3.294715)
    assert D.cramer_wold(Z, Y).item() == approx(0.040292)
    assert D.cramer_wold(torch.nn.functional.pad(Z, (0, 6))).item() == approx(0.029391)


# The transport answers are for the cost |x - y|^2 / 2: twice the blur gives twice the value.
@pytest.mark.parametrize(
    ("eps", "plain", "debiased"), [(1, 1.712903, 0.716512), (0.25, 1.261144, 0.924441)]
)
def test_sinkhorn(Z, Y, eps, plain, debiased):
    assert D.sinkhorn(Z, Y, 2 * eps, debias=False).item() / 2 == approx(plain)
    assert D.sinkhorn(Z, Y, 2 * eps).item() / 2 == approx(debiased)


def test_sinkhorn_self_terms(Z, Y):
    assert D.sinkhorn(Z, Z, 2, debias=False).item() / 2 == approx(1.073956)
    assert D.sinkhorn(Y, Y.clone(), 2, debias=False).item() / 2 == approx(0.918828)


@pytest.mark.parametrize(
    ("debias", "row"), [(False, [0.140073, 0.147343]), (True, [0.121949, 0.211505])]
)
def test_sinkhorn_gradient(Z, Y, debias, row):
    (D.sinkhorn(Z.requires_grad_(), Y, 2, debias=debias) / 2).backward()
    assert Z.grad[0].tolist() == approx(row)


def test_sinkhorn_plan_cost(Z, Y):
    # Scaling both sets by s scales the cost by s^2, so the slope in s is 2 <P, C>.
    s = Z.new_ones(()).requires_grad_()
    (D.sinkhorn(s * Z, s * Y, 2, debias=False) / 2).backward()
    assert s.grad.item() / 2 == approx(1.378079)


@pytest.mark.parametrize(
    ("rows", "half_w2", "w1"), [(4, 0.9375, 1.280330), (3, 1.291667, 1.477327)]
)
def test_exact(Z, Y, rows, half_w2, w1):
    assert D.exact_transport(Z[:rows], Y).item() / 2 == approx(half_w2)
    assert D.exact_transport(Z[:rows], Y, p=1).item() == approx(w1)


def test_exact_gradient_follows_the_assignment(Z, Y):
    D.exact_transport(Z.requires_grad_(), Y).backward()
    torch.testing.assert_close(Z.grad, (Z - Y[[0, 1, 3, 2]]) / 2)


@pytest.mark.parametrize(("eps", "answer"), [(0, -1.5), (1, -1.302406)])
def test_half_batch(Z, Y, eps, answer):
    assert D.half_batch_transport(Z, Y, 2 * eps, 200).item() / 2 == approx(answer)
    z, y = torch.cat([Z, Z[:1] + 9]), torch.cat([Y, Y[:1]])  # an odd last row is left out
    assert D.half_batch_transport(z, y, 2 * eps, 200).item() / 2 == approx(answer)


def test_a_shift_costs_its_square(device):
    z, shift = torch.randn(64, 2, device=device), torch.tensor([3.0, 4.0], device=device)
    assert D.sinkhorn(z, z + shift).item() == pytest.approx(25, rel=1e-3)
    assert D.sliced_wasserstein(z, z + shift, 20_000).item() == pytest.approx(12.5, rel=0.02)
    assert D.max_sliced_wasserstein(z, z + shift).item() == pytest.approx(25, rel=1e-3)
    assert D.sinkhorn(z, z + 10 * shift, eps=0.01).item() == pytest.approx(2500, rel=1e-4)
