"""Momentum whose steps are orthogonal matrices."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .precision import full_precision

MOMENTUM = 0.9
STRIDE = 4  # a step's singular values, over the rate that Adam has beside it
# Each turn is `a x + b x^3 + c x^5` on the singular values. Together they take them to about 1.
POLYNOMIALS = (
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)


class Muon(nn.Module):
    """[Muon](https://kellerjordan.github.io/posts/muon/), with the interface of `Adam`.

    It suits the weights of hidden layers. A convolution is the matrix of its flattened filters.
    Unlike torch's own, which came with 2.9, it treats all weights of one shape in one call.

    Args:
        parameters: Each has two axes or more.
        dtype: Of the products that make a step orthogonal.
    """

    lr: Tensor

    def __init__(self, parameters: Sequence[Tensor], dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.dtype, self.weight_decay = dtype, 0.0
        self.register_buffer("lr", torch.zeros((), device=parameters[0].device))
        for index, parameter in enumerate(parameters):
            self.register_buffer(f"mean{index}", torch.zeros_like(parameter))

    @torch.no_grad()
    def step(self, parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
        """Move each parameter that has a gradient. The order is the constructor's."""
        alike = defaultdict(list)
        for parameter, gradient, mean in zip(parameters, gradients, self._means(), strict=True):
            if gradient is not None:
                ahead = gradient.lerp(mean.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)  # Nesterov's
                alike[parameter.shape].append((parameter, ahead))
        kept, stride = 1 - self.lr * self.weight_decay, -STRIDE * self.lr
        for shape, pairs in alike.items():
            steps = orthogonal(torch.stack([ahead for _, ahead in pairs]).flatten(2), self.dtype)
            for (parameter, _), step in zip(pairs, steps * stride, strict=True):
                parameter.mul_(kept).add_(step.reshape(shape))

    def _means(self) -> list[Tensor]:
        return [mean for name, mean in self.named_buffers() if name != "lr"]


def orthogonal(x: Tensor, dtype: torch.dtype) -> Tensor:
    """About `U V^T` for each `U S V^T` of `x`, shape `(k, m, n)`. It is quickest for `m <= n`."""
    with full_precision(x.device):
        y = (x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)).to(dtype)
        for a, b, c in POLYNOMIALS:
            gram = y @ y.mT
            y = torch.baddbmm(y, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), y, beta=a)
    return y.to(x.dtype)
