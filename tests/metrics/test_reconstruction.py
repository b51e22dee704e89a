import numpy as np
import pandas as pd
import pytest
import torch
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from latentmatch import metrics


def test_known_answers():
    i, j = np.mgrid[:16, :16]
    A = (i * j % 7 / 6)[None]
    B = 0.8 * A + 0.1 * ((i + j) % 2)
    scores = metrics.mse(A, B), metrics.psnr(A, B, 1), metrics.ssim(A, B, 1)
    assert scores == pytest.approx((0.008407, 20.753529, 0.959757), abs=1e-6)
    assert metrics.psnr(A, A + 0.1, data_range=1) == pytest.approx(20)
    assert metrics.mae(A, A - 0.1) == pytest.approx(0.1)
    assert metrics.psnr(A, A) == np.inf


@pytest.mark.parametrize(
    ("shape", "window"), [((28, 28), 11), ((3, 20, 13), 11), ((8, 8), 7), ((30, 5), 5)]
)
def test_images_agree_with_scikit_image(shape, window):
    rng = np.random.default_rng(0)
    X = rng.random((3, *shape))
    X_hat = X + rng.normal(size=X.shape) * rng.random((3,) + (1,) * len(shape))
    options = {
        "data_range": 1,
        "gaussian_weights": True,
        "sigma": 1.5 * window / 11,
        "use_sample_covariance": False,
        "channel_axis": 0 if len(shape) == 3 else None,
    }
    pairs = list(zip(X, X_hat, strict=True))
    ssim = np.mean([structural_similarity(a, b, **options) for a, b in pairs])
    psnr = np.mean([peak_signal_noise_ratio(a, b, data_range=1) for a, b in pairs])
    assert metrics.ssim(X, X_hat, 1) == pytest.approx(ssim, abs=1e-10)
    assert metrics.psnr(X, X_hat, 1) == pytest.approx(psnr, abs=1e-10)


def test_bytes_score_as_floats_do():
    X, X_hat = np.random.default_rng(0).integers(256, size=(2, 4, 12, 12), dtype=np.uint8)
    for score in metrics.psnr, metrics.ssim:
        assert score(X, X_hat, 255) == pytest.approx(score(X / 255, X_hat / 255, 1))
    assert metrics.mse(X, X_hat) == pytest.approx(np.mean((X.astype(float) - X_hat) ** 2))


@pytest.mark.parametrize(
    "wrap",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        lambda a: pd.DataFrame(a).convert_dtypes(),
        lambda a: a.astype(">i2"),
        lambda a: torch.tensor(a, dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_containers(wrap):
    X, X_hat = np.array([[0, 1], [2, 3]]), np.array([[0, 4], [1, 2]])
    assert metrics.row_errors(wrap(X), wrap(X_hat)).tolist() == [4.5, 1]


def test_rows_are_scored_across_blocks():
    X = np.arange(2000.0)[:, None] * np.ones(1000)
    np.testing.assert_allclose(metrics.row_errors(X, 0 * X, "mae"), np.arange(2000))


def test_more_blur_scores_worse(digits):
    X = digits[1]
    light, heavy = (gaussian_filter(X, (0, sigma, sigma)) for sigma in (0.5, 1))
    assert metrics.ssim(X, heavy) < metrics.ssim(X, light) - 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: metrics.mse(X, X[:1]), "one shape"),
        (lambda X: metrics.mse(X, X * np.nan), "X_hat contains NaN"),
        (lambda X: metrics.mse(X[:0], X[:0]), "at least 1 rows"),
        (lambda X: metrics.mse(X, [["a", "b"]]), "X_hat must hold real numbers"),
        (lambda X: metrics.row_errors(X, X, "l2"), "'mse', 'mae'"),
        (lambda X: metrics.psnr(X, X), "data_range"),
        (lambda X: metrics.ssim(X, X, 1), "must be images"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((3, 2)))
