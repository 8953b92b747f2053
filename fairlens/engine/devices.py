"""Where a model runs, in what precision, and whether it fits there."""

import psutil
import torch

from fairlens.errors import FairLensError

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_GIGABYTE = 1e9
_WORKING_SHARE = 1.1


def choose_device(name: str | None) -> torch.device:
    """The device named, or CUDA, else MPS, else the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *present] if present else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name is None or name.lower() == "auto":
        return torch.device(present[0])
    if name.lower() not in present:
        raise FairLensError(f"There is no device {name!r} here. Use {' or '.join(present)}.")
    return torch.device(name.lower())


def choose_dtype(name: str | None, device: torch.device) -> torch.dtype:
    """The dtype named, or bfloat16 on CUDA and float32 elsewhere."""
    if name is None or name.lower() == "auto":
        return torch.bfloat16 if device.type == "cuda" else torch.float32
    if name.lower() not in _DTYPES:
        raise FairLensError(f"FairLens has no dtype {name!r}. Use {', '.join(_DTYPES)}.")
    return _DTYPES[name.lower()]


def require_room(name: str, parameters: int, dtype: torch.dtype, device: torch.device) -> None:
    """Refuse a model that cannot fit, before its weights are downloaded."""
    needed = parameters * dtype.itemsize * _WORKING_SHARE
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
    else:
        free = psutil.virtual_memory().available
    if needed > free:
        halves = dtype.itemsize > 2 and needed / 2 <= free
        raise FairLensError(
            f"{name} is too large: its {parameters / 1e9:,.1f} billion parameters need about "
            f"{needed / _GIGABYTE:,.1f} GB, and {device} has {free / _GIGABYTE:,.1f} GB free. "
            f"{'Load it in bfloat16, or choose' if halves else 'Choose'} a smaller model."
        )
