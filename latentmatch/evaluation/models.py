"""What evaluation needs from a model, and a user's own encoder and decoder dressed as one."""

from collections.abc import Callable
from itertools import chain
from typing import Any, Protocol

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import nn

from ..interpolation import path
from ..metrics.codes import draw_prior
from ..priors import Prior, as_prior
from ..randomness import seeded

BATCH_SIZE = 256


class Model(Protocol):
    """The part of a fitted `WAE` that reports and plots use."""

    prior_: Prior

    def transform(self, X: Any) -> Any: ...
    def inverse_transform(self, Z: Any, y: Any = None) -> Any: ...
    def reconstruct(self, X: Any, y: Any = None) -> Any: ...
    def sample(self, n: int, y: Any = None, random_state: Any = None) -> Any: ...
    def interpolate(self, A: Any, B: Any, steps: int, method: str, y: Any = None) -> Any: ...


ModelOrPair = Model | tuple[Callable[..., Any], Callable[..., Any]]


def apply_in_batches(function: Callable[..., Any], rows: np.ndarray, batch_size: int) -> np.ndarray:
    """Call `function` on float tensors with no gradient.

    A module, or a module's method, runs on its own device and dtype in evaluation mode, and is
    left as it was found.
    """
    module = _module_of(function) or nn.Identity()
    weights = (w for w in chain(module.parameters(), module.buffers()) if w.is_floating_point())
    like = next(weights, torch.empty(0, dtype=torch.float32))
    modes = {part: part.training for part in module.modules()}
    outputs = []
    try:
        module.eval()
        with torch.no_grad(), seeded(0, like.device):
            for batch in gen_batches(len(rows), batch_size):
                output = function(torch.from_numpy(rows[batch].astype(np.float64)).to(like))
                if not isinstance(output, torch.Tensor | np.ndarray):
                    raise TypeError(f"{name_of(function)} must return a tensor: {type(output)}.")
                outputs.append(torch.as_tensor(output).to("cpu", torch.float32).numpy())
    finally:
        for part, training in modes.items():
            part.training = training
    return np.concatenate(outputs)


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _module_of(function: Callable[..., Any]) -> nn.Module | None:
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, nn.Module) else None


class Pair:
    """An encoder and a decoder as a `Model`. As in `WAE`, a module gets bytes divided by 255."""

    def __init__(self, pair: tuple, rows: np.ndarray, prior: Any, batch_size: int) -> None:
        if len(pair) != 2 or not all(map(callable, pair)):
            raise TypeError(f"model must be a fitted WAE or (encoder, decoder), got {pair!r}.")
        self.encoder, self.decoder = pair
        self.batch_size, self.row_shape = batch_size, rows.shape[1:]
        self.unit = 255 if rows.dtype == np.uint8 and _module_of(self.encoder) is not None else 1
        self.prior_ = as_prior(prior, self.transform(rows[:2]).shape[1])

    def transform(self, X: np.ndarray) -> np.ndarray:
        codes = apply_in_batches(self.encoder, X / self.unit, self.batch_size)
        if codes.ndim != 2:
            raise ValueError(f"The encoder must return codes (n, d), got shape {codes.shape}.")
        return codes

    def inverse_transform(self, Z: Any, y: Any = None) -> np.ndarray:
        rows = apply_in_batches(self.decoder, np.asarray(Z), self.batch_size)
        if np.squeeze(rows[0]).shape != tuple(size for size in self.row_shape if size != 1):
            raise ValueError(f"The decoder must return rows {self.row_shape}: {rows.shape[1:]}.")
        return self.unit * rows.reshape(len(Z), *self.row_shape)

    def reconstruct(self, X: np.ndarray, y: Any = None) -> np.ndarray:
        return self.inverse_transform(self.transform(X))

    def sample(self, n: int, y: Any = None, random_state: Any = None) -> np.ndarray:
        return self.inverse_transform(draw_prior(self.prior_, n, random_state))

    def interpolate(self, A: Any, B: Any, steps: int, method: str, y: Any = None) -> np.ndarray:
        a, b = (torch.from_numpy(self.transform(ends)) for ends in (A, B))
        frames = self.inverse_transform(path(a, b, steps, method).flatten(0, 1))
        return frames.reshape(len(A), steps, *self.row_shape)
