"""Seeded draws that leave the caller's generators as they were."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")
RandomState = int | np.random.RandomState | None


def as_seed(random_state: RandomState) -> int:
    """A 32-bit seed, far from those of nearby integers. `None` draws from torch's generator."""
    if random_state is None:
        return int(torch.randint(2**32, ()))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    if not isinstance(random_state, int | np.integer) or random_state < 0:
        valid = "None, an integer from 0 up or a RandomState"
        raise ValueError(f"random_state must be {valid}, got {random_state!r}.")
    return int(np.random.SeedSequence(random_state).generate_state(1)[0])


def reseed(seed: int, device: torch.device = CPU) -> None:
    """Seed the CPU and `device` alone; `torch.manual_seed` would reach every GPU."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def seeded(random_state: RandomState, device: torch.device = CPU) -> Iterator[None]:
    """Run a block on its own stream of torch draws."""
    seed = as_seed(random_state)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        reseed(seed, device)
        yield


@contextmanager
def all_seeded() -> Iterator[None]:
    """`seeded(0)` for users' code, which may also draw from NumPy's and Python's generators."""
    states = np.random.get_state(), random.getstate()
    np.random.seed(0)
    random.seed(0)
    try:
        with seeded(0):
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
