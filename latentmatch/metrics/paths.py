"""Scores of decoded paths, which have shape `(n, steps, ...)` with both ends included."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..datasets import LINE_IMAGE_SIZE, draw_lines
from .inputs import as_array, blocks, to_float64
from .samples import frechet_distance

REFERENCE_LINES = 10_000


class LineScores(NamedTuple):
    """What `line_scores` returns. Both are best at zero."""

    mean_distance: float
    smoothness: float


def path_length(paths: Any) -> float:
    """`sum_t |x_(t+1) - x_t|`, averaged over paths `(n, steps, ...)`.

    Example:
        >>> path_length([[[0, 0], [3, 4], [3, 5]]])
        6.0
    """
    return float(_step_lengths(paths).sum(1).mean())


def path_unevenness(paths: Any) -> float:
    """`longest step / length - 1 / (steps - 1)`, averaged over paths `(n, steps, ...)`.

    It is zero at constant speed.

    Example:
        >>> path_unevenness([[[0], [3], [4]]])
        0.25
    """
    steps = _step_lengths(paths)
    return _excess_share(steps, steps.sum(1), min_total=0)


def midpoint_distance(real: Any, paths: Any) -> float:
    """`frechet_distance(real, paths[:, steps // 2])` for `(m, ...)` and `(n, odd steps, ...)`.

    Example:
        >>> round(midpoint_distance([[0], [2]], [[[0], [3], [0]], [[2], [5], [2]]]), 6)
        9.0
    """
    frames = _as_frames(paths)
    if frames.shape[1] % 2 == 0:
        raise ValueError(f"paths need an odd number of steps, got {frames.shape[1]}.")
    return frechet_distance(real, frames[:, frames.shape[1] // 2])


def line_scores(paths: Any) -> LineScores:
    """The lines benchmark's scores (Berthelot et al. 2019) for paths `(n, steps, 32, 32)`.

    Each image, on the scale [-1, 1], is matched to the nearest of 10,000 true lines by cosine
    distance; `mean_distance` is the mean of those distances. `smoothness` is the mean over paths
    of `largest turn / whole turn - 1 / (steps - 1)` for the matched angles. As in the paper, a
    path that does not turn counts as zero.

    Example:
        >>> round(line_scores(draw_lines([0.0, 0.3, 0.4])[None]).smoothness, 2)
        0.25
    """
    frames = _as_frames(paths)
    if frames.shape[2] != LINE_IMAGE_SIZE**2:
        raise ValueError(f"paths must have shape (n, steps, 32, 32), got {tuple(np.shape(paths))}.")
    angles = np.linspace(0, 2 * np.pi, REFERENCE_LINES, endpoint=False)
    lines = normalize(torch.from_numpy(draw_lines(angles)).flatten(1).double())
    images = normalize(frames.flatten(0, 1))
    matches = [(images[rows] @ lines.T).max(1) for rows in blocks(len(images), len(lines))]
    similarity, nearest = (torch.cat(parts) for parts in zip(*matches, strict=True))
    turns = torch.from_numpy(np.unwrap(angles[nearest.numpy()].reshape(len(frames), -1))).diff()
    smoothness = _excess_share(turns.abs(), turns.sum(1).abs(), min_total=1e-4)
    return LineScores(float(1 - similarity.mean()), smoothness)


def _as_frames(paths: Any) -> Tensor:
    array = as_array("paths", paths)
    if array.ndim < 3 or array.shape[1] < 2:
        raise ValueError(f"paths must have shape (n, steps >= 2, ...), got {array.shape}.")
    return to_float64(array).flatten(2)


def _step_lengths(paths: Any) -> Tensor:
    return _as_frames(paths).diff(dim=1).norm(dim=2)


def _excess_share(steps: Tensor, totals: Tensor, min_total: float) -> float:
    excess = steps.amax(1) / totals - 1 / steps.shape[1]
    return float(torch.where(totals > min_total, excess, 0).mean())
