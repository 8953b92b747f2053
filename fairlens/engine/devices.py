"""Where a model runs, in what precision, and whether it fits there."""

from collections.abc import Mapping
from dataclasses import dataclass

import psutil
import torch
from torch import nn

from fairlens.errors import FairLensError

# From a module's name to "cpu", "disk" or a GPU's number, as accelerate takes it.
DeviceMap = Mapping[str, str | int]

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_GIGABYTE = 1e9
_WORKING_SHARE = 1.1


@dataclass(frozen=True)
class Placement:
    """The devices whose memory a model may fill, and how transformers is to lay it out."""

    devices: tuple[torch.device, ...]
    device_map: torch.device | DeviceMap | str


def choose_placement(asked: str | DeviceMap | None) -> Placement:
    """One device, by default CUDA, else MPS, else the CPU; or every one, for "auto"."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *gpus] if gpus else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if isinstance(asked, Mapping):
        on_gpu = any(str(place) not in ("cpu", "disk", "mps") for place in asked.values())
        return Placement((torch.device("cuda" if on_gpu else "cpu"),), dict(asked))
    name = present[0] if asked is None else str(asked).lower()
    if name == "auto":
        # MPS has no memory of its own to add to the CPU's.
        devices = [*gpus, "cpu"] if gpus else present[:1]
        return Placement(tuple(map(torch.device, devices)), "auto")
    if name not in present:
        raise FairLensError(f"There is no device {asked!r} here. Use {', '.join(present)} or auto.")
    return Placement((torch.device(name),), torch.device(name))


def choose_dtype(name: str | None, placement: Placement) -> torch.dtype:
    """The dtype named, or bfloat16 on CUDA and float32 elsewhere."""
    if name is None or name.lower() == "auto":
        return torch.bfloat16 if placement.devices[0].type == "cuda" else torch.float32
    if name.lower() not in _DTYPES:
        raise FairLensError(f"FairLens has no dtype {name!r}. Use {', '.join(_DTYPES)}.")
    return _DTYPES[name.lower()]


def require_room(name: str, parameters: int, dtype: torch.dtype, placement: Placement) -> None:
    """Refuse a model that cannot fit, before its weights are downloaded."""
    if isinstance(placement.device_map, Mapping):
        return
    needed = parameters * dtype.itemsize * _WORKING_SHARE
    if needed <= (free := sum(map(_free_bytes, placement.devices))):
        return
    remedy = "Choose"
    if dtype.itemsize > 2 and needed / 2 <= free:
        remedy = "Load it in bfloat16, or choose"
    elif placement.devices[0].type == "cuda" and placement.device_map != "auto":
        remedy = "Spread it with --device auto, or choose"
    places = " + ".join(map(str, placement.devices))
    raise FairLensError(
        f"{name} is too large: its {parameters / 1e9:,.1f} billion parameters need about "
        f"{needed / _GIGABYTE:,.1f} GB, and {places} has {free / _GIGABYTE:,.1f} GB free. "
        f"{remedy} a smaller model."
    )


def main_device(network: nn.Module) -> torch.device:
    """Where inputs and sums go. Weights that accelerate has offloaded are on no real device."""
    resident = (weight.device for weight in network.parameters() if not weight.is_meta)
    return next(resident, torch.device("cpu"))


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available
