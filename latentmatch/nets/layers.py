"""Torch's layers, whose first weights come from the library's generator."""

from typing import Any

import torch
from torch import Tensor, nn

from ..support.precision import full_precision
from ..support.randomness import generator

Shape = tuple[int, ...]


class _Seeded:
    @torch.no_grad()
    def reset_parameters(self: Any) -> None:
        limit = self.weight[0].numel() ** -0.5  # torch's own rule
        for parameter in self.parameters():
            parameter.uniform_(-limit, limit, generator=generator(parameter.device))


class Linear(_Seeded, nn.Linear):
    """`torch.nn.Linear`."""


class Conv1d(_Seeded, nn.Conv1d):
    """`torch.nn.Conv1d`."""


class Conv2d(_Seeded, nn.Conv2d):
    """`torch.nn.Conv2d`."""


class Conv3d(_Seeded, nn.Conv3d):
    """`torch.nn.Conv3d`."""

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-3] != 2:
            return super().forward(x)
        with full_precision(x.device):  # at this depth, oneDNN's bfloat16 gradient is garbage
            return super().forward(x.to(self.weight.dtype))


class ConvTranspose1d(_Seeded, nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d`."""


class ConvTranspose2d(_Seeded, nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d`."""


class ConvTranspose3d(_Seeded, nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d`."""


# By the number of axes that they slide along.
CONVOLUTIONS: dict[int, Any] = {1: Conv1d, 2: Conv2d, 3: Conv3d}
TRANSPOSED: dict[int, Any] = {1: ConvTranspose1d, 2: ConvTranspose2d, 3: ConvTranspose3d}


class Reshape(nn.Module):
    """Give each row this shape."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(-1, *self.shape)


class Smooth(nn.Module):
    """`passes` of the filter `[1, 2, 1] / 4` down and across images of `size`, ends repeated."""

    down: Tensor
    across: Tensor

    def __init__(self, size: Shape, passes: int) -> None:
        super().__init__()
        for name, side in zip(("down", "across"), size, strict=True):
            steps = torch.eye(side).diff(dim=0)
            matrix = torch.linalg.matrix_power(torch.eye(side) - steps.T @ steps / 4, passes)
            self.register_buffer(name, matrix, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down @ (x @ self.across)
