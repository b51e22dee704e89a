"""Every matcher's name."""

from functools import partial

from .. import gan
from ..registry import Registry
from . import distance
from .adversarial import from_preset
from .base import Matcher, NoMatcher
from .variational import Variational

REGISTRY: Registry[Matcher] = Registry(
    "matcher",
    {
        "none": NoMatcher,
        "mmd": distance.MMD,
        "sliced": distance.Sliced,
        "cramer-wold": distance.CramerWold,
        "sinkhorn": distance.Sinkhorn,
        "energy": partial(distance.MMD, kernel="energy"),
        "max-sliced": distance.MaxSliced,
        "spherical-sliced": distance.SphericalSliced,
        "exact-ot": distance.ExactTransport,
        "vae": Variational,
        "wae-gan": partial(from_preset, "wae-gan", log_prior=True),
        **{name: partial(from_preset, name) for name in gan.names()},
    },
)
make, names, register = REGISTRY.make, REGISTRY.names, REGISTRY.register
