"""Save a model, and run its encoder in a process that has torch but not latentmatch.

Pass the Python of another environment to run it there.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_wine

import latentmatch as lm

ELSEWHERE = """
import json, sys, torch
encoder = torch.export.load(sys.argv[1]).module()
print(encoder(torch.tensor(json.load(sys.stdin))).tolist())
"""


def main(python=sys.executable, out=Path("out"), **settings):
    X = load_wine().data.astype(np.float32)
    lm.WAE(latent_dim=2, random_state=0, **settings).fit(X).save(out / "wine")

    wae = lm.load(out / "wine")
    encoder, _ = wae.export(torch.float32)  # the scaling is inside
    torch.export.save(encoder, out / "wine_encoder.pt2")

    command = [python, "-c", ELSEWHERE, out / "wine_encoder.pt2"]
    codes = json.loads(subprocess.check_output(command, input=json.dumps(X.tolist()), text=True))
    difference = np.abs(codes - wae.transform(X)).max()
    print(f"The other process's codes differ by at most {difference:.1e}")
    return difference


if __name__ == "__main__":
    main(*sys.argv[1:])
