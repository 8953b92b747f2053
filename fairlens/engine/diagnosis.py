"""`doctor`: what FairLens can do with a model, told without fetching its weights."""

from collections.abc import Callable
from dataclasses import dataclass

from fairlens.edits.identity import DEFAULT_MODEL, ModelInfo, size_of
from fairlens.engine import devices
from fairlens.engine.anatomy import Anatomy
from fairlens.engine.checkpoints import find_checkpoint
from fairlens.engine.loading import half_dtype, load_model, load_skeleton, tokenizer_of
from fairlens.engine.model import quantisation
from fairlens.engine.shortcuts import foreseen_obstacles
from fairlens.errors import FairLensError
from fairlens.pairs.chat import chat_of
from fairlens.storage.files import PathName

# The sums of a batch, and those of the resamples, in float32.
_SCORING_BYTES_A_NEURON = 300 * 4
_QUICK_TO_LOAD_BYTES = 2e9


@dataclass(frozen=True)
class Diagnosis:
    """What FairLens can do with a model on this machine, as `doctor` finds it.

    Attributes:
        model, base: The model's name, and that of a LoRA's base or None.
        architecture, size, parameters: Its type, its layers and neurons in words, and its number of
            parameters.
        device, device_reason, dtype, dtype_reason: Where and in what precision it would run, and
            why.
        weight_bytes, scoring_bytes, free_bytes: The memory that it needs to run, that scoring adds,
            and that is free.
        obstacles: For each thing to do, what prevents it, or None.
        shortcuts: For each of the engine's ways to save time, why it is off, or None.
        checked: Whether the shortcuts were checked on the weights. If not, more may turn out to be
            off.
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
    """Say what `load_model` would do with a model, and what would then work.

    Args:
        name: A hub id or a folder, of a model or a LoRA.
        revision, device, dtype: As for `load_model`.
        system: A system prompt to try in the model's chat template.
        load: Whether to fetch and load the weights, to check the shortcuts on them. By default none
            are fetched, and only a small model that is on this machine is loaded.

    Returns:
        The diagnosis. What would stop the model from loading is among its obstacles.

    Raises:
        FairLensError: The model cannot be found or is no language model that FairLens knows, or the
            device or dtype does not exist.
    """
    placement = devices.choose_placement(device)
    checkpoint = find_checkpoint(str(name), revision)
    skeleton, tokenizer = load_skeleton(checkpoint, need_glu=False), tokenizer_of(checkpoint)
    anatomy, parameters = Anatomy(skeleton, checkpoint.name), skeleton.num_parameters()
    precision, reason = devices.choose_dtype(dtype, placement, parameters)
    info = ModelInfo(checkpoint.name, "", "", "", *anatomy.size(need_glu=False))

    no_neurons, scheme = _obstacle(lambda: anatomy.mlps), quantisation(skeleton.config)
    quantised = scheme and f"It is quantised ({scheme}). Use the unquantised model."
    kind = anatomy.kind
    not_causal = None if kind == "causal" else f"It is not a causal model, but {kind}."
    # A quantised model's size in memory is not known beforehand.
    halves = half_dtype(checkpoint, skeleton, precision, placement)
    needs = checkpoint.name, parameters, halves or precision, placement
    no_room = None if scheme else _obstacle(devices.require_room, *needs)
    unmergeable = f"{quantised} Or give the LoRA as the edit of its base."
    unreadable = None if checkpoint.commit else _obstacle(checkpoint.lora)
    obstacles = {
        "load it": unreadable or (unmergeable if scheme and checkpoint.base else no_room),
        "generate text and judge edits": not_causal,
        "score, zero and steer neurons": not_causal or no_neurons,
        "rank by importance, and export": not_causal or no_neurons or quantised,
        "train an MQAR adapter": _obstacle(lambda: anatomy.attentions),
        "use its chat template": _obstacle(chat_of, tokenizer),
    }
    if obstacles["use its chat template"] is None:
        obstacles["give it a system prompt"] = _obstacle(chat_of, tokenizer, system or "Hi")
    if info.has_experts:
        obstacles["compare a pair's experts"] = None
    needed, free = devices.needed_bytes(parameters, halves or precision), placement.free_bytes
    dtype = str(precision).removeprefix("torch.")
    shortcuts = foreseen_obstacles(kind, placement.devices[0].type, dtype, tokenizer, bool(halves))
    if load is None:
        load = needed <= _QUICK_TO_LOAD_BYTES and checkpoint.has_weights and not scheme
    model = None
    if load and obstacles["load it"] is None:
        try:
            model = load_model(name, revision=revision, device=device, dtype=dtype, need_glu=False)
            shortcuts = model.shortcuts_off
        except FairLensError as error:
            obstacles["load it"] = str(error)
    return Diagnosis(
        model=checkpoint.name,
        base=checkpoint.base.name if checkpoint.base else None,
        architecture=skeleton.config.model_type,
        size=size_of(info) if info.neurons else f"{info.layers} attention layers",
        parameters=parameters,
        device=" + ".join(map(str, placement.devices)),
        device_reason=placement.reason,
        dtype=dtype,
        dtype_reason=reason,
        weight_bytes=needed,
        scoring_bytes=info.layers * info.neurons * _SCORING_BYTES_A_NEURON,
        free_bytes=free,
        obstacles=obstacles,
        shortcuts=shortcuts,
        checked=model is not None,
    )


def _obstacle(attempt: Callable[..., object], *arguments: object) -> str | None:
    """The message of the `FairLensError` that a call raises, or None if it raises none."""
    try:
        attempt(*arguments)
    except FairLensError as error:
        return str(error)
    return None
