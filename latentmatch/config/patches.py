"""The size of the patch networks, and the PCA that they start from."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data import Source, Survey
from ..data.sources import BLOCK_ENTRIES
from ..kinds import Kind
from ..model.scaling import Scaler
from ..model.spread import Spread
from ..nets.layers import Shape, Smooth
from ..nets.patches import Basis, Tiling
from ..priors import Prior
from ..support import distributed

# The width, and the decoder's blocks.
SIZES = ((48, 4), (64, 5), (96, 5), (128, 6), (192, 8), (256, 10), (384, 12))
# Nominal operations a second. They are not measured, so that equal settings give equal models.
CPU_SPEED, ACCELERATOR_SPEED = 1.5e11, 2e13
ENTRY_WORK = 1000  # the operations that a step's passes over one entry are worth
PCA_ROWS, PCA_ENTRIES = 16_384, 2**28
FEWEST_SMOOTHED = 1000  # rows
MOST_NOISY_ENTRIES = 512  # of a patch
CACHED_ENTRIES = 2**21  # of a batch that a CPU's cache can hold
SHRINKAGE = 10  # rows' worth of belief that patches are independent


def operations(tiling: Tiling, width: int, depth: int) -> int:
    """Of one row in a training step."""
    block = (3 ** len(tiling.grid) + 1) * width**2
    return 6 * math.prod(tiling.grid) * (2 * depth - 1) * block + ENTRY_WORK * math.prod(
        tiling.shape
    )


def choose_size(tiling: Tiling, n: int, given: Mapping[str, Any]) -> tuple[int, int]:
    """The largest networks that the budget can train and the data can fill."""
    work = (given["max_time"] or math.inf) * (CPU_SPEED if _on_cpu(given) else ACCELERATOR_SPEED)
    planned = n * (given["epochs"] or (math.inf if given["max_time"] else 0))

    def suits(width: int, depth: int) -> bool:
        seen = min(planned, work / operations(tiling, width, depth))
        return min(8 * seen, 0.4 * n * math.prod(tiling.shape)) >= 64 * depth * width**2

    return max((size for size in SIZES if suits(*size)), default=SIZES[0])


def choose_batch_size(code: Shape, kind: Kind, work: int, given: Mapping[str, Any]) -> int:
    """A CPU gains more from many steps than from large ones. A map is many codes by itself."""
    if not _on_cpu(given):
        return 128 if work < 2e9 else 32
    if len(code) > 1:
        return max(4, 2048 // max(64, math.prod(code[1:])))
    return min(64 if work < 2e8 else 32, max(8, CACHED_ENTRIES // math.prod(kind.shape)))


def choose_rate(given: Mapping[str, Any]) -> float:
    """Wider and deeper networks need smaller steps."""
    return 5e-3 * (48 / given["width"] * 4 / given["depth"]) ** 0.5


def choose_smoothing(tiling: Tiling, dim: int, n: int, sample: Tensor, spread: Spread) -> int:
    """Passes over images, for detail finer than the code could hold.

    The networks must learn to undo them, so they need enough rows for that, and the passes may
    take no more from the images than PCA does.
    """
    if len(tiling.grid) != 2 or n < FEWEST_SMOOTHED:
        return 0
    most = int(min(min(tiling.patch) / 2, (math.prod(tiling.size) / dim) ** 0.5)) - 1
    rows = (sample[:64] - spread.mean.view(tiling.shape)) / spread.std

    def lost(passes: int) -> float:
        return float((Smooth(tiling.size, passes)(rows) - rows).square().mean())

    return next((passes for passes in range(most, 0, -1) if lost(passes) <= spread.missed), 0)


def choose_decay(n: int, lr: float) -> float:
    """For vector codes. It pulls towards PCA, which is hard to beat on a few hundred rows."""
    return min(max(0.01, 60 * (500 / n) ** 2), 60, 0.4 / lr)


def _on_cpu(given: Mapping[str, Any]) -> bool:
    return distributed.pick_device(given["device"]).type == "cpu"


@torch.no_grad()
def fit_basis(basis: Basis, prior: Prior, scaler: Scaler, source: Source, facts: Survey) -> None:
    """Fill `basis` with the PCA of the scaled data. `prior` is of a vector, or of a position."""
    tiling, rows = basis.tiling, scaler(facts.sample).cpu()
    mean = rows.mean(0)
    if basis.whole is None:  # a map's networks treat all places alike
        by_channel = mean.reshape(tiling.channels, -1)
        mean = by_channel.mean(1, keepdim=True).expand_as(by_channel).reshape(mean.shape)
    basis.mean.copy_(mean)
    basis.std.fill_(float((rows - mean).square().mean().sqrt()) or 1.0)
    basis.code_mean.copy_(prior.mean)
    basis.code_std.fill_(prior.std)

    patches = tiling.cut((rows - mean) / basis.std).flatten(0, -2)
    lengths = _fill(basis.axes, patches.T @ patches / len(patches))
    basis.units.copy_((lengths * lengths[:8].mean()).sqrt())
    if basis.whole is None:
        basis.lengths.copy_(lengths[: basis.kept])
        return

    # The second stage has many more dimensions, and needs more rows than the survey keeps.
    total, parts = torch.zeros_like(mean), []
    for block in _some_rows(source, facts):
        total += (block := scaler(block).cpu()).sum(0)
        parts.append(basis.components(block)[..., : basis.kept].flatten(1).clone())
    kept = torch.cat(parts)
    basis.mean.copy_(total / len(kept))
    kept -= kept.mean(0)
    scatter = kept.T @ kept
    scatter.diagonal().add_(
        lengths[: basis.kept].square().repeat(math.prod(tiling.grid)), alpha=SHRINKAGE
    )
    basis.lengths.copy_(_fill(basis.whole, scatter / (len(kept) + SHRINKAGE)))


def _fill(axes: Tensor, covariance: Tensor) -> Tensor:
    """Write the leading eigenvectors into the columns of `axes`, and return the spread on each."""
    variances, vectors = torch.linalg.eigh(covariance.double())
    count, lengths = min(axes.shape), axes.new_zeros(axes.shape[1])
    axes[:, :count], lengths[:count] = vectors.flip(1)[:, :count], variances.flip(0)[:count]
    return lengths.clamp_min(0.05**2).sqrt()  # or an axis with no variance would be blown up


def _some_rows(source: Source, facts: Survey) -> Iterator[Tensor]:
    """Blocks of rows, spread evenly over the data."""
    entries, seen = facts.low.numel(), 0
    stride = -(-facts.n // min(PCA_ROWS, max(4, PCA_ENTRIES // entries)))
    with source.seeded():
        if source.n is None:
            blocks = source.blocks()
        else:  # read no other rows
            index, stride = np.arange(0, source.n, stride), 1
            parts = -(-len(index) // max(1, BLOCK_ENTRIES // entries))
            blocks = source.take(np.array_split(index, parts))
        for rows, _ in blocks:
            if len(chosen := rows[-seen % stride :: stride]):
                yield facts.tamed(chosen)
            seen += len(rows)
