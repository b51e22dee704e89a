"""The runs behind the checkpoints in `saved/`. Each was stopped after its first epoch."""

import numpy as np
from torch import nn
from torch.distributions import Laplace

import latentmatch as lm


def pixels(n, *shape):
    """Bytes that look random, and that no library's generator can change."""
    return (np.arange(n * np.prod(shape)) ** 2 % 65521 % 256).astype(np.uint8).reshape(n, *shape)


def defaults(**options):
    return lm.WAE(2, epochs=2, random_state=0, **options).fit(pixels(10_000, 2, 3)).history_


def instances(**options):
    X = pixels(100, 4)
    X[:, 0] = X[:, 0] < 30
    matcher = lm.matchers.make("wgan-gp", lm.priors.Gaussian(2))
    regularizers = [lm.regularizers.make("rae-l2")]
    return lm.WAE(2, matcher, regularizers=regularizers, epochs=2, **options).fit(X).history_


def realism(**options):
    return lm.WAE(2, regularizers=["realism"], epochs=2, **options).fit(pixels(100, 2, 2)).history_


def trainer(**options):
    prior = lm.priors.Gaussian(2)
    encoder = lm.nets.Standardised(lm.nets.mlp(4, 2), 4, (2,), encodes=True, shortcut=False)
    model, matcher = lm.Autoencoder(encoder, nn.Linear(2, 4), prior), lm.matchers.Sinkhorn(prior)
    return lm.Trainer(model, matcher, epochs=2, **options).fit(pixels(100, 4) / 255).history


def convolutions(**options):
    X, y = pixels(40, 2, 9, 7), np.arange(40) % 3 - 1
    wae = lm.WAE(2, "sliced", encoder="conv", decoder="conv", mode="semi-supervised", epochs=2)
    return wae.set_params(batch_size=10, random_state=0, **options).fit(X, y).history_


def own(**options):
    encoder = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    parts = {"encoder": encoder, "cost": nn.L1Loss(reduction="none"), "prior": Laplace(0.0, 1.0)}
    wae = lm.WAE(2, "sgan", scaling="columns", epochs=2, batch_size=25, **parts)
    return wae.set_params(**options).fit(pixels(100, 4) * 1.5).history_


def signals(**options):
    return lm.WAE(2, epochs=2, batch_size=10, **options).fit(pixels(30, 2, 40) / 7).history_


def patches(**options):
    wae = lm.WAE((2, 2), kind="signal", epochs=2, batch_size=10, sampler="prior", **options)
    return wae.fit(pixels(30, 8)).history_


FIRST = (defaults, instances, realism, trainer)
RUNS = {f"v1-checkpoint-{run.__name__}": run for run in FIRST}
RUNS |= {f"v2-checkpoint-{run.__name__}": run for run in (*FIRST, convolutions, own, signals)}
RUNS |= {f"v3-checkpoint-{run.__name__}": run for run in (defaults, patches)}
