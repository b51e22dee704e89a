"""Functions that the trainer calls after each epoch."""

from collections.abc import Callable
from os import PathLike
from typing import Any

Record = dict[str, float]
Callback = Callable[[Any, Record], bool | None]
"""`callback(trainer, record)` gets the epoch's row of the history. Returning `True` stops."""


class TensorBoard:
    """A callback that logs each epoch under `log_dir`. Needs the `tensorboard` extra.

    Each entry of the epoch's row of the history becomes a scalar, plotted against the step.

    Example:
        >>> from latentmatch import WAE
        >>> wae = WAE(callbacks=[TensorBoard("logs")])
    """

    def __init__(self, log_dir: str | PathLike[str]) -> None:
        self.log_dir = log_dir
        self._writer: Any = None

    def __call__(self, trainer: Any, record: Record) -> None:
        from torch.utils.tensorboard import SummaryWriter

        writer = self._writer = self._writer or SummaryWriter(self.log_dir)
        for name in record.keys() - {"epoch", "step"}:
            writer.add_scalar(name, record[name], record["step"])
        writer.flush()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.log_dir,)  # an open writer cannot be cloned or pickled
