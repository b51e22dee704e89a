"""Fitting and inference off the CPU. Without `--device`, the device is imitated."""

import os
import pickle
from contextlib import contextmanager, nullcontext
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, get_worker_info

import latentmatch as lm
from latentmatch import kinds, modes
from latentmatch.evaluation import features
from latentmatch.support import distributed, precision
from latentmatch.support.randomness import seeded
from latentmatch.training import graphs, stepper

cuda_and_mps = pytest.mark.parametrize("gpu", ["cuda", "mps"], indirect=True)
RANDOM, CUDA = np.random.default_rng(0), torch.device("cuda", 1)
IMAGES, LABELS = RANDOM.random((40, 3, 8, 8), np.float32), np.arange(40) % 3
FRAME = pd.DataFrame(
    {
        "amount": np.where(LABELS == 1, np.nan, RANDOM.normal(1e9, 1, 40)),
        "count": RANDOM.integers(0, 40, 40),
        "colour": RANDOM.choice(["red", "green", "blue", None], 40),
    }
)
CASES = {
    "patches": (IMAGES, None, {"encoder": "patches", "decoder": "patches"}),
    "maps": (IMAGES, None, {"latent_dim": (2, 2, 2)}),
    **{
        name: (RANDOM.normal(size=(40, 2, *[6] * kind.axes)), None, {"kind": name})
        for name, kind in kinds.KINDS.items()
    },
    **{name: (FRAME, LABELS, {"mode": name, "n_clusters": 3}) for name in modes.MODES},
    "conditions": (FRAME, FRAME[["count", "colour"]], {"mode": "supervised"}),
    "textbook": (FRAME, None, {"sampler": "prior"}),
    "sphere": (IMAGES, None, {"prior": "sphere", "sampler": "prior"}),
}


def results(model, X, y, Z):
    told = y if model.config_.labels.tells_decoder else None
    answers = [model.transform(X), model.reconstruct(X, y), model.score_samples(X, y)]
    answers += [model.inverse_transform(Z, told), model.interpolate(X, X, 3, y=y)]
    answers += [model.impute(X, y)] if model.kind_ == "table" else []
    return answers + ([model.predict_proba(X)] if hasattr(model, "predict_proba") else [])


def assert_alike(got, expected):
    for a, b in zip(got, expected, strict=True):
        if isinstance(a, pd.DataFrame):
            pd.testing.assert_frame_equal(a, b, rtol=1e-12, atol=1e-2)
        else:
            np.testing.assert_allclose(a.cpu() if torch.is_tensor(a) else a, b, 1e-3, 1e-3)


@cuda_and_mps
@pytest.mark.parametrize("name", CASES)
def test_a_model_gives_on_the_device_what_it_gives_on_the_host(wae, gpu, tmp_path, name):
    X, y, params = CASES[name]
    model = wae(device=gpu, epochs=1, **params).fit(X, y, X_val=X, y_val=y)
    model.save(tmp_path)
    host, back = lm.load(tmp_path, device="cpu"), lm.load(tmp_path, device=gpu)
    assert model.autoencoder_.device.type == back.autoencoder_.device.type == gpu.type
    Z = host.transform(X)
    expected = results(host, X, y, Z)
    for other in model, back, pickle.loads(pickle.dumps(model)):
        assert_alike(results(other, X, y, Z), expected)
    assert model.score(X, y) == pytest.approx(host.score(X, y), rel=1e-3)
    told = y if name == "conditions" else None
    assert_alike(*([m.sample(40, told, random_state=0)] for m in (model, back)))


@cuda_and_mps
def test_the_outlier_detector_scores_on_the_device_as_on_the_host(table, gpu, tmp_path):
    detector = lm.OutlierDetector(epochs=1, device=gpu).fit(table)
    detector.save(tmp_path)
    host = lm.load(tmp_path, device="cpu")
    assert_alike(*([d.score_samples(table), d.explain(table)] for d in (detector, host)))


@cuda_and_mps
def test_tensors_on_the_device_are_surveyed_and_stay_there(wae, table, gpu, tmp_path):
    table[3, 1], table[5, 2] = -1e9, np.nan
    X, y = torch.tensor(table, device=gpu), torch.arange(200, device=gpu) % 3
    params = {"mode": "semi-supervised", "epochs": 1, "device": gpu}
    model, plain = wae(checkpoint_dir=tmp_path, **params).fit(X, y), wae(**params)
    plain.fit(table, y.cpu().numpy())
    assert_alike([model.autoencoder_.scaler.spread], [plain.autoencoder_.scaler.spread.cpu()])
    X, Z = X[4:], model.transform(X[4:])
    got = results(model, X, y[4:], Z)
    assert all(x.device == X.device for x in [*got, model.predict(X), model.autoencoder_(X)])
    assert_alike(got, results(model, table[4:], y[4:].cpu().numpy(), Z.cpu().numpy()))
    assert model.set_params(epochs=2).fit(torch.tensor(table, device=gpu), y).history_[1:]


def test_a_loader_of_device_tensors_and_a_warm_start(wae, gpu):
    X = torch.tensor(IMAGES, device=gpu)
    model = wae(device=gpu, warm_start=True, epochs=1).fit(DataLoader(X, 10, shuffle=True))
    before = model.transform(IMAGES)
    assert not np.array_equal(model.fit(X).transform(IMAGES), before)
    assert_alike(
        [model.export()[0].module()(torch.tensor(IMAGES)).detach()], [model.transform(IMAGES)]
    )


@pytest.mark.parametrize("code", [(2, 2, 2), 64])
def test_a_convolutional_flow_trains_on_the_device(wae, gpu, code, monkeypatch):
    monkeypatch.setattr(lm.samplers.map_flow, "GAIN_STEPS", 1)
    X = np.random.default_rng(0).random((16, 3, 8, 8))
    model = wae(latent_dim=code, encoder="patches", decoder="patches", device=gpu, epochs=1)
    model.set_params(sampler="prior").fit(X).fit_sampler("flow", X, steps=2, batch_size=2, width=8)
    assert model.sampler_.trains_on.type == gpu.type and np.isfinite(model.sample(2)).all()


@pytest.mark.parametrize("name", lm.samplers.names())
def test_every_sampler_follows_a_model_on_the_device(wae, table, gpu, name):
    X = torch.tensor(table[:40], device=gpu)
    sampler = lm.samplers.make(name, 2)
    if hasattr(sampler, "steps"):
        sampler.steps = 5
    model = wae(device=gpu, epochs=1, sampler=sampler).fit(X)
    assert type(model.sampler_) is type(sampler) and np.isfinite(model.sample(5)).all()
    assert np.isfinite(model.fit_sampler("gmm", X).sample(5)).all()


@cuda_and_mps
@pytest.mark.parametrize("X", [IMAGES, FRAME], ids=["images", "frame"])
def test_evaluate_scores_a_model_on_the_device_as_on_the_host(wae, gpu, tmp_path, X):
    model = wae(device=gpu, epochs=1).fit(X)
    model.save(tmp_path)
    there, here = (lm.evaluate(m, X) for m in (model, lm.load(tmp_path, device="cpu")))
    assert list(there) == list(here)
    # A table's cells are drawn on the device, from another stream of random numbers.
    for key in list(here)[:2] if model.autoencoder_.draws_cells else here:
        assert there[key] == pytest.approx(here[key], rel=0.02, abs=0.02, nan_ok=True)


@pytest.mark.parametrize("name", lm.matchers.names())
def test_every_matcher_works_in_the_users_own_loop(gpu, name):
    prior = lm.priors.make("sphere" if name == "spherical-sliced" else "gaussian", 3)
    model = lm.Autoencoder(nn.Linear(5, 6), nn.Linear(3, 5), prior, random_encoder=True).to(gpu)
    matcher, x = lm.matchers.make(name, prior).to(gpu), torch.randn(16, 5, device=gpu)
    code = model.read(x)
    matcher.update(code.z)
    loss = matcher.score(code) if matcher.random_encoder else matcher(code.z)
    loss.backward()
    gradient = model.encoder.weight.grad
    assert gradient.isfinite().all() and bool(gradient.any()) == (name != "none")


@cuda_and_mps
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_fit_and_load_work_without_gradients(wae, table, gpu, tmp_path, mode):
    model = wae(device=gpu, matcher="wgan-gp", epochs=1, sampler="prior")
    expected = model.fit(table).transform(table)
    with mode():
        model.fit(table).save(tmp_path)
        loaded = lm.load(tmp_path, device=gpu)
    assert_alike([loaded.transform(table)], [expected])
    assert not any(p.is_inference() for p in loaded.autoencoder_.parameters())


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(3, 4, 3), nn.Linear(4 * 6 * 6, 2)

    def forward(self, x):
        x = self.convolution(x)
        return self.head(x.view(x.size(0), -1))


class ViewingWeights(lm.regularizers.CodePenalty):
    def term(self, step):
        return nn.utils.parameters_to_vector(step.model.decoder.parameters()).square().sum()


def test_channels_last_is_for_the_librarys_networks_and_those_that_ask(wae, gpu):
    if gpu.type not in stepper.CHANNELS_LAST_DEVICES:
        pytest.skip("this device keeps the usual layout")
    encoder = Viewing()
    model = wae(device=gpu, epochs=1, encoder=encoder, decoder="conv").fit(IMAGES)
    assert all(p.is_contiguous() for p in model.autoencoder_.encoder.parameters())
    assert not all(p.is_contiguous() for p in model.autoencoder_.decoder.parameters())
    model.set_params(regularizers=[ViewingWeights()]).fit(IMAGES)
    encoder.channels_last = True
    with pytest.raises(RuntimeError, match="view size"):
        model.fit(IMAGES)


@pytest.mark.parametrize("chosen", ["auto", "float32"])
def test_convolutions_run_in_true_float32(wae, gpu, chosen):
    if gpu.type not in precision.WITH_TF32:
        pytest.skip("this device has no TF32")
    encoder, seen = Viewing(), []
    encoder.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    model = wae(device=gpu, encoder=encoder, precision=chosen).fit(IMAGES)
    model.transform(IMAGES)
    lm.evaluate((model.autoencoder_.encoder, model.autoencoder_.decoder), IMAGES)
    assert seen and not any(seen) and torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch 2.9")
@pytest.mark.parametrize(
    "choice", [("tf32", "tf32"), ("ieee", "tf32"), ("tf32", "ieee"), ("ieee", "ieee")]
)
def test_the_users_tf32_switches_are_restored_by_the_last_to_leave(choice):
    cudnn = torch.backends.cudnn
    cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = choice
    first, second = precision.exact_convolutions(CUDA), precision.exact_convolutions(CUDA)
    try:
        first.__enter__()
        with second:
            first.__exit__(None, None, None)  # as another thread would
            assert cudnn.conv.fp32_precision == "ieee" and not cudnn.allow_tf32
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == choice
    finally:
        cudnn.allow_tf32 = True


def test_pretrained_features_run_where_the_model_is(wae, gpu, monkeypatch):
    seen = set()

    class Tiny(nn.Conv2d):
        source, size = "tiny", 8

        def __init__(self):
            super().__init__(3, 4, 8)

        def forward(self, images):
            seen.add(images.device.type)
            return super().forward(images).flatten(1)

    monkeypatch.setattr(features, "Pretrained", Tiny)
    lm.evaluate(wae(device=gpu, epochs=1).fit(IMAGES), IMAGES, features="pretrained")
    assert seen == {gpu.type}


class Workers(Dataset):
    """Each worker leaves a file, named after its process."""

    def __init__(self, rows, folder):
        self.rows, self.folder = rows, folder

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        if get_worker_info():
            (self.folder / str(os.getpid())).touch()
        return self.rows[index]


@pytest.mark.parametrize("persistent", [True, False])
def test_persistent_workers_persist(wae, table, tmp_path, persistent):
    loader = DataLoader(
        Workers(table, tmp_path), 50, shuffle=True, num_workers=1, persistent_workers=persistent
    )
    wae(sampler="prior").fit(loader)
    assert (len(list(tmp_path.iterdir())) == 1) == persistent


def test_a_build_without_distributed_support_fits(wae, table, monkeypatch):
    expected = wae().fit_transform(table)
    monkeypatch.setattr(
        distributed, "dist", MagicMock(["is_available"], is_available=lambda: False)
    )
    np.testing.assert_array_equal(wae().fit_transform(table), expected)


@pytest.fixture
def cuda(monkeypatch):
    """A machine with two GPUs."""
    fake = MagicMock(is_available=lambda: True, device_count=lambda: 2, current_device=lambda: 0)
    monkeypatch.setattr(torch, "cuda", fake)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    return fake


@pytest.mark.parametrize(
    ("initialised", "nccl", "started"),
    [(False, True, "nccl"), (False, False, "gloo"), (True, True, None)],
)
def test_each_process_takes_its_gpu_and_a_backend_that_exists(
    cuda, monkeypatch, initialised, nccl, started
):
    group = MagicMock(is_initialized=lambda: initialised, is_nccl_available=lambda: nccl)
    monkeypatch.setattr(distributed, "dist", group)
    monkeypatch.setenv("LOCAL_RANK", "1")
    distributed.join(distributed.pick_device("auto"))
    cuda.set_device.assert_called_once_with(CUDA)
    assert [call.args for call in group.init_process_group.mock_calls] == [(started,)] * bool(
        started
    )


def test_a_device_is_checked_and_gets_its_index(cuda, monkeypatch):
    assert distributed.pick_device("cuda") == torch.device("cuda", 0)
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(ValueError, match="LOCAL_RANK is 2, but this machine has 2 GPUs"):
        distributed.pick_device("auto")
    cuda.is_available = lambda: False
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    for name in "cuda", "mps":
        with pytest.raises(ValueError, match="torch finds none"):
            distributed.pick_device(name)


def test_a_failed_capture_puts_the_stream_back(cuda):
    streams = ["main"]

    @contextmanager
    def stream(chosen):
        before = streams[-1]
        streams.append(chosen)
        try:
            yield
        finally:
            streams.append(before)

    def graph(*_, stream, **options):  # like torch's, it stays on its stream after an error
        streams.append(stream)
        return nullcontext()

    cuda.stream, cuda.graph, cuda.current_stream = stream, graph, lambda _: streams[-1]
    with seeded(0), pytest.raises(ZeroDivisionError):
        graphs.CudaRecorder(torch.device("cpu")).capture(lambda _: 1 / 0, {})
    assert cuda.Stream() in streams and streams[-1] == "main"
    cuda.CUDAGraph().register_generator_state.assert_called_once()
