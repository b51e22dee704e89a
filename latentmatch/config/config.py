"""The one description of a run and of its model."""

from collections.abc import Mapping, Sequence
from dataclasses import FrozenInstanceError, dataclass, field, fields
from typing import Any, Self

from ..data.frames import Column, Schema
from ..data.frames.reading import Dtype
from ..kinds import KINDS, Kind
from ..model.rows import RowSizes
from ..modes import MODES, Mode
from ..nets.bins import Binning
from ..nets.cells import CellSettings
from ..storage import values
from ..storage.files import FORMAT_VERSION
from ..training.settings import Settings, free

# The dataclasses inside a `Config`, by the names that saved files know them by.
RECORDS: dict[str, type] = {"schema": Schema, "column": Column, "dtype": Dtype}
RECORDS |= {"row model": RowSizes, "binning": Binning, "cells": CellSettings}


def structural(default: Any = None) -> Any:
    """A setting without which the weights mean nothing, so a warm start keeps it."""
    return field(default=default, metadata={"structural": True})


def of_the_data() -> Any:
    """Structural too, but a checkpoint compares the data itself."""
    return field(metadata={"structural": True, "free": True})


@dataclass(kw_only=True, eq=False)
class Config(Settings):
    """The parameters of `WAE`, with what each `"auto"` became. It cannot be changed.

    It is all that building a model reads, all that is saved beside the weights, and what a
    checkpoint is compared by. `weight="auto"` stays, since `Balance` sets it step by step.

    Attributes:
        layout: The kind of data, with its shape, columns and range.
        labels: The mode, with its classes.
        variances: Whether the encoder gives any, for `random_encoder` or for the matcher.
        width: Of the default networks.
        depth: The hidden layers of the default MLP decoder, or the blocks of the patch decoder.
        components: How many principal components the default MLP encoder reads; 0 for the rows.
        shortcut: Whether the default networks sit on top of PCA.
        bounded: Whether the default decoder's output lies in [0, 1].
        margin: How far a bounded decoder reaches past [0, 1] before it is clipped.
        smoothing: The passes of a small filter over the patch decoder's output.
        gain: On the first weights of their hidden layers.
        cells: The sizes of a table's model of whole rows, if it has one.
        start: A hash of the weights that a warm start began from.
        auto: The settings that were left to the defaults. A resumed run keeps what they became.
        version: Of the saved format.
    """

    kind: str = structural()
    layout: Kind = of_the_data()
    mode: str = structural()
    labels: Mode = of_the_data()
    n_clusters: int = structural(10)
    latent_dim: int | tuple[int, ...] = structural()
    prior: Any = structural()
    encoder: Any = structural()
    decoder: Any = structural()
    scaling: str = structural()
    random_encoder: bool = structural(False)
    variances: bool = structural(False)
    width: int = structural()
    depth: int = structural()
    components: int = structural()
    shortcut: bool = structural()
    bounded: bool = structural()
    margin: float = structural()
    smoothing: int = structural(0)
    cells: RowSizes | None = field(default=None, repr=False, metadata={"structural": True})
    gain: float = free(1.0)
    matcher: Any
    matcher_params: Mapping[str, Any] | None = None
    regularizers: Sequence[Any] | None = None
    sampler: Any = free("prior")
    sampler_params: Mapping[str, Any] | None = free(None)
    warm_start: bool = free(False)
    start: str = ""
    auto: Sequence[str] = ()
    version: int = free(FORMAT_VERSION)

    def __setattr__(self, name: str, value: Any) -> None:
        # `frozen=True` would need a frozen base, and callbacks change a `Trainer`'s settings.
        if "version" in vars(self):
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        super().__setattr__(name, value)

    def fixed(self) -> dict[str, Any]:
        return values.encode(super().fixed(), _records())

    def structure(self) -> dict[str, Any]:
        """The settings that a warm start keeps."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.metadata.get("structural")}

    def to_json(self) -> dict[str, Any]:
        """Dicts, lists and scalars. An object of the user's leaves only its type's name."""
        return values.encode(vars(self), _records())

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], own: Mapping[str, Any]) -> Self:
        """The inverse, with the user's objects from `own`."""
        back = {name: own[name] for name in own if values.holds_own(saved.get(name))}
        return cls(**decode(dict(saved)) | back)


def decode(saved: Any) -> Any:
    """Settings from JSON, records and all."""
    return values.decode(saved, _records())


def _records() -> dict[str, type]:
    return RECORDS | KINDS | MODES
