import pytest
import torch
from scipy.stats import kstest

from latentmatch import metrics, priors


def pvalues(draw, repeats):
    tests = (metrics.prior_test(draw(), n_permutations=99, random_state=s) for s in range(repeats))
    return torch.tensor([test.pvalue for test in tests], dtype=torch.float64)


def test_known_exact_test(Y, Z):
    assert metrics.two_sample_test(Z, Y, "energy") == pytest.approx((-0.479526, 60 / 70), abs=1e-6)
    assert metrics.two_sample_test(Z + 2, Y, "energy").pvalue == pytest.approx(2 / 70)
    assert metrics.two_sample_test(Y, Y[:3], "energy").pvalue > 0.9


def test_true_draws_are_rejected_at_the_stated_level():
    values = pvalues(lambda: torch.randn(30, 8), repeats=600)
    assert (values <= 0.05).double().mean() == pytest.approx(0.05, abs=0.022)  # 2.5 errors
    assert kstest(values - 0.005, "uniform").pvalue > 0.01


@pytest.mark.parametrize("spoil", [lambda z: 0.85 * z, torch.sign], ids=["scale", "shape"])
def test_power(spoil):
    assert (pvalues(lambda: spoil(torch.randn(300, 8)), repeats=20) <= 0.05).sum() >= 18


def test_identical_points_are_no_evidence():
    assert metrics.two_sample_test(torch.ones(20, 2), torch.ones(30, 2)).pvalue == 1


def test_many_codes_are_subsampled_with_a_seed():
    codes, prior = priors.Uniform(3).sample(100_000), priors.Uniform(3)
    state = torch.get_rng_state()
    first, again = (metrics.prior_test(codes, prior, max_rows=200) for _ in range(2))
    assert first == again and first.pvalue > 0.01
    assert torch.equal(state, torch.get_rng_state())
    assert metrics.prior_test(codes, "gaussian", max_rows=200).pvalue < 0.01


def test_prior_distance_of_a_wrong_scale():
    assert metrics.prior_distance(1.5 * torch.randn(2000, 4)) == pytest.approx(0.5, abs=0.04)


def test_active_dimensions_count_directions():
    codes = torch.randn(500, 3) @ torch.randn(3, 8) + 0.01 * torch.randn(500, 8)
    assert metrics.active_dimensions(codes) == 3
    assert metrics.active_dimensions(codes[:, :1]) == 1


def test_a_prior_of_another_size_is_refused():
    with pytest.raises(ValueError, match="size 3"):
        metrics.prior_test(torch.randn(10, 2), priors.Gaussian(3))
