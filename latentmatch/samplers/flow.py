"""Flow matching on the codes."""

import math
import time
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ..nets import mlp
from ..nets.patches import block_weights
from ..priors import Prior
from ..support.adam import Adam
from ..support.checks import check_count, check_positive
from ..support.muon import Muon
from ..support.precision import fastest_float
from ..support.randomness import generator, normal, uniform
from .base import Sampler

OCTAVES = 4  # of the waves that tell the network the time
MOST_SEPARATION = 0.55
STRIDES = 6  # of the midpoint rule, from noise to codes


class Flow(Sampler):
    """Gaussian noise carried onto the codes along a learned velocity (Lipman et al. 2023).

    For whitened codes `z`, noise `w` and an angle `a` in `[0, pi / 2]`, a network regresses the
    velocity of `w cos a + z sin a`. That is zero for Gaussian codes, so the flow starts as the
    codes' own Gaussian and learns only what is left.

    Args:
        dim: Size of a code.
        steps: Of training. By default they follow the number of codes, so that few codes are not
            learned by heart.
        batch_size: Codes in each step.
        width: Units in each of the three hidden layers. By default it follows `dim`.
        max_time: Seconds after which a fit ends, with its rate brought down by then.

    Example:
        >>> Flow(2, steps=10).fit(torch.randn(100, 2)).sample(5).shape
        torch.Size([5, 2])
    """

    factor: Tensor  # (dim, dim), from whitened codes to codes

    def __init__(
        self,
        dim: int,
        steps: int | None = None,
        batch_size: int = 256,
        width: int | None = None,
        max_time: float | None = None,
    ) -> None:
        super().__init__(dim, ("factor",))
        self.steps = None if steps is None else check_count("steps", steps)
        self.batch_size = check_count("batch_size", batch_size)
        self.width = min(512, max(128, 4 * dim)) if width is None else check_count("width", width)
        self.max_time = None if max_time is None else check_positive("max_time", max_time)
        self.lr, self.rows = 1.28 / self.width, 2048  # Adam's rate, and the draws moved at once
        self.network = self._network()

    @staticmethod
    def steps_for(n: int) -> int:
        """The default steps for `n` codes."""
        return min(3000, math.ceil(min(n / 2, 12 * math.sqrt(n))))

    def _fit(self, codes: Tensor) -> None:
        self._train(self._whiten(codes), self.max_time or math.inf)

    @torch.enable_grad()
    def _train(self, codes: Tensor, seconds: float) -> int:
        """Returns the steps that it took."""
        started, steps = time.perf_counter(), self.steps or self.steps_for(len(codes))
        self.network = self._network().to(codes.device)
        hidden, others = block_weights(self.network)
        groups: list[tuple[list[Tensor], Adam | Muon]] = [(others, Adam(others, 0.0, (0.9, 0.99)))]
        groups += [(hidden, Muon(hidden, fastest_float(codes.device)))] if hidden else []
        for step in range(steps):
            spent = max(step / steps, (time.perf_counter() - started) / seconds)
            if spent >= 1:
                return step
            z = codes[torch.randint(len(codes), (self.batch_size,), generator=generator())]
            w, angle = normal(z), uniform(z, len(z), 1) * math.pi / 2
            cos, sin = angle.cos(), angle.sin()
            error = self._velocity(w * cos + z * sin, angle) - (z * cos - w * sin)
            error.square().mean().backward()
            for weights, optimizer in groups:
                optimizer.lr.fill_(min(1, (step + 1) / 20, 1 - spent) * self.lr)
                optimizer.step(weights, [weight.grad for weight in weights])
            self.network.zero_grad()
        return steps

    def _sample(self, n: int) -> Tensor:
        draws = normal(self.factor, n, self.dim)
        for x in draws.split(self.rows):
            for _ in self._carry(x):
                pass
        return self._colour(draws)

    def _carry(self, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Move noise onto the codes in place. Yields the middle of each stride, and its angle."""
        stride = math.pi / 2 / STRIDES
        for step in range(STRIDES):
            angle = x.new_full((len(x), 1), step * stride)
            middle = x + stride / 2 * self._velocity(x, angle), angle + stride / 2
            x += stride * self._velocity(*middle)
            yield middle

    def _whiten(self, codes: Tensor) -> Tensor:
        """Fit `factor`, and return what the network is trained on."""
        variances, axes = torch.linalg.eigh(torch.atleast_2d(codes.double().T.cov(correction=0)))
        lengths = variances.clamp_min(0).sqrt()
        self.factor = (axes * lengths).T.float().contiguous()
        return codes @ (axes / lengths.clamp_min(1e-4)).float()

    def _colour(self, draws: Tensor) -> Tensor:
        return draws @ self.factor

    def _velocity(self, x: Tensor, angle: Tensor) -> Tensor:
        return self.network(torch.cat([x, self._clock(angle)], 1))

    @staticmethod
    def _clock(angle: Tensor) -> Tensor:
        phases = angle * 2 ** torch.arange(OCTAVES, device=angle.device)
        return torch.cat([phases.cos(), phases.sin()], 1)

    @torch.inference_mode(False)
    def _network(self) -> nn.Module:
        network = mlp(self.dim + 2 * OCTAVES, *[self.width] * 3, self.dim, norm=False)
        for parameter in network[-1].parameters():
            nn.init.zeros_(parameter)
        return network


def passes_for(codes: Tensor, prior: Prior) -> bool:
    """Whether the prior is as good a sampler of these codes as a flow would be."""
    some = codes[torch.randperm(len(codes), generator=generator())[:1000]]
    return separation(some, prior.sample(len(some))) <= MOST_SEPARATION


def separation(codes: Tensor, draws: Tensor) -> float:
    """A two-sample test: the share of each point's five nearest that come from its own set.

    It is near 0.5 where `draws` pass for `codes`, and 1 where the sets lie apart. Both have shape
    `(n, dim)`, in random order, and at most 1,000 rows of each are read.
    """
    n = min(len(codes), len(draws), 1000)
    points = torch.cat([codes[:n].cpu(), draws[:n].cpu()]).double()
    distances = torch.cdist(points, points).fill_diagonal_(math.inf)
    nearest = distances.topk(min(5, n), largest=False).indices
    return float(((nearest < n) == (torch.arange(2 * n) < n)[:, None]).double().mean())
