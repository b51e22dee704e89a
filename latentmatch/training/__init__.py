"""The one training loop."""

from .callbacks import Callback, TensorBoard
from .objective import Objective
from .trainer import Trainer

__all__ = ["Callback", "Objective", "TensorBoard", "Trainer"]
