import subprocess
import sys

SCRIPT = """
import logging, os, random, signal, sys
import numpy as np, sklearn, torch

def state():
    return {
        "torch seed": torch.get_rng_state().tolist(),
        "numpy seed": np.random.get_state()[1].tolist(),
        "python seed": random.getstate(),
        "threads": torch.get_num_threads(),
        "dtype": torch.get_default_dtype(),
        "gradients": torch.is_grad_enabled(),
        "matmul": torch.get_float32_matmul_precision(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "numpy errors": np.geterr(),
        "sklearn": sklearn.get_config(),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "environment": dict(os.environ),
        "interrupt": signal.getsignal(signal.SIGINT),
    }

before = state()
import latentmatch as lm
changed = [name for name, value in state().items() if value != before[name]]
assert not changed, changed
heavy = {"ot", "geomloss", "matplotlib", "tensorboard", "transformers"} & sys.modules.keys()
assert not heavy, heavy

lm.WAE(2, epochs=1, device="cpu", verbose=0).fit_transform(np.eye(8))
assert not torch.cuda.is_initialized()
"""


def test_import_changes_no_global_state_and_a_cpu_fit_leaves_cuda_alone():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
