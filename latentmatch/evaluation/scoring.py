"""`evaluate`: every score of one model, each beside a reference."""

from collections.abc import Callable, Sized
from typing import Any

import numpy as np

from .. import metrics
from ..data import read_rows
from ..randomness import RandomState, as_seed
from ..registry import check_count, check_positive
from .drawing import Preview
from .features import FeatureChoice, Units, make_features
from .models import BATCH_SIZE, ModelOrPair
from .report import Report, Score
from .subject import PATH_STEPS, Subject

MIN_ROWS = 4
MAX_SAMPLES = 2500
MAX_PATHS = 128
MAX_TESTED_CODES = 1000
MAX_PCA_ROWS = 5000
PCA_FOLDS = 5
NEIGHBOURS = 5

Extract = Callable[[np.ndarray], np.ndarray]


def evaluate(
    model: ModelOrPair,
    X: Any,
    y: Any = None,
    *,
    X_train: Any = None,
    features: FeatureChoice = "auto",
    prior: Any = None,
    data_range: float | None = None,
    max_rows: int | None = 10_000,
    batch_size: int = BATCH_SIZE,
    random_state: RandomState = 0,
) -> Report:
    """Score a model's reconstructions, codes, samples and paths on held-out rows.

    Args:
        model: A fitted `WAE`, or a pair `(encoder, decoder)` of modules or functions of tensors.
        X: At least four rows that the model was not trained on.
        y: Their labels. They colour the codes, and a supervised model needs them.
        X_train: Rows to fit the PCA reference to. Without them it is cross-validated on `X`.
        features: Where samples and paths are compared: `"auto"`, `"pretrained"`, a `Pretrained`,
            or any function or module from a tensor of rows, in the data's units, to features.
        prior: The prior of a pair; Gaussian by default.
        data_range: For PSNR and SSIM; by default that of the training data, or else of `X`.
        max_rows: A random subsample of this size stands for more rows. `None` scores them all.
        batch_size: Rows in one call of `features`, or of a pair.
        random_state: Seeds every subsample and draw.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(100, 2))
        >>> report = evaluate((lambda x: x, lambda z: z + 1), X)
        >>> round(report["mse"], 4)
        1.0
    """
    check_count("batch_size", batch_size)
    max_rows = None if max_rows is None else check_count("max_rows", max_rows, MIN_ROWS)
    data_range = None if data_range is None else check_positive("data_range", data_range)
    seed = as_seed(random_state)
    subject = Subject.read(model, X, y, max_rows, seed, prior, batch_size).shuffled()
    train = None if X_train is None else read_rows(X_train, MAX_PCA_ROWS, seed)[0]
    check_test_rows(subject.rows, train)
    check_columns(X, X_train)
    units = Units.of(subject.rows)
    feature_name, extract = make_features(features, subject.rows, units, batch_size)

    n = min(len(subject) // 2, MAX_SAMPLES)
    real, others = extract(subject.rows[:n]), subject[n : 2 * n]
    scores = _reconstruction_scores(subject, train, units, data_range) | _code_scores(subject)
    scores |= _sample_scores(real, others, extract)
    scores |= _path_scores(real, others, extract, floor=scores["frechet"].reference)
    fitted_to = f"cross-validated in {min(PCA_FOLDS, len(subject))} folds"
    if train is not None:
        fitted_to = f"fitted to {len(train):,} training rows"
    notes = [
        _describe_rows(X, len(subject), max_rows, random_state),
        f"PCA: size {subject.model.prior_.dim}, {fitted_to}.",
        f"Prior test: {min(len(subject), MAX_TESTED_CODES):,} codes.",
        f"Samples and midpoints: {n:,} against {n:,} real rows. Paths: {min(n, MAX_PATHS)}.",
        f"Features: {feature_name}.",
    ]
    return Report(scores, notes, feature_name, Preview.of(subject))


def check_columns(test: Any, train: Any) -> None:
    """Refuse two data frames whose columns differ in name or order."""
    names = [list(frame.columns) for frame in (test, train) if hasattr(frame, "columns")]
    if len(names) == 2 and names[0] != names[1]:
        raise ValueError(f"The test columns are {names[0]}, but the training ones {names[1]}.")


def check_test_rows(rows: np.ndarray, train: np.ndarray | None) -> None:
    if len(rows) < MIN_ROWS:
        raise ValueError(f"Evaluation needs at least {MIN_ROWS} rows, got {len(rows)}.")
    if train is not None and train.shape[1:] != rows.shape[1:]:
        raise ValueError(f"Test rows have shape {rows.shape[1:]}, training rows {train.shape[1:]}.")


def _describe_rows(X: Any, n: int, max_rows: int | None, random_state: RandomState) -> str:
    source = getattr(X, "dataset", X) if hasattr(X, "batch_size") else X
    total = len(source) if isinstance(source, Sized) else None
    if n != max_rows or total == n:
        return f"Rows: all {n:,} (random_state={random_state})."
    of_total = f" of {total:,}" if total else ""
    return f"Rows: a random {n:,}{of_total} (random_state={random_state})."


def _reconstruction_scores(
    subject: Subject, train: np.ndarray | None, units: Units, data_range: float | None
) -> dict[str, Score]:
    X = subject.rows
    pair = subject.reconstructions(), _pca_reconstructions(subject, train, units.mixed)
    errors: dict[str, Callable[[np.ndarray], float]] = {
        "mse": lambda X_hat: metrics.mse(X, X_hat),
        "mae": lambda X_hat: metrics.mae(X, X_hat),
    }
    if units.mixed:
        errors["standardised_mse"] = lambda X_hat: metrics.mse(*map(units.standardise, (X, X_hat)))
    if X.ndim in (3, 4):
        low, high = getattr(subject.model, "data_range_", (0, units.scale))
        width = data_range or float(high) - float(low) or 1.0
        errors["psnr"] = lambda X_hat: metrics.psnr(X, X_hat, width)
        errors["ssim"] = lambda X_hat: metrics.ssim(X, X_hat, width)
    return {key: Score(error(pair[0]), error(pair[1]), "PCA") for key, error in errors.items()}


def _pca_reconstructions(subject: Subject, train: np.ndarray | None, mixed: bool) -> np.ndarray:
    """No row is reconstructed by a PCA that was fitted to it."""
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def reconstruct(fitted_to: np.ndarray, rows: np.ndarray) -> np.ndarray:
        known, new = (x.reshape(len(x), -1).astype(np.float64) for x in (fitted_to, rows))
        size = min(subject.model.prior_.dim, *known.shape)
        pca = make_pipeline(StandardScaler(with_std=mixed), PCA(size, random_state=0))
        with np.errstate(invalid="ignore"):  # constant data has no variance to explain
            return pca.inverse_transform(pca.fit(known).transform(new)).reshape(rows.shape)

    X = subject.rows
    if train is not None:
        return reconstruct(train, X)
    index = np.arange(len(X))
    folds = np.array_split(index, min(PCA_FOLDS, len(X)))
    return np.concatenate([reconstruct(X[np.delete(index, f)[:MAX_PCA_ROWS]], X[f]) for f in folds])


def _code_scores(subject: Subject) -> dict[str, Score]:
    prior, seed = subject.model.prior_, subject.seed
    pair = subject.codes(), subject.prior_draws()
    distance, floor = (metrics.prior_distance(Z, prior, random_state=seed) for Z in pair)
    active, full = (metrics.active_dimensions(Z, 0.01 * prior.std**2) for Z in pair)
    test = metrics.prior_test(pair[0], prior, max_rows=MAX_TESTED_CODES, random_state=seed)
    return {
        "prior_gap": Score(distance - floor, 0, "prior draws"),
        "prior_distance": Score(distance, floor, "prior draws"),
        "prior_pvalue": Score(test.pvalue, 0.5, "typical"),
        "active_dimensions": Score(active, full, "prior draws"),
    }


def _sample_scores(real: np.ndarray, others: Subject, extract: Extract) -> dict[str, Score]:
    def against_real(rows: np.ndarray) -> dict[str, float]:
        fake = extract(rows)
        return {
            "frechet": metrics.frechet_distance(real, fake),
            "kid": metrics.kid(real, fake, n_subsets=20, random_state=others.seed).mean,
            **metrics.precision_recall(real, fake, k=min(NEIGHBOURS, len(real) - 1))._asdict(),
        }

    values, references = against_real(others.samples()), against_real(others.rows)
    return {key: Score(values[key], references[key], "real rows") for key in values}


def _path_scores(
    real: np.ndarray, others: Subject, extract: Extract, floor: float
) -> dict[str, Score]:
    def along(frames: np.ndarray) -> np.ndarray:
        return extract(np.concatenate(frames)).reshape(*frames.shape[:2], -1)

    midpoints = metrics.frechet_distance(real, extract(others.paths(steps=3)[:, 1]))
    few = others[:MAX_PATHS]
    fades = np.linspace(few.rows.astype(np.float64), few.path_ends(), PATH_STEPS, axis=1)
    paths, fades = along(few.paths()), along(fades)
    shapes = {"path_length": metrics.path_length, "path_unevenness": metrics.path_unevenness}
    return {"midpoint_frechet": Score(midpoints, floor, "real rows")} | {
        key: Score(score(paths), score(fades), "cross-fade") for key, score in shapes.items()
    }
