"""Distributions fitted to a trained model's codes, to draw from in place of its prior."""

from ..registry import Registry
from .base import Sampler
from .gmm import GMM
from .semidiscrete import SemiDiscrete
from .two_step import TwoStep

__all__ = ["GMM", "Sampler", "SemiDiscrete", "TwoStep", "make", "names"]

REGISTRY: Registry[Sampler] = Registry(
    "sampler", {"gmm": GMM, "ae-ot": SemiDiscrete, "two-step": TwoStep}
)
make, names = REGISTRY.make, REGISTRY.names
