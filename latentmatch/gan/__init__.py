"""GAN losses, penalties and the `Adversary` that joins them with a critic.

A critic returns raw scores, higher for real points, and every loss is minimised. Nothing here
knows of autoencoders: "real" and "fake" can be codes or data.

In the formulas `s` is the score, `E_r` and `E_f` are means over the real and the fake batch, and
`L_D` and `L_G` are the critic's loss and the generator's.

Example:
    >>> import torch
    >>> adversary = make("sgan-r1", torch.nn.Linear(2, 1))
    >>> real, fake = torch.randn(64, 2), torch.randn(64, 2, requires_grad=True)
    >>> critic_loss = adversary.update(real, fake)
    >>> adversary(real, fake).backward()
"""

from .adversary import Adversary
from .losses import (
    Bregman,
    ChiSquare,
    Cramer,
    FDivergence,
    Hinge,
    KernelLoss,
    LeastSquares,
    Loss,
    Standard,
    Wasserstein,
)
from .penalties import (
    Banach,
    Clip,
    Dragan,
    Fisher,
    GradientPenalty,
    Penalty,
    Sobolev,
    SpectralNorm,
    ZeroCentred,
    input_gradient,
)
from .presets import PRESETS, Preset, make, names
from .spectral import normalise_spectra

__all__ = [
    "PRESETS",
    "Adversary",
    "Banach",
    "Bregman",
    "ChiSquare",
    "Clip",
    "Cramer",
    "Dragan",
    "FDivergence",
    "Fisher",
    "GradientPenalty",
    "Hinge",
    "KernelLoss",
    "LeastSquares",
    "Loss",
    "Penalty",
    "Preset",
    "Sobolev",
    "SpectralNorm",
    "Standard",
    "Wasserstein",
    "ZeroCentred",
    "input_gradient",
    "make",
    "names",
    "normalise_spectra",
]
