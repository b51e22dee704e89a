"""Distances that are sums of a kernel over pairs: MMD and Cramér-Wold."""

import math

import torch
from torch import Tensor

from ..kernels import RBF, CramerWold, Kernel, as_kernel
from ..registry import check_positive
from .points import distance, needs_gradient, with_gradients

# Rows in a tile of the pairwise matrix: it stays in a CPU's cache, or fills a GPU.
CPU_TILE, GPU_TILE = 256, 4096


@distance
def mmd(
    z: Tensor,
    y: Tensor,
    kernel: str | Kernel = "imq",
    bandwidth: float | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Squared maximum mean discrepancy, `E k(z, z') + E k(y, y') - 2 E k(z, y)`.

    Memory grows with `n + m`, gradient included. Gretton et al. 2012.

    Args:
        z: Shape `(n, d)`.
        y: Shape `(m, d)`.
        kernel: `"imq"` (the WAE paper's sum), `"rbf"`, `"rq"`, `"energy"` or a `Kernel`.
        bandwidth: The kernel's length scale. The defaults suit points of unit variance:
            `sqrt(2 d)` for `"imq"`, `sqrt(d / 2)` for `"rbf"` and 1 for the others.
        unbiased: Leave out each point's pair with itself. The result can then be negative, so
            take no root or logarithm of it.

    Example:
        >>> z, y = torch.tensor([[0.0], [1.0]]), torch.tensor([[2.0], [3.0]])
        >>> round(mmd(z, y, kernel="energy").item(), 3)
        2.0
    """
    kernel = as_kernel(kernel, bandwidth, 2 * z.shape[1])
    centre = y.detach().mean(0)
    z, y = z - centre, y - centre
    within = _mean_within(kernel, z, unbiased) + _mean_within(kernel, y, unbiased)
    return within + _pair_sum(kernel, z, y, -2 / (len(z) * len(y)))


@distance
def mmd_to_gaussian(z: Tensor, bandwidth: float, std: float = 1.0, unbiased: bool = True) -> Tensor:
    """`mmd` with the RBF kernel from `z`, shape `(n, d)`, to `N(0, std^2 I)`, in closed form."""
    kernel, half_dim = RBF(bandwidth), z.shape[1] / 2
    width, variance = bandwidth**2, check_positive("std", std) ** 2
    across = RBF(math.sqrt(width + variance)).values(z.square().sum(1)).mean()
    return (
        _mean_within(kernel, z - z.detach().mean(0), unbiased)
        - 2 * (width / (width + variance)) ** half_dim * across
        + (width / (width + 2 * variance)) ** half_dim
    )


@distance
def cramer_wold(z: Tensor, y: Tensor | None = None, variance: float | None = None) -> Tensor:
    """Squared Cramér-Wold distance (Knop et al. 2020), with the exact `phi` in every dimension.

    It is the squared L2 distance between the sets' smoothed densities along a direction, averaged
    over all directions.

    Args:
        z: Shape `(n, d)`.
        y: Shape `(m, d)`, or `None` for `N(0, I)` in closed form.
        variance: Of the smoothing. By default Silverman's `(4 / (3 min(n, m)))^0.4`.

    Example:
        >>> bool(cramer_wold(torch.randn(200, 8)) < cramer_wold(2 * torch.randn(200, 8)))
        True
    """
    n, dim = z.shape
    if variance is None:
        variance = (4 / (3 * (n if y is None else min(n, len(y))))) ** 0.4
    kernel = CramerWold(dim, variance)
    height = 1 / (2 * math.sqrt(math.pi * variance))
    if y is not None:
        return height * mmd(z, y, kernel, unbiased=False)
    with torch.no_grad():
        values, slopes = CramerWold(dim, variance + 0.5).values_and_slopes(z.square().sum(1))
        weight = -1 / (n * math.sqrt(math.pi * (variance + 0.5)))
        rest = values.sum().mul_(weight).add_(1 / (2 * math.sqrt(math.pi * (1 + variance))))
        gradient = slopes.mul_(2 * weight)[:, None] * z
    return _pair_sum(kernel, z, None, height / n**2) + with_gradients(rest, (z, gradient))


def _mean_within(kernel: Kernel, points: Tensor, unbiased: bool) -> Tensor:
    n = len(points)
    if unbiased and n < 2:
        raise ValueError("The unbiased MMD needs at least 2 points in each set, got 1.")
    return _pair_sum(kernel, points, None, 1 / (n * (n - unbiased)), skip_self=unbiased)


def _pair_sum(
    kernel: Kernel, a: Tensor, b: Tensor | None, weight: float, skip_self: bool = False
) -> Tensor:
    """`weight` times the sum of `k(a_i, b_j)`, tile by tile. Without `b`, of `k(a_i, a_j)`."""
    within, dim = b is None, a.shape[1]
    b = a if b is None else b
    wants_a, wants_b = needs_gradient(a), needs_gradient(b)
    tile = CPU_TILE if a.is_cpu else GPU_TILE
    with torch.no_grad():
        # A row of `left` times a row of `right` is a squared distance. The same two matrices
        # then turn a tile of slopes into its weighted sums of points and its plain sums.
        left = _padded(a)
        plain = left if within else _padded(b)
        right = torch.cat([plain[:, :dim] * -2, plain[:, dim:].flip(1)], dim=1)
        sums_a = torch.zeros_like(left) if wants_a else left
        sums_b = torch.zeros_like(plain) if wants_b and not within else sums_a
        totals = []
        for i in range(0, len(a), tile):
            rows = slice(i, i + tile)
            for j in range(i if within else 0, len(b), tile):
                columns, diagonal = slice(j, j + tile), within and i == j
                if dim == 1:  # on a line some points lie closer than the product can resolve
                    t = (a[rows] - b[columns].T).square_()
                else:
                    t = (left[rows] @ right[columns].T).clamp_min_(0)
                if diagonal:
                    t.diagonal().zero_()
                if wants_a or wants_b:
                    values, slopes = kernel.values_and_slopes(t)
                    if wants_a:
                        sums_a[rows].addmm_(slopes, plain[columns])
                    if wants_b and not diagonal:
                        sums_b[columns].addmm_(slopes.T, left[rows])
                else:
                    values = kernel.values(t)
                if diagonal and skip_self:
                    values.diagonal().zero_()
                totals.append(values.sum() * (weight * (1 + (within and not diagonal))))

        def gradient(points: Tensor, sums: Tensor) -> Tensor:
            pull = torch.addcmul(sums[:, :dim], sums[:, -1:], points, value=-1)
            return pull.mul_(-2 * weight * (1 + within))

        total = torch.stack(totals).sum()
        gradient_a = gradient(a, sums_a) if wants_a else None
        gradient_b = gradient(b, sums_b) if wants_b and not within else None
    return with_gradients(total, (a, gradient_a), (b, gradient_b))


def _padded(points: Tensor) -> Tensor:
    norms = points.square().sum(1, keepdim=True)
    return torch.cat([points, norms, torch.ones_like(norms)], dim=1)
