"""What every sampler shares: checks, standard units, and state whose shape follows the data."""

from numbers import Integral
from typing import Any, Self

import torch
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_scalar
from torch import Tensor, nn


def check_count(name: str, value: int, least: int = 1) -> int:
    """`value` as an integer of at least `least`, or an error that names it."""
    return int(check_scalar(value, name, Integral, min_val=least))


class Sampler(nn.Module):
    """A distribution fitted to codes. All its randomness comes from torch's generator.

    A subclass defines `_fit` and `_sample`, which work in standard units,
    `(codes - mean) / scale`. One scale serves all coordinates, so optimal transport is unchanged.

    Args:
        dim: Size of a code.
        fitted: Names of the subclass's buffers. They are empty until fitted or loaded.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, dim: int, fitted: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.dim = check_count("dim", dim)
        for name in ("mean", "scale", *fitted):
            self.register_buffer(name, torch.empty(0))

    def fit(self, codes: Tensor) -> Self:
        """Learn from codes of shape `(n, dim)`, on the CPU, forgetting any earlier fit."""
        if codes.ndim != 2 or len(codes) < 2 or codes.shape[1] != self.dim:
            shape = tuple(codes.shape)
            raise ValueError(f"codes must have shape (n, {self.dim}) with n >= 2, got {shape}.")
        if broken := int((~codes.isfinite()).sum()):
            raise ValueError(f"codes must be finite, got {broken} NaN or infinite entries.")
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            codes = codes.detach().cpu().double()
            mean, scale = codes.mean(0), codes.var(0, correction=0).mean().sqrt()
            self._fit(((codes - mean) / (scale or 1)).float())
            self.mean, self.scale = mean.float(), scale.float()
        return self

    @torch.no_grad()
    def sample(self, n: int) -> Tensor:
        """Draw codes of shape `(n, dim)`."""
        if not len(self.mean):
            raise NotFittedError(f"Call fit(codes) on this {type(self).__name__} before sample.")
        with torch.autocast(self.mean.device.type, enabled=False):
            return self.mean + self.scale * self._sample(check_count("n", n, least=0))

    def _fit(self, codes: Tensor) -> None:
        raise NotImplementedError

    def _sample(self, n: int) -> Tensor:
        raise NotImplementedError

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state:
                setattr(self, name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *rest)
