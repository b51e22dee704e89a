"""Files that hold tensors and JSON: written atomically, and read without unpickling."""

import hashlib
import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.distributions.utils import lazy_property

FORMAT_VERSION = 1


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash or a full disk, `path` holds the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def pack(tensors: Mapping[str, Tensor], header: dict[str, Any] | None = None) -> bytes:
    """Safetensors bytes, with `header` as JSON in the metadata."""
    # Copies, since safetensors refuses tied weights and other memory layouts.
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    return safetensors.torch.save(copies, header and {"latentmatch": json.dumps(header)})


def unpack(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the header of a file that `pack` made."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return tensors, json.loads((file.metadata() or {}).get("latentmatch", "{}"))
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None


def check_version(header: Any, path: Path) -> None:
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{path} was not written by latentmatch: it has no format_version.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format_version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade latentmatch."
        )


def sha256(content: bytes) -> str:
    """The first 16 digits of the hash."""
    return hashlib.sha256(content).hexdigest()[:16]


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def describe(value: Any, depth: int = 0) -> Any:
    """A setting as JSON that is equal in every process: no addresses, no initial weights."""
    if isinstance(value, np.generic | np.ndarray | Tensor):
        values = value.tolist()  # a large one may hold training rows
        return values if len(text := str(values)) <= 60 else sha256(text.encode())
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [describe(item, depth) for item in value]
    if isinstance(value, Mapping):
        return {str(key): describe(item, depth) for key, item in value.items()}
    if isinstance(value, partial):
        return describe([value.func, value.args, value.keywords], depth)
    if hasattr(value, "__qualname__") or depth > 8:
        return getattr(value, "__qualname__", type(value).__name__)
    fields = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    if isinstance(value, nn.Module):
        del fields["training"]
        fields |= dict(value.named_children())
        # These are settings too, since no checkpoint restores them.
        fields |= {name: value._buffers[name] for name in value._non_persistent_buffers_set}
        fields |= {
            name: p.shape
            for name, p in value.named_parameters(recurse=False)
            if not nn.parameter.is_lazy(p)
        }
    elif isinstance(value, Distribution):
        fields = {
            name: field
            for name, field in vars(value).items()  # lazy ones appear only once they are used
            if not isinstance(getattr(type(value), name, None), lazy_property)
        }
    return {type(value).__name__: describe(fields, depth + 1)}
