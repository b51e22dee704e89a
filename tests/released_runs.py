"""The data and settings of the checkpoints in `saved/`. Each was stopped after its first epoch."""

import numpy as np

import latentmatch as lm


def pixels(n, *shape):
    """Bytes that look random, and that no library's generator can change."""
    return (np.arange(n * np.prod(shape)) ** 2 % 65521 % 256).astype(np.uint8).reshape(n, *shape)


def defaults():
    return pixels(10_000, 2, 3), {"latent_dim": 2, "epochs": 2, "random_state": 0}


def instances():
    X = pixels(100, 4)
    X[:, 0] = X[:, 0] < 30
    matcher = lm.matchers.make("wgan-gp", lm.priors.Gaussian(2))
    regularizers = [lm.regularizers.make("rae-l2")]
    return X, {"latent_dim": 2, "matcher": matcher, "regularizers": regularizers, "epochs": 2}


def realism():
    return pixels(100, 2, 2), {"latent_dim": 2, "regularizers": ["realism"], "epochs": 2}


RUNS = {f"v1-checkpoint-{make.__name__}": make for make in (defaults, instances, realism)}
