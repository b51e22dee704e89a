"""The scores of one model."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .previews import Preview
from .tables import Cell, Table, Tabulated, number


class Score(NamedTuple):
    """A value, and what `source` scores in the model's place."""

    value: float
    reference: float
    source: str

    def describe_reference(self) -> str:
        return f"{number(self.reference)} ({self.source})"


class Report(Tabulated, Mapping[str, float]):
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

    def _previews(self) -> dict[str, Preview]:
        return {"Pictures": self.preview}

    def _table(self) -> Table:
        cells = {
            key: [Cell(number(score.value)), Cell(score.describe_reference())]
            for key, score in self.scores.items()
        }
        return Table("Evaluation", ["model", "reference"], cells, self.notes)
