import copy
import pickle

import pytest
import torch
from torch import nn

from latentmatch import gan, kernels


def linear(*weights):
    critic = nn.Linear(2, 1, bias=False)
    critic.weight.data = torch.tensor([weights], dtype=torch.float32)
    return critic


def network(outputs=1, middle=nn.Tanh):
    return nn.Sequential(nn.Linear(2, 8), middle(), nn.Linear(8, outputs))


@pytest.fixture
def batches(device):
    return torch.randn(16, 2, device=device), torch.randn(16, 2, device=device) + 1


@pytest.mark.parametrize(
    ("weights", "value", "gradient"), [((3, 4), 16, [4.8, 6.4]), ((0, 0), 1, [0, 0])]
)
def test_penalty_of_a_linear_critic(device, batches, weights, value, gradient):
    critic = linear(*weights).to(device)
    penalty = gan.GradientPenalty(weight=1)(critic, *batches)
    penalty.backward()
    assert penalty.item() == pytest.approx(value)
    assert critic.weight.grad[0].tolist() == pytest.approx(gradient)


def test_penalty_under_autocast(device, batches):
    adversary = gan.make("wgan-gp", linear(3.003, 4.004).to(device), weight=1)
    with torch.autocast(device.type, torch.bfloat16):
        assert adversary.critic_loss(batches[0], batches[0]).item() == pytest.approx(4.005**2, 1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("scale", [1.0, 2.0**16])
def test_penalty_under_loss_scaling(scale):
    adversary = gan.make("wgan-gp", linear(3, 4).cuda(), weight=1)
    points = torch.randn(16, 2, device="cuda", dtype=torch.float16)
    with torch.autocast("cuda", torch.float16):
        loss = adversary.critic_loss(points, points)
    scaled = torch.amp.GradScaler(init_scale=scale).scale(loss)
    assert scaled.item() / scale == pytest.approx(16)


@pytest.mark.parametrize("shape", [(8, 5), (8, 3, 4, 4)])
def test_mixing_takes_one_weight_a_row(device, shape):
    ones = torch.ones(shape, device=device)
    mixed = gan.GradientPenalty().points(ones, 0 * ones).flatten(1)
    assert (mixed == mixed[:, :1]).all()
    assert len(mixed[:, 0].unique()) == 8


def test_centred_dragan_noise_has_both_signs():
    real = torch.randn(500, 2)
    assert (gan.Dragan().points(real, real) >= real).all()
    assert 0.45 < (gan.Dragan(centred=True).points(real, real) > real).float().mean() < 0.55


def test_each_step_moves_one_player(device, batches):
    real, noise = batches
    generator, adversary = nn.Linear(2, 2).to(device), gan.make("wgan-gp", network().to(device))
    before = copy.deepcopy(adversary.critic)
    adversary.update(real, generator(noise))
    assert generator.weight.grad is None
    assert not torch.equal(adversary.critic[0].weight, before[0].weight)
    adversary(real.requires_grad_(), generator(noise)).backward()
    assert generator.weight.grad.any()
    assert real.grad is None
    assert all(weight.grad is None for weight in adversary.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rounds_equal_torch_adam_on_cleared_gradients(device, batches, dtype):
    real, fake = (x.to(dtype) for x in batches)
    plain = network().to(real)
    adversary = gan.make("sgan", copy.deepcopy(plain), lr=0.01)
    optimizer = torch.optim.Adam(plain.parameters(), 0.01, (0.5, 0.9))
    for _ in range(3):
        adversary.update(real, fake)
        adversary(real, fake.clone().requires_grad_()).backward()
        optimizer.zero_grad()
        (-plain(real).sigmoid().log().mean() - (1 - plain(fake).sigmoid()).log().mean()).backward()
        optimizer.step()
    torch.testing.assert_close(adversary.critic.state_dict(), plain.state_dict())


def test_a_cast_leaves_the_rate_and_the_counts_in_float32():
    # The GPU kernel reads them as float32, and bfloat16 cannot count past 256.
    optimizer = gan.make("sgan", network()).bfloat16().optimizer
    assert (optimizer.lr.dtype, optimizer.count0.dtype) == (torch.float32, torch.float32)
    assert optimizer.lr.item() == pytest.approx(1e-3)
    assert optimizer.mean0.dtype == torch.bfloat16


@pytest.mark.parametrize("name", ["sgan", "wgan-gp", "lsgan", "hinge"])
def test_the_critic_prefers_real_and_pulls_fake(device, batches, name):
    real, fake = batches[0], (batches[1] + 4).requires_grad_()
    adversary = gan.make(name, network().to(device), lr=0.02)
    for _ in range(60):
        adversary.update(real, fake)
    assert adversary.score(real).mean() > adversary.score(fake).mean() + 0.5
    adversary(real, fake).backward()
    assert (fake - fake.grad).mean(0).norm() < fake.mean(0).norm()


@pytest.mark.parametrize("name", [n for n in gan.names() if n not in ("cramer", "mmd-gan")])
@pytest.mark.parametrize("sign", [1, -1])
def test_extreme_scores_stay_finite(name, sign):
    loss, _ = gan.PRESETS[name].build()
    scores = torch.tensor([[100.0, 100.0], [-100.0, -100.0]]).mul(sign).requires_grad_()
    for value in loss.critic(*scores), loss.generator(*scores):
        assert value.isfinite()
        assert torch.autograd.grad(value, scores)[0].isfinite().all()


@pytest.mark.parametrize("name", gan.names())
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_validation_without_gradients(device, batches, name, mode):
    adversary = gan.make(name, network(gan.PRESETS[name].build()[0].features).to(device))
    torch.manual_seed(1)
    expected = adversary.critic_loss(*batches).item()
    with mode():
        torch.manual_seed(1)
        assert adversary.critic_loss(*(x + 0 for x in batches)).item() == pytest.approx(expected)
        assert not torch.is_grad_enabled()


@pytest.mark.parametrize("kernel", [None, kernels.IMQ(1.0), kernels.RBF(1.0)])
def test_the_mmd_critics_gradient_matches_finite_differences(Y, Z, kernel):
    adversary = gan.make("mmd-gan", network(3).to(Y), kernel=kernel)
    weight = adversary.critic[0].weight

    def loss(shift):
        torch.manual_seed(0)
        weight.data += shift
        return adversary.critic_loss(Y, Z)

    step = 1e-6 * torch.randn_like(weight)
    (gradient,) = torch.autograd.grad(loss(0 * weight.requires_grad_().detach()), weight)
    difference = (loss(step) - loss(-2 * step)).item() / 2
    assert (gradient * step).sum().item() == pytest.approx(difference, rel=1e-5)


def test_a_critic_of_images(device):
    critic = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(8, 1)).to(device)
    adversary = gan.make("wgan-lp", critic, lr=0.02)
    real = torch.rand(8, 1, 4, 4, device=device)
    assert min(adversary.update(real, real + 1) for _ in range(40)) < -1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gan.make("wgan-gp", network(1, lambda: nn.BatchNorm1d(8))), "BatchNorm"),
        (lambda: gan.Adversary(network(), gan.Wasserstein()), "no minimum without a penalty"),
        (lambda: gan.Adversary(network(), gan.KernelLoss()), "no minimum without a penalty"),
        (lambda: gan.Adversary(network(), gan.Standard(), gan.Fisher()), "Wasserstein loss alone"),
        (lambda: gan.Adversary(network(), gan.Hinge(), gan.Sobolev()), "Wasserstein loss alone"),
        (lambda: gan.Adversary(network(), gan.Cramer(), gan.Banach()), "Wasserstein loss alone"),
        (lambda: gan.make("sgan", gan.make("sgan", network()).critic), "another Adversary"),
        (lambda: gan.make("sgan", network(3)).score(torch.ones(4, 2)), "one score a row"),
        (lambda: gan.make("wgan", network()), "'wgan'.*'wgan-gp'"),
        (lambda: gan.make("wgan-gp", network(), wieght=1), "'wieght'.*'weight'"),
        (lambda: gan.make("fisher", network(), measure="all"), "'all'.*'between'"),
        (lambda: gan.make("cramer", network(), features=1), "features must be"),
        (lambda: gan.make("mmd-gan", network(), features=1), "features must be"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_subclass_of_the_wasserstein_loss_takes_its_penalties(batches):
    class Doubled(gan.Wasserstein):
        def critic(self, real, fake):
            return 2 * super().critic(real, fake)

    adversary = gan.Adversary(network(), Doubled(), gan.Fisher()).to(batches[0])
    assert adversary.update(*batches).isfinite()


def test_a_spectrally_normalised_critic_survives_pickling():
    adversary, points = gan.make("wgan-sn", network()).eval(), torch.randn(4, 2)
    assert torch.equal(pickle.loads(pickle.dumps(adversary)).score(points), adversary.score(points))


def test_the_mmd_penalty_takes_rows_from_the_whole_batch():
    class Largest(gan.Penalty):
        def forward(self, score, real, fake):
            assert len(real) == len(fake) <= 32
            return real.max()

    real = torch.arange(100.0)[:, None].expand(100, 2)
    adversary = gan.Adversary(network(4), gan.KernelLoss(), Largest())
    assert adversary.critic_loss(real, real) + adversary(real, real) > 90
