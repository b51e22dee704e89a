"""Look for better settings of pythae's AAE than the baseline of `quality.py`. Lower is better."""

import common
import judges
import pandas as pd
import peer
import torch
from joblib import Parallel, delayed

SETTINGS = [(1e-3, 0.9), (5e-4, 0.9), (2e-3, 0.9), (1e-3, 0.5), (1e-3, 0.8), (1e-3, 0.95)]


def run(lr, scale, device):
    torch.set_num_threads(1)
    train, test = common.load("fashion")
    model, _ = peer.train("aae", train, 12, device=device, lr=lr, scale=scale)
    return lr, scale, *judges.scores(*peer.coders(model), test)


if __name__ == "__main__":
    device = common.parser(__doc__).parse_args().device
    judges.distances(common.load("fashion")[1])  # trains them once, before the jobs
    rows = Parallel(2)(delayed(run)(*settings, device) for settings in SETTINGS)
    common.show(pd.DataFrame(rows, columns=["rate", "scale", *judges.SCORES]).set_index("rate"))
