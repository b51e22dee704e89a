"""What each `"auto"` means. Each choice follows the data, and none a timing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import priors, samplers
from ..data import Source, Survey, some_rows
from ..kinds import Kind
from ..model.scaling import Scaler
from ..model.spread import Spread
from ..modes import Mode
from ..support import distributed
from ..support.checks import check_count, check_positive
from . import parts, patches
from .checks import check_names, check_scaled, is_perceptual
from .config import Config, decode

LARGE = 10_000  # rows
SIDES = "encoder", "decoder"
CLIPPABLE_COSTS = ("mse", "l1", "huber", "euclidean")  # others may take a logarithm of the output
FEWEST_FLOWING = 20  # rows; a sampler would give fewer away
WIDEST_FLOW = 128  # channels; it samples on the host
MANY_ROWS, MANY_CELLS = 20_000, 2**22
MOST_WORK = 1e13  # operations in a fit with no budget: about a minute of one core
SMALL_NETWORKS = 200_000  # weights
WARM_RATE, WARM_EPOCHS = 0.3, 15  # a share of a new model's rate, and the epochs that it suits


class Measures(NamedTuple):
    """What deciding measured, and a new model starts from."""

    scaler: Scaler
    sample: Tensor
    spread: Spread
    many_rows: Callable[[], Tensor]  # in the data's units, read at the first call
    source: Source


def with_earlier_choices(params: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """`params`, with what a checkpoint's run made of each `"auto"` that both runs have."""
    left = [name for name in earlier.get("auto", ()) if name in earlier]
    kept = {name: earlier[name] for name in left if _is_auto(params.get(name, "auto"))}
    return {**params, **decode(kept), "auto": list(kept)}


def decide(
    params: Mapping[str, Any],
    kind: Kind,
    mode: Mode,
    source: Source,
    facts: Survey,
    scaler: Scaler | None = None,
) -> tuple[Config, Measures]:
    """Settle all that `params` leaves open. A warm start brings its `scaler`."""
    choices, warm = _Choices(params), scaler is not None
    given = choices.given
    if not warm:
        check_names(given, kind, kept=choices.auto)
        kind, mode = kind.surveyed(facts, choices.own), mode.surveyed(facts, given["n_clusters"])
    elif mode.reads_labels:
        mode = replace(mode, counts=tuple(facts.counts[label] for label in mode.classes))
    choices.of_data(kind, mode, facts.n)
    measures = choices.of_scaling(source, facts, scaler)
    work = choices.of_networks(measures)
    choices.of_cells(measures)
    choices.of_matcher()
    usual_epochs = choices.of_budget(work, source.batch_size)
    choices.of_sampler(measures.sample)
    choices.of_optimiser(measures.spread, usual_epochs if warm else None)

    given["device"] = str(distributed.pick_device(given["device"]))
    given["callbacks"] = given["callbacks"] or ()
    known = {field.name for field in fields(Config)}
    config = Config(**{k: v for k, v in given.items() if k in known}, auto=sorted(choices.auto))
    config.check()
    return config, measures


class _Choices:
    """The settings so far, and which of them were left to the defaults. Each step settles some."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.given = dict(params)
        self.auto: set[str] = set(self.given.pop("auto", ()))
        self.own = any(isinstance(params[side], nn.Module) for side in SIDES)

    def settle(self, name: str, default: Any) -> Any:
        if _is_auto(self.given.get(name, "auto")):
            self.given[name] = default
            self.auto.add(name)
        return self.given[name]

    def of_data(self, kind: Kind, mode: Mode, n: int) -> None:
        self.kind, self.mode, self.n, self.large = kind, mode, n, n >= LARGE
        self.code = code = parts.code_shape(self.given["latent_dim"])
        self.dim, self.is_map = math.prod(code), len(code) > 1
        if self.is_map and mode != Mode():
            raise ValueError(
                f"mode={mode.name!r} needs codes that are vectors, but latent_dim is {code}."
            )
        self.settle("kind", kind.name)
        self.given["latent_dim"] = code if self.is_map else self.dim
        self.given |= {
            "layout": kind,
            "labels": mode,
            "prior": parts.choose_prior(self.given, mode),
        }
        self.plain = mode == Mode() and self.given["prior"] == "gaussian"

    def of_scaling(self, source: Source, facts: Survey, scaler: Scaler | None) -> Measures:
        kind, as_given = self.kind, "bytes" if facts.dtype == torch.uint8 else "none"
        scaling = self.settle("scaling", as_given if self.own else kind.choose_scaling(facts))
        scaler = scaler or kind.fit_scaler(scaling, source, facts)
        sample = scaler(facts.sample).cpu()
        spread = Spread.of(sample, min(self.dim, 256) if self.is_map else self.dim)
        unscaled = self.own and "scaling" in self.auto
        cost = self.settle("cost", "mse" if unscaled else kind.choose_cost(scaling, spread))
        check_scaled(self.given, "scaling" in self.auto, scaler, facts, spread)
        # A sigmoid cannot resolve data that a long tail squeezes into a corner of the range.
        fills = kind.fills_unit_range(scaling) and spread.std > 0.08
        clippable = cost in CLIPPABLE_COSTS or is_perceptual(cost)
        self.settle("margin", 0.04 * (self.settle("bounded", cost == "bce" or fills) and clippable))

        @cache
        def many_rows() -> Tensor:
            return facts.tamed(some_rows(source, MANY_ROWS, MANY_CELLS)[0]).double()

        return Measures(scaler, sample, spread, many_rows, source)

    def of_networks(self, measures: Measures) -> int:
        """Returns the operations that training takes for one row."""
        given, settle, kind, n = self.given, self.settle, self.kind, self.n
        # The patch networks always sit on PCA, which would carry a class past the decoder.
        named = {"mlp", "conv"} & {given["encoder"], given["decoder"]}
        free = self.mode == Mode() and not named and given.get("shortcut") is not False
        on_patches = self.is_map or (free and kind.prefers_patches(n, measures.sample))
        network = "patches" if on_patches else kind.choose_network()
        if self.own and getattr(kind, "channels_last", False):  # convolutions would misread them
            if self.is_map and not all(isinstance(given[side], nn.Module) for side in SIDES):
                raise ValueError(
                    "With one network of your own, map codes need rows with their channels first."
                )
            network = "mlp"
        self.patched = "patches" in (settle("encoder", network), settle("decoder", network))
        if self.patched and self.mode.width:
            raise ValueError(
                f"mode={self.mode.name!r} cannot use the 'patches' networks, whose PCA would carry "
                "the labels past the decoder. Use 'conv' or 'mlp'."
            )
        # On images the shortcut turns paths into cross-fades, which pays only if PCA is good.
        linear = not given["bounded"] or measures.spread.missed < 0.1
        settle("shortcut", linear and not self.own and not self.patched)
        many_images, entries = self.large and not linear, measures.sample[0].numel()
        # Pixels are so correlated that an MLP learns faster from fewer, decorrelated inputs.
        components = max(128, 4 * self.dim)
        reducible = entries > 2 * components and len(measures.sample) >= 8 * components
        settle("components", components * (many_images and reducible and given["encoder"] == "mlp"))
        settle("gain", 3.0 if many_images else 1.0)
        if self.patched:
            width, depth = patches.choose_size(tiling := kind.tiling(self.code), n, given)
            if given["decoder"] == "patches":
                known = self.dim, n, measures.sample, measures.spread
                settle("smoothing", patches.choose_smoothing(tiling, *known))
            return patches.operations(tiling, settle("width", width), settle("depth", depth))
        settle("width", 64 if n * entries < 30_000 else 128 if entries < 48 else 256)
        settle("depth", 3 if many_images else 2)
        return entries * patches.ENTRY_WORK

    def of_cells(self, measures: Measures) -> None:
        given = self.given
        pixels = given["cost"] == "huber" and self.kind.pixel_like  # a flattened image
        if "cells" in given or pixels or isinstance(given["decoder"], nn.Module):
            self.settle("cells", None)
            return
        prior = parts.prior(given)
        components = len(prior.means) if isinstance(prior, priors.Mixture) else 0
        inputs = None if given["sampler"] == "prior" else self.dim + self.mode.width + components
        self.settle("cells", self.kind.choose_cells(measures.many_rows, self.n, inputs))

    def of_matcher(self) -> None:
        # A density estimate needs many rows, and lags behind transport on a table's clusters.
        dense = self.large and self.kind.pixel_like and not self.patched
        untouched = self.plain and not self.given["matcher_params"]
        self.settle("matcher", "gmm-kl" if dense and untouched else "sinkhorn")
        matcher = parts.matcher(self.given, self.n)
        variances = bool(self.given["random_encoder"] or matcher.random_encoder)
        if not self.settle("variances", variances) and matcher.random_encoder:
            raise ValueError(f"{type(matcher).__name__} needs variances, which the encoder lacks.")

    def of_budget(self, work: int, loaders_size: int | None) -> int:
        """Returns the epochs of a fit with no budget."""
        given, n = self.given, self.n
        if loaders_size and ("batch_size" in self.auto or _is_auto(given["batch_size"])):
            given["batch_size"] = loaders_size  # the user's choice, so a resumed run compares it
            self.auto.discard("batch_size")
        usual = 256 if self.large else 128
        if self.patched:
            usual = patches.choose_batch_size(self.code, self.kind, work, given)
        self.batches = math.ceil(n / check_count("batch_size", self.settle("batch_size", usual)))
        epochs = math.ceil(round(300 * max(1, n / 300) ** 0.35) / self.batches)
        epochs = max(1, min(epochs, round(MOST_WORK / (n * work))))
        if given["epochs"] is None and given["max_time"] is None:
            given["epochs"] = epochs
        return epochs

    def of_sampler(self, sample: Tensor) -> None:
        given, n = self.given, self.n
        on_grid = self.is_map or bool(parts.flow_grid(given))
        if not _is_auto(given["sampler"]):
            if on_grid and given["sampler"] == "flow" and "sampler_params" not in given:
                given["sampler_params"] = self.flow_options(on_grid)
            return
        # Both of these already model how the codes lie, but not how a grid's places agree.
        modelled = given["matcher"] == "gmm-kl" or (given["cells"] and given["cells"].network)
        pieces = 0 if self.is_map else self.kind.choose_mixture(n, self.dim)
        if (modelled and not on_grid) or n < FEWEST_FLOWING:
            self.settle("sampler", "prior")
        elif pieces and len(sample.unique(dim=0)) >= 3 * pieces:  # not if most rows are copies
            self.settle("sampler", "gmm")
            given["sampler_params"] = {"n_components": pieces}
        else:
            self.settle("sampler", "flow")
            given["sampler_params"] = self.flow_options(on_grid)

    def flow_options(self, on_grid: bool) -> dict[str, Any]:
        given = self.given
        # A flow's step costs less than the autoencoder's, so this is under a third of the fit.
        half = (given["epochs"] or math.inf) * self.batches / 2
        # Convolutions share their weights, and are slow to learn the codes by heart.
        steps = 2 * self.n if on_grid else samplers.Flow.steps_for(self.n)
        options = {"steps": math.ceil(min(steps, half)), **parts.flow_grid(given)}
        if on_grid and self.patched:
            options["width"] = min(given["width"], WIDEST_FLOW)
        return options

    def of_optimiser(self, spread: Spread, warm_epochs: int | None) -> None:
        """`warm_epochs` are those of a fit with no budget, if this is a warm start."""
        given, n = self.given, self.n
        rate = _rate(given["encoder"], given["decoder"])
        rate = min(rate, patches.choose_rate(given)) if self.patched else rate
        if warm_epochs:
            # Many passes over few rows would overwrite the weights, but a row model may be new.
            passes = 1 if "cells" in self.auto else min(warm_epochs, given["epochs"] or warm_epochs)
            rate *= WARM_RATE * WARM_EPOCHS / max(passes, WARM_EPOCHS)
        self.settle("lr", rate)
        self.settle("muon", self.patched)
        # These two keep a few hundred rows from being learned by heart.
        decay = min(1.0, max(0.01, 200 / n))
        if self.patched and not self.is_map and self.plain:  # the codes are as PCA's are
            decay = patches.choose_decay(n, check_positive("lr", given["lr"]))
        self.settle("weight_decay", 0.0 if self.own or warm_epochs else decay)
        noise = min(0.5, math.sqrt(spread.missed * min(1, 300 / n))) * spread.std
        # Over a large patch it would average out, and it is slow to draw.
        idle = self.patched and self.kind.tiling(self.code).entries > patches.MOST_NOISY_ENTRIES
        self.settle("noise", 0.0 if self.own or self.large or idle else noise)


def _rate(*networks: Any) -> float:
    """The default networks take a high rate, and so do the user's if they are small."""
    weights = {p for net in networks if isinstance(net, nn.Module) for p in net.parameters()}
    size = sum(math.inf if nn.parameter.is_lazy(p) else p.numel() for p in weights)
    return max(2e-3, 1e-2 * math.sqrt(SMALL_NETWORKS / max(size, SMALL_NETWORKS)))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
