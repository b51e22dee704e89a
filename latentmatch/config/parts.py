"""From names, factories and instances to the parts of a run. The user's objects are copied."""

import copy
import math
from collections.abc import Mapping
from typing import Any

from .. import matchers, priors, regularizers, samplers
from ..modes import Mode
from ..nets.patches import kept_components
from ..support.checks import check_count
from ..support.ownership import is_ours


def choose_prior(given: Mapping[str, Any], mode: Mode) -> Any:
    """`"auto"` is the mode's own prior, that of a matcher instance, or else Gaussian."""
    prior, matcher = mode.choose_prior(given["prior"], given["latent_dim"]), given["matcher"]
    if isinstance(prior, str) and prior == "auto":
        return matcher.prior if isinstance(matcher, matchers.Matcher) else "gaussian"
    return prior


def code_shape(latent_dim: Any) -> tuple[int, ...]:
    """`(dim,)` for a vector, or `(channels, *grid)` for a map."""
    sizes = latent_dim if isinstance(latent_dim, tuple | list) and latent_dim else [latent_dim]
    return tuple(check_count("latent_dim", size) for size in sizes)


def prior(settings: Mapping[str, Any]) -> priors.Prior:
    """Of a vector, or of one position of a map."""
    return copy.deepcopy(priors.as_prior(settings["prior"], code_shape(settings["latent_dim"])[0]))


def matcher(
    settings: Mapping[str, Any], n: int, shared: priors.Prior | None = None
) -> matchers.Matcher:
    """The matcher for `n` rows. It holds the model's own prior, `shared`, and no copy of it."""
    chosen, shared = settings["matcher"], shared or prior(settings)
    if isinstance(chosen, matchers.Matcher):
        if (repr(chosen.prior), chosen.prior.options()) != (repr(shared), shared.options()):
            raise ValueError(f"prior is {shared!r}, but the matcher holds {chosen.prior!r}.")
        chosen = copy.deepcopy(chosen, {id(chosen.prior): shared})
    options = copy.deepcopy(settings["matcher_params"] or {})
    return settings["labels"].make_matcher(chosen, shared, n, **options)


def terms(listed: Any) -> dict[str, regularizers.Regularizer]:
    """The regularisers, by the names that the history gives them."""
    if isinstance(listed, Mapping):
        raise ValueError(
            "regularizers is a list. For a weight, use regularizers.make(name, weight=)."
        )
    made: dict[str, regularizers.Regularizer] = {}
    for item in [listed] if isinstance(listed, str | regularizers.Regularizer) else listed or ():
        if isinstance(item, regularizers.Regularizer):
            name, term = type(item).__name__, copy.deepcopy(item)
        else:
            name, term = getattr(item, "__name__", item), regularizers.make(item)
        made[f"{name} {len(made) + 1}" if name in made else name] = term
    return made


def sampler(
    chosen: Any, code: tuple[int, ...], options: Mapping[str, Any] | None
) -> samplers.Sampler | None:
    """An unfitted sampler of codes of this shape, or `None` for the prior."""
    if isinstance(chosen, samplers.Sampler):
        return copy.deepcopy(chosen)
    if chosen == "flow" and "shape" in (options or {}):
        return samplers.PatchFlow(math.prod(code), **options or {})
    if chosen == "flow" and len(code) > 1:
        return samplers.MapFlow(code, **options or {})
    return None if chosen == "prior" else samplers.make(chosen, math.prod(code), **options or {})


def flow_grid(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The option that makes `"flow"` convolutional, for a vector with a number for each patch."""
    code = code_shape(settings["latent_dim"])
    if len(code) > 1 or not settings["encoder"] == settings["decoder"] == "patches":
        return {}
    tiling = settings["layout"].tiling(code)
    shape = kept_components(tiling, code), *tiling.grid
    return {"shape": shape} if math.prod(tiling.grid) <= code[0] <= math.prod(shape) else {}


def runs_users_code(settings: Mapping[str, Any]) -> bool:
    """Whether building these parts may draw from the global generators."""
    names = "prior", "matcher", "matcher_params", "regularizers"
    chosen = [settings[name] for name in names]
    for registry, name in (matchers.named.REGISTRY, "matcher"), (regularizers.REGISTRY, names[3]):
        listed = settings[name] if isinstance(settings[name], list | tuple) else [settings[name]]
        chosen += [registry.factories.get(item) for item in listed if isinstance(item, str)]
    return not is_ours(chosen)
