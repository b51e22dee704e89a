"""Kill and resume runs under the folder `argv[1]`. They are forked, to import torch only once."""

import itertools
import json
import os
import random
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import latentmatch as lm
from latentmatch.training import checkpoints
from latentmatch.training.stepper import Stepper


def fit(matcher, folder):
    X = np.random.default_rng(0).normal(size=(65, 5))
    options = {"epochs": 6, "batch_size": 16, "device": "cpu", "verbose": 0, "random_state": 0}
    lm.WAE(2, matcher, checkpoint_dir=folder, **options).fit(X)


def fit_until_killed(matcher, folder, where, after):
    """Die at a given call, not at a given time, so that a slow machine tests the same."""
    owner, name = (os, "fsync") if where == "in a write" else (Stepper, "_step")
    original, calls = getattr(owner, name), itertools.count()

    def fatal(*arguments):
        result = original(*arguments)
        if next(calls) == after:
            if where == "in a write":
                os.ftruncate(arguments[0], os.fstat(arguments[0]).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, fatal)
    fit(matcher, folder)


def kill_until_done(matcher, folder, chance):
    kills = Counter()
    for where in itertools.cycle(["in a step", "in a write"]):
        after = chance.randrange(1, 8)
        if not (child := os.fork()):
            fit_until_killed(matcher, folder, where, after)
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code == 0:
            return kills
        assert code == -signal.SIGKILL and kills.total() < 100
        kills[where] += 1


if __name__ == "__main__":
    torch.set_num_threads(1)
    checkpoints.FIRST_WRITE, checkpoints.WRITE_SHARE = 0, float("inf")  # after every step
    root, chance, kills = Path(sys.argv[1]), random.Random(0), {}
    for matcher in "mmd", "wgan-gp":
        fit(matcher, root / matcher / "whole")
        kills[matcher] = kill_until_done(matcher, root / matcher / "killed", chance)
    print(json.dumps(kills))
