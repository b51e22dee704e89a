import numpy as np
import pytest
import torch
from scipy.spatial import geometric_slerp

from latentmatch.interpolation import METHODS, path


def test_known_spherical_point():
    points = path(torch.tensor([[1.0, 0]]), torch.tensor([[0, 2.0]]), 5, "spherical")
    assert points[0, 1].tolist() == pytest.approx([0.923880, 0.765367], abs=1e-6)


def test_paths_agree_with_numpy_and_scipy():
    a, b = torch.nn.functional.normalize(torch.randn(2, 1, 6, dtype=torch.float64), dim=-1)
    ends = a[0].numpy(), b[0].numpy()
    np.testing.assert_allclose(path(a, b, 7)[0], np.linspace(*ends, 7))
    arc = geometric_slerp(*ends, np.linspace(0, 1, 7))
    np.testing.assert_allclose(path(a, b, 7, "spherical")[0], arc)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("steps", [2, 9])
def test_ends_are_exact(method, steps, device):
    a, b = torch.randn(2, 5, 3, device=device)
    points = path(a, b, steps, method)
    assert points.shape == (5, steps, 3)
    assert torch.equal(points[:, 0], a) and torch.equal(points[:, -1], b)


@pytest.mark.parametrize("scales", [(1, 1), (1, 3), (1, -1), (1, -3), (1, 0), (0, 0)])
def test_codes_without_an_arc_are_joined_by_a_line(scales):
    codes = torch.randn(200, 16, requires_grad=True)
    a, b = scales[0] * codes, scales[1] * codes
    points = path(a, b, 5, "spherical")
    torch.testing.assert_close(points, path(a, b, 5))
    assert torch.autograd.grad(points.sum(), codes)[0].isfinite().all()


def test_bad_arguments():
    a = torch.zeros(2, 3)
    with pytest.raises(ValueError, match=r"'cubic'.*'linear', 'spherical'"):
        path(a, a, 3, "cubic")
    with pytest.raises(ValueError, match="steps"):
        path(a, a, 1)
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(1, 3\)"):
        path(a, a[:1], 3)
