"""Distributions fitted to a trained model's codes, to draw from in place of its prior.

Example:
    >>> import torch
    >>> make("gmm", 2, n_components=3).fit(torch.randn(100, 2)).sample(5).shape
    torch.Size([5, 2])
"""

from ..support.registry import Registry
from .base import Sampler
from .flow import Flow
from .gmm import GMM
from .map_flow import MapFlow
from .patch_flow import PatchFlow as PatchFlow  # `WAE` alone can build one
from .semidiscrete import SemiDiscrete
from .two_step import TwoStep

__all__ = ["GMM", "Flow", "MapFlow", "Sampler", "SemiDiscrete", "TwoStep", "make", "names"]

REGISTRY: Registry[Sampler] = Registry(
    "sampler", {"gmm": GMM, "ae-ot": SemiDiscrete, "two-step": TwoStep, "flow": Flow}
)
make = REGISTRY.make
"""`make(name, dim, **options)` builds an unfitted sampler. `options` go to its class."""
names = REGISTRY.names
"""`names()` lists what `make` accepts: `"gmm"`, `"ae-ot"`, `"two-step"` and `"flow"`."""
