"""How a run trains."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any

import torch

from ..model.costs import Cost
from ..support.checks import check_choice, check_count, check_positive
from ..support.randomness import RandomState
from .callbacks import Callback


def free(default: Any) -> Any:
    """A setting that may change between a run and its resumption."""
    return field(default=default, metadata={"free": True})


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """The part that `Trainer` and `Config` share. `WAE` explains each."""

    cost: str | Cost = "mse"
    weight: str | float = "auto"
    epochs: int | None = free(None)
    max_time: float | None = free(None)
    patience: int | None = None
    batch_size: int = 128
    lr: float = 2e-3
    noise: float | tuple[float, float] = 0.0
    weight_decay: float = 0.0
    muon: bool = False
    device: str | torch.device = free("auto")
    precision: str = free("auto")
    compile: bool = free(False)
    graphs: bool = free(True)
    checkpoint_dir: str | PathLike[str] | None = free(None)
    callbacks: Sequence[Callback] = free(())
    verbose: int = free(1)
    random_state: RandomState = None

    def fixed(self) -> dict[str, Any]:
        """The settings that a resumed run must share with its checkpoint."""
        return {f.name: getattr(self, f.name) for f in fields(self) if not f.metadata.get("free")}

    def check(self) -> None:
        """Raise a `ValueError` for the first setting that is not valid."""
        if self.epochs is None and self.max_time is None:
            raise ValueError("Give a budget: epochs, max_time or both.")
        for name in "epochs", "patience", "batch_size":
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.max_time is not None:
            check_positive("max_time", self.max_time)
        if self.weight not in ("auto", 0):
            check_positive("weight", self.weight)  # type: ignore[arg-type]
        check_positive("lr", self.lr)
        check_choice("precision", self.precision, ("auto", "float32", "bfloat16"))
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise ValueError(f"callbacks must be a list of functions, got {self.callbacks!r}.")
