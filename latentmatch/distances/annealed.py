"""The Sinkhorn problems that geomloss solves for us: unbalanced ones, and very large ones."""

import math
from importlib.util import find_spec

import torch
from torch import Tensor

from ..support.checks import check_positive
from .points import needs_gradient, with_gradients

# geomloss makes one iteration at each blur, so the blur must fall slowly. Its own factor is 0.5.
SCALING = 0.995


def annealed_sinkhorn(
    z: Tensor, y: Tensor, eps: float, debias: bool, reach: float | None, in_memory: bool
) -> Tensor:
    """`sinkhorn` with a fixed schedule in place of a tolerance. KeOps streams the pairs."""
    if not in_memory and not find_spec("pykeops"):
        raise ValueError(
            f"Sets of {len(z):,} and {len(y):,} points are past the limit on pairs in memory. Run "
            "pip install 'latentmatch[keops]', or use the sliced distance or MMD."
        )
    from geomloss import SamplesLoss

    # Its cost is half of ours, so its squared lengths are too.
    reach = None if reach is None else check_positive("reach", reach) / math.sqrt(2)
    wanted = needs_gradient(z), needs_gradient(y)
    # It switches gradients on and leaves them so. These contexts put the caller's mode back.
    with torch.inference_mode(False), torch.enable_grad():
        points = [(x.detach() - y.detach().mean(0)).requires_grad_() for x in (z, y)]
        # A shift adds its square to a balanced value and leaves the plan alone.
        shift = (points[0].mean(0) - points[1].mean(0)) * (reach is None)
        a, b = points[0] - shift, points[1]
        extent = float(2 * torch.cat([a, b]).detach().norm(dim=1).max())
        if not math.isfinite(extent):
            return (z.sum() + y.sum()) * math.nan
        blur, backend = math.sqrt(eps / 2), "tensorized" if in_memory else "online"
        schedule = {"diameter": max(extent, 4 * blur), "scaling": SCALING}
        loss = SamplesLoss(blur=blur, reach=reach, debias=debias, backend=backend, **schedule)
        value = 2 * loss(a, b) + shift @ shift
        # Its unbalanced gradient has the value's weight, rho + eps / 2, where rho + eps belongs.
        weight = 1 if reach is None else (reach**2 + blur**2) / (reach**2 + blur**2 / 2)
        slopes = torch.autograd.grad(weight * value, points) if any(wanted) else (None, None)
    return with_gradients(value.detach(), (z, slopes[0]), (y, slopes[1]))
