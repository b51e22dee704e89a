"""Trained critics against values by quadrature, with N(0, 1) as the real distribution."""

import pytest
import torch
from torch import nn

from latentmatch import gan

SHIFTED, NARROW = (1.0, 1.0), (0.5, 0.8)
# The critic's best loss against each. Pearson's second value rests on tails that no batch sees.
CRITIC_LOSSES = {
    "sgan": (1.163451, 1.292810),
    "lsgan": (0.198986, 0.228347),
    "hinge": (1.234150, 1.530504),
    "f-kl": (-0.5, -0.253419),
    "f-reverse-kl": (-0.5, -0.168144),
    "f-pearson": (-1.718282,),
    "f-neyman": (-1.718282, -0.288173),
    "f-hellinger": (-0.235006, -0.098409),
    "f-js": (-0.222843, -0.093484),
    "f-tv": (-0.382925, -0.234748),
    "bregman": (-0.5, -0.253419),
    "wgan-lp": (-1.054,),  # the penalty is soft, so the gap overshoots W1 = 1
    "fisher": (-0.903447, -0.588600),
    "sobolev": (-1.004852, -0.537848),
}
GENERATOR_LOSSES = {
    "sgan": (1.081726, 0.807471),
    "sgan-kl": (0.5, 0.168144),
    "chi2": (0.816217, 0.346450),
}
QUICK = [("sgan", NARROW), ("f-reverse-kl", NARROW), ("fisher", SHIFTED)]


def cases(table, quick=()):
    return [
        pytest.param(name, q, value, marks=() if (name, q) in quick else pytest.mark.slow)
        for name, values in table.items()
        for q, value in zip((SHIFTED, NARROW), values, strict=False)
    ]


def quantiles(n, offset=0.5):
    """Stratified normal draws: the tails are as in plain ones, with far less noise."""
    return torch.special.ndtri((torch.arange(n).double() + offset) / n).float()[:, None]


def network():
    hidden = [nn.Linear(1, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU()]
    return nn.Sequential(*hidden, nn.Linear(32, 1))


class Tilted(nn.Module):
    """A critic that starts out with about the given slope."""

    def __init__(self, slope):
        super().__init__()
        self.network, self.slope = network(), slope

    def forward(self, x):
        return self.network(x) + self.slope * x


def train(name, q, critic=None):
    adversary = gan.make(name, network() if critic is None else critic)
    steps = 3000 if name in ("f-pearson", "f-neyman") else 600
    for step in range(steps):
        adversary.optimizer.lr.fill_(3e-3 * (1 - step / steps))
        real, fake = (quantiles(512, torch.rand(512))[torch.randperm(512)] for _ in range(2))
        adversary.update(real, q[0] + q[1] * fake)
    return adversary, quantiles(50_000), q[0] + q[1] * quantiles(50_000)


@pytest.mark.parametrize(("name", "q", "expected"), cases(CRITIC_LOSSES, QUICK))
def test_critic_loss(name, q, expected):
    adversary, real, fake = train(name, q)
    value = adversary.loss.critic(adversary.score(real), adversary.score(fake))
    if name in ("fisher", "sobolev"):
        omega = adversary.penalty.size(adversary.score, torch.cat([real, fake])).mean()
        assert omega.item() == pytest.approx(1, abs=0.1)
        value = value / omega.sqrt()
    assert value.item() == pytest.approx(expected, abs=0.03)


# At its best a penalty of weight 10 adds 0.544535 / 10 to the gap of a unit slope, +1 or -1.
@pytest.mark.parametrize(
    ("name", "slope", "expected"),
    [
        pytest.param("wgan-gp", -1, 1.054, id="overshoots W1"),
        pytest.param("wgan-gp", 1, -0.946, id="traps a wrong slope", marks=pytest.mark.slow),
        pytest.param("wgan-lp", 1, 1.054, id="one-sided escapes", marks=pytest.mark.slow),
    ],
)
def test_gap_under_the_gradient_penalty(name, slope, expected):
    adversary, real, fake = train(name, SHIFTED, Tilted(slope))
    gap = adversary.score(real).mean() - adversary.score(fake).mean()
    assert gap.item() == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("name", "q", "expected"), cases(GENERATOR_LOSSES))
def test_generator_loss(name, q, expected):
    adversary, real, fake = train(name, q)
    assert adversary(real, fake).item() == pytest.approx(expected, abs=0.03)
