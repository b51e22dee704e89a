"""Flow matching on the vector codes of the patch networks."""

from typing import Any, Self

import torch
from torch import Tensor

from ..nets.layers import Shape
from ..nets.patches import Basis
from .map_flow import MapFlow


class PatchFlow(MapFlow):
    """`MapFlow` for vectors that stand for a grid. `"flow"` is this for long codes of patches.

    Such a code stays close to the principal components of its row, so a fixed linear map lays it
    out on the grid of patches. The network works there, and its answer is mapped back. Each
    component has the spread that it has in the data, so coarse shapes are drawn first.

    Args:
        dim: Size of a code.
        shape: Of the grid, `(components of a patch, *grid)`.
        options: As for `MapFlow`.
    """

    layout: Tensor  # (dim, entries of the grid), with orthonormal rows
    lengths: Tensor  # (dim,)
    axes: Tensor  # (dim, dim): the principal axes of the stretched codes

    def __init__(self, dim: int, shape: Shape, **options: Any) -> None:
        super().__init__(shape, **options)
        self.dim = dim
        for name in "layout", "lengths", "axes":
            self.register_buffer(name, torch.empty(0))

    @torch.inference_mode(False)
    def follow(self, basis: Basis) -> Self:
        """Take the linear map from the networks' PCA. Call it before `fit`."""
        assert basis.whole is not None
        self.layout = basis.whole.T.float().cpu().contiguous().clone()
        self.lengths = (basis.lengths / basis.lengths.square().mean().sqrt()).float().cpu()
        return self

    def _whiten(self, codes: Tensor) -> Tensor:
        if not len(self.layout):
            raise ValueError("A PatchFlow needs the patch networks' PCA. Pass sampler='flow'.")
        codes = codes * self.lengths
        variances, axes = torch.linalg.eigh(codes.double().T.cov(correction=0))
        self.factor, self.axes = variances.clamp_min(0).float(), axes.float().contiguous()
        return codes

    def _colour(self, draws: Tensor) -> Tensor:
        return draws / self.lengths

    def _uncorrelated(self, x: Tensor, inverse: bool = False) -> Tensor:
        return x @ (self.axes.T if inverse else self.axes)

    def _to_grid(self, x: Tensor) -> Tensor:
        gain = (self.layout.shape[1] / self.dim) ** 0.5  # keeps the variance of an entry
        return (gain * x @ self.layout).unflatten(1, (*self.shape[1:], -1))

    def _from_grid(self, maps: Tensor) -> Tensor:
        return maps.flatten(1) @ self.layout.T
