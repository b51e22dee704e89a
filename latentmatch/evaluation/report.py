"""The scores of one model."""

from collections.abc import Iterator, Mapping
from os import PathLike
from typing import NamedTuple

from .drawing import Preview
from .tables import Cell, Table, number


class Score(NamedTuple):
    """A value, and what `source` scores in the model's place."""

    value: float
    reference: float
    source: str

    def describe_reference(self) -> str:
        return f"{number(self.reference)} ({self.source})"


class Report(Mapping[str, float]):
    """Scores by name, as `evaluate` returns them. It prints as a table.

    Attributes:
        scores: Each value with its reference.
        notes: The rows, subsamples and features behind the scores.
        features: The name of those features.
    """

    def __init__(
        self, scores: dict[str, Score], notes: list[str], features: str, preview: Preview
    ) -> None:
        self.scores, self.notes, self.features, self.preview = scores, notes, features, preview

    def __getitem__(self, key: str) -> float:
        if key not in self.scores:
            raise KeyError(f"No score {key!r}. This report has: {', '.join(self.scores)}.")
        return self.scores[key].value

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """One self-contained page of scores and pictures, also written to `path` if given."""
        return self._table().page({"Pictures": self.preview}, path)

    def _table(self) -> Table:
        cells = {
            key: [Cell(number(score.value)), Cell(score.describe_reference())]
            for key, score in self.scores.items()
        }
        return Table("Evaluation", ["model", "reference"], cells, self.notes)
