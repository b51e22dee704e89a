"""The problems that go to geomloss, against POT's converged plans."""

import ot
import pytest
import torch

from latentmatch import distances as D
from latentmatch.distances import transport


@pytest.fixture
def sets():
    z, y = torch.randn(40, 3).double() * 1.2 + 0.5, torch.randn(30, 3).double()
    y[0] += 5
    return z.requires_grad_(), y.requires_grad_()


def kl(p, q):
    return (torch.xlogy(p, p / q) - p + q).sum()


def unbalanced(z, y, eps, reach):
    a, b = (x.new_full((len(x),), 1 / len(x)) for x in (z, y))
    cost = ot.dist(z, y)
    plan = ot.sinkhorn_unbalanced(a, b, cost.detach(), eps, reach**2, stopThr=1e-10)
    lost = kl(plan.sum(1), a) + kl(plan.sum(0), b)
    return (plan * cost).sum() + eps * kl(plan, a[:, None] * b) + reach**2 * lost


def assert_close(value, expected, sets):
    assert value.item() == pytest.approx(expected.item(), rel=2e-3)
    for ours, theirs in zip(
        *(torch.autograd.grad(v, sets) for v in (value, expected)), strict=True
    ):
        assert (ours - theirs).norm() < 0.03 * theirs.norm()


@pytest.mark.parametrize(("reach", "debias"), [(1, False), (1, True), (3, True)])
def test_unbalanced_transport_is_pots(sets, reach, debias):
    own = sum(unbalanced(x, x, 0.7, reach) for x in sets)
    expected = unbalanced(*sets, 0.7, reach) - debias * own / 2
    assert_close(D.sinkhorn(*sets, 0.7, debias, reach=reach), expected, sets)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_stay_off(sets, mode):
    with mode():
        assert not D.sinkhorn(*sets, reach=2).requires_grad and not torch.is_grad_enabled()


def test_a_reach_must_be_positive_and_nan_goes_through(sets):
    with pytest.raises(ValueError, match="reach"):
        D.sinkhorn(*sets, reach=0)
    assert D.sinkhorn(sets[0] * torch.nan, sets[1], reach=1).isnan()


@pytest.mark.slow  # KeOps compiles its kernels
def test_sets_past_the_limit_are_streamed(sets, monkeypatch):
    expected = D.sinkhorn(sets[0] + 20, sets[1])
    monkeypatch.setattr(transport, "MAX_ENTROPIC_PAIRS", 100)
    assert_close(D.sinkhorn(sets[0] + 20, sets[1]), expected, sets)
