"""Write a matcher and a GAN penalty, and compare them with built-in ones over three seeds."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import latentmatch as lm


class Moments(lm.matchers.Matcher):
    """Give the codes the mean and the covariance of the prior."""

    def forward(self, z, y=None):
        draws = self.draws(z)
        mean, covariance = z.mean(0) - draws.mean(0), z.T.cov() - draws.T.cov()
        return mean.square().sum() + covariance.square().sum()


class SteepestSlope(lm.gan.Penalty):
    """Penalise only the critic's largest slope in the batch."""

    def forward(self, score, real, fake):
        return lm.gan.input_gradient(score, torch.cat([real, fake])).square().sum(1).max() / 10


def steepest(prior):
    return lm.matchers.Adversarial(prior, lm.gan.Wasserstein(), SteepestSlope())


def main(**settings):
    X, X_test = train_test_split(load_digits().images, random_state=0)
    matchers = [Moments, steepest, "sinkhorn", "wgan-gp"]
    results = lm.compare(matchers, X, X_test, seeds=3, latent_dim=8, **settings)
    print(results)
    return results


if __name__ == "__main__":
    main()
