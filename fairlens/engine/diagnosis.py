"""What FairLens can do with a model, told without fetching its weights."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from fairlens.edits.identity import DEFAULT_MODEL, ModelInfo, size_of
from fairlens.engine import devices
from fairlens.engine.anatomy import Anatomy
from fairlens.engine.checkpoints import find_checkpoint
from fairlens.engine.half_weights import copy_some, memory_obstacle
from fairlens.engine.loading import config_of, load_model, load_skeleton, tokenizer_of
from fairlens.engine.model import HALF_WEIGHTS, quantisation
from fairlens.engine.shortcuts import foreseen_obstacles
from fairlens.errors import FairLensError
from fairlens.pairs.chat import chat_of
from fairlens.storage.files import PathName

# The sums of a batch, and those of the resamples, in float32.
_SCORING_BYTES_A_NEURON = 300 * 4
_QUICK_TO_LOAD_BYTES = 2e9
_STORED_IN_FLOAT32 = "The weights are stored in float32, so the copies would round them."


@dataclass(frozen=True)
class Diagnosis:
    """The result of `doctor`. `obstacles` has what stands in the way of each thing, or None.

    `shortcuts` has the same for each of the engine's ways to save time. Unless they were
    `checked` on the weights, one that has None may still turn out not to suit the model.
    """

    model: str
    base: str | None
    architecture: str
    size: str
    parameters: int
    device: str
    device_reason: str
    dtype: str
    dtype_reason: str
    weight_bytes: int
    scoring_bytes: int
    free_bytes: int
    obstacles: dict[str, str | None]
    shortcuts: dict[str, str | None]
    checked: bool


def doctor(
    name: PathName = DEFAULT_MODEL,
    *,
    revision: str | None = None,
    device: str | devices.DeviceMap | None = None,
    dtype: str | None = None,
    system: str | None = None,
    load: bool | None = None,
) -> Diagnosis:
    """What `load_model` would do with these arguments, and what would work.

    With `load` it fetches and loads the weights, to check the shortcuts on them. By default it does
    that only for a small model whose weights are on this machine already.
    """
    place = devices.choose_placement(device)
    checkpoint = find_checkpoint(str(name), revision)
    skeleton, tokenizer = load_skeleton(checkpoint, need_glu=False), tokenizer_of(checkpoint)
    anatomy, parameters = Anatomy(skeleton, checkpoint.name), skeleton.num_parameters()
    precision, reason = devices.choose_dtype(dtype, place, parameters)
    info = ModelInfo(checkpoint.name, "", "", "", *anatomy.size(need_glu=False))

    neurons, scheme = _obstacle(lambda: anatomy.mlps), quantisation(skeleton.config)
    packed = scheme and f"It is quantised ({scheme}). Use the unquantised model."
    causal = None if anatomy.kind == "causal" else f"It is not a causal model, but {anatomy.kind}."
    room = _obstacle(lambda: devices.require_room(checkpoint.name, parameters, precision, place))
    merging = packed and checkpoint.base and f"{packed} Or give the LoRA as the edit of its base."
    unreadable = None if checkpoint.commit else _obstacle(checkpoint.lora)
    obstacles = {
        "load it": unreadable or ((merging or None) if scheme else room),
        "generate text and judge edits": causal,
        "score, zero and steer neurons": causal or neurons,
        "rank by importance, and export": causal or neurons or packed,
        "train an MQAR adapter": _obstacle(lambda: anatomy.attentions),
        "use its chat template": _obstacle(lambda: chat_of(tokenizer)),
    }
    if obstacles["use its chat template"] is None:
        obstacles["give it a system prompt"] = _obstacle(lambda: chat_of(tokenizer, system or "Hi"))
    if info.has_experts:
        obstacles["compare a pair's experts"] = None
    needed, free = devices.needed_bytes(parameters, precision), place.free_bytes
    dtype = str(precision).removeprefix("torch.")
    shortcuts = foreseen_obstacles(anatomy.kind, place.devices[0].type, dtype, tokenizer)
    if load is None:
        load = needed <= _QUICK_TO_LOAD_BYTES and checkpoint.has_weights and not scheme
    model = None
    if load and obstacles["load it"] is None:
        try:
            model = load_model(name, revision=revision, device=device, dtype=dtype, need_glu=False)
            shortcuts = model.shortcuts_off
        except FairLensError as error:
            obstacles["load it"] = str(error)
    if shortcuts[HALF_WEIGHTS] is None:
        shortcuts[HALF_WEIGHTS] = memory_obstacle(4 * parameters, free - needed)
    if shortcuts[HALF_WEIGHTS] is None and config_of(checkpoint).dtype == torch.float32:
        shortcuts[HALF_WEIGHTS] = (
            "The weights are stored in float32, so the copies would round them."
        )
    # Each projection's copy is checked only as it is made, and a failure is added to `shortcuts`.
    while model and copy_some(model):
        pass
    return Diagnosis(
        model=checkpoint.name,
        base=checkpoint.base.name if checkpoint.base else None,
        architecture=skeleton.config.model_type,
        size=size_of(info) if info.neurons else f"{info.layers} attention layers",
        parameters=parameters,
        device=" + ".join(map(str, place.devices)),
        device_reason=place.reason,
        dtype=dtype,
        dtype_reason=reason,
        weight_bytes=needed,
        scoring_bytes=info.layers * info.neurons * _SCORING_BYTES_A_NEURON,
        free_bytes=free,
        obstacles=obstacles,
        shortcuts=shortcuts,
        checked=model is not None,
    )


def _obstacle(attempt: Callable[[], object]) -> str | None:
    try:
        attempt()
    except FairLensError as error:
        return str(error)
    return None
