"""Reading and writing an adapter's folder: its config, its weights and those of its controls."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, TypeAdapter
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fairlens.errors import FairLensError, Message, first_line, occupied, source_part
from fairlens.repairs.mqar.recipe import MqarRecipe, Variant
from fairlens.repairs.mqar.words import Cue
from fairlens.storage.files import MEGABYTE, read_bytes
from fairlens.storage.folders import holds_earlier_result
from fairlens.storage.formats import damaged, json_bytes, read_json

ADAPTER_FORMAT = 2
FILES = CONFIG, WEIGHTS = "mqar.json", "mqar.safetensors"

_KIND = "MQAR adapter"
_MAX_WEIGHT_BYTES = 2_000 * MEGABYTE


# One mapping of names to tensors for each attention layer.
Weights = Sequence[Mapping[str, NDArray[np.float32]]]


@dataclass(frozen=True)
class TrainingRecord:
    """What an adapter was trained for and from. `losses` has each step's mean over the layers."""

    model: str
    revision: str
    recipe: MqarRecipe
    corpus: str
    corpus_digest: str
    corpus_tokens: int
    cue_tokens: int
    words: tuple[Cue, ...]
    losses: Mapping[str, Sequence[float]]

    @property
    def notes(self) -> list[str]:
        """A warning if the corpus was much shorter than the recipe asks for, or nothing."""
        wanted = self.recipe.tokens * (1 - self.recipe.cue_share)
        short = Message(
            source_part(self.corpus, "The bundled text"),
            f" has only {self.corpus_tokens:,} tokens, and {wanted:,.0f} were wanted. "
            "The adapter may mistake ordinary words for cues, which costs perplexity.",
        )
        return [short] * (self.corpus_tokens < wanted / 2)


class _AdapterFile(BaseModel):
    format: int
    variants: Annotated[list[Variant], Field(min_length=1)]
    layers: Annotated[int, Field(ge=1, le=1_000)]
    weights_sha256: str
    training: TrainingRecord
    # Format 1 has no strength.
    strength: Annotated[float, Field(ge=0, le=1)] = 1.0


def adapter_files(
    training: TrainingRecord, variants: Mapping[Variant, Weights], strength: float
) -> dict[str, bytes]:
    """Return the two files of an adapter and its controls, by name."""
    tensors = {
        f"{variant}/{index}/{name}": tensor
        for variant, layers in variants.items()
        for index, layer in enumerate(layers)
        for name, tensor in layer.items()
    }
    weights = save(tensors)
    config = _AdapterFile(
        format=ADAPTER_FORMAT,
        variants=list(variants),
        layers=len(next(iter(variants.values()))),
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        training=training,
        strength=strength,
    )
    return {CONFIG: json_bytes(config), WEIGHTS: weights}


def require_room_for_adapter(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds other files, or an adapter unless `overwrite` is set."""
    if holds_earlier_result(folder, CONFIG, "adapter") and not overwrite:
        raise occupied(folder, "an earlier adapter")


def read_adapter(path: Path) -> tuple[TrainingRecord, Mapping[Variant, Weights], float]:
    """Read an adapter's record, weights and strength, from its folder or either file in it."""
    folder = path.parent if path.name in FILES else path
    if not (folder / CONFIG).is_file():
        raise FairLensError(
            f"{folder} has no {CONFIG}. Name the folder that `fairlens mqar train` wrote."
        )
    config = read_json(folder / CONFIG, TypeAdapter(_AdapterFile), ADAPTER_FORMAT, kind=_KIND)
    data = read_bytes(folder / WEIGHTS, limit=_MAX_WEIGHT_BYTES)
    if hashlib.sha256(data).hexdigest() != config.weights_sha256:
        raise FairLensError(
            f"{WEIGHTS} is incomplete, or is not the one that {CONFIG} describes. Copy the "
            "adapter's folder again."
        )
    try:
        tensors = load(data)
    except (SafetensorError, KeyError, TypeError) as error:
        raise damaged(WEIGHTS, _KIND, first_line(error)) from error
    recipe, layers = config.training.recipe, range(config.layers)
    weights = {v: [_layer(tensors, v, index, recipe) for index in layers] for v in config.variants}
    if sum(len(layer) for each in weights.values() for layer in each) != len(tensors):
        raise damaged(CONFIG, _KIND, f"it does not describe all that is in {WEIGHTS}")
    return config.training, weights, config.strength


def _layer(
    tensors: Mapping[str, NDArray[np.float32]], variant: Variant, index: int, recipe: MqarRecipe
) -> dict[str, NDArray[np.float32]]:
    """Pick out one layer's tensors, and check their shapes and values."""
    prefix = f"{variant}/{index}/"

    def size(name: str) -> int:
        return np.shape(tensors.get(name, ()))[0] if np.ndim(tensors.get(name, 0)) else 0

    width = size(f"{variant}/0/centre")
    shapes: dict[str, tuple[int, ...]] = {"centre": (width,)}
    if variant == "linear-erasure":
        rank = size(f"{prefix}right")
        shapes |= {"left": (width, rank), "right": (rank, width)}
    else:
        anchors = size(f"{prefix}anchors")
        shapes |= {"scale": (width,), "anchors": (anchors, width), "levels": (recipe.levels,)}
        linear = {"router.0": (recipe.hidden, width), "router.2": (1 + anchors, recipe.hidden)}
        for part in "carrier", "decoder":
            linear |= {f"{part}.down": (recipe.rank, width), f"{part}.up": (width, recipe.rank)}
        for name, shape in linear.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for name, expected in shapes.items():
        found = tensors.get(prefix + name)
        if found is None or found.shape != expected or not np.isfinite(found).all():
            raise damaged(CONFIG, _KIND, f"{prefix}{name} in {WEIGHTS} is not as it says")
    return {name: tensors[prefix + name] for name in shapes}
