"""Checks of accelerator code that need no accelerator: `meta` tensors stand in for its own.

Load it with `runpy.run_path`, since the tests' folders are not packages.
"""

from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import torch
import torch._dynamo  # a mode imports it, which must not happen while torch is patched
from torch.utils._python_dispatch import TorchDispatchMode

from latentmatch.distances import sliced
from latentmatch.support import precision
from latentmatch.support.randomness import generator
from latentmatch.training import graphs, stepper

META = torch.device("meta")
aten = torch.ops.aten
COPIES = (aten._to_copy.default, aten.copy_.default)
INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)
INDEXING += (aten._index_put_impl_.default,)
# CUDA's kernels for these wait for the device, though no tag says so.
WAITING = ("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "multinomial", "histc")


class DeviceFault(AssertionError):
    """What a real accelerator would refuse, and `meta` alone lets pass."""


class StrictDevice(TorchDispatchMode):
    """Refuse float64 on the device, as Apple's MPS does, and host tensors beside device ones.

    Explicit copies, indices and 0-dim tensors may come from the host.

    Args:
        reads: Let copies to the host pass, with made-up values, for code that solves there.

    Attributes:
        operators: The names of those that ran on the device, such as `"addmm.default"`.
    """

    def __init__(self, reads=False):
        super().__init__()
        self.reads, self.operators = reads, set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with self:  # in inference mode, composite operators arrive whole
            if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        inputs = _tensors([args[0], args[2:]] if func in INDEXING else [args, [*kwargs.values()]])
        host = [tuple(x.shape) for x in inputs if x.is_cpu and x.ndim]
        if func not in COPIES and host and not all(x.is_cpu for x in inputs):
            raise DeviceFault(f"{func} mixes the device with host tensors of shapes {host}.")
        to_host = func is COPIES[0] and str(kwargs.get("device")) == "cpu"
        if self.reads and to_host and args[0].is_meta:
            return torch.rand(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        result = func(*args, **kwargs)
        on_device = [x for x in inputs + _tensors(result) if not x.is_cpu]
        if any(x.dtype == torch.float64 for x in on_device):
            raise DeviceFault(f"{func} has float64 on the device.")
        if on_device:
            self.operators.add(func.__name__)
        return result


class Accelerator(TorchDispatchMode):
    """A strict device that also computes: each `meta` storage has a twin on the host.

    The library takes its branches for a GPU, gets real numbers, and may read them back.

    Attributes:
        tape: During a capture, the calls so far.
        captures: How many graphs were made.
        replays: How many steps ran from one.
    """

    def __init__(self, float64):
        super().__init__()
        self.float64, self.tape, self.captures, self.replays = float64, None, 0, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if _is_composite(func):  # in inference mode, these arrive whole
            with self:
                return func.decompose(*args, **kwargs)
        inputs, target = _tensors([args, [*kwargs.values()]]), kwargs.get("device")
        reads = any(not x.is_cpu for x in inputs)
        if func.is_view or not (reads or target == META):
            return func(*args, **kwargs)
        writes = target == META if target else not args[0].is_cpu if func in COPIES else True
        beside = _tensors([args[0], args[2:]]) if func in INDEXING else inputs
        if func not in COPIES and not target and any(x.is_cpu and x.ndim for x in beside):
            raise DeviceFault(f"{func} mixes the device with host tensors.")
        if self.tape is not None:
            self._check_capturable(func, inputs, writes, kwargs.get("generator"))
            # A graph keeps the value of a number on the host, not its place.
            args = _each(lambda x: x.clone() if x.is_cpu else x, args)
        twins = _each(_twin, args)
        options = {k: "cpu" if k == "device" else _each(_twin, x) for k, x in kwargs.items()}
        result = func(*twins, **options)
        on_device = [x for x in inputs if not x.is_cpu] + _tensors(result) * writes
        if not self.float64 and any(x.dtype == torch.float64 for x in on_device):
            raise DeviceFault(f"{func} has float64 on the device.")
        if self.tape is not None:
            self.tape.append((func, twins, options, _tensors(result)))
        given = dict(zip(map(id, _tensors([twins, [*options.values()]])), inputs, strict=True))

        def back(twin):
            if (x := given.get(id(twin))) is None:
                return _on_device(twin) if writes else twin
            return x if x.shape == twin.shape else _on_device(twin, x)  # it was resized

        return _each(back, result)

    def _check_capturable(self, func, inputs, writes, source):
        sized = torch.Tag.dynamic_output_shape in func.tags
        if func in INDEXING:
            sized = any(x.dtype == torch.bool for x in inputs[1:])
        waits = torch.Tag.data_dependent_output in func.tags or func._opname in WAITING
        if sized or waits or not writes:
            raise RuntimeError(f"{func} reads from the device during a capture.")
        if (func in COPIES or func in INDEXING) and any(x.is_cpu for x in inputs):
            raise RuntimeError(f"{func} copies from the host during a capture.")
        if source is not None and source._cdata != getattr(generator(META), "_cdata", None):
            raise RuntimeError(f"{func} draws from a generator that the graph does not know.")

    def warm_up(self, step, batch):
        return step(batch)

    def capture(self, step, batch):
        """As `CudaRecorder.capture`. A replay repeats the ATen calls on the same memory."""
        self.tape = tape = []
        try:
            terms = step(batch)
        finally:
            self.tape = None
        self.captures += 1
        ran = [True]  # unlike CUDA, recording has run the step, so the first replay must not

        def replay():
            self.replays += 1
            with torch._C._DisableTorchDispatch(), torch.inference_mode():
                for func, args, kwargs, places in () if ran and ran.pop() else tape:
                    for place, x in zip(places, _tensors(func(*args, **kwargs)), strict=True):
                        place.copy_(x)

        return replay, terms


@contextmanager
def imitating(kind):
    """Inside, `device="meta"` acts as `"cuda"`, or as `"mps"`, which has no float64.

    Both get graphs and channels-last, so that one run can be held to every rule.
    """
    device = Accelerator(float64=kind == "cuda")
    with (
        # A cache of its own: what plain `meta` runs have left there holds no numbers.
        patch.object(sliced, "_normal_bins", cache(sliced._normal_bins.__wrapped__)),
        patch.dict(graphs.RECORDERS, meta=lambda _: device),
        patch.object(stepper, "CHANNELS_LAST_DEVICES", {"meta"}),
        patch.object(precision, "WITH_TF32", {"meta"}),
        patch.object(torch.Tensor, "is_meta", False),
        # These three make `meta` tensors without a call that a mode would see.
        patch.object(torch, "tensor", _through_host(torch.tensor)),
        patch.object(torch, "as_tensor", _through_host(torch.as_tensor)),
        patch.object(torch.Tensor, "new_tensor", _new_tensor),
        device,
    ):
        precision.WITHOUT_FLOAT64.update(() if device.float64 else ["meta"])
        try:
            yield device
        finally:
            precision.WITHOUT_FLOAT64.discard("meta")


def _through_host(make):
    def made(data, *args, device=None, **options):
        x = make(data, *args, **options)
        return x if device is None else x.to(device)

    return made


def _new_tensor(like, data, dtype=None, device=None):
    return torch.tensor(data, dtype=dtype or like.dtype, device=device or like.device)


@cache
def _is_composite(func):
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return func.namespace == "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(
        func.name(), key
    )


def _twin(x):
    if x.is_cpu:
        return x
    place = x.untyped_storage().twin, x.storage_offset(), x.shape, x.stride()
    return torch.empty(0, dtype=x.dtype).set_(*place)


def _on_device(twin, x=None):
    storage = torch.UntypedStorage(twin.untyped_storage().nbytes(), device=META)
    storage.twin = twin.untyped_storage()
    x = torch.empty(0, dtype=twin.dtype, device=META) if x is None else x
    return x.set_(storage, twin.storage_offset(), twin.shape, twin.stride())


def _each(function, tree):
    if isinstance(tree, list | tuple):
        return type(tree)([_each(function, item) for item in tree])
    return function(tree) if isinstance(tree, torch.Tensor) else tree


def _tensors(tree):
    if isinstance(tree, list | tuple):
        return [x for item in tree for x in _tensors(item)]
    return [tree] if isinstance(tree, torch.Tensor) else []
