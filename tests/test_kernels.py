import numpy as np
import pytest
import torch
from scipy.special import hyp1f1

from latentmatch import distances, kernels

FORMULAS = [
    (kernels.IMQ(2.0, [0.5, 3]), lambda t: 2 / (2 + t) + 12 / (12 + t)),
    (kernels.RBF(2.0), lambda t: torch.exp(-t / 8)),
    (
        kernels.RationalQuadratic(2.0, [0.5, 3]),
        lambda t: (1 + t / 4) ** -0.5 + (1 + t / 24) ** -3,
    ),
    (kernels.Energy(2.0), lambda t: -t.sqrt() / 2),
]


@pytest.mark.parametrize(("kernel", "formula"), FORMULAS)
def test_values_and_two_derivatives(device, kernel, formula):
    t = torch.logspace(-3, 2, 30, dtype=torch.float64, device=device, requires_grad=True)

    def derivatives(function):
        values = function(t)
        (slopes,) = torch.autograd.grad(values.sum(), t, create_graph=True)
        return values, slopes, torch.autograd.grad(slopes.sum(), t)[0]

    expected = derivatives(formula)
    torch.testing.assert_close(derivatives(kernel.values), expected)
    torch.testing.assert_close(kernel.values(t.detach()), expected[0])
    torch.testing.assert_close(kernel.values_and_slopes(t.detach()), expected[:2])


@pytest.mark.parametrize("dim", [1, 2, 3, 8, 20, 64, 1024])
@pytest.mark.parametrize(
    ("dtype", "value_error", "slope_error"),
    [(torch.float32, 2e-5, 2e-3), (torch.float64, 1e-8, 1e-7)],
)
def test_phi(dim, dtype, value_error, slope_error):
    s = np.r_[0, np.logspace(-3, 6, 100)]
    values, slopes = kernels.CramerWold(dim, 0.25).values_and_slopes(torch.tensor(s, dtype=dtype))
    np.testing.assert_allclose(values, hyp1f1(0.5, dim / 2, -s), value_error, 1e-20)
    np.testing.assert_allclose(slopes, -hyp1f1(1.5, dim / 2 + 1, -s) / dim, slope_error, 1e-20)


def test_a_kernel_of_your_own_needs_only_values(Z, Y):
    class Own(kernels.Kernel):
        def values(self, t):
            return torch.exp(-t / 2)

    own, named = (distances.mmd(Z.requires_grad_(), Y, k) for k in (Own(), kernels.RBF(1.0)))
    assert own.item() == pytest.approx(-0.182275, abs=1e-6)
    torch.testing.assert_close(torch.autograd.grad(own, Z), torch.autograd.grad(named, Z))


def test_a_kernel_holds_its_own_bandwidth(Z, Y):
    with pytest.raises(ValueError, match="holds its own"):
        distances.mmd(Z, Y, kernels.RBF(1.0), bandwidth=2.0)


def test_autograd_through_phi_gives_its_slope():
    t = torch.logspace(-2, 2, 9, dtype=torch.float64, requires_grad=True)
    values, slopes = kernels.CramerWold(8, 0.25).values_and_slopes(t)
    torch.testing.assert_close(torch.autograd.grad(values.sum(), t)[0], slopes)
