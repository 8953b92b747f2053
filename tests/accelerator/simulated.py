"""Two pretended CUDA GPUs, which compute on the CPU and keep CUDA's rules about devices.

A tensor's storage is marked with its device, so views follow it. This shows a tensor on the wrong
device. It says nothing of CUDA's kernels, speed or memory, and backward passes go unchecked.
"""

import os
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import Mock, patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU, META = torch.device("cpu"), torch.device("meta")
MEMORY_BYTES = 80 * 10**9

_CUDA = {
    "is_available": lambda: True,
    "device_count": lambda: 2,
    "current_device": lambda: 0,
    "device": lambda _: nullcontext(),
    "get_device_capability": lambda *_: (9, 0),
    "get_device_properties": lambda *_: Mock(memory_clock_rate=2_600_000, memory_bus_width=5120),
    "is_bf16_supported": lambda **_: True,
    "is_current_stream_capturing": lambda: False,
    "mem_get_info": lambda *_: (MEMORY_BYTES, MEMORY_BYTES),
    "memory_reserved": lambda *_: 0,
    "memory_allocated": lambda *_: 0,
    "empty_cache": lambda: None,
}
# These take tensors of any devices, and make no new one.
_UNCHECKED = {"copy_", "backward", "_has_compatible_shallow_copy_type", "_parse_to", "__set__"}
_INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}


@contextmanager
def simulated_gpus():
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **_CUDA))
        # The mode holds only in this thread, and transformers would load weights in others.
        stack.enter_context(patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"))
        stack.enter_context(_Devices())
        yield


class _Devices(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name == "__get__":
            return _attribute(function, arguments[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return _moved(name, *arguments, **options)
        if name in ("numpy", "__array__") and _device_of(arguments[0]) != CPU:
            raise TypeError("can't convert a cuda tensor to numpy. Use Tensor.cpu() first.")
        if name == "grad":
            slopes = function(*arguments, **options)
            for slope, given in zip(slopes, _tensors(arguments[1]), strict=True):
                _mark(slope, _device_of(given))
            return slopes
        if function is torch.device:
            return function(_named(arguments[0]), *arguments[1:], **options)
        if name in _UNCHECKED:
            return function(*arguments, **options)
        if name == "__deepcopy__":
            return _mark(function(*arguments), _device_of(arguments[0]))

        given = _tensors(arguments)
        if (asked := options.get("device")) is not None:
            device = _numbered(asked)
            options["device"] = CPU if device.type == "cuda" else device
            if name == "as_tensor" and any(_device_of(each) != device for each in given):
                return _mark(function(*arguments, **options).clone(), device)
        else:
            device = _common_device(name, arguments, given + _tensors([*options.values()]))
        if device.type == "cuda" and options.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        result = function(*arguments, **options)
        return result if name in ("tolist", "item") else _mark(result, device, given)


def _common_device(name, arguments, given):
    """Indices and single numbers may stay on the CPU, as may what is assigned to a slice."""
    devices = {*map(_device_of, given)}
    if len(devices) > 1 and name in _INDEXING:
        own, indices = _device_of(arguments[0]), _tensors(arguments[1])
        devices = {own} | ({*map(_device_of, indices)} - {CPU})
        if any(index.dim() for index in indices):
            devices |= {_device_of(each) for each in _tensors(arguments[2:]) if each.dim()}
    elif len(devices) > 1:
        devices = {_device_of(each) for each in given if each.dim() or _device_of(each) != CPU}
        if name.endswith("_") and not name.endswith("__"):
            devices.add(_device_of(given[0]))
    devices.discard(META)
    if len(devices) > 1:
        raise RuntimeError(f"{name} expected all tensors on one device, but found {devices}")
    return next(iter(devices), CPU)


def _attribute(getter, tensor):
    name = getter.__self__.__name__
    if name == "device":
        return _device_of(tensor)
    if name in ("is_cpu", "is_cuda"):
        return name == f"is_{_device_of(tensor).type}"
    return _mark(getter(tensor), _device_of(tensor)) if name == "grad" else getter(tensor)


def _moved(name, tensor, *arguments, copy=False, **options):
    source = _device_of(tensor)
    if name in ("cpu", "cuda"):
        target, dtype = _numbered(next(iter(arguments), name)), None
    elif arguments and isinstance(arguments[0], Tensor):
        target, dtype = _device_of(arguments[0]), arguments[0].dtype
    else:
        named = {key: _named(value) for key, value in options.items()}
        target, dtype, *_ = torch._C._nn._parse_to(*map(_named, arguments), **named)
        target = source if target is None else _numbered(target)
    real = CPU if target.type == "cuda" else target
    return _mark(tensor.to(real, dtype, copy=copy or target != source), target)


def _named(value):
    return f"cuda:{value}" if type(value) is int else value


def _numbered(device):
    device = torch.device(_named(device))
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def _device_of(tensor):
    return getattr(tensor.untyped_storage(), "simulated", None) or tensor.device


def _mark(result, device, inputs=()):
    """A result that is one of the `inputs`, or a view of one, stays where that is."""
    if device.type == "cuda" and (made := _tensors(result)):
        own = {id(each.untyped_storage()) for each in inputs}
        for tensor in made:
            if id(storage := tensor.untyped_storage()) not in own and not tensor.is_meta:
                storage.simulated = device
    return result


def _tensors(value):
    if isinstance(value, Tensor):
        return [value]
    found = []
    for each in value if isinstance(value, (list, tuple)) else ():
        if type(each) is not int:
            found += _tensors(each)
    return found
