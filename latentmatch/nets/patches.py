"""Networks on a coarse grid of patches, for rows with 1, 2 or 3 axes.

They learn nothing at full resolution. A row is cut into patches, each patch is described by its
principal components, and residual convolutions run on the grid of patches. Both networks start as
PCA and learn what it misses. Between the layers, maps have shape `(n, *grid, channels)`.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .dense import mlp
from .layers import CONVOLUTIONS, Linear, Shape, Smooth
from .standardised import TAIL_SLOPE, bend

NUDGE = 0.3  # what a head's output counts for, in the units that a stem reads
HIDDEN = 4  # the dense route's width, as a multiple of the convolutions'


class Tiling(NamedTuple):
    """How rows of `shape`, channels first, are cut into a `grid` of equal patches.

    Where the patches reach past the row, its edges are repeated.
    """

    shape: Shape
    grid: Shape

    @property
    def size(self) -> Shape:
        """Of a row, without its channels."""
        return self.shape[-len(self.grid) :]

    @property
    def channels(self) -> int:
        """Of a row; 1 if it has no axis for them."""
        return math.prod(self.shape[: -len(self.grid)])

    @property
    def patch(self) -> Shape:
        """The sides of one."""
        return tuple(-(-side // cells) for side, cells in zip(self.size, self.grid, strict=True))

    @property
    def entries(self) -> int:
        """Of one patch."""
        return self.channels * math.prod(self.patch)

    def cut(self, x: Tensor) -> Tensor:
        """`(n, *shape)` to `(n, *grid, entries)`."""
        x, axes = x.reshape(-1, self.channels, *self.size), len(self.grid)
        if any(margins := [m for pair in reversed(self._margins()) for m in pair]):
            x = functional.pad(x, margins, "replicate")
        pairs = [n for pair in zip(self.grid, self.patch, strict=True) for n in pair]
        x = x.reshape(-1, self.channels, *pairs)
        return x.permute(self._order()).flatten(1 + axes)

    def join(self, patches: Tensor) -> Tensor:
        """The inverse."""
        order = self._order()
        x = patches.unflatten(-1, (self.channels, *self.patch))
        x = x.permute([order.index(axis) for axis in range(len(order))])
        for axis, (before, after) in enumerate(self._margins(), start=2):
            x = x.flatten(axis, axis + 1)
            x = x.narrow(axis, before, self.size[axis - 2]) if after else x
        return x.reshape(-1, *self.shape)

    def _order(self) -> list[int]:
        last = 2 + 2 * len(self.grid)
        return [0, *range(2, last, 2), 1, *range(3, last, 2)]

    def _margins(self) -> list[tuple[int, int]]:
        spare = [g * p - side for g, p, side in zip(self.grid, self.patch, self.size, strict=True)]
        return [(n // 2, n - n // 2) for n in spare]


def kept_components(tiling: Tiling, code: Shape) -> int:
    """Of each patch. With a few times a vector's size in all, two stages lose little to one."""
    cells = math.prod(tiling.grid)
    wanted = max(1024, 4 * code[0], min(8 * cells, 2048))
    return code[0] if len(code) > 1 else min(tiling.entries, -(-wanted // cells))


class Basis(nn.Module):
    """PCA in two stages: of each patch, and for a vector code then of all patches together.

    Attributes:
        mean: Of the rows.
        std: Of their entries around it.
        axes: The principal axes of a patch, as columns.
        units: Each component's spread, half whitened: the noisy last ones must stay quiet.
        kept: How many components of each patch the code is made from.
        whole: The principal axes of those, for a vector code. A map is those components.
        lengths: The spread along each of `whole`, or of each of a map's channels.
        code_mean: The prior's mean.
        code_std: Its spread.
    """

    mean: Tensor
    std: Tensor
    axes: Tensor
    units: Tensor
    whole: Tensor | None
    lengths: Tensor
    code_mean: Tensor
    code_std: Tensor

    def __init__(self, tiling: Tiling, code: Shape, width: int) -> None:
        super().__init__()
        self.tiling, self.kept = tiling, kept_components(tiling, code)
        cells = math.prod(tiling.grid)
        count = max(min(tiling.entries, 2 * width), self.kept)
        zeros = {"mean": tiling.shape, "axes": (tiling.entries, count), "code_mean": code[:1]}
        for name, shape in zeros.items():
            self.register_buffer(name, torch.zeros(shape))
        ones = {"std": (), "units": (count,), "lengths": code[:1], "code_std": ()}
        for name, shape in ones.items():
            self.register_buffer(name, torch.ones(shape))
        whole = torch.zeros(cells * self.kept, code[0]) if len(code) == 1 else None
        self.register_buffer("whole", whole)

    def components(self, x: Tensor) -> Tensor:
        """Rows to `(n, *grid, count)`."""
        return self.tiling.cut(x - self.mean) @ (self.axes / self.std)

    def rows(self, components: Tensor) -> Tensor:
        """The inverse, less the mean."""
        return self.tiling.join(components @ (self.axes * self.std).T)

    def whiten(self, kept: Tensor) -> Tensor:
        """`(n, *grid, kept)` to codes in standard units, whose tails are bent inwards."""
        z = kept if self.whole is None else kept.flatten(1) @ self.whole
        return bend(z / self.lengths, TAIL_SLOPE)

    def colour(self, z: Tensor) -> Tensor:
        """The inverse."""
        z = bend(z, 1 / TAIL_SLOPE) * self.lengths
        return z if self.whole is None else (z @ self.whole.T).unflatten(1, (*self.tiling.grid, -1))


class Block(nn.Module):
    """A residual convolution over neighbouring cells."""

    def __init__(self, width: int, axes: int) -> None:
        super().__init__()
        self.mix, self.out = CONVOLUTIONS[axes](width, width, 3, padding=1), Linear(width, width)

    def forward(self, h: Tensor, shift: Tensor | None = None) -> Tensor:
        normal = functional.layer_norm(h, h.shape[-1:]).movedim(-1, 1)
        mixed = self.mix(normal).movedim(1, -1)
        return h + self.out(functional.silu(mixed if shift is None else mixed + shift))


class PatchEncoder(nn.Module):
    """From rows to codes, followed by any log-variances.

    Args:
        tiling: For a map code, its grid is the code's.
        code: `(dim,)` for a vector, or `(channels, *grid)` for a map.
        width: The channels of the convolutions.
        depth: How many residual blocks.
        variances: Whether it gives a log-variance for each number of the code.

    Example:
        >>> PatchEncoder(Tiling((3, 32, 32), (8, 8)), (4, 8, 8))(torch.rand(5, 3, 32, 32)).shape
        torch.Size([5, 4, 8, 8])
    """

    def __init__(
        self,
        tiling: Tiling,
        code: Shape,
        width: int = 64,
        depth: int = 2,
        variances: bool = False,
    ) -> None:
        super().__init__()
        self.basis = basis = Basis(tiling, code, width)
        self.sizes = code[0], code[0] * variances
        self.trunk = nn.Sequential(Linear(len(basis.units), width), *_blocks(tiling, width, depth))
        self.head = silent(Linear(width, basis.kept))
        if basis.whole is None:
            self.direct: nn.Module = silent(Linear(width, sum(self.sizes)))
        else:  # convolutions alone would not see the whole row
            dense = mlp(len(basis.whole), HIDDEN * width, sum(self.sizes))
            silent(dense[-1])
            self.direct = nn.Sequential(Linear(width, basis.kept), *dense)

    def forward(self, x: Tensor) -> Tensor:
        basis = self.basis
        components = basis.components(x)
        h = self.trunk(components / basis.units)
        kept = components[..., : basis.kept] + self.head(h) * (NUDGE * basis.units[: basis.kept])
        z, log_variance = self.direct(h).float().split(self.sizes, -1)
        z = (basis.whiten(kept) + NUDGE * z) * basis.code_std + basis.code_mean
        log_variance = log_variance + 2 * (0.1 * basis.code_std).log()
        return torch.cat([z, log_variance], -1).movedim(-1, 1)


class PatchDecoder(nn.Module):
    """The mirror of `PatchEncoder`. `bounded` and `margin` are as for `Standardised`.

    `smoothing` counts the passes of a `[1, 2, 1] / 4` filter over output images. The network learns
    to undo them where it knows the detail, so what goes is noise and the edges of the patches.
    """

    def __init__(
        self,
        tiling: Tiling,
        code: Shape,
        width: int = 64,
        depth: int = 3,
        bounded: bool = False,
        margin: float = 0.0,
        smoothing: int = 0,
    ) -> None:
        super().__init__()
        self.basis = basis = Basis(tiling, code, width)
        self.bounded, self.margin = bounded, margin
        self.smooth = Smooth(tiling.size, smoothing) if smoothing else nn.Identity()
        self.stem, self.direct = Linear(basis.kept, width), None
        if basis.whole is not None:
            dense = mlp(code[0], HIDDEN * width, len(basis.whole))
            cells = nn.Unflatten(1, (*tiling.grid, basis.kept))
            self.direct = nn.Sequential(*dense, cells, silent(Linear(basis.kept, width)))
        head = silent(Linear(width, len(basis.units)))
        self.trunk = nn.Sequential(*_blocks(tiling, width, depth), head)

    def forward(self, inputs: Tensor) -> Tensor:
        basis = self.basis
        z = (inputs.movedim(1, -1) - basis.code_mean) / basis.code_std
        kept = basis.colour(z)
        h = self.stem(kept / basis.units[: basis.kept])
        if self.direct is not None:
            h = h + self.direct(z)
        components = self.trunk(h) * (NUDGE * basis.units)
        y = basis.rows(components + functional.pad(kept, (0, len(basis.units) - basis.kept)))
        y = self.smooth(y) + basis.mean
        if not self.bounded:
            return y
        if not self.margin:
            return (4 * y - 2).sigmoid()
        return _Clip.apply(y) if self.training else y.clamp(0, 1)


class _Clip(torch.autograd.Function):
    """Onto [0, 1]. An entry beyond is still pulled back, but a critic cannot push it further."""

    @staticmethod
    def forward(ctx: Any, y: Tensor) -> Tensor:
        clipped = y.clamp(0, 1)
        ctx.save_for_backward(y - clipped)
        return clipped

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * (gradient * ctx.saved_tensors[0] >= 0)


def silent(layer: nn.Module) -> nn.Module:
    """`layer`, with zeros for weights."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def block_weights(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The matrices of the residual blocks that `network` trains, and all else that it trains."""
    blocks = (module for module in network.modules() if isinstance(module, Block))
    hidden = {p for block in blocks for p in block.parameters() if p.ndim > 1}
    trained: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
    return [p for p in trained if p in hidden], [p for p in trained if p not in hidden]


def _blocks(tiling: Tiling, width: int, depth: int) -> list[Block]:
    return [Block(width, len(tiling.grid)) for _ in range(depth)]
