"""Time each call that users make, beside the least work that could do its job."""

import copy
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import common
import numpy as np
import pandas as pd
import safetensors.torch
import torch
from sklearn.mixture import GaussianMixture
from torch import nn

import latentmatch as lm


def table_rows(n, columns=20):
    random = np.random.default_rng(0)
    rows = np.tanh(random.normal(size=(n, 4)) @ random.normal(size=(4, columns)))
    return (rows * np.logspace(-1, 3, columns)).astype(np.float32)


def bare_fit(wae, X):
    """The fitted model's networks, trained for as many steps with no matcher and no checks."""
    model = wae.autoencoder_
    networks = copy.deepcopy(nn.Sequential(model.encoder, model.decoder)).train()
    rows = model.scaler(torch.as_tensor(X).to(model.scaler.shift.device))
    optimizer = torch.optim.Adam(networks.parameters(), fused=True)
    last = wae.history_[-1]
    for _ in range(last["epoch"]):
        order = torch.randperm(len(rows), device=rows.device)
        for index in order.tensor_split(last["step"] // last["epoch"]):
            batch = rows[index]
            optimizer.zero_grad()
            nn.functional.mse_loss(networks(batch), batch).backward()
            optimizer.step()


def bare(network, rows, block=4096):
    """A call of `network` on ready tensors, in blocks."""
    blocks = torch.as_tensor(rows).float().to(next(network.parameters()).device).split(block)
    return torch.no_grad()(lambda: [network(x).cpu() for x in blocks])


def python(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


def training(device):
    images = np.random.default_rng(0).integers(256, size=(1024, 3, 64, 64), dtype=np.uint8)
    cases = {
        "200 x 20": (table_rows(200), None),
        "1,000,000 x 20": (table_rows(10**6), 1),
        "1,024 x 3 x 64 x 64": (images, 1),
    }
    torch.optim.Adam([torch.zeros(1)])  # the first one imports much of torch
    for name, (X, epochs) in cases.items():
        wae = lm.WAE(epochs=epochs, sampler="prior", device=device, verbose=0)
        calls = lambda wae=wae, X=X: wae.fit(X), lambda wae=wae, X=X: bare_fit(wae, X)
        yield f"`fit`, {name}", "its networks' steps", *calls
    encoder = bare(wae.autoencoder_.encoder, images, 64)
    yield f"`transform`, {name}", "the encoder", lambda: wae.transform(images), encoder


def inference(device):
    X = table_rows(10**6)
    wae = lm.WAE(epochs=1, sampler="prior", device=device, verbose=0).fit(X[:20_000])
    encoder, decoder, Z = wae.autoencoder_.encoder, wae.autoencoder_.decoder, wae.transform(X)
    for n in 1, 10**6:
        encode, decode = bare(encoder, X[:n]), bare(decoder, Z[:n])
        yield f"`transform`, {n:,} x 20", "the encoder", lambda n=n: wae.transform(X[:n]), encode
        call = lambda n=n: wae.inverse_transform(Z[:n])  # noqa: E731
        yield f"`inverse_transform`, {n:,}", "the decoder", call, decode
    for n in 64, 100_000:
        yield f"`sample`, {n:,}", "the decoder", lambda n=n: wae.sample(n), bare(decoder, Z[:n])
    for n in 8, 10_000:
        both = bare(encoder, X[: 2 * n]), bare(decoder, Z[: 9 * n])
        yield (
            f"`interpolate`, {n:,} paths",
            "both networks",
            lambda n=n: wae.interpolate(X[:n], X[n : 2 * n]),
            lambda both=both: [call() for call in both],
        )


def typed_rows(n, columns=15):
    """A frame in which every third column is text, and every fourth has gaps."""
    frame = pd.DataFrame(table_rows(n, columns)).rename(columns=str)
    for name in frame.columns[::3]:
        frame[name] = pd.qcut(frame[name].rank(method="first"), 6, list("abcdef")).astype(str)
    for name in frame.columns[::4]:
        frame[name] = frame[name].mask(np.random.default_rng(int(name)).random(n) < 0.1)
    return frame


def frames(device):
    """Each call on a frame, beside the same on a tenth of its rows or columns."""
    usual, long, wide = typed_rows(10_000), typed_rows(100_000), typed_rows(10_000, 150)

    def fit(X):
        return lm.WAE(epochs=1, device=device, verbose=0).fit(X)

    wae, wide_wae = fit(usual), fit(wide)
    calls = {
        "`fit`, one epoch": lambda _, X: fit(X),
        "`transform`": lambda model, X: model.transform(X),
        "`sample`": lambda model, X: model.sample(len(X)),
        "`impute`": lambda model, X: model.impute(X),
    }
    for name, call in calls.items():
        small = partial(call, wae, usual)
        yield f"{name}, frame of 100,000 x 15", "10,000 x 15", partial(call, wae, long), small
        yield f"{name}, frame of 10,000 x 150", "10,000 x 15", partial(call, wide_wae, wide), small


def fashion(device):
    train, test = common.load("fashion")
    wae = lm.WAE(16, epochs=1, device=device, verbose=0).fit(train)
    model, codes = wae.autoencoder_, wae.transform(train)
    both = bare(nn.Sequential(model.encoder, model.decoder), test)
    yield "`evaluate`, 10,000 images", "one reconstruction", lambda: lm.evaluate(wae, test), both
    names, settings = ["mmd", "sgan"], {"epochs": 1, "device": device, "verbose": 0}
    yield (
        "`compare`, 2 matchers",
        "its fits",
        lambda: lm.compare(names, train, test[:2000], seeds=1, **settings),
        lambda: [lm.WAE(matcher=name, **settings).fit(train) for name in names],
    )
    with tempfile.TemporaryDirectory() as folder:
        file, weights = Path(folder, "bare"), model.state_dict()
        write, read = safetensors.torch.save_file, safetensors.torch.load_file
        yield "`save`", "safetensors", lambda: wae.save(folder), lambda: write(weights, file)
        yield "`load`", "safetensors", lambda: lm.load(folder), lambda: copy.deepcopy(read(file))
    for name in lm.samplers.names():
        yield (
            f"`fit_sampler`, {name}, 60,000",
            "scikit-learn's mixture of 10",
            lambda name=name: wae.fit_sampler(name, train),
            lambda: GaussianMixture(10, tol=1e-3 * 16, random_state=0).fit(codes),
        )
        decode = bare(model.decoder, codes[:10_000])
        yield f"`sample`, {name}, 10,000", "the decoder", lambda: wae.sample(10_000), decode


def imports(device):
    floor = python("import torch, sklearn.base")
    yield "`import latentmatch`", "torch and scikit-learn", python("import latentmatch"), floor


GROUPS = {group.__name__: group for group in (imports, training, inference, frames, fashion)}

if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    options, rows = parser.parse_args(), []
    for group in options.groups:
        for name, floor, *calls in GROUPS[group](options.device):
            ours, least = common.in_turns(calls, options.device, seconds=2, least=1)
            rows.append((name, f"{1e3 * ours:,.{2 if ours < 0.01 else 0}f}", floor, ours / least))
    common.show(pd.DataFrame(rows, columns=["call", "ms", "floor", "over it"]).set_index("call"))
