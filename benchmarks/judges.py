"""Three unrelated classifiers and DINOv2, whose features score images. None trains a model.

The defaults were chosen by the first two. Never tune by the other two, or they flatter too.
"""

from functools import cache
from pathlib import Path

import torch
from torch import nn

import latentmatch as lm

CACHE = Path("out/judges")
SCORES = ["samples", "samples, 2nd judge", "midpoints", "midpoints, 2nd judge", "MSE"]
UNSEEN_SCORES = [
    f"{kind}, {by}" for kind in ("samples", "midpoints") for by in ("unseen", "DINOv2")
]
PRETRAINED_ROWS = 3000


def shallow():
    """Large kernels, max-pooling and a dense layer: it sees layout."""
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def deep():
    """Small kernels, BatchNorm and a mean over positions: it sees texture."""
    layers = []
    for before, after, stride in (1, 16, 2), (16, 32, 1), (32, 64, 2), (64, 96, 2):
        layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.GELU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, 10))


def unseen():
    """Average pooling, GroupNorm and two dense layers."""
    return nn.Sequential(
        *(nn.Conv2d(1, 24, 3, padding=1), nn.SiLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(24, 48, 4, 2, 1), nn.GroupNorm(8, 48), nn.SiLU(), nn.Flatten()),
        *(nn.Linear(48 * 49, 192), nn.SiLU(), nn.Linear(192, 64), nn.SiLU(), nn.Linear(64, 10)),
    )


@cache
def judge(build):
    """The trained network without its last layer, and its features of the test images."""
    train, labels, test, _ = lm.datasets.fashion_mnist()
    file = CACHE / f"{build.__name__}.pt"
    with lm.support.randomness.seeded(0):
        network = build().to(memory_format=torch.channels_last)
        if not file.exists():
            x, y = torch.tensor(train)[:, None] / 255, torch.tensor(labels).long()
            optimizer = torch.optim.Adam(network.parameters())
            batches = [b for _ in range(2) for b in torch.randperm(len(x)).split(128)]
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, len(batches))
            for batch in batches:
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
                optimizer.step()
                schedule.step()
            CACHE.mkdir(parents=True, exist_ok=True)
            torch.save(network.state_dict(), file)
    network.load_state_dict(torch.load(file))
    network = network[:-1].eval()
    return network, features(network, test)


@torch.no_grad()
def features(network, images):
    return torch.cat(
        [network(x[:, None] / 255) for x in torch.as_tensor(images).float().split(200)]
    )


def distances(images, builds=(shallow, deep)):
    """Each judge's Fréchet distance from `images`, in [0, 255], to the test set."""
    pairs = map(judge, builds)
    return [lm.metrics.frechet_distance(features(net, images), real) for net, real in pairs]


@cache
def dino():
    network = lm.evaluation.Pretrained("facebook/dinov2-small", size=56).eval()
    dtype = lm.support.precision.fastest_float(torch.device("cpu"))
    network.network.to(dtype)
    return network, features(network, lm.datasets.fashion_mnist()[2][-PRETRAINED_ROWS:])


def unseen_distances(images):
    network, real = dino()
    pretrained = lm.metrics.frechet_distance(features(network, images[:PRETRAINED_ROWS]), real)
    return [*distances(images, [unseen]), pretrained]


def scores(encode, decode, test, dim=16, by_unseen=False):
    """The `SCORES` of a model, and then its `UNSEEN_SCORES` if they are asked for."""
    generator = torch.Generator().manual_seed(0)
    codes = torch.as_tensor(encode(test))
    draws = torch.randn(len(test), dim, generator=generator)
    midpoints = (codes + codes[torch.randperm(len(test), generator=generator)]) / 2
    error = ((decode(codes) - torch.tensor(test)) / 255).square().mean()
    samples, middles = decode(draws), decode(midpoints)
    further = [*unseen_distances(samples), *unseen_distances(middles)] if by_unseen else []
    return [*distances(samples), *distances(middles), float(error), *further]
