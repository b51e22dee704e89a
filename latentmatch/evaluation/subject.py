"""A model together with the rows that it is judged on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..data import as_source, read_rows
from ..metrics.codes import draw_prior
from ..randomness import as_seed
from .models import BATCH_SIZE, Model, ModelOrPair, Pair

PATH_STEPS = 9


@dataclass(frozen=True)
class Subject:
    """Calls a model with the labels and column names that it needs, and returns plain arrays."""

    model: Model
    rows: np.ndarray
    labels: np.ndarray | None
    columns: Any
    seed: int

    @classmethod
    def read(
        cls,
        model: ModelOrPair,
        X: Any,
        y: Any,
        limit: int | None,
        seed: int = 0,
        prior: Any = None,
        batch_size: int = BATCH_SIZE,
    ) -> Self:
        """Check the arguments, and keep a seeded subsample of at most `limit` rows."""
        rows, labels = read_rows(as_source(X, y), limit, seed)
        if isinstance(model, tuple | list):
            model = Pair(model, rows, "gaussian" if prior is None else prior, batch_size)
        elif prior is not None:
            raise ValueError("prior is for an (encoder, decoder) pair; a WAE has its own.")
        elif isinstance(model, BaseEstimator):
            check_is_fitted(model)
        if not hasattr(model, "prior_"):
            raise TypeError(f"model must be a fitted WAE or (encoder, decoder), got {model!r}.")
        columns = getattr(X, "columns", getattr(model, "feature_names_in_", None))
        return cls(model, rows, labels, columns, seed)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        labels = None if self.labels is None else self.labels[index]
        return replace(self, rows=self.rows[index], labels=labels)

    def shuffled(self) -> Self:
        return self[np.random.default_rng(as_seed(self.seed)).permutation(len(self))]

    def codes(self) -> np.ndarray:
        return np.asarray(self.model.transform(self._input(self.rows)))

    def prior_draws(self) -> np.ndarray:
        return draw_prior(self.model.prior_, len(self), self.seed + 1).numpy()

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Decode any codes; a decoder that reads a class gets the first row's for all."""
        y = self[:1]._condition
        if hasattr(self.model, "predict"):
            y = self.model.predict(self._input(self.rows[:1]))
        return np.asarray(self.model.inverse_transform(codes, y=y))

    def reconstructions(self) -> np.ndarray:
        return np.asarray(self.model.reconstruct(self._input(self.rows), y=self._condition))

    def samples(self) -> np.ndarray:
        return np.asarray(self.model.sample(len(self), y=self._condition, random_state=self.seed))

    def path_ends(self) -> np.ndarray:
        """Each row's path leads to the next row."""
        return np.roll(self.rows, -1, axis=0)

    def paths(self, steps: int = PATH_STEPS, method: str = "linear") -> np.ndarray:
        A, B = self._input(self.rows), self._input(self.path_ends())
        return np.asarray(self.model.interpolate(A, B, steps, method, y=self._condition))

    @property
    def _condition(self) -> np.ndarray | None:
        return self.labels if getattr(self.model, "mode", None) == "supervised" else None

    def _input(self, rows: np.ndarray) -> Any:
        if not hasattr(self.model, "feature_names_in_") or rows.shape[1:] != (len(self.columns),):
            return rows
        import pandas

        return pandas.DataFrame(rows, columns=self.columns)
