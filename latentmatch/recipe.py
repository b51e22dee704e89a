"""What each `"auto"` of `WAE` means. Each choice follows the data, and none a timing."""

import copy
import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import matchers, nets, priors, regularizers
from .architecture import Architecture, Spread, calibrate
from .autoencoder import Autoencoder
from .data import Source, Survey
from .data.survey import label_indices
from .randomness import as_seed
from .registry import check_choice, check_count
from .scaling import SCALINGS, choose_scaling, fit_scaler
from .training import Trainer

LABELLED_MODES = ("label-regularized", "supervised", "semi-supervised")
CLASSIFYING_MODES = ("semi-supervised", "clustering")
MODES = ("unsupervised", *LABELLED_MODES, "clustering")
PASSED_ON = (
    *("weight", "max_time", "patience", "device", "precision", "compile", "checkpoint_dir"),
    *("verbose", "random_state"),
)


LARGE = 10_000  # rows
AUTO_MATCHERS = ("sinkhorn", "gmm-kl")
CLIPPABLE_COSTS = ("mse", "l1", "huber", "euclidean")  # others may take a logarithm of the output
# The choices that a checkpoint records and a resumed run keeps, whatever the defaults are by then.
KEPT = ("components", "depth", "margin")


class Sizes(NamedTuple):
    """The settings that follow the amount of data. The first five are `Architecture`'s."""

    width: int
    shortcut: bool
    components: int
    depth: int
    margin: float
    gain: float  # on the first weights
    batch_size: int
    steps: int
    lr: float
    weight_decay: float
    noise: float  # on the encoder's input, as a share of the data's spread


def sizes_for(n: int, features: int, dim: int, missed: float, bounded: bool) -> Sizes:
    """The defaults for `n` rows, of whose variance PCA at the codes' size leaves `missed` out."""
    large, components = n >= LARGE, max(128, 4 * dim)
    # On images the shortcut turns paths into cross-fades, which pays only if PCA is good.
    shortcut = not bounded or missed < 0.1
    many_images = large and not shortcut
    return Sizes(
        width=64 if n * features < 30_000 else 128 if features < 48 else 256,
        shortcut=shortcut,
        # Pixels are so correlated that an MLP learns faster from fewer, decorrelated inputs.
        components=components if many_images and features > 2 * components else 0,
        depth=3 if many_images else 2,
        margin=0.04 if bounded else 0.0,
        gain=3.0 if many_images else 1.0,
        batch_size=256 if large else 128,
        steps=round(300 * max(1, n / 300) ** 0.35),
        lr=1e-2,
        # These two keep a few hundred rows from being learned by heart.
        weight_decay=min(1.0, max(0.01, 200 / n)),
        noise=0.0 if large else min(0.5, math.sqrt(missed * min(1, 300 / n))),
    )


class Plan(NamedTuple):
    """A trainer that holds a new model, and the settings that its checkpoints must share."""

    trainer: Trainer
    architecture: Architecture
    settings: dict[str, Any]


def assemble(
    params: Mapping[str, Any], source: Source, facts: Survey, earlier: Mapping[str, Any]
) -> Plan:
    """The plan for `WAE`'s parameters and this data. `earlier` are a checkpoint's settings."""
    if params["matcher"] == "auto":
        kept = earlier.get("matcher")
        params = {**params, "matcher": kept if kept in AUTO_MATCHERS else _choose(params, facts)}
    prior = _prior(params, facts)
    matcher = _matcher(params, prior, facts)
    own = any(isinstance(params[side], nn.Module) for side in ("encoder", "decoder"))
    if isinstance(params["encoder"], str) or params["decoder"] == "conv":
        _check_channels_first(facts.shape)
    check_choice("scaling", params["scaling"], SCALINGS)
    scaling = choose_scaling(facts, own) if params["scaling"] == "auto" else params["scaling"]
    even_flags = earlier.get("even_flags", params["scaling"] == "auto")
    scaler = fit_scaler(scaling, source, facts, even_flags)
    cost = params["cost"]
    if cost == "auto":
        cost = "huber" if scaling == "shared" else "mse"
    if cost == "bce" and not (scaler(facts.low).min() >= 0 and scaler(facts.high).max() <= 1):
        raise ValueError("cost='bce' needs scaled data in [0, 1]. Use scaling='shared'.")

    sample = scaler(facts.sample)
    spread = Spread.of(sample, prior.dim)
    if params["scaling"] == "auto" and scaling == "none" and spread.std > 20:
        warnings.warn(
            f"Your own networks get the data unscaled, and its spread is {spread.std:.3g}. Unless "
            "they scale it themselves, pass scaling='columns' or scaling='shared'.",
            stacklevel=3,
        )
    # A sigmoid cannot resolve data that a few extreme values squeeze into a corner of the range.
    bounded = cost == "bce" or (scaling in ("shared", "bytes") and spread.std > 0.08)
    sizes = sizes_for(facts.n, facts.low.numel(), prior.dim, spread.missed, bounded)
    sizes = sizes._replace(**{name: earlier[name] for name in KEPT if name in earlier})

    mode = params["mode"]
    classes = (
        check_count("n_clusters", params["n_clusters"], 2)
        if mode == "clustering"
        else len(facts.classes)
    )
    architecture = Architecture(
        facts.shape,
        encoder := _kind("encoder", params["encoder"], facts.shape),
        _kind("decoder", params["decoder"], facts.shape),
        sizes.width,
        shortcut=sizes.shortcut and not own,
        bounded=bounded,
        random_encoder=bool(params["random_encoder"] or matcher.random_encoder),
        n_classes=0 if mode == "label-regularized" else classes,
        infers_class=mode in CLASSIFYING_MODES,
        components=sizes.components if encoder == "mlp" else 0,
        depth=sizes.depth,
        margin=sizes.margin if cost in CLIPPABLE_COSTS else 0.0,
    )
    model = architecture.build(matcher.prior, scaler, params["encoder"], params["decoder"])
    calibrate(model, sample, spread, sizes.gain)

    def given(name: str, default: Any) -> Any:
        return default if params[name] in (None, "auto") else params[name]

    batch_size = check_count(
        "batch_size", given("batch_size", source.batch_size or sizes.batch_size)
    )
    epochs = math.ceil(sizes.steps / math.ceil(facts.n / batch_size))
    trainer = Trainer(
        model,
        matcher,
        cost=cost,
        regularizers=_regularizers(params, model, facts),
        epochs=given("epochs", None if params["max_time"] else epochs),
        batch_size=batch_size,
        lr=given("lr", 2e-3 if own else sizes.lr),
        noise=0.0 if own else sizes.noise * spread.std,
        weight_decay=0.0 if own else sizes.weight_decay,
        callbacks=params["callbacks"] or (),
        **{name: params[name] for name in PASSED_ON},
    )
    # The first three follow from the data's type too, and weights mean nothing without them.
    chosen = {name: getattr(architecture, name) for name in ("width", "shortcut", "bounded", *KEPT)}
    return Plan(trainer, architecture, {**params, **chosen, "even_flags": even_flags})


def _choose(params: Mapping[str, Any], facts: Survey) -> str:
    """The matcher that `"auto"` means. A density estimate needs many rows, and transport none."""
    plain = params["mode"] == "unsupervised" and params["prior"] in ("auto", "gaussian")
    return "gmm-kl" if facts.n >= LARGE and plain and not params["matcher_params"] else "sinkhorn"


def _prior(params: Mapping[str, Any], facts: Survey) -> priors.Prior:
    dim, prior = check_count("latent_dim", params["latent_dim"]), params["prior"]
    if params["mode"] in LABELLED_MODES and len(facts.counts) < 2:
        raise ValueError(
            f"mode={params['mode']!r} needs labels of at least two classes, and got "
            f"{facts.classes.tolist()}: pass y, in which -1 marks an unlabelled row."
        )
    if params["mode"] == "supervised" and sum(facts.counts) < facts.n:
        raise ValueError("mode='supervised' needs every row's label. Use 'semi-supervised'.")
    if params["mode"] == "label-regularized" and prior in ("auto", "mixture"):
        return priors.Mixture(dim, len(facts.counts), weights=facts.counts)
    return unlabelled_prior(prior, dim, params["matcher"])


def unlabelled_prior(prior: Any, dim: int, matcher: object) -> priors.Prior:
    """A copy of the prior. `"auto"` is that of a matcher instance, or else Gaussian."""
    if prior == "auto":
        prior = matcher.prior if isinstance(matcher, matchers.Matcher) else "gaussian"
    return copy.deepcopy(priors.as_prior(prior, dim))


def _matcher(params: Mapping[str, Any], prior: priors.Prior, facts: Survey) -> matchers.Matcher:
    matcher, options = params["matcher"], params["matcher_params"] or {}
    if isinstance(matcher, matchers.Matcher):
        if options:
            raise ValueError("matcher_params goes with a matcher's name or class, not an instance.")
        if (repr(matcher.prior), matcher.prior.options()) != (repr(prior), prior.options()):
            raise ValueError(f"prior is {prior!r}, but the matcher holds {matcher.prior!r}.")
        if params["mode"] == "label-regularized" and not isinstance(
            matcher, matchers.LabelRegularized
        ):
            raise ValueError("mode='label-regularized' needs a matcher's name, not an instance.")
        return copy.deepcopy(matcher)
    if params["mode"] == "label-regularized":
        shares = [count / facts.n for count in facts.counts]
        return matchers.LabelRegularized(matcher, prior, shares, **options)  # type: ignore[arg-type]
    return matchers.make(matcher, prior, **options)


def _regularizers(
    params: Mapping[str, Any], model: Autoencoder, facts: Survey
) -> dict[str, regularizers.Regularizer]:
    listed = params["regularizers"] or ()
    if isinstance(listed, Mapping):
        raise ValueError(
            "regularizers is a list. For a weight, use regularizers.make(name, weight=)."
        )
    terms: dict[str, regularizers.Regularizer] = {}
    for item in [listed] if isinstance(listed, str | regularizers.Regularizer) else listed:
        if isinstance(item, regularizers.Regularizer):
            name, term = type(item).__name__, copy.deepcopy(item)
        else:
            name, term = item, regularizers.make(item)
        terms[f"{name} {len(terms) + 1}" if name in terms else name] = term
    if params["mode"] in CLASSIFYING_MODES:
        counts = torch.tensor(facts.counts or [1] * model.n_classes)
        terms["categories"] = regularizers.Categories(counts / counts.sum())
    if params["mode"] == "supervised":
        terms["independence"] = regularizers.Independence()
    if params["mode"] == "semi-supervised":
        assert facts.labelled is not None and facts.labelled[1] is not None
        rows, labels = (
            model.scaler(facts.labelled[0]),
            label_indices(facts.labelled[1], facts.classes),
        )
        terms["classification"] = regularizers.Classification(rows, labels)
    if params["mode"] == "clustering":
        anchors = _cluster_cores(model.scaler(facts.sample), model.n_classes)
        terms["classification"] = regularizers.Classification(*anchors)
    return terms


def _cluster_cores(sample: Tensor, n_clusters: int) -> tuple[Tensor, Tensor]:
    """The rows nearest to each k-means centre, and its index.

    Left alone, the decoder reads the class from the style, and clusters settle almost anywhere.
    These anchor them, and the model draws the borders.
    """
    from sklearn.cluster import KMeans

    rows = sample.flatten(1).numpy()
    distances = KMeans(n_clusters, n_init=4, random_state=as_seed(None)).fit_transform(rows)
    each = max(1, len(rows) // (5 * n_clusters))
    nearest = torch.from_numpy(distances).argsort(dim=0)[:each]
    return sample[nearest.flatten()], torch.arange(n_clusters).repeat(each)


def _kind(side: str, network: str | nn.Module, shape: tuple[int, ...]) -> str:
    if isinstance(network, nn.Module):
        return "own"
    check_choice(side, network, ("auto", "mlp", "conv"))
    if network == "conv" and len(shape) == 1:
        raise ValueError(f"{side}='conv' needs images, got rows of {shape[0]} columns.")
    return ("conv" if nets.prefers_conv(shape) else "mlp") if network == "auto" else network


def _check_channels_first(shape: tuple[int, ...]) -> None:
    if len(shape) == 3 and shape[2] <= 4 < shape[0]:
        raise ValueError(
            f"Images of shape {shape} look channels-last. Pass (n, C, H, W), as "
            "np.moveaxis(X, -1, 1) or X.movedim(-1, 1) gives."
        )
