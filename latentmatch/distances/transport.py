"""Optimal transport with the cost `|x - y|^2`, entropic and exact."""

import math
import warnings

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ..support.checks import check_count, check_positive
from ..support.precision import WITHOUT_FLOAT64
from .annealed import annealed_sinkhorn
from .points import distance, needs_gradient, squared_distances, with_gradients

MAX_ENTROPIC_PAIRS = 2**27  # half a gigabyte for each float32 matrix
MAX_EXACT_PAIRS = 2**24  # the solver's time grows about as the cube of the points
# A floor under the Gibbs kernel keeps the scalings finite and away from denormal numbers.
LOWEST_EXPONENT = -40.0
ROUND = 3  # scaling iterations between two looks at the error


@distance
def sinkhorn(
    z: Tensor,
    y: Tensor,
    eps: float | None = None,
    debias: bool = True,
    tol: float | None = None,
    max_iter: int = 5000,
    reach: float | None = None,
) -> Tensor:
    """Sinkhorn divergence, `OT(z, y) - OT(z, z) / 2 - OT(y, y) / 2` (Feydy et al. 2019).

    `OT` is the least `<P, C> + eps KL(P | uniform)` over plans `P`, with `C = |x - y|^2`, so the
    result tends to `W_2^2` as `eps` falls. It is below zero by at most `tol * eps` and rounding.

    Args:
        z: Shape `(n, d)`.
        y: Shape `(m, d)`. Past `2^27` pairs (11,585 points), geomloss solves it without holding
            them, which needs the `keops` extra.
        eps: The blur, in units of the cost. By default `0.4 sqrt(d)`.
        debias: Subtract the two self terms.
        tol: Stop when this share of the mass is misplaced: 1e-3 in float32, 1e-7 in float64.
        max_iter: Stop here in any case, with a `ConvergenceWarning` that says how far it got. If
            `eps` is so small that it moves the value by under 1%, POT's exact plan is taken.
        reach: Makes the transport unbalanced, by geomloss: the plan's sums may leave the uniform
            ones at a cost of `reach^2 KL`, so points much farther apart than this are not joined.
            geomloss has a fixed schedule, and reads neither `tol` nor `max_iter`.

    Example:
        >>> z = torch.randn(50, 2)
        >>> round(sinkhorn(z, z + torch.tensor([3.0, 4.0])).item(), 2)
        25.0
    """
    eps = 0.4 * math.sqrt(z.shape[1]) if eps is None else check_positive("eps", eps)
    tol = (1e-7 if z.dtype == torch.float64 else 1e-3) if tol is None else tol
    check_count("max_iter", max_iter)
    fits = (max(len(z), len(y)) ** 2 if debias else len(z) * len(y)) <= MAX_ENTROPIC_PAIRS
    if reach is not None or not fits:
        return annealed_sinkhorn(z, y, eps, debias, reach, in_memory=fits)

    wanted = needs_gradient(z), needs_gradient(y)
    with torch.inference_mode():
        # A shift adds its square to the value and leaves the plan alone, so solve without it.
        shift = z.mean(0) - y.mean(0)
        a, b = z - z.mean(0), y - y.mean(0)
        value, plan = _solve(a, b, eps, tol, max_iter)
        value += shift @ shift
        # By the envelope theorem, the gradient is that of <P, C> with the plan P held still:
        # 2 sum_j P_ij (z_i - y_j), shape (n, d), and likewise for y.
        slopes = [
            _pulls(plan, a, b - shift) if wanted[0] else None,
            _pulls(plan.T, b, a + shift) if wanted[1] else None,
        ]
        for points, slope in zip((a, b), slopes, strict=True) if debias else ():
            own, plan = _solve(points, points, eps, tol, max_iter)
            value -= own / 2
            if slope is not None:  # the points stand on both sides of a symmetric plan
                slope -= _pulls(plan, points, points)
    return with_gradients(value, (z, slopes[0]), (y, slopes[1]))


@distance
def exact_transport(z: Tensor, y: Tensor, p: int = 2) -> Tensor:
    """`W_p^p` between `(n, d)` and `(m, d)`, `p` being 1 or 2, by POT's solver on the host.

    Past `2^24` pairs (4,096 points a side) it is refused.

    Example:
        >>> exact_transport(torch.tensor([[0.0], [1.0]]), torch.tensor([[3.0], [2.0]]))
        tensor(4.)
    """
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, got {p}.")
    _check_size(len(z) * len(y), MAX_EXACT_PAIRS)
    with torch.no_grad():
        a, b = ((points - y.mean(0)).cpu().double() for points in (z, y))
        plan = _exact_plan(squared_distances(a, b).pow(p / 2)).to(z.dtype)  # (n, m)
    # sum_ij P_ij |z_i - y_j|^p, over the fewer than n + m pairs that carry mass.
    rows, columns = plan.nonzero(as_tuple=True)
    rows, columns, masses = (x.to(z.device) for x in (rows, columns, plan[rows, columns]))
    return torch.linalg.vector_norm(z[rows] - y[columns], dim=1).pow(p) @ masses


@distance
def half_batch_transport(z: Tensor, y: Tensor, eps: float, iterations: int = 24) -> Tensor:
    """`(OT(z1, y1) + OT(z2, y2) - OT(z1, z2) - OT(y1, y2)) / 2` over the halves of two batches.

    Between batches, `sinkhorn` is lowest for codes that are too narrow: 0.3 of the prior's width
    at `d = 64`. With self terms from independent halves (Salimans et al. 2018) the expected
    value and gradient are zero when both follow one distribution. One value can be negative.

    Args:
        z: Shape `(n, d)`, in random order, with `n >= 2`. An odd last row is left out.
        y: Shape `(n, d)`.
        eps: The blur as in `sinkhorn`, or 0 for exact transport on the host.
        iterations: A fixed count, so that nothing is read back from the device.

    Example:
        >>> z = torch.zeros(4, 2)
        >>> round(half_batch_transport(z, z + torch.tensor([3.0, 4.0]), eps=1.0).item(), 3)
        25.0
    """
    if len(z) != len(y) or len(z) < 2:
        raise ValueError(f"The sets need one size of at least 2, got {len(z)} and {len(y)}.")
    half = len(z) // 2
    _check_size(4 * half**2, MAX_ENTROPIC_PAIRS if eps else MAX_EXACT_PAIRS)
    if eps:
        eps, iterations = check_positive("eps", eps), check_count("iterations", iterations)
    wants_y = needs_gradient(y)
    with torch.inference_mode():
        # In the cycle z1, y1, y2, z2 each set is transported to the next, with alternating signs.
        # The squared norms then cancel, and only the products of points are left as the cost.
        # With h = half, S_k the k-th set less its mean m_k, and k counted modulo 4:
        #   V_k = min_P -<P, S_k S_(k+1)^T> / h, over (h, h) plans whose rows and columns sum to 1
        #   value = V_0 - V_1 + V_2 - V_3 + (m_0 - m_2) . (m_3 - m_1)
        sets = torch.cat([z[:half], y[: 2 * half], z[half : 2 * half]]).view(4, half, -1)
        means = sets.mean(1, keepdim=True)  # (4, 1, d)
        sets.sub_(means)
        following = sets.roll(-1, 0)  # S_(k+1): (4, h, d)
        if eps:
            values, plans = _entropic_products(sets, following, eps, iterations)
        else:
            products = sets @ following.mT  # (4, h, h)
            plans = torch.stack([_exact_plan(x.max() - x) for x in products.cpu()])
            plans = plans.to(z.dtype).to(z.device).mul_(half)
            values = (plans * products).sum((1, 2)) / -half
        shifts = means.roll(1, 0).sub_(means.roll(-1, 0))  # m_(k-1) - m_(k+1): (4, 1, d)
        # With the plans held still, the gradient in the k-th set, of shape (h, d), is
        #   (-1)^k (P_(k-1)^T S_(k-1) - P_k S_(k+1) + m_(k-1) - m_(k+1)) / h
        pulls = torch.baddbmm((plans.mT @ sets).roll(1, 0), plans, following, alpha=-1)
        pulls.add_(shifts).div_(half)[1::2].neg_()
        value = values[::2].sum().sub_(values[1::2].sum()).sub_((shifts[0] * shifts[3]).sum())
        odd_row = [z.new_zeros(1, z.shape[1])] * (len(z) % 2)
        gradient_z = torch.cat([pulls[0], pulls[3], *odd_row])
        gradient_y = torch.cat([pulls[1], pulls[2], *odd_row]) if wants_y else None
    return with_gradients(value, (z, gradient_z), (y, gradient_y))


def _entropic_products(a: Tensor, b: Tensor, eps: float, iterations: int) -> tuple[Tensor, Tensor]:
    """Transport from each centred `a[k]` to `b[k] = a[k + 1]`, for the cost `-a b` and `eps / 2`.

    Both are `(4, h, d)`. Returns the values `(4,)`, and plans `(4, h, h)` whose rows sum to 1.
    """
    norms = (b * b).sum(2).unsqueeze(1)  # |b_j|^2: (4, 1, h)
    widths = norms.mean(2, keepdim=True).sqrt_().clamp_min_(1e-12)  # (4, 1, 1)
    # The potential between two round Gaussians of these widths is a start that saves iterations:
    #   s_j = |b_j|^2 width(a) / width(b),  L_ij = (2 a_i . b_j - s_j) / eps
    start = norms.mul_(widths.roll(1, 0).div_(widths))
    logits = torch.baddbmm(start, a, b.mT, beta=-1 / eps, alpha=2 / eps)
    # K_ij = exp(L_ij - f_i - g_j) has a 1 in every row and column, and nothing larger.
    f = logits.amax(2, keepdim=True)  # (4, h, 1)
    g = logits.sub_(f).amax(1, keepdim=True)  # (4, 1, h)
    gibbs = logits.sub_(g).clamp_min_(LOWEST_EXPONENT).exp_()
    u, v = _scale(gibbs, iterations)  # P_ij = u_i K_ij v_j
    # The dual value, eps / 2 * mean_i (log(h u_i v_i) - f_i - g_i - s_i / eps).
    potentials = (u * v).mul_(a.shape[1]).log_().sub_(f.mT).sub_(g).sub_(start, alpha=1 / eps)
    return potentials.mean((1, 2)).mul_(eps / 2), gibbs.mul_(u.mT).mul_(v)


def _check_size(pairs: int, limit: int) -> None:
    if pairs > limit:
        raise ValueError(
            f"Transport over {pairs:,} pairs is past the limit of {limit:,}. Use smaller "
            "batches, or the sliced distance or MMD, whose memory grows only with the points."
        )


def _pulls(plan: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.addmm(plan.sum(1, keepdim=True) * a, plan, b, beta=2, alpha=-2)


def _scale(gibbs: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """Row vectors `u`, `v` for which the rows of `u_i K_ij v_j` sum to 1 and its columns agree.

    `K` is `(k, n, n)`, and `u` and `v` are `(k, 1, n)`. An iteration is
    `v = 1 / (u K)`, then `u = 1 / (v K^T)`.
    """
    transposed = gibbs.mT.contiguous()  # a row vector times a matrix is the fast product
    u = gibbs.sum(2).unsqueeze(1).reciprocal_()
    for _ in range(iterations):
        v = torch.bmm(u, gibbs).reciprocal_()
        u = torch.bmm(v, transposed).reciprocal_()
    return u, v


def _solve(a: Tensor, b: Tensor, eps: float, tol: float, max_iter: int) -> tuple[Tensor, Tensor]:
    """The entropic value and plan between centred sets `(n, d)` and `(m, d)`.

    The blur falls to `eps` by halves, each a start for the next.
    """
    (n, m), same, given = (len(a), len(b)), a is b, a
    # No cost exceeds this. Potentials are only so exact beside it, which floors the error.
    largest = float(a.norm(dim=1).max() + b.norm(dim=1).max()) ** 2
    if not math.isfinite(largest):
        return a.new_tensor(math.nan), a.new_full((n, m), math.nan)
    if torch.finfo(a.dtype).eps * largest / eps > max(tol, 1e-3):
        a, b = (
            x.cpu().double() if x.device.type in WITHOUT_FLOAT64 else x.double() for x in (a, b)
        )
    tol = max(tol, min(1e-3, torch.finfo(a.dtype).eps * largest / eps))
    # With the potentials f and g, a row of `left` times one of `right` is f_i + g_j - C_ij.
    left = torch.cat([a, -(a * a).sum(1, keepdim=True), a.new_ones(n, 1)], dim=1)
    right = torch.cat([2 * b, b.new_ones(m, 1), -(b * b).sum(1, keepdim=True)], dim=1)
    f, g, start = left[:, -2], right[:, -1], left[:, -2].mean() + right[:, -1].mean()
    blur, done, error, gibbs = (
        eps if same else max(eps, largest / 64),
        0,
        math.inf,
        a.new_empty(n, m),
    )
    while True:
        # K_ij = exp((f_i + g_j - C_ij) / blur), shape (n, m). The plan is u_i K_ij v_j / n.
        torch.mm(left / blur, right.T, out=gibbs)
        if same and not done:
            gibbs.diagonal().zero_()
        gibbs.clamp_min_(LOWEST_EXPONENT).exp_()
        u, v, error, steps = _balance(gibbs, same, tol if blur == eps else 0.03, max_iter - done)
        f.add_(u.log(), alpha=blur)  # the potentials absorb the scalings
        g.add_(v.log(), alpha=blur)
        done += steps
        if blur > eps:
            blur = max(eps, blur / 2) if error < 0.03 or done >= max_iter else blur
        elif error <= tol or done >= max_iter:
            break
    # The dual value. As P_ij = exp((f_i + g_j + eps log m - C_ij) / eps) / (n m), it gains log m.
    value = f.mean() + g.mean() - start + eps * math.log(m)
    plan = gibbs.mul_(u[:, None] / n).mul_(v)
    # The entropy adds at most eps log n. Where that is nothing, the exact plan is the answer.
    if error > max(tol, 1e-3) and n * m <= MAX_EXACT_PAIRS and eps * math.log(n) < 1e-2 * value:
        cost = squared_distances(a.cpu().double(), b.cpu().double())
        plan = _exact_plan(cost)
        value = (plan * cost).sum() + eps * torch.xlogy(plan, plan * n * m).sum()
    elif error > max(tol, 1e-3):
        message = f"Sinkhorn left {error:.1e} of the mass misplaced. Raise eps or max_iter."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return value.to(given), plan.to(given)


def _balance(
    gibbs: Tensor, same: bool, tol: float, limit: int
) -> tuple[Tensor, Tensor, float, int]:
    """Scalings `(n,)` and `(m,)` of `K`, the mass that they misplace, and the iterations taken.

    It stops at `tol`, or where the scalings are large enough to need absorbing.
    """
    (n, m), steps = gibbs.shape, 0
    u = v = gibbs.new_ones(n) if same else gibbs.sum(1).reciprocal_()
    sums = u @ gibbs
    while True:
        for _ in range(ROUND):
            if same:  # the averaged update converges in a few steps, the alternating one slowly
                u = v = (u / sums).sqrt_()  # the geometric mean of u and 1 / (u K)
            else:
                v = (n / m) / sums
                u = (gibbs @ v).reciprocal_()
            sums = u @ gibbs
        steps += ROUND
        error = (sums * v).sub_(n / m).abs_().sum() / n  # sum_j |sum_i P_ij - 1 / m|
        error, reach = torch.stack([error, u.log().abs_().max() + v.log().abs_().max()]).tolist()
        if not (error > tol and steps < limit and reach < -LOWEST_EXPONENT / 2):
            return u, v, error, steps


def _exact_plan(cost: Tensor) -> Tensor:
    """The best plan of mass 1, in float64, for an `(n, m)` cost on the host."""
    import ot

    cost = cost.double()
    if not cost.isfinite().all():
        return torch.full_like(cost, math.nan)
    scaled = (cost / cost.max().clamp_min(1e-300)).numpy()  # the solver's tolerance is absolute
    return torch.from_numpy(ot.emd([], [], scaled, numItermax=10**8))
