"""`evaluate`: every score of one model, each beside a reference."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from .. import metrics
from ..data import read_rows
from ..data.frames import is_frame
from ..inference import Inference
from ..kinds import Kind, open_data
from ..modes import Mode
from ..support.checks import check_count, check_positive
from ..support.randomness import RandomState, as_seed
from .borrowed import BATCH_SIZE, ModelOrPair, fitted, of_pair
from .errors import MAX_PCA_ROWS, PCA_FOLDS, by_pca, column_errors, errors
from .features import FeatureChoice, make_features
from .previews import Preview
from .report import Report, Score
from .subject import MAX_ENTRIES, PATH_STEPS, Subject, permutation
from .view import View

MIN_ROWS, MAX_ROWS = 4, 10_000
MAX_SAMPLES, MAX_DETECTED_ROWS = 2500, 6000
MAX_PATHS = 128
MAX_TESTED_CODES = 1000
NEIGHBOURS = 5


def evaluate(
    model: ModelOrPair,
    X: Any,
    y: Any = None,
    *,
    X_train: Any = None,
    features: FeatureChoice = "auto",
    prior: Any = None,
    data_range: float | None = None,
    max_rows: int | None = MAX_ROWS,
    batch_size: int = BATCH_SIZE,
    random_state: RandomState = 0,
) -> Report:
    """Score a model's reconstructions, codes, samples and paths on held-out rows.

    Each score is a function of `metrics`, and stands beside a reference: PCA for reconstructions,
    true draws for codes, other real rows for samples, and cross-fades for paths.

    Args:
        model: A fitted `WAE`, or a pair `(encoder, decoder)` of modules or functions of tensors.
        X: At least four rows that the model was not trained on, in any container.
        y: Their labels. They colour the codes, and a supervised model needs them.
        X_train: The training rows, for `copying` and to fit the PCA reference to. Without them
            that is cross-validated on `X`.
        features: Where samples and paths are compared: `"auto"`, `"pretrained"`, a `Pretrained`,
            or any function or module from a tensor of rows, in the data's units, to features.
        prior: The prior of a pair; Gaussian by default.
        data_range: For PSNR and SSIM; by default that of the training data, or else of `X`.
        max_rows: A random subsample of this size stands for more rows; a smaller one if they
            would hold over 2^25 numbers. `None` scores them all.
        batch_size: Rows in one call of `features`, or of a pair.
        random_state: Seeds every subsample and draw.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(100, 2))
        >>> report = evaluate((lambda x: x, lambda z: z + 1), X)
        >>> round(report["mse"], 4)
        1.0
    """
    run = fitted(model, prior)
    kind, device = (run.kind, run.model.device) if run else (None, "cpu")
    options = data_range, max_rows, batch_size, random_state
    return Exam(kind, X, y, X_train, features, device, *options).report(model, prior)


class Exam:
    """Held-out rows and their references, read and computed once for any number of models.

    The arguments are those of `evaluate`, with the models' kind and device. The first `n` shuffled
    rows are the real set. Samples and paths stand in for the next `n`, which give the references.
    """

    def __init__(
        self,
        kind: Kind | None,
        X: Any,
        y: Any,
        X_train: Any,
        features: FeatureChoice,
        device: torch.device | str = "cpu",
        data_range: float | None = None,
        max_rows: int | None = MAX_ROWS,
        batch_size: int = BATCH_SIZE,
        random_state: RandomState = 0,
    ) -> None:
        self.batch_size = check_count("batch_size", batch_size)
        max_rows = None if max_rows is None else check_count("max_rows", max_rows, MIN_ROWS)
        self.data_range = None if data_range is None else check_positive("data_range", data_range)
        self.seed, self.y = as_seed(random_state), y

        # Each model reads `y` in its own way, so the rows carry their positions in it.
        positions = None if y is None else np.arange(len(y) if is_frame(y) else len(Mode().read(y)))  # type: ignore[arg-type]
        kind, source = (kind, kind.read(X, positions)) if kind else open_data("auto", X, positions)
        rows, labels = read_rows(source, max_rows, self.seed, MAX_ENTRIES)
        self.train = None
        if X_train is not None:
            self.train = read_rows(kind.read(X_train), MAX_ROWS, self.seed, MAX_ENTRIES)[0]
            self.train = self.train[permutation(len(self.train), self.seed)]
        _check_rows(rows, self.train)
        kind.check(torch.from_numpy(rows))
        order = permutation(len(rows), self.seed)
        self.rows, self.labels = rows[order], None if labels is None else labels[order]
        self.n = min(len(rows) // 2, MAX_SAMPLES)
        self.others = slice(self.n, 2 * self.n)

        self.view = View(kind, self.rows)
        self.features, self.extract = make_features(features, self.view, batch_size, device)
        extent = (
            f"all {len(rows):,}" if source.n in (None, len(rows)) else f"a random {len(rows):,}"
        )
        extent += f" of {source.n:,}" if source.n and source.n > len(rows) else ""
        extent = extent if source.n else f"{len(rows):,} of the stream"
        self.rows_note = f"Rows: {extent} (random_state={random_state})."
        self._pca_errors: dict[tuple[int, float], Any] = {}

    def report(self, model: ModelOrPair, prior: Any = None, always_prior: bool = False) -> Report:
        """`always_prior` scores the prior's samples apart even where they are the model's."""
        run = fitted(model, prior)
        run = run or of_pair(model, self.view.kind, self.rows, prior, self.batch_size)
        subject = Subject(run, self.view, self.rows, self._labels_for(run), self.seed)
        scores, columns = self._reconstruction_scores(subject)
        scores |= _code_scores(subject) | self._sample_scores(subject, prior_only=False)
        hidden = run.sampler is not None or run.model.cells is not None
        if hidden or always_prior:
            own = self._sample_scores(subject, prior_only=True) if hidden else scores
            scores |= {f"prior_{key}": own[key] for key in ("frechet", "detection")}

        others = subject[self.others]
        midpoints = self.extract(others.paths(steps=3, frames=slice(1, 2))[:, 0])
        distance = metrics.frechet_distance(self._real, midpoints)
        scores["midpoint_frechet"] = scores["frechet"]._replace(value=distance)
        few = others[:MAX_PATHS]
        scores |= _beside(self._shapes(lambda part: few.paths(of=part)), self._fades, "cross-fade")
        preview = Preview.of(subject, getattr(model, "history_", []))
        return Report(scores, columns, self._notes(run), self.features, preview)

    def _labels_for(self, run: Inference) -> np.ndarray | None:
        return self.labels if self.y is None else run.mode.read(self.y)[self.labels]  # type: ignore[index]

    def _reconstruction_scores(self, subject: Subject) -> tuple[dict[str, Score], dict[str, Score]]:
        size, (low, high) = subject.run.model.prior.dim, subject.run.kind.range
        width = self.data_range or high - low or 1.0

        def measure(rebuilt: np.ndarray) -> tuple[dict[str, float], dict[str, float]]:
            rows = self.view, self.rows, rebuilt
            return errors(*rows, width), column_errors(*rows)

        if (size, width) not in self._pca_errors:
            self._pca_errors[size, width] = measure(by_pca(self.view, self.rows, self.train, size))
        own, references = measure(subject.reconstructions), self._pca_errors[size, width]
        return _beside(own[0], references[0], "PCA"), _beside(own[1], references[1], "PCA")

    def _sample_scores(self, subject: Subject, prior_only: bool) -> dict[str, Score]:
        # Trees read a table's cells as they are, and the more rows they get, the more they see.
        count = self.n if self.view.tiled else min(len(subject), MAX_DETECTED_ROWS)
        drawn = subject[np.arange(self.n, self.n + count) % len(subject)].samples(prior_only)
        fake = self.extract(drawn[: self.n])
        scores = _beside(self._likeness(fake), self._real_likeness, "real rows")
        real, fake_rows = (self._real, fake) if self.view.tiled else (self.rows[:count], drawn)
        categories = np.flatnonzero(getattr(self.view.kind, "levels", ()))
        detected = metrics.detection(real, fake_rows, categories, self.seed)
        scores["detection"] = Score(detected, 0.5, "chance")
        if self.train is not None and not prior_only:
            scores["copying"] = Score(metrics.copying(fake, *self._rivals), 0.5, "chance")
        return scores

    def _likeness(self, fake: np.ndarray) -> dict[str, float]:
        real = self._real
        return {
            "frechet": metrics.frechet_distance(real, fake),
            "kid": metrics.kid(real, fake, n_subsets=20, random_state=self.seed).mean,
            **metrics.precision_recall(real, fake, k=min(NEIGHBOURS, self.n - 1))._asdict(),
        }

    def _shapes(self, decode: Callable[[slice], np.ndarray]) -> dict[str, float]:
        size = max(1, MAX_ENTRIES // 8 // (PATH_STEPS * self.rows[0].size))
        parts = (decode(slice(i, i + size)) for i in range(0, min(self.n, MAX_PATHS), size))
        paths = np.concatenate(
            [self.extract(np.concatenate(part)).reshape(*part.shape[:2], -1) for part in parts]
        )
        return {
            "path_length": metrics.path_length(paths),
            "path_unevenness": metrics.path_unevenness(paths),
        }

    @cached_property
    def _real(self) -> np.ndarray:
        return self.extract(self.rows[: self.n])

    @cached_property
    def _real_likeness(self) -> dict[str, float]:
        return self._likeness(self.extract(self.rows[self.others]))

    @cached_property
    def _rivals(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.train is not None
        count = min(len(self.train), len(self.rows))
        return self.extract(self.train[:count]), self.extract(self.rows[:count])

    @cached_property
    def _fades(self) -> dict[str, float]:
        starts = self.view.points(self.rows[self.others][:MAX_PATHS])
        ends = np.roll(starts, -1, axis=0)

        def fade(part: slice) -> np.ndarray:
            points = np.linspace(starts[part], ends[part], PATH_STEPS, axis=1, dtype=np.float32)
            rows = self.view.restored(np.concatenate(points))
            return rows.reshape(-1, PATH_STEPS, *rows.shape[1:])

        return self._shapes(fade)

    def _notes(self, run: Inference) -> list[str]:
        n, folds, copying = self.n, min(PCA_FOLDS, len(self.rows)), []
        known = min(len(self.rows) * (folds - 1) // folds, MAX_PCA_ROWS)
        fitted_to = f"cross-validated in {folds} folds"
        if self.train is not None:
            known = min(len(self.train), MAX_PCA_ROWS)
            fitted_to = f"fitted to {known:,} training rows"
            copying = [f"Copying: {len(self._rivals[0]):,} training rows against as many of these."]
        if known <= run.model.prior.dim:
            fitted_to += f". It is a weak reference, as {known:,} rows cannot fill that size"
        return [
            self.rows_note,
            f"PCA: size {run.model.prior.dim}, {fitted_to}.",
            f"Prior test: {min(len(self.rows), MAX_TESTED_CODES):,} codes.",
            f"Samples and midpoints: {n:,} against {n:,} real rows. Paths: {min(n, MAX_PATHS)}.",
            *copying,
            f"Features: {self.features}.",
        ]


def _beside(values: dict[str, float], references: dict[str, float], name: str) -> dict[str, Score]:
    return {key: Score(value, references[key], name) for key, value in values.items()}


def _code_scores(subject: Subject) -> dict[str, Score]:
    prior, seed = subject.prior, subject.seed
    pair = subject.codes, subject.prior_draws()
    distance, floor = (metrics.prior_distance(Z, prior, random_state=seed) for Z in pair)
    active, full = (metrics.active_dimensions(Z, 0.01 * prior.std**2) for Z in pair)
    test = metrics.prior_test(subject.codes, prior, max_rows=MAX_TESTED_CODES, random_state=seed)
    return {
        "prior_gap": Score(distance - floor, 0, "prior draws"),
        "prior_distance": Score(distance, floor, "prior draws"),
        "prior_pvalue": Score(test.pvalue, 0.5, "typical"),
        "active_dimensions": Score(active, full, "prior draws"),
    }


def _check_rows(rows: np.ndarray, train: np.ndarray | None) -> None:
    if len(rows) < MIN_ROWS:
        raise ValueError(f"Evaluation needs at least {MIN_ROWS} rows, got {len(rows)}.")
    if train is not None and train.shape[1:] != rows.shape[1:]:
        raise ValueError(f"Test rows have shape {rows.shape[1:]}, training rows {train.shape[1:]}.")
