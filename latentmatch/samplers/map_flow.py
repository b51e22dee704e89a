"""Flow matching on codes that are maps."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..nets.layers import Linear, Shape
from ..nets.patches import Block, silent
from ..support.precision import has_native_bfloat16
from ..support.randomness import CPU, generator, normal
from .flow import STRIDES, Flow

DEPTH = 4
MOST_GAIN, GAIN_BATCHES, GAIN_STEPS = 1.5, 6, 200  # the batches that set it, the steps it needs
TRAINING_SHARE = 0.95  # of `max_time`; the rest sets the gain


class MapFlow(Flow):
    """`Flow` with a convolutional network. It is what `"flow"` means for maps.

    Codes are flat, `(n, dim)`, as for every sampler. They are not whitened, which would scatter
    what belongs to one place. Instead the velocity starts as that of a Gaussian with the codes'
    spectrum, which is known exactly, and the network learns only what is left.

    A network that is not fully trained falls short, and its samples stay too near that Gaussian.
    So its output gets a gain of up to 1.5, as in autoguidance (Karras et al. 2024): the one at
    which it finds as much to correct in its own samples as in real codes.

    Args:
        shape: Of a map, `(channels, *grid)`.
        steps: Of training. By default they follow the number of codes.
        batch_size: Maps in each step. By default they hold about 2,000 positions.
        width: The channels of the convolutions.
        max_time: Seconds after which a fit ends, with its rate brought down by then.

    Attributes:
        trains_on: The device of `fit`. `WAE` makes it the model's. Sampling is on the host.

    Example:
        >>> MapFlow((2, 4, 4), steps=3).fit(torch.randn(100, 32)).sample(5).shape
        torch.Size([5, 32])
    """

    trains_on = CPU

    def __init__(
        self,
        shape: Shape,
        steps: int | None = None,
        batch_size: int | None = None,
        width: int = 64,
        max_time: float | None = None,
    ) -> None:
        self.shape, cells = tuple(shape), math.prod(shape[1:])
        batch_size = max(2, min(256, 2048 // cells)) if batch_size is None else batch_size
        super().__init__(math.prod(shape), steps, batch_size, width, max_time)
        self.lr, self.rows = 0.3 / self.width, max(1, 2**14 // cells)

    @staticmethod
    def steps_for(n: int) -> int:
        """The default steps for `n` maps."""
        return min(2 * n, 3000)

    def _fit(self, codes: Tensor) -> None:
        codes, self.mean = self._whiten(codes).to(self.trains_on), torch.empty(0)
        self.to(self.trains_on)
        if self._train(codes, TRAINING_SHARE * (self.max_time or math.inf)) >= GAIN_STEPS:
            self._set_gain(codes)
        self.cpu()

    @torch.no_grad()
    def _set_gain(self, codes: Tensor) -> None:
        n = GAIN_BATCHES * self.batch_size
        z = codes[torch.randint(len(codes), (n,), generator=generator())]
        w = normal(z)

        def corrections(points: list[tuple[Tensor, Tensor]]) -> float:
            return sum(float(self._parts(*point)[1].square().mean()) for point in points)

        def amplify(gain: float) -> None:
            for parameter in self.network.head.parameters():  # type: ignore[union-attr]
                parameter.mul_(gain)

        path = list(self._carry(w.clone()))
        real = corrections([(w * angle.cos() + z * angle.sin(), angle) for _, angle in path])
        if (low := corrections(path)) < real:
            amplify(MOST_GAIN)
            high = corrections(list(self._carry(w))) / MOST_GAIN**2
            share = (real - low) / (max(high, real) - low)
            amplify((1 + share * (MOST_GAIN - 1)) / MOST_GAIN)

    def _whiten(self, codes: Tensor) -> Tensor:
        self.factor = self._uncorrelated(codes).square().mean(0)  # the spectrum
        return codes

    def _colour(self, draws: Tensor) -> Tensor:
        return draws

    def _carry(self, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The Gaussian's part is exact. In a few strides it would shrink the spectrum's ends."""
        stride = math.pi / 2 / STRIDES

        def spread(angle: float) -> Tensor:
            return (math.cos(angle) ** 2 + self.factor * math.sin(angle) ** 2).sqrt()

        def slope(u: Tensor, angle: float) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            point = self._uncorrelated(u * spread(angle), True), x.new_full((len(x), 1), angle)
            return self._uncorrelated(self._parts(*point)[1]) / spread(angle), point

        u = self._uncorrelated(x)  # in units of the Gaussian's spread, which does not move it
        for step in range(STRIDES):
            ahead = u + stride / 2 * slope(u, step * stride)[0]
            change, middle = slope(ahead, (step + 0.5) * stride)
            u = u + stride * change
            yield middle
        x.copy_(self._uncorrelated(u * self.factor.sqrt(), inverse=True))

    def _velocity(self, x: Tensor, angle: Tensor) -> Tensor:
        return torch.add(*self._parts(x, angle))

    def _parts(self, x: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
        """The Gaussian's velocity, and the network's correction."""
        # For a Gaussian of variance v, E[z | x] = v sin x / d and E[w | x] = cos x / d.
        cos, sin, v = angle.cos(), angle.sin(), self.factor
        scaled = self._uncorrelated(x) / (cos**2 + v * sin**2).clamp_min(1e-4)
        z, w = (self._uncorrelated(scaled * part, inverse=True) for part in (v * sin, cos))
        fast = not len(self.mean) and has_native_bfloat16(x.device)  # only while it is fitted
        # Inside a caller's autocast, cached casts would outlast the steps.
        autocast = partial(torch.autocast, x.device.type, torch.bfloat16, cache_enabled=False)
        with autocast() if fast else nullcontext():
            maps = torch.cat([self._to_grid(part) for part in (x, z, w)], -1)
            rest = self._from_grid(self.network(maps, self._clock(angle)))
        return z * cos - w * sin, rest.float()

    def _to_grid(self, x: Tensor) -> Tensor:
        return x.unflatten(1, self.shape).movedim(1, -1)

    def _from_grid(self, maps: Tensor) -> Tensor:
        return maps.movedim(-1, 1).flatten(1)

    def _uncorrelated(self, x: Tensor, inverse: bool = False) -> Tensor:
        """The orthonormal cosine transform along each axis of the grid."""
        x = x.unflatten(1, self.shape)
        for side in self.shape[1:]:  # each turn takes the first axis and puts it last
            k = torch.arange(side, device=x.device)
            waves = functional.normalize(((k[:, None] + 0.5) * k * math.pi / side).cos(), dim=0)
            x = x.movedim(2, -1) @ (waves.T if inverse else waves)
        return x.flatten(1)

    @torch.inference_mode(False)
    def _network(self) -> nn.Module:
        return _Network(self.shape, self.width, self._clock(torch.zeros(1, 1)).shape[1])


class _Network(nn.Module):
    """Residual convolutions, each told the time and the mean of the whole map."""

    def __init__(self, shape: Shape, width: int, clock: int) -> None:
        super().__init__()
        self.stem, self.head = Linear(3 * shape[0], width), silent(Linear(width, shape[0]))
        self.places = nn.Parameter(torch.zeros(*shape[1:], width))
        self.blocks = nn.ModuleList(Block(width, len(shape) - 1) for _ in range(DEPTH))
        self.shifts = nn.ModuleList(Linear(clock + width, width) for _ in range(DEPTH))

    def forward(self, maps: Tensor, clock: Tensor) -> Tensor:
        h = self.stem(maps)
        h = h + self.places.to(h.dtype)
        for block, shift in zip(self.blocks, self.shifts, strict=True):
            told = shift(torch.cat([clock, h.flatten(1, -2).mean(1)], 1))
            h = block(h, told.unflatten(1, (*[1] * (h.ndim - 2), -1)))
        return self.head(h)
