"""All that the library knows of earlier formats: models, checkpoints and pickles.

Formats 1 and 2 recorded only some of what `"auto"` chose. The rest follows here from the rules of
that time, or from the tensors.
"""

import math
import sys
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from .. import matchers, nets, regularizers
from ..model import autoencoder, scaling
from ..nets.layers import Reshape
from . import files, values

FORMAT_1_CHOICES = {"components": 0, "depth": 2, "margin": 0.0}
FORMAT_3_CHOICES = {"smoothing": 0, "muon": False}  # also the defaults of a `Config`
NETWORK_CHOICES = ("width", "shortcut", "bounded", *FORMAT_1_CHOICES)
COST_NAMES = ("auto", "mse", "l1", "huber", "euclidean", "bce")


def model(header: dict[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """The header of a saved model, in today's format."""
    if header["format_version"] > 2:
        return header
    params, attributes, arrays = header["params"], header["attributes"], header["arrays"]
    built = FORMAT_1_CHOICES | header["architecture"]
    _check_against_weights(built, files.under("autoencoder.", tensors))
    layout: dict[str, Any] = {"record": _kind(built["shape"]), "shape": {"tuple": built["shape"]}}
    layout |= {"dtype": attributes["dtype_"], "range": attributes["data_range_"]}
    layout["pixel_like"] = len(built["shape"]) > 1
    if "feature_names_in_" in arrays:
        layout["header"] = {"tuple": arrays["feature_names_in_"]}
    labels = {"record": params["mode"], "classes": {"tuple": arrays.get("classes_", [])}}
    labels["counts"] = {"tuple": attributes.get("class_counts_", [])}
    spec = attributes.get("sampler_spec_", {"name": "prior", "options": {}})
    config = params | {name: built[name] for name in NETWORK_CHOICES}
    for side in "encoder", "decoder":
        config[side] = {"own": side} if built[side] == "own" else built[side]
    config |= _choices(config, built["shape"], files.under("autoencoder.", tensors))
    config |= {
        "layout": layout,
        "labels": labels,
        "latent_dim": header["prior"].get("dim", params["latent_dim"]),
        "prior": header["prior"],
        "variances": built["random_encoder"],
        "sampler": spec["name"] if spec else {"own": "sampler"},
        "sampler_params": spec["options"] if spec else {},
    }
    return {
        "estimator": "WAE",
        "params": params,
        "config": config,
        "history": attributes["history_"],
        "interrupted": attributes["interrupted_"],
    }


def checkpoint(header: dict[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """The header of a checkpoint, in today's format. The user's objects are known by class."""
    if header["format_version"] < 3:
        header = _checkpoint_3(header, tensors)
    if header["format_version"] < 4 and "auto" in (settings := header["settings"]):
        auto = [*settings["auto"], *FORMAT_3_CHOICES]
        header = header | {"settings": settings | FORMAT_3_CHOICES | {"auto": auto}}
    return header


def _checkpoint_3(header: dict[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    settings = {name: _setting(name, value) for name, value in header["settings"].items()}
    settings = {name: value for name, value in settings.items() if value is not NotImplemented}
    if "latent_dim" in settings:  # of a `WAE`, not of a `Trainer`
        settings = FORMAT_1_CHOICES | settings
        left = [name for name, value in settings.items() if value == "auto"]
        left += ["matcher"] * (settings.get("matcher") in ("sinkhorn", "gmm-kl"))
        weights = files.under("run.objective.model.", tensors)
        settings |= _choices(settings, settings["data"][1:-1], weights) | {"cells": None}
        settings["auto"] = [*left, *NETWORK_CHOICES, "kind", "batch_size", "cells"]
        for name in "one_hot", "prior" * (settings.get("prior") == "auto"):
            settings.pop(name, None)
    return header | {"settings": settings, "behaviour": {}}


def pickled(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a `WAE` that was pickled before pickles held the saved format."""
    if "architecture_" not in state:
        return state
    trained, params = state["autoencoder_"], {k: v for k, v in state.items() if k[-1] != "_"}
    tensors = trained.state_dict(prefix="autoencoder.")
    if "sampler_" in state:
        tensors |= state["sampler_"].state_dict(prefix="sampler.")
    arrays = {k: state[k].tolist() for k in ("classes_", "feature_names_in_") if k in state}
    built = vars(state["architecture_"])
    header = {
        "format_version": 2,
        "params": values.encode({k: v for k, v in params.items() if k[0] != "_"}),
        "architecture": built | {"shape": list(built["shape"])},
        "prior": values.encode(trained.prior),
        "attributes": values.encode({k: v for k, v in state.items() if k[-1] == "_"}),
        "arrays": arrays,
    }
    own = params | dict(trained.named_children()) | {"sampler": state.get("sampler_")}
    own["device"] = trained.device
    return params | {"_saved": (header, files.pack(tensors), own)}


def _kind(shape: list[int]) -> str:
    return "table" if len(shape) == 1 else "image"


def _choices(
    params: Mapping[str, Any], shape: list[int], weights: Mapping[str, Tensor]
) -> dict[str, Any]:
    own = any(not isinstance(params[side], str) for side in ("encoder", "decoder"))
    shift, spread = weights["scaler.shift"].unique(), weights["scaler.spread"].unique()
    if own:
        scaling = "bytes" if spread[0] == 255 else "none"
    else:
        scaling = "shared" if len(shift) == len(spread) == 1 and shape != [1] else "blocks"
        scaling = "columns" if scaling == "blocks" and not params.get("one_hot", True) else scaling
    scaling = scaling if params["scaling"] == "auto" else params["scaling"]
    network = "conv" if len(shape) > 1 and math.prod(shape) > 2048 else "mlp"
    defaults = {"scaling": scaling, "encoder": network, "decoder": network}
    defaults |= {"cost": "huber" if scaling == "shared" else "mse", "lr": 2e-3 if own else 1e-2}
    left = {name: value for name, value in defaults.items() if params.get(name) == "auto"}
    return left | {"kind": _kind(shape)}


def _setting(name: str, value: Any) -> Any:
    """What can still be compared of a setting that was described by its attributes."""
    if name == "cost" and isinstance(value, str) and value not in COST_NAMES:
        return {"own": value.rpartition(".")[2]}
    if name in ("encoder", "decoder", "matcher", "model", "cost") and isinstance(value, dict):
        return {"own": next(iter(value))}
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    plain = not any(isinstance(item, dict | list) for item in items)
    if plain and name in ("matcher", "regularizers"):  # a class or a function was its name
        plain = {*(items or [value or None])} <= {*matchers.names(), *regularizers.names(), None}
    return value if plain else NotImplemented


def _check_against_weights(built: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
    """These formats have no checksum, so an edit shows only where the weights contradict it."""
    sizes = {0, *(size for tensor in weights.values() for size in tensor.shape)}
    sound = list(weights["scaler.shift"].shape) == built["shape"]
    if {built["encoder"], built["decoder"]} != {"own"}:
        sound &= {built["width"], built["components"]} <= sizes and built["depth"] <= len(weights)
        sound &= built["n_classes"] <= max(sizes)
    if "own" not in (built["encoder"], built["decoder"]):  # a sigmoid's input is four times as wide
        ratio = weights["decoder.output_std"][0] / weights["encoder.input_std"][0]
        sound &= built["bounded"] == bool(ratio > 2)
    if not sound:
        raise ValueError("its architecture does not describe its weights")


class _OldScaler(scaling.Scaler):
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.arrangement = scaling.Arrangement(tuple(self.shift.shape))
        self.__class__ = scaling.Scaler  # type: ignore[assignment]


class _OldAutoencoder(autoencoder.Autoencoder):
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"axes": None, "cells": None} | state)
        self.__class__ = autoencoder.Autoencoder  # type: ignore[assignment]


def keep_old_paths() -> None:
    """Let pickle find the classes of 0.2.0 under the names that it knows them by."""
    moved = {"adam": "support.adam", "costs": "model.costs"}
    moved |= {"balance": "matchers.balance", "density": "matchers.density"}
    for old, new in moved.items():
        sys.modules[f"latentmatch.{old}"] = import_module(f"latentmatch.{new}")
    changed: dict[str, dict[str, type]] = {
        "architecture": {"Architecture": SimpleNamespace},
        "autoencoder": {"Autoencoder": _OldAutoencoder, "Widths": autoencoder.Widths},
        "scaling": {"Scaler": _OldScaler},
    }
    for old, classes in changed.items():
        module = ModuleType(f"latentmatch.{old}")
        vars(module).update(classes)
        sys.modules[module.__name__] = module
    vars(nets)["_Reshape"] = Reshape
