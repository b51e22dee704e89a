"""Distances that are sums of a kernel over pairs: MMD and Cramér-Wold."""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels import LOWEST_EXPONENT, RBF, CramerWold, Kernel, as_kernel
from ..support.checks import check_positive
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
    n, m = len(z), len(y)
    weights = _pair_share(n, unbiased), -1 / (n * m), _pair_share(m, unbiased)
    wanted = needs_gradient(z), needs_gradient(y)
    with torch.inference_mode():
        value, gradient = _pair_sum(kernel, (z, y), weights, wanted, unbiased)
    return with_gradients(value, (z, gradient[:n]), (y, gradient[n:] if wanted[1] else None))


@distance
def mmd_to_gaussian(z: Tensor, bandwidth: float, std: float = 1.0, unbiased: bool = True) -> Tensor:
    """`mmd` with the RBF kernel from `z`, shape `(n, d)`, to `N(0, std^2 I)`, in closed form.

    With `h = bandwidth^2`, `E k(z, y) = (h / (h + std^2))^(d/2) exp(-|z|^2 / (2 (h + std^2)))`.

    Example:
        >>> z = torch.randn(200, 8)
        >>> bool(mmd_to_gaussian(z, 2.0) < mmd_to_gaussian(z + 1, 2.0))
        True
    """
    kernel, half_dim = RBF(bandwidth), z.shape[1] / 2
    width, variance = bandwidth**2, check_positive("std", std) ** 2
    heights = [(width / (width + count * variance)) ** half_dim for count in range(3)]
    return _to_gaussian(z, kernel, RBF(math.sqrt(width + variance)), heights, unbiased)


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
    heights = [1 / (2 * math.sqrt(math.pi * (variance + count / 2))) for count in range(3)]
    if y is not None:
        return heights[0] * mmd(z, y, kernel, unbiased=False)
    return _to_gaussian(z, kernel, CramerWold(dim, variance + 0.5), heights, unbiased=False)


def _to_gaussian(
    z: Tensor, kernel: Kernel, smoothed: Kernel, heights: list[float], unbiased: bool
) -> Tensor:
    """`heights[0] E kernel(z, z') - 2 heights[1] E smoothed(z, 0) + heights[2]`."""
    own, across = heights[0] * _pair_share(len(z), unbiased), -2 * heights[1] / len(z)
    wanted = [needs_gradient(z)]
    with torch.inference_mode():
        value, gradient = _pair_sum(kernel, [z], [own], wanted, unbiased)
        values, slopes = smoothed.values_and_slopes((z * z).sum(1, keepdim=True))
        value.add_(values.sum(), alpha=across).add_(heights[2])
        gradient.addcmul_(slopes, z, value=2 * across)
    return with_gradients(value, (z, gradient))


def _pair_share(n: int, unbiased: bool) -> float:
    if unbiased and n < 2:
        raise ValueError("The unbiased MMD needs at least 2 points in each set, got 1.")
    return 1 / (n * (n - unbiased))


def _pair_sum(
    kernel: Kernel,
    sets: Sequence[Tensor],
    weights: Sequence[float],
    wanted: Sequence[bool],
    skip_self: bool,
) -> tuple[Tensor, Tensor]:
    """A weighted sum of `k` over all ordered pairs of points, and its gradient, tile by tile.

    Args:
        kernel: `k`.
        sets: One or two. The gradient has their rows, one set after the other.
        weights: `weights[a + b]` is that of a pair from the sets `a` and `b`.
        wanted: Which sets' part of the gradient to compute.
        skip_self: Leave out each point's pair with itself.
    """
    points = torch.cat(list(sets)).sub_(sets[-1].mean(0))
    norms, dim = (points * points).sum(1, keepdim=True), points.shape[1]
    ones = torch.ones_like(norms)
    # A row of `left` times a row of `right` is a squared distance. `left` then turns a tile of
    # slopes into its weighted sums of points and its plain sums.
    left, right = torch.cat([points, norms, ones], 1), torch.cat([points * -2, ones, norms], 1)
    # RBF's slope is its value times its rate, so the product can give the exponent at once.
    rate = kernel.rate if type(kernel) is RBF and dim > 1 else None
    right = right if rate is None else right.mul_(rate)
    # A CPU's many small tiles add up in float64. An accelerator has few, and may lack the type.
    size, dtype = (CPU_TILE, torch.float64) if points.is_cpu else (GPU_TILE, points.dtype)
    sums, total = torch.zeros_like(left), left.new_zeros((), dtype=dtype)
    counts = [-(-len(x) // size) for x in sets]
    cuts = [
        (a, (len(sets[a]) + i) // count) for a, count in enumerate(counts) for i in range(count)
    ]
    owners, sizes = zip(*cuts, strict=True)
    parts = [x.split_with_sizes(sizes) if len(sizes) > 1 else [x] for x in (left, right, sums)]
    for row, column in combinations_with_replacement(map(_Tile, owners, *parts), 2):
        weight, diagonal = weights[row.owner + column.owner], row is column
        if dim == 1:  # on a line some points lie closer than the product can resolve
            t = (row.left[:, :1] - column.left[:, 0]).square_()
        else:
            t = functional.linear(row.left, column.right)
        if diagonal:
            t.fill_diagonal_(0)
        if rate is not None:
            values = slopes = t.clamp_(LOWEST_EXPONENT, 0).exp_()
        elif wanted[row.owner] or wanted[column.owner]:
            values, slopes = kernel.values_and_slopes(t.clamp_min_(0))
        else:
            values = kernel.values(t.clamp_min_(0))
        pull = 4 * weight * (rate or 1)
        if wanted[row.owner]:
            row.sums.addmm_(slopes, column.left, alpha=pull)
        if wanted[column.owner] and not diagonal:
            column.sums.addmm_(slopes.T, row.left, alpha=pull)
        if diagonal and skip_self:
            values.fill_diagonal_(0)
        total.add_(values.sum(), alpha=weight * (2 - diagonal))
    return total.to(points.dtype), (sums[:, -1:] * points).sub_(sums[:, :dim])


class _Tile(NamedTuple):
    owner: int
    left: Tensor
    right: Tensor
    sums: Tensor
