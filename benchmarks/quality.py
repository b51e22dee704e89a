"""Quality in equal time: our defaults against pythae's AAE after 12 epochs of Fashion-MNIST.

Each figure is the baseline's score over ours, so higher is better. It also writes samples of
every model, and a plot of the scores against seconds, into out/.
"""

import time
from pathlib import Path

import common
import judges
import numpy as np
import pandas as pd
import peer
import torch
from matplotlib.figure import Figure
from matplotlib.image import imsave

import latentmatch as lm

OUT, BASELINE = Path("out"), "pythae AAE"
SCORES = judges.SCORES + judges.UNSEEN_SCORES
# A model's name, and the shares of the baseline's time that it gets.
RUNS = {"defaults": (1 / 20, 1 / 6, 1), "realism": (1,)}


def strip(decode):
    """Two lines of samples, from the same draws for every model."""
    draws = torch.randn(48, 16, generator=torch.Generator().manual_seed(0))
    rows = decode(draws).numpy().reshape(2, 24, 28, 28).transpose(0, 2, 1, 3).reshape(56, -1)
    return np.pad(rows, [(0, 4), (0, 0)], constant_values=255)


def one_seed(seed, device):
    train, test = common.load("fashion")
    model, budget = peer.train("aae", train, 12, seed, device)
    encode, decode = peer.coders(model)
    scores = judges.scores(encode, decode, test, by_unseen=True)
    yield (BASELINE, 1, seed, budget, *scores), strip(decode)
    for name, shares in RUNS.items():
        for share in shares:
            wae = lm.WAE(16, max_time=share * budget, device=device, random_state=seed, verbose=0)
            wae.set_params(regularizers=None if name == "defaults" else [name])
            start = time.perf_counter()
            wae.fit(train)
            seconds = time.perf_counter() - start
            assert wae.config_.sampler == "prior"  # so the judges' draws are its samples
            scores = judges.scores(wae.transform, wae.inverse_transform, test, by_unseen=True)
            yield (name, share, seed, seconds, *scores), strip(wae.inverse_transform)


def ratios(runs):
    baseline = runs[runs.run == BASELINE].set_index("seed")[SCORES]
    ours = runs[runs.run != BASELINE].copy()
    ours[SCORES] = baseline.loc[ours.seed].to_numpy() / ours[SCORES]
    table = pd.concat([runs[runs.run == BASELINE], ours]).drop(columns="seed")
    return table.groupby(["run", "share"], sort=False).agg(common.with_spread)


def plot(runs):
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    titles = {f"{kind}, unseen": f"{kind} (Fréchet)" for kind in ("samples", "midpoints")}
    titles["MSE"] = "test MSE"
    for ax, (score, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for (name, group), colour in zip(runs.groupby("run"), ["C0", "0.3", "C1"], strict=True):
            means = group.groupby("share")[["seconds", score]].mean()
            ax.plot(means.seconds, means[score], "o-", color=colour, label=name)
            ax.plot(group.seconds, group[score], ".", color=colour, alpha=0.35)
        ax.set(title=title, xlabel="seconds of training", xlim=0, ylim=(0, 1.1 * runs[score].max()))
        ax.spines[["top", "right"]].set_visible(False)
    ax.legend(title="lower is better", frameon=False, loc="lower left")
    return figure


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    results = []
    for seed in range(options.seeds):
        for row, picture in one_seed(seed, options.device):
            print(*row, flush=True)
            results.append((row, picture))
    rows, strips = zip(*results, strict=True)
    runs = pd.DataFrame(rows, columns=["run", "share", "seed", "seconds", *SCORES])
    runs.to_csv(OUT / "quality.csv", index=False)
    common.show(ratios(runs))
    plot(runs).savefig(OUT / "quality.png", dpi=110)
    imsave(OUT / "samples.png", np.kron(np.concatenate(strips), np.ones((2, 2))), cmap="gray")
