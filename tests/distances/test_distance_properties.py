import math
import sys
from functools import partial

import pytest
import torch
from sklearn.exceptions import ConvergenceWarning

from latentmatch import distances as D

# Zero on equal sets, and blind to row order and to a common shift.
METRICS = {
    **{k: partial(D.mmd, kernel=k, unbiased=False) for k in ("imq", "rbf", "rq", "energy")},
    "sliced": partial(D.sliced_wasserstein, seed=0),
    "sliced-1": partial(D.sliced_wasserstein, p=1, seed=0),
    "max-sliced": partial(D.max_sliced_wasserstein, steps=30, seed=0),
    "sigreg": partial(D.sigreg, seed=0),
    "cramer-wold": D.cramer_wold,
    "sinkhorn": D.sinkhorn,
    "exact": D.exact_transport,
    "exact-1": partial(D.exact_transport, p=1),
}
TWO_SAMPLE = METRICS | {
    "unbiased": D.mmd,
    "half-batch": partial(D.half_batch_transport, eps=2.0, iterations=300),
    "half-batch-exact": partial(D.half_batch_transport, eps=0),
}
EVERY = TWO_SAMPLE | {
    "spherical": partial(D.spherical_sliced_wasserstein, n_projections=8, seed=0),
    "spherical-uniform": lambda z, y: D.spherical_sliced_wasserstein(z, None, 8, seed=0),
    "mmd-gaussian": lambda z, y: D.mmd_to_gaussian(z, 1.0),
    "cramer-wold-gaussian": lambda z, y: D.cramer_wold(z),
    "sigreg-gaussian": lambda z, y: D.sigreg(z, seed=0),
    "sliced-gaussian": lambda z, y: D.sliced_wasserstein_to_gaussian(z, seed=0),
    "sliced-gaussian-1": lambda z, y: D.sliced_wasserstein_to_gaussian(z, p=1, seed=0),
}


def over(table):
    return pytest.mark.parametrize("distance", table.values(), ids=table)


@pytest.fixture
def pair(device):
    return (1.5 * torch.randn(32, 3) + 0.5).to(device), torch.randn(32, 3).to(device)


def with_gradient(distance, z, y):
    z = z.clone().requires_grad_()
    value = distance(z, y)
    return value, torch.autograd.grad(value, z)[0]


@over(METRICS)
@pytest.mark.parametrize(("n", "m", "dim"), [(5, 9, 1), (20, 20, 2), (31, 12, 16)])
def test_symmetry_row_order_and_shift(device, distance, n, m, dim):
    z, y, shift = (torch.randn(k, dim).double().to(device) for k in (n, m, 1))
    value, gradient = with_gradient(distance, z, y)
    assert value > 0
    assert value.dtype == torch.float64
    assert gradient.isfinite().all()
    shuffled = z[torch.randperm(n)], y[torch.randperm(m)]
    for other in [(y, z), shuffled, (z + 10 * shift, y + 10 * shift)]:
        assert distance(*other).item() == pytest.approx(value.item(), rel=1e-5)


@over(METRICS)
@pytest.mark.parametrize("make", [lambda: torch.randn(64, 2), lambda: torch.ones(8, 2)])
def test_zero_on_equal_sets(device, distance, make):
    z = make().to(device)
    value, gradient = with_gradient(distance, z, z)
    assert abs(value) < 1e-4
    assert gradient.abs().max() < 1e-3


@over(TWO_SAMPLE)
def test_a_large_offset_in_float32(distance, pair):
    z, y = pair
    assert distance(z + 1e4, y + 1e4).item() == pytest.approx(distance(z, y).item(), rel=0.01)


# The ascent ends at a kink, where there is no one gradient.
@over(EVERY | {"max-sliced": partial(D.max_sliced_wasserstein, steps=0, seed=0)})
def test_gradient_matches_finite_differences(device, distance):
    z, y = (torch.randn(6, 2).double().to(device) for _ in range(2))
    value, gradient = with_gradient(distance, z, y)
    steps = 1e-6 * torch.eye(12).to(z).view(12, 6, 2)
    slopes = torch.stack([(distance(z + h, y) - distance(z - h, y)) / 2e-6 for h in steps])
    assert (slopes - gradient.flatten()).norm() < 1e-3 * slopes.norm()
    assert distance(z - 1e-2 * gradient, y) < value


@over(EVERY)
def test_nan_gives_nan(distance, pair):
    z, y = pair
    z[3, 1] = math.nan
    assert distance(z, y).isnan()


@over(EVERY)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_stay_off(distance, pair, mode):
    z, y = pair
    with mode():
        value = distance(z.requires_grad_(), y)
        assert not torch.is_grad_enabled()
    assert not value.requires_grad
    assert value.item() == pytest.approx(with_gradient(distance, z, y)[0].item(), rel=1e-5)


@over(EVERY)
def test_low_precision_is_computed_in_float32(device, distance, pair):
    z, y = (x.bfloat16() for x in pair)
    value, gradient = with_gradient(distance, z.float(), y.float())
    assert with_gradient(distance, z, y)[0].dtype == torch.float32
    torch.testing.assert_close(with_gradient(distance, z, y), (value, gradient.bfloat16()))
    codes = z.float().requires_grad_()
    with torch.autocast(device.type, torch.bfloat16):
        inside = distance(codes, y.float())
    inside.backward()
    torch.testing.assert_close((inside, codes.grad), (value, gradient))


def test_mixed_types_compute_in_float64(pair):
    z, y = pair
    assert torch.equal(D.mmd(z, y=y.double()), D.mmd(z.double(), y.double()))


def test_sinkhorn_is_not_negative_in_high_dimensions(device):
    z = torch.randn(50, 160, device=device)
    assert D.sinkhorn(z, z + 1e-3 * torch.randn_like(z), eps=5.0) > -1e-3 * 5.0


def test_a_seed_fixes_the_directions(pair):
    state = torch.get_rng_state()
    first, again, other = (D.sliced_wasserstein(*pair, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())
    assert D.sliced_wasserstein(*pair) != D.sliced_wasserstein(*pair)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "distance",
    [
        lambda z, y, count: D.sinkhorn(z, y, tol=0, max_iter=count),
        lambda z, y, count: D.half_batch_transport(z, y, 1.0, count),
    ],
)
def test_iterations_keep_nothing_for_backward(device, distance):
    def kept(count):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes), id):
            distance(z, y, count)
        return sum(sizes)

    z, y = torch.randn(256, 2, device=device, requires_grad=True), torch.randn(256, 2).to(device)
    assert 0 < kept(10) == kept(1000) < 256 * 256


@pytest.mark.slow
def test_sinkhorn_on_5001_points(device):
    z = torch.randn(5001, 2, device=device)
    assert D.sinkhorn(z, z + 1, eps=4.0).item() == pytest.approx(2, rel=0.01)


def test_sinkhorn_says_when_it_stops_early(pair):
    with pytest.warns(ConvergenceWarning, match="Raise eps or max_iter"):
        D.sinkhorn(*pair, eps=0.01, max_iter=10)


@pytest.mark.parametrize(
    ("distance", "n"),
    [
        (D.sinkhorn, 11_586),
        (D.exact_transport, 4097),
        (partial(D.half_batch_transport, eps=1.0), 11_586),
        (partial(D.half_batch_transport, eps=0), 4098),
    ],
)
def test_sizes_past_the_limit_are_refused(distance, n, monkeypatch):
    monkeypatch.setitem(sys.modules, "pykeops", None)  # as if it were not installed
    z = torch.empty(n, 2, device="meta")  # no work could be done on it
    with pytest.raises(ValueError, match="sliced distance or MMD"):
        distance(z, z)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: D.mmd(z[0], z), r"shape \(n, d\)"),
        (lambda z: D.mmd(z, z[:0]), r"shape \(n, d\)"),
        (lambda z: D.mmd(z, z[:, :1]), "2 columns but y has 1"),
        (lambda z: D.mmd(z[:1], z), "at least 2 points"),
        (lambda z: D.mmd(z, z, "gauss"), "'gauss'.*'imq'"),
        (lambda z: D.sliced_wasserstein(z, z, p=0.5), "at least 1"),
        (lambda z: D.sliced_wasserstein_to_gaussian(z, p=3), "p=1 or p=2"),
        (lambda z: D.sinkhorn(z, z, eps=0), "eps must be"),
        (lambda z: D.half_batch_transport(z, z[:2], 1.0), "one size"),
        (lambda z: D.spherical_sliced_wasserstein(z, z[:2]), "one size"),
    ],
)
def test_bad_input(Z, call, message):
    with pytest.raises(ValueError, match=message):
        call(Z)


def test_sigreg_counts_every_point_of_a_large_set_alike():
    z = 1.5 * torch.randn(300, 3, dtype=torch.float64)
    torch.testing.assert_close(D.sigreg(z.repeat(4, 1), seed=0), D.sigreg(z, seed=0))
