"""Files that hold tensors and JSON: written atomically, and read without unpickling."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import safetensors
import safetensors.torch
from torch import Tensor

FORMAT_VERSION = 4
CHECKPOINT, LOCK = "checkpoint.safetensors", ".latentmatch.lock"


def writing_to(folder: Path) -> filelock.BaseFileLock:
    """A lock that lets the threads and processes that write into `folder` take turns."""
    folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / LOCK)


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash or a full disk, `path` holds the old content or the new. Hold the lock."""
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


def unpack(content: bytes, path: object) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the header that `pack` was given. An error names `path`."""
    try:
        tensors = safetensors.torch.load(content)
        contents = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return tensors, json.loads(contents.get("__metadata__", {}).get("latentmatch", "{}"))
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None


def check_version(header: Any, path: object) -> None:
    """Refuse a header that is not ours, or that a later release wrote."""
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
