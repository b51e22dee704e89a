"""The ACAI paper's lines benchmark: a plain autoencoder against the same one with ACAI."""

import time
from pathlib import Path

import common
import pandas as pd
import torch
from torch import nn

import latentmatch as lm
from latentmatch.evaluation import score_lines


def pooled(dim):
    # Average pooling, as in the paper's encoder, makes lines at nearby angles look alike.
    encoder = nn.Sequential(nn.AvgPool2d(16, 8), *lm.nets.mlp(9, 128, 128, dim))
    decoder = nn.Sequential(*lm.nets.mlp(dim, 128, 128, 1024), nn.Sigmoid())
    return lm.WAE(dim, encoder=encoder, decoder=decoder, scaling="shared", cost="bce", lr=5e-3)


MODELS = {
    "pooled-4": lambda: pooled(4),
    "pooled-64": lambda: pooled(64),
    "patches": lambda: lm.WAE((16, 2, 2)),  # the paper's code
}

if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--epochs", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    options, rows = parser.parse_args(), {}
    X = lm.datasets.lines(2**14, random_state=0)
    Path("out").mkdir(exist_ok=True)
    torch.set_num_threads(1)
    for name, regularizers in ("plain", []), ("acai", [lm.regularizers.ACAI(weight=0.5)]):
        torch.manual_seed(options.seed)
        wae = MODELS[options.model]().set_params(matcher="none", regularizers=regularizers)
        wae.set_params(epochs=options.epochs, batch_size=64, sampler="prior", verbose=0)
        start = time.process_time()
        wae.set_params(device=options.device, random_state=options.seed).fit(X)
        seconds, (distance, smoothness) = time.process_time() - start, score_lines(wae)
        rows[name] = 1e3 * distance, smoothness, seconds
        figure = lm.plots.paths(wae, X[:64], steps=16).figure
        figure.savefig(f"out/lines_{options.model}_{name}.png")
    columns = ["mean distance x 1000", "smoothness", "seconds"]
    common.show(pd.DataFrame(rows, columns).T.rename_axis("model"))
