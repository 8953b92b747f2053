"""Choosing a model's device and precision, and checking that it fits there."""

import gc
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import psutil
import torch
from torch import nn

from fairlens.errors import FairLensError, Hint, Message

# From a module's name to "cpu", "disk" or a GPU's number, as accelerate takes it.
DeviceMap = Mapping[str, str | int]

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_GIGABYTE = 1e9
# The memory that a model needs to run, relative to its weights.
_WORKING_SHARE = 1.1
_OLD_DRIVER = (
    "There is a GPU, but this build of PyTorch cannot use it, most likely because its driver is "
    "too old. Update the driver, or install PyTorch for an older CUDA."
)

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placement:
    """The devices whose memory a model may fill, and how transformers is to lay it out."""

    devices: tuple[torch.device, ...]
    device_map: torch.device | DeviceMap | str
    reason: str = "it was asked for"

    @property
    def is_cpu(self) -> bool:
        """Whether the whole model is to be on the CPU, with nothing offloaded."""
        return self.device_map == torch.device("cpu")

    @property
    def free_bytes(self) -> int:
        return sum(map(free_bytes_on, self.devices))


class NoRoomError(FairLensError):
    """A model needs more memory than is free. `lacking` is the shortfall in bytes."""

    def __init__(self, message: str, lacking: float = 0) -> None:
        super().__init__(message)
        self.lacking = lacking


def choose_placement(requested: str | DeviceMap | None) -> Placement:
    """Place a model on one device, by default CUDA, else MPS or the CPU; or on all, for "auto"."""
    # With a driver that is too old for this torch, GPUs are counted and cannot be used.
    counted = torch.cuda.device_count()
    gpus = [f"cuda:{index}" for index in range(counted) if torch.cuda.is_available()]
    unusable = _OLD_DRIVER if counted and not gpus else ""
    present = ["cuda", *gpus] if gpus else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if isinstance(requested, Mapping):
        on_gpu = any(str(place) not in ("cpu", "disk", "mps") for place in requested.values())
        return Placement((torch.device("cuda" if on_gpu else "cpu"),), dict(requested))
    name = present[0] if requested is None else str(requested).lower()
    if unusable and name.startswith("cuda"):
        raise FairLensError(f"{unusable} Or use the CPU.")
    if unusable and (requested is None or name == "auto"):
        _logger.warning("%s Until then, FairLens uses the CPU.", unusable)
    if name == "auto":
        # MPS has no memory of its own to add to the CPU's.
        devices = [*gpus, "cpu"] if gpus else present[:1]
        return Placement(tuple(map(torch.device, devices)), "auto")
    if name not in present:
        raise FairLensError(
            f"There is no device {requested!r} here. Use {', '.join(present)} or auto."
        )
    placement = Placement((torch.device(name),), torch.device(name))
    no_gpu = "the GPU's driver is too old" if unusable else "there is no GPU"
    reason = no_gpu if name == "cpu" else "it is the first GPU"
    return placement if requested else replace(placement, reason=reason)


def choose_dtype(
    name: str | None, placement: Placement, parameters: int = 0
) -> tuple[torch.dtype, str]:
    """The dtype that is named, or else the best for a model of that size, with the reason."""
    if name is not None and name.lower() != "auto":
        if name.lower() not in _DTYPES:
            raise FairLensError(f"FairLens has no dtype {name!r}. Use {', '.join(_DTYPES)}.")
        return _DTYPES[name.lower()], "it was asked for"
    if placement.devices[0].type != "cuda":
        return torch.float32, "it is the most exact, and 16 bits are seldom quicker without CUDA"
    needed = needed_bytes(parameters, torch.float32)
    free = sum(free_bytes_on(each) for each in placement.devices if each.type == "cuda")
    if fits_easily(parameters, free):
        return torch.float32, "it is the most exact, and the model fits easily"
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16, "float32 would take over half of the GPU's free memory"
    if needed <= free:
        return torch.float32, "this GPU only emulates bfloat16, and float16 can overflow"
    return torch.float16, "this GPU only emulates bfloat16, and float32 does not fit"


def fits_easily(parameters: int, free_bytes: float) -> bool:
    """Whether float32 leaves as much again free, for the activations and gradients of a fit."""
    return 2 * needed_bytes(parameters, torch.float32) <= free_bytes


def needed_bytes(parameters: int, dtype: torch.dtype) -> int:
    """About how much memory a model of that size needs to run."""
    return int(parameters * dtype.itemsize * _WORKING_SHARE)


def require_room(name: str, parameters: int, dtype: torch.dtype, placement: Placement) -> None:
    """Refuse a model that cannot fit, before its weights are downloaded."""
    if isinstance(placement.device_map, Mapping):
        return
    if (needed := needed_bytes(parameters, dtype)) <= (free := placement.free_bytes):
        return
    remedy: str | Hint = "Choose"
    if dtype.itemsize > 2 and needed / 2 <= free:
        remedy = "Load it in bfloat16, or choose"
    elif placement.devices[0].type == "cuda" and placement.device_map != "auto":
        remedy = Hint("device", "Spread it with {}, or choose", "auto", otherwise="Choose")
    places = " + ".join(map(str, placement.devices))
    raise NoRoomError(
        Message(
            f"{name} is too large: its {parameters / 1e9:,.1f} billion parameters need about "
            f"{needed / _GIGABYTE:,.1f} GB, and {places} has {free / _GIGABYTE:,.1f} GB free. ",
            remedy,
            " a smaller model.",
        ),
        needed - free,
    )


def main_device(network: nn.Module) -> torch.device:
    """The device for inputs and sums. Weights that accelerate offloaded are on no real one."""
    resident = (weight.device for weight in network.parameters() if not weight.is_meta)
    return next(resident, torch.device("cpu"))


def release_memory() -> None:
    """Collect garbage, and return CUDA's cached memory to the system."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()


def free_bytes_on(device: torch.device) -> int:
    if device.type == "cuda":
        # What torch keeps of an earlier model's memory is free to the next one.
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + spare
    return psutil.virtual_memory().available


def large_zeros(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    """On a CPU these are numpy's, which come in huge pages and cost nothing until they are used."""
    if not like.is_cpu:
        return like.new_zeros(shape)
    memory = np.zeros(math.prod(shape), f"i{like.itemsize}")
    return torch.from_numpy(memory).view(like.dtype).view(shape)
