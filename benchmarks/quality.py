"""Quality in equal time: our defaults against pythae's AAE after 12 epochs of Fashion-MNIST.

Each figure is the baseline's score over ours, so higher is better.
"""

import time
from pathlib import Path

import common
import judges
import numpy as np
import pandas as pd
import peer
import torch
from matplotlib.image import imsave

import latentmatch as lm

SCORES = ["samples", "samples, 2nd judge", "midpoints", "midpoints, 2nd judge", "MSE"]
RUNS = {
    "defaults": (1, []),
    "defaults, a sixth of the time": (1 / 6, []),
    "realism": (1, ["realism"]),
}


def strip(decode):
    """Two rows of samples, from the same draws for every model."""
    draws = torch.randn(48, 16, generator=torch.Generator().manual_seed(0))
    rows = decode(draws).numpy().reshape(2, 24, 28, 28).transpose(0, 2, 1, 3).reshape(56, -1)
    return np.pad(rows, [(0, 4), (0, 0)], constant_values=255)


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    options, rows = parser.parse_args(), []
    train, test = common.load("fashion")
    for seed in range(options.seeds):
        model, seconds = peer.train("aae", train, 12, seed, options.device)
        encode, decode = peer.coders(model)
        baseline, strips = np.array(judges.scores(encode, decode, test)), [strip(decode)]
        rows.append(["pythae's own scores", seconds, *baseline])
        for name, (share, regularizers) in RUNS.items():
            wae = lm.WAE(16, max_time=share * seconds, regularizers=regularizers, verbose=0)
            start = time.perf_counter()
            wae.set_params(device=options.device, random_state=seed).fit(train)
            taken = time.perf_counter() - start
            ours = judges.scores(wae.transform, wae.inverse_transform, test)
            rows.append([name, taken, *baseline / ours])
            strips.append(strip(wae.inverse_transform))
    common.show(
        pd.DataFrame(rows, columns=["run", "seconds", *SCORES]).groupby("run", sort=False).mean()
    )
    imsave(Path("out/quality.png"), np.kron(np.concatenate(strips), np.ones((2, 2))), cmap="gray")
