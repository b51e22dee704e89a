"""`OutlierDetector`: how far denoising autoencoders move a row on its way back to the data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import OutlierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.distributions import Distribution
from torch.nn import functional

from . import fitting, kinds
from .data import read_rows
from .data.frames import Column, Schema, is_frame
from .data.frames.reading import Dtype
from .data.sources import BLOCK_ENTRIES, Array
from .estimator import WAE
from .fitting import Fit
from .kinds import Kind, Table
from .matchers import Matcher
from .model.scaling import CHANGED_CONSTANT
from .persistence import Header, Saved
from .priors import Prior
from .storage import files
from .support.checks import check_positive
from .support.randomness import RandomState, as_seed

MOST_ROWS, MOST_ENTRIES = 2**16, 2**26  # of the sample that is learned from
BATCH, WIDEST_CODE = 128, 64
PASSES = (2, 4)  # through each model, since one leaves a far row short of the data
PLENTY = 100  # rows for each entry of a row, from which none is learned by heart
HELD_OUT, MOST_HELD_OUT, LEAST_HELD_OUT = 0.2, 4000, 4
FARTHEST_INPUT, ERROR_RANGE = 1e4, (1e-12, 1e200)  # so that every score is finite
UNKNOWN = -1.0  # in place of the index of a level
RARE = 0.01  # where this share of a column's cells is unknown, each counts for one deviation


class OutlierDetector(OutlierMixin, Saved, saved_as="OutlierDetector"):
    """Finds the rows that are unlike the training data, which may hold outliers itself.

    Two WAEs learn to take noise off rows, and so to move any row towards the data. A fine one
    learns from all rows. A coarse one leaves out the farthest, so that a cluster of outliers cannot
    pass for normal. The farther they move a row, the odder it is. Data is any that `WAE` takes.

    Args:
        contamination: The share of rows like the training data that `predict` calls outliers.
        matcher: As for `WAE`, like the other arguments that are not explained here.
        matcher_params: Options for a matcher that is not an instance.
        latent_dim: `"auto"` is as wide as a row, up to 64: it is the noise that forbids copying.
        prior: Of the codes.
        trim: The share of the rows, farthest from the mean, that the coarse model leaves out.
        kind: `"table"`, `"signal"`, `"image"` or `"volume"`. `"auto"` follows the shape.
        scaling: `"auto"` standardises each column of a table.
        epochs: For each model. With no budget at all, their number follows the data's size.
        max_time: Seconds of training, which the models share.
        device: `"auto"` takes a CUDA GPU if there is one.
        verbose: 1 shows a progress bar for each model.
        random_state: Without `max_time`, on a CPU, the same seed gives the same scores.

    Attributes:
        scorer_: The two trained models.
        offset_: The score below which a row is an outlier.
        kind_: The kind that the data was taken for.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(500, 3))
        >>> detector = OutlierDetector(epochs=10, random_state=0).fit(X)
        >>> detector.predict([[0, 0, 0], [0, 9, 0]]), detector.explain([[0, 9, 0]]).argmax(1)
        (array([ 1, -1]), array([1]))
    """

    _fitted = Saved._fitted | {"scorer_", "offset_"}

    def __init__(
        self,
        contamination: float = 0.05,
        matcher: str | Matcher | Callable[..., Matcher] = "sliced",
        *,
        matcher_params: Mapping[str, Any] | None = None,
        latent_dim: int | str = "auto",
        prior: str | Prior | Distribution = "auto",
        trim: float = 0.3,
        kind: str = "auto",
        scaling: str = "auto",
        epochs: int | None = None,
        max_time: float | None = None,
        device: str | torch.device = "auto",
        verbose: int = 0,
        random_state: RandomState = None,
    ) -> None:
        self.contamination = contamination
        self.matcher = matcher
        self.matcher_params = matcher_params
        self.latent_dim = latent_dim
        self.prior = prior
        self.trim = trim
        self.kind = kind
        self.scaling = scaling
        self.epochs = epochs
        self.max_time = max_time
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from `X`, or from an even sample of a large one. `y` is ignored.

        A fit that fails or is interrupted leaves the earlier model.
        """
        self._check()
        kind = kinds.open_data(self.kind, X)[0]
        rows = read_rows(_marking(kind).read(X), MOST_ROWS, entries=MOST_ENTRIES)[0]
        if (blank := np.isnan(rows).reshape(len(rows), -1).all(1)).any() and not blank.all():
            rows = rows[~blank]
        # Rows that were learned by heart would set the threshold too near. Where that can be, a
        # rehearsal without some rows shows how new ones score.
        held = min(int(HELD_OUT * len(rows)), MOST_HELD_OUT)
        rehearse = held >= LEAST_HELD_OUT and len(rows) < PLENTY * rows[0].size
        seed, seconds = as_seed(self.random_state), self.max_time and self.max_time / (1 + rehearse)
        scorer = self._train(kind, rows, seed, seconds)
        if rehearse:
            new, known = np.split(np.random.default_rng(0).permutation(len(rows)), [held])
            rehearsal = replace(self._train(kind, rows[known], seed, seconds), usual=scorer.usual)
            offset = _bound(rehearsal.scores(Array(rows[new])).numpy(), self.contamination)
        else:
            offset = float(np.quantile(scorer.scores(Array(rows)).numpy(), self.contamination))
        self._hold(scorer, offset)
        return self

    def score_samples(self, X: Any) -> Any:
        """Minus `log(1 + squared move / its median in training)`. Outliers score low."""
        check_is_fitted(self)
        scores = self.scorer_.scores(X)
        return scores if isinstance(X, Tensor) else scores.numpy()

    def decision_function(self, X: Any) -> Any:
        """`score_samples` less `offset_`, so negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Any:
        """-1 for each outlier, and 1 for the other rows."""
        return 1 - 2 * (self.decision_function(X) < 0)

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Fit, and give -1 to the oddest `contamination` of these very rows.

        `predict` may flag fewer of them, since its threshold is meant for new rows.
        """
        scores = self.fit(X).score_samples(X)
        limit = np.quantile(torch.as_tensor(scores).cpu().numpy(), self.contamination)
        return 1 - 2 * (scores < float(limit))

    def explain(self, X: Any) -> Any:
        """Each cell's share of its row's score, shaped like `X`. A row's shares add up to 1.

        A detector that was fitted on a frame gives a frame, with 0 in the columns it left out.
        """
        check_is_fitted(self)
        shares, schema = self.scorer_.shares(X), getattr(self.scorer_.kind, "schema", None)
        if schema is None or isinstance(X, Tensor):
            return shares if isinstance(X, Tensor) else shares.numpy()
        numbers = np.zeros((len(shares), len(schema.columns)))
        numbers[:, [column.role != "omitted" for column in schema.columns]] = shares.numpy()
        if schema.nameless:
            return numbers
        floats = (Column(column.name, "number", Dtype("", "float64")) for column in schema.columns)
        like = X if is_frame(X) and not isinstance(X, np.ndarray) else None
        return Schema(tuple(floats), schema.library).to_frame(numbers, like)

    def _check(self) -> None:
        check_positive("contamination", self.contamination)
        if self.trim != 0:
            check_positive("trim", self.trim)
        for name in "contamination", "trim":
            if (share := getattr(self, name)) > 0.5:
                raise ValueError(f"{name} is a share of the rows, at most 0.5, got {share!r}.")
        if self.max_time is not None:
            check_positive("max_time", self.max_time)

    def _train(self, kind: Kind, rows: np.ndarray, seed: int, seconds: float | None) -> "Scorer":
        (everyone, unknown), n = _unmark(kind, torch.from_numpy(rows)), len(rows)
        scaling = "columns" if self.scaling == "auto" and not kind.axes else self.scaling
        distances, deviation, entries = _measure(kind, everyone, scaling)
        central = everyone[distances.argsort(stable=True)[: math.ceil((1 - self.trim) * n)]]

        shared = self.get_params(deep=False)
        del shared["contamination"], shared["trim"]
        shared |= {"scaling": scaling, "sampler": "prior", "batch_size": BATCH}
        if self.latent_dim == "auto":
            prior, wide = getattr(self.matcher, "prior", self.prior), min(entries, WIDEST_CODE)
            shared["latent_dim"] = prior.dim if isinstance(prior, Prior) else max(2, wide)

        def denoiser(some: Tensor, seed: int, steps: float, noise: float, **fixed: Any) -> Fit:
            wae = WAE(**shared | {"max_time": seconds and seconds / 2, "random_state": seed})
            if self.epochs is None and seconds is None:
                wae.epochs = math.ceil(steps / math.ceil(len(some) / BATCH))
            # On top of PCA, the networks would hand a far row back as it came.
            fixed |= {"shortcut": False, "cells": None, "width": 128}
            fixed["noise"] = 0.0, noise * deviation  # each row draws its own, so all scales count
            fit = fitting.fit(wae, (Array(some), None), (None, None), None, kind, **fixed)
            if fit.interrupted:
                raise KeyboardInterrupt
            return fit

        steps = 200 * max(1, n / 200) ** 0.4
        fine = denoiser(everyone, seed, steps, noise=1.2, lr=5e-3, depth=3)
        coarse = denoiser(central, seed + 1, steps=300, noise=3.0, weight_decay=0.01, depth=2)
        # An unknown level is as odd as a changed constant, unless the column has many rare ones.
        novelty = (RARE * n / unknown.sum(0)).clamp_max(CHANGED_CONSTANT).square()
        scorer = Scorer([fine, coarse], novelty)
        return replace(scorer, usual=scorer.moves(Array(rows)).median(0).values.tolist())

    def _hold(self, scorer: "Scorer", offset: float) -> None:
        self._forget_fit()
        self.scorer_, self.offset_, self.kind_ = scorer, offset, scorer.kind.name
        for name, value in scorer.kind.features().items():
            setattr(self, name, value)

    def _pack(self) -> tuple[Header, dict[str, Tensor], dict[str, Any]]:
        headers, tensors = [], {"novelty": self.scorer_.novelty}
        for number, fit in enumerate(self.scorer_.fits):
            header, weights, own = fit.pack()
            headers.append(header)
            tensors |= {f"{number}.{name}": value for name, value in weights.items()}
        return {"fits": headers, "usual": self.scorer_.usual, "offset": self.offset_}, tensors, own

    def _unpack(self, header: Header, tensors: dict[str, Tensor], own: Mapping[str, Any]) -> None:
        fits = [
            Fit.unpack(saved, files.under(f"{number}.", tensors), own)
            for number, saved in enumerate(header["fits"])
        ]
        self._hold(Scorer(fits, tensors["novelty"], header["usual"]), header["offset"])

    def _check_handed_back(self, header: Header, given: Mapping[str, Any]) -> None:
        fitting.check_handed_back(header["fits"][0], given)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.three_d_array = inputs.sparse = inputs.allow_nan = inputs.string = True
        return tags


@dataclass(repr=False)
class Scorer:
    """The trained denoisers, run over users' data in bounded memory.

    Attributes:
        novelty: The squared error that an unknown level counts for, in each column or in all.
        usual: Each model's median squared move of a training row.
    """

    fits: Sequence[Fit]
    novelty: Tensor
    usual: Sequence[float] = ()

    @property
    def kind(self) -> Kind:
        return self.fits[0].config.layout

    def moves(self, X: Any) -> Tensor:
        return self._map(lambda errors: errors.sum(2).T, X)

    def scores(self, X: Any) -> Tensor:
        # In logs, both models have a say. The 1 keeps a cluster that one of them has learned by
        # heart from outweighing the other's doubt.
        usual = torch.tensor(self.usual, dtype=torch.float64)[:, None]
        return self._map(lambda errors: -(errors.sum(2) / usual).log1p().mean(0), X)

    def shares(self, X: Any) -> Tensor:
        shares = self._map(lambda errors: (errors / errors.sum(2, keepdim=True)).mean(0), X)
        return shares.view(-1, *self.kind.shape)

    def _map(self, summary: Callable[[Tensor], Tensor], X: Any) -> Tensor:
        run = replace(self.fits[0].inference, kind=_marking(self.kind))
        return run.over_rows(lambda x, _: summary(self._errors(x)), X, exact_digits=False)

    def _errors(self, x: Tensor) -> Tensor:
        """The squared move of each cell: `(models, n, cells)`."""
        (x, unknown), each = _unmark(self.kind, x.cpu()), []
        for model, passes in zip((fit.model for fit in self.fits), PASSES, strict=True):
            moved = model.scale(x).clamp(-FARTHEST_INPUT, FARTHEST_INPUT)
            if moved.ndim == 2:  # a few rows would take other kernels, which round otherwise
                moved = functional.pad(moved, (0, 0, 0, -len(x) % 32))
            for _ in range(passes):
                moved = model.run(moved)
            each.append(model.scaler.errors(x, moved[: len(x)]).cpu())
        return torch.stack(each).add_(unknown * self.novelty).clamp_(*ERROR_RANGE).flatten(2)


class _Marking(Schema):
    """Keeps an unknown level apart from a gap, whatever holds the frames."""

    def to_numbers(self, X: Any, warn: bool = True) -> np.ndarray:
        numbers, unknown = self.read(X, warn=False)
        numbers[unknown] = UNKNOWN
        return numbers


def _marking(kind: Kind) -> Kind:
    if isinstance(kind, Table) and kind.schema:
        return replace(kind, schema=_Marking(kind.schema.columns, kind.schema.library))
    return kind


def _unmark(kind: Kind, x: Tensor) -> tuple[Tensor, Tensor]:
    """Rows with a gap for each unknown level, and where those are."""
    if not (isinstance(kind, Table) and any(kind.levels)):
        return x, torch.tensor(False)
    unknown = (x == UNKNOWN) & (torch.tensor(kind.levels) > 0)
    return x.masked_fill(unknown, math.nan), unknown


def _measure(kind: Kind, rows: Tensor, scaling: str) -> tuple[Tensor, float, int]:
    """Of scaled rows: each one's distance from the mean, the deviation of an entry, their size."""
    facts = kind.survey(source := kind.read(Array(rows)))
    scaling = kind.choose_scaling(facts) if scaling == "auto" else scaling
    scaler = kind.surveyed(facts).fit_scaler(scaling, source, facts)
    variance, mean = torch.var_mean(scaler(facts.sample), 0, correction=0)
    blocks = rows.split(max(1, BLOCK_ENTRIES // mean.numel()))
    distances = torch.cat([(scaler(x) - mean).flatten(1).norm(dim=1) for x in blocks])
    return distances, float(variance.mean().sqrt()), mean.numel()


def _bound(scores: np.ndarray, share: float) -> float:
    """The score that this share of new rows falls below, from those of a few."""
    # A new row falls below the k-th lowest of n with a chance of k / (n + 1).
    n, ordered = len(scores), np.sort(scores)
    if share * (n + 1) >= 1:
        return float(np.quantile(scores, share, method="weibull"))
    # Past the lowest, the tail is taken for exponential, with the mean that its k scores show.
    k = n // 4
    reach = (ordered[k] - ordered[:k]).sum() * (((k + 1) / (n + 1) / share) ** (1 / k) - 1)
    return float(min(ordered[0], ordered[k] - reach))
