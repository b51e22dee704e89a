"""Which floating-point type each part computes in."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import torch
from torch import Tensor, nn

WITHOUT_FLOAT64, WITH_TF32 = {"mps"}, {"cuda"}
Module = TypeVar("Module", bound=nn.Module)
_TF32_LOCK, _TF32_UNDO = threading.Lock(), list[Callable[[], None]]()


def at_least_float32(x: Tensor) -> Tensor:
    """Keep float64; turn every other type into float32."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Switch autocast off: bfloat16 leaves the gradients of distances and penalties far off."""
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether `device` multiplies bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # older releases have no public way to ask


def fastest_float(device: torch.device) -> torch.dtype:
    """The type for products that need only two or three digits."""
    return torch.bfloat16 if has_native_bfloat16(device) else torch.float32


def apply_keeping_float64(module: Module, fn: Callable[[Tensor], Tensor]) -> Module:
    """An `_apply` that follows moves but no casts, and stays on the host where float64 must."""
    device = fn(torch.empty(0, device=next(module.buffers()).device)).device
    host = torch.device("cpu") if device.type in WITHOUT_FLOAT64 else device
    return nn.Module._apply(module, lambda tensor: tensor.to(host))


@contextmanager
def exact_convolutions(device: torch.device) -> Iterator[None]:
    """Float32 convolutions in float32. By default cuDNN rounds their inputs to ten bits."""
    if device.type not in WITH_TF32:
        yield
        return
    with _TF32_LOCK:  # the flag is the process's: the first to come sets it, the last restores it
        _TF32_UNDO.append(_TF32_UNDO[0] if _TF32_UNDO else _forbid_tf32())
    try:
        yield
    finally:
        with _TF32_LOCK:
            undo = _TF32_UNDO.pop()
            if not _TF32_UNDO:
                undo()


def _forbid_tf32() -> Callable[[], None]:
    """Torch 2.9 added a switch for each operator. The old one cannot be read if they disagree."""
    cudnn = torch.backends.cudnn
    switches = [getattr(cudnn, name) for name in ("conv", "rnn") if hasattr(cudnn, "conv")]
    before = [switch.fp32_precision for switch in switches]
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:
        allowed = "tf32" not in before or len(set(before)) > 1

    def put(old: bool, new: list[str]) -> None:
        cudnn.allow_tf32 = old
        for switch, value in zip(switches, new, strict=True):
            if switch.fp32_precision != value:
                switch.fp32_precision = value

    put(False, ["ieee"] * len(switches))
    return lambda: put(allowed, before)
