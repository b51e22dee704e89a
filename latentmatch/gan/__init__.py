"""GAN losses, penalties and the `Adversary` that joins them with a critic.

A critic returns raw scores, higher for real points, and every loss is minimised. Nothing here
knows of autoencoders: "real" and "fake" can be codes or data.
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
    normalise_spectra,
)
from .presets import PRESETS, Preset, make, names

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
