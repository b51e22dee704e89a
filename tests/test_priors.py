import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import pdist
from torch import distributions

from latentmatch import priors

CASES = [
    priors.Gaussian(3, 3.0),
    priors.Uniform(3, 1, 4),
    priors.Sphere(3),
    priors.Mixture(3, 3, weights=[1, 2, 5]),
]


@pytest.mark.parametrize("prior", [*CASES, priors.as_prior(distributions.Gamma(2.0, 1.0), 3)])
def test_draws_have_the_stated_moments(prior):
    z = prior.sample(20_000)
    assert z.shape == (20_000, 3)
    assert (z.mean(0) - prior.mean).abs().max() < 0.05 * prior.std
    assert (z - z.roll(1, 0)).square().sum(1).mean() == pytest.approx(prior.pair_distance, 0.05)


@pytest.mark.parametrize(
    ("prior", "reference"),
    # A coordinate of a point on the 2-sphere is uniform.
    list(zip(CASES, [stats.norm(0, 3), stats.uniform(1, 3), stats.uniform(-1, 2)], strict=False)),
)
def test_marginals(prior, reference):
    assert stats.kstest(prior.sample(5000)[:, 0], reference.cdf).pvalue > 1e-3


@pytest.mark.parametrize(("name", "prior"), list(zip(priors.names(), CASES, strict=True)))
def test_options_build_it_again(name, prior):
    def draws(prior):
        torch.manual_seed(0)
        return prior.sample(50)

    assert torch.equal(draws(priors.make(name, 3, **prior.options())), draws(prior))


@pytest.mark.parametrize("name", priors.names())
def test_draws_follow_the_module(name):
    z = priors.make(name, 3).to("meta", torch.float64).sample(4)
    assert (z.device.type, z.dtype) == ("meta", torch.float64)


def test_log_densities():
    z, means = torch.randn(9, 2), [[0, 1], [2, -1]]
    expected = stats.norm(0, 3).logpdf(z).sum(1)
    np.testing.assert_allclose(priors.Gaussian(2, 3.0).log_prob(z), expected, 1e-5)
    first, second = (stats.multivariate_normal(mean, 0.25).pdf(z) for mean in means)
    mixture = priors.Mixture(2, means=means, weights=[1, 3])
    np.testing.assert_allclose(mixture.log_prob(z), np.log(first / 4 + 3 * second / 4), 1e-5)
    laplace = priors.as_prior(distributions.Laplace(0.0, 2.0), 2)
    np.testing.assert_allclose(laplace.log_prob(z), stats.laplace(0, 2).logpdf(z).sum(1), 1e-5)


@pytest.mark.parametrize("prior", ["uniform", "sphere", distributions.Exponential(1.0)])
def test_a_bounded_prior_has_no_log_density(prior):
    with pytest.raises(NotImplementedError, match="positive everywhere"):
        priors.as_prior(prior, 2).log_prob(torch.ones(3, 2))


@pytest.mark.parametrize(("dim", "count"), [(1, 4), (2, 2), (2, 10), (8, 10), (16, 10)])
def test_components_are_six_widths_apart(dim, count):
    assert pdist(priors.Mixture(dim, count, 0.25).means).min() >= 1.5 - 1e-5


def test_wrapping_a_distribution_leaves_the_generator_alone():
    state = torch.get_rng_state()
    priors.as_prior(distributions.Normal(0.0, 1.0), 2).log_prob(torch.ones(3, 2))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: priors.Gaussian(0), "dim must be"),
        (lambda: priors.Gaussian(2, -1), "std must be"),
        (lambda: priors.Uniform(2, 1, 1), "high - low"),
        (lambda: priors.Sphere(1), "at least 2"),
        (lambda: priors.Mixture(0), "dim must be"),
        (lambda: priors.Mixture(2, means=[[0, 0, 0]]), r"shape \(k, 2\)"),
        (lambda: priors.Mixture(2, 2, weights=[1, 0]), "2 positive numbers"),
        (lambda: priors.as_prior("normal", 2), "'normal'.*'gaussian'"),
        (lambda: priors.as_prior("gaussian"), "needs a size"),
        (lambda: priors.as_prior(priors.Gaussian(3), 2), "size 3, but latent_dim is 2"),
        (lambda: priors.as_prior(distributions.Normal(torch.zeros(2, 2), 1)), "draw vectors"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
