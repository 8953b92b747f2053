"""`Lora`, the part of an edit that adds a low-rank update to some linear modules."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fairlens.edits.identity import ModelInfo
from fairlens.edits.lora_config import CONFIG, LoraConfig, read_config
from fairlens.edits.lora_files import (
    ORIGIN,
    PICKLED,
    WEIGHTS,
    Factors,
    as_commit,
    config_for,
    config_mismatch,
    lora_files,
    origin_bytes,
    read_factors,
    read_origin,
    read_verdict_files,
)
from fairlens.edits.origin import Origin
from fairlens.edits.part import Part, PartWording
from fairlens.edits.points import Addition, Change, Point, Shape
from fairlens.errors import FairLensError
from fairlens.storage.files import PathName
from fairlens.storage.tokenizer_files import TOKENIZER_FILES, has_tokenizer_files

if TYPE_CHECKING:
    from torch import Tensor

# Each shuffled control costs a whole pass, since a LoRA seldom leaves a lower layer alone.
SHUFFLES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Lora(Part):
    """A LoRA in peft's format, which goes wherever an `Edit` does.

    That is how a fine-tune is compared with its base. It is immutable, and two are equal if they
    have the same weights, base model and recorded training pairs.
    """

    _config: LoraConfig
    _factors: Mapping[tuple[int, str], Factors]
    _origin: Origin | None = None
    tokenizer_folder: Path | None = None
    # The files in which a repair recorded its verdict, by name.
    _records: Mapping[str, bytes] = field(default_factory=dict)
    # Caches: the model shapes that it is known to fit, and its factors on each device.
    _checked_shapes: set[Shape] = field(default_factory=set, init=False)
    _on_devices: dict[object, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False)

    kind = "lora"
    file_names = (CONFIG, WEIGHTS, ORIGIN)
    wording = PartWording(
        "the direction of the update",
        "the same update in a random direction",
        "an update in a random direction",
        "A low-rank update to some projections of each layer. Its controls are updates of the same "
        "size, with their output features shuffled.",
    )

    @classmethod
    def load(cls, source: PathName, *, revision: str | None = None) -> Lora:
        """Read a LoRA that peft or FairLens saved.

        Args:
            source: A folder or a hub id.
            revision: A branch, tag or commit on the hub.

        Returns:
            The LoRA.

        Raises:
            FairLensError: If there is no LoRA there, its files are damaged, or it is a variant that
                FairLens does not support, such as DoRA.
        """
        if not (folder := Path(source).expanduser()).is_dir():
            if not is_hub_id(folder):
                raise FairLensError(f"{source} is not a folder. Name the one that holds {CONFIG}.")
            folder = fetch_lora(folder.as_posix(), revision)
        return cls.read(folder / CONFIG)

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise FairLensError(f"{path.parent} has no {CONFIG}, so it is not a LoRA.")
        config = read_config(path.parent)
        lora = cls(config, read_factors(path.parent, config))
        recorded = read_origin(path.parent, lora.digest)
        # Someone who names another base in the configuration vouches for its weights.
        if recorded and recorded.model != lora.origin.model:
            recorded = replace(recorded, model=lora.origin.model, revision=lora.origin.revision)
        own = path.parent.absolute() if has_tokenizer_files(path.parent) else None
        records = read_verdict_files(path.parent) if recorded else {}
        return replace(lora, _origin=recorded, tokenizer_folder=own, _records=records)

    @classmethod
    def of(cls, factors: Sequence[Factors], origin: Origin) -> Self:
        """Make a LoRA from factors that FairLens fitted."""
        return cls(config_for(factors, origin), {each.place: each for each in factors}, origin)

    @property
    def factors(self) -> list[Factors]:
        return list(self._factors.values())

    @property
    def description(self) -> str:
        ranks = sorted({len(each.down) for each in self._factors.values()})
        return f"LoRA of rank {'up to ' * (len(ranks) > 1)}{ranks[-1]}"

    @cached_property
    def digest(self) -> str:
        content = hashlib.sha256()
        for place, each in sorted(self._factors.items()):
            content.update(repr((place, each.scale, each.down.shape)).encode())
            content.update(each.down.tobytes() + each.up.tobytes())
        return content.hexdigest()

    @cached_property
    def origin(self) -> Origin:
        """The recorded origin of a LoRA that FairLens fitted. Any other's has only its base."""
        base, commit = self._config.base_model_name_or_path, as_commit(self._config.revision)
        return self._origin or Origin(base or None, commit, self.description)

    def hooks(self) -> dict[Point, Change]:
        return {Point("projection", *place): _Update(self, place) for place in self._factors}

    folds = hooks

    def files(self) -> dict[str, bytes]:
        own = {ORIGIN: origin_bytes(self._origin, self.digest)} if self._origin else {}
        return lora_files(self._config, self.factors) | own

    def companion_files(self) -> dict[str, bytes]:
        if not (folder := self.tokenizer_folder):
            return dict(self._records)
        if not has_tokenizer_files(folder):
            raise FairLensError(
                f"The LoRA's tokenizer or chat template is no longer in {folder}. Put it back, or "
                "load the LoRA again."
            )
        paths = (path for name in TOKENIZER_FILES for path in folder.glob(name) if path.is_file())
        own = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        return {**self._records, **own}

    def baselines(self, model: ModelInfo, seed: int) -> dict[str, Part]:
        """Make updates of the same size whose output features are shuffled."""

        def shuffled(draw: int) -> Lora:
            rng = np.random.default_rng([seed % 2**32, draw])
            # A saved LoRA lists its modules in another order, and must get the same controls.
            factors = sorted(self._factors.items(), key=lambda each: f"{each[1].module}.")
            mixed = {at: each._replace(up=rng.permutation(each.up)) for at, each in factors}
            return replace(self, _factors=mixed)

        return {f"shuffled LoRA, draw {draw}": shuffled(draw) for draw in range(1, SHUFFLES + 1)}

    def at_strength(self, strength: float) -> Self:
        weaker = {at: each._replace(up=each.up * strength) for at, each in self._factors.items()}
        recorded = self._origin and self._origin.altered(strength)
        # A repair's verdict holds only for the strength at which it was judged.
        return replace(self, _factors=weaker, _origin=recorded, _records={})

    def for_any_model(self) -> Self:
        """Return the same LoRA without a base, so that no model is refused by its name."""
        return replace(self, _origin=replace(self.origin, model=None, revision=None))

    def require_applicable(self, model: ModelInfo) -> None:
        try:
            super().require_applicable(model)
        except FairLensError as error:
            raise FairLensError(
                f"The LoRA was made for {self.origin.model}, but the model is {model.name}. Load "
                f"the former or, if they are the same weights, put the latter in its {CONFIG} as "
                "base_model_name_or_path."
            ) from error

    def require_shape(self, shape: Shape) -> None:
        if shape in self._checked_shapes:
            return
        for place in sorted(shape.projections - self._factors.keys()):
            if self._config.targets(module := self.factors[0].module_at(*place), place[0]):
                raise config_mismatch(f"its target_modules take in {module}, which they lack")
        self._checked_shapes.add(shape)

    def __repr__(self) -> str:
        return f"Lora({self.origin.model!r}, {self.digest[:12]})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it without its caches, whose tensors belong to a device."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self) if each.init)


@dataclass(frozen=True)
class _Update(Addition):
    """Adds a LoRA's update to the module at one `place`: a layer, and a path within it."""

    lora: Lora
    place: tuple[int, str]

    def __call__(self, values: Tensor) -> Tensor:
        down, up = self._factors_on(values.device)
        return values.float() @ down.T @ up.T

    @property
    def sizes(self) -> tuple[int, int]:
        factors = self.lora._factors[self.place]
        return len(factors.up), factors.down.shape[1]

    def matrix(self) -> Tensor:
        down, up = self._factors_on("cpu")
        return up @ down

    def _factors_on(self, device: Any) -> tuple[Tensor, Tensor]:
        import torch

        copies, (_, down, up, scale) = self.lora._on_devices, self.lora._factors[self.place]
        if (key := (self.place, device)) not in copies:
            # A tensor made in inference mode could never take part in a gradient.
            with torch.inference_mode(False):
                copies[key] = torch.tensor(down).to(device), torch.tensor(scale * up).to(device)
        return copies[key]


def is_hub_id(path: Path) -> bool:
    """Tell whether a path that does not exist is meant as owner/name, and is not just mistyped."""
    plausible = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path.as_posix()) and path.suffix != ".json"
    return bool(plausible) and not path.parent.exists()


def fetch_lora(name: str, revision: str | None) -> Path:
    """Download a LoRA from the hub, and return its folder."""
    from fairlens.storage.hub import commit_of, download

    commit = commit_of(name, revision)
    folder = download(name, commit, [CONFIG, WEIGHTS, ORIGIN, *TOKENIZER_FILES])
    if not (folder / CONFIG).is_file():
        raise FairLensError(f"{name} has no {CONFIG}, so it is not a LoRA.")
    return folder if (folder / WEIGHTS).is_file() else download(name, commit, [PICKLED])
