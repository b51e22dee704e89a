import numpy as np
import pytest

from latentmatch import metrics
from latentmatch.datasets import draw_lines


def test_known_path(Y):
    assert metrics.path_length(Y[None]) == pytest.approx(6.398346, abs=1e-6)
    assert metrics.path_unevenness(Y[None]) == pytest.approx(0.160900, abs=1e-6)
    assert metrics.path_unevenness(0 * Y[None]) == 0


def test_midpoints(Y, Z):
    paths = np.stack([Y.cpu(), Z.cpu(), Y.cpu()], axis=1)
    assert metrics.midpoint_distance(Y, paths) == pytest.approx(1.155081, abs=1e-6)
    with pytest.raises(ValueError, match="odd number of steps"):
        metrics.midpoint_distance(Y, paths[:, :2])
    with pytest.raises(ValueError, match="paths must have shape"):
        metrics.path_length(Y)


def test_known_line_scores():
    blank = metrics.line_scores(-np.ones((1, 2, 32, 32)))
    assert blank == pytest.approx((0.030654, 0), abs=1e-6)
    turning = metrics.line_scores(draw_lines([6, 6.2, 0.3, 0.5])[None])
    assert turning.mean_distance < 1e-6
    assert turning.smoothness == pytest.approx(0.155932, abs=1e-3)  # angles are matched to 3e-4
