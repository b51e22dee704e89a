"""Reports and pictures of trained models."""

from . import plots
from .features import Pretrained
from .lines import score_lines
from .ranking import Comparison
from .report import Report, Score
from .scoring import evaluate

__all__ = ["Comparison", "Pretrained", "Report", "Score", "evaluate", "plots", "score_lines"]
