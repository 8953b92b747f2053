"""A low-rank update, as the part of an edit that peft saves as a LoRA."""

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
from fairlens.edits.lora_config import CONFIG, Config, read_config
from fairlens.edits.lora_files import (
    ORIGIN,
    PICKLED,
    WEIGHTS,
    Factors,
    config_for,
    disagreement,
    is_commit,
    lora_files,
    origin_bytes,
    read_factors,
    read_origin,
    read_verdict_files,
)
from fairlens.edits.origin import Origin
from fairlens.edits.part import Part, Wording
from fairlens.edits.points import Addition, Change, Point, Shape
from fairlens.errors import FairLensError
from fairlens.storage.files import PathName
from fairlens.storage.tokenizer_files import TOKENIZER_FILES, has_tokenizer_files

if TYPE_CHECKING:
    from torch import Tensor

# Each costs a whole pass, since a LoRA seldom leaves a lower layer alone.
SHUFFLES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Lora(Part):
    """It goes wherever an `Edit` does, so that a fine-tune is compared with its base."""

    _config: Config
    _factors: Mapping[tuple[int, str], Factors]
    _known: Origin | None = None
    _tokenizer_folder: Path | None = None
    # The files in which a repair recorded its verdict, by name.
    _records: Mapping[str, bytes] = field(default_factory=dict)
    _fitting: set[Shape] = field(default_factory=set, init=False)
    _on_devices: dict[object, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False)

    kind = "lora"
    file_names = (CONFIG, WEIGHTS, ORIGIN)
    wording = Wording(
        "the direction of the update",
        "the same update in a random direction",
        "an update in a random direction",
        "A low-rank update to some projections of each layer. Its controls are updates of the same "
        "size, with their output features shuffled.",
    )

    @classmethod
    def load(cls, source: PathName, *, revision: str | None = None) -> Lora:
        """From a PEFT folder or a hub id."""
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
        known = read_origin(path.parent, lora.digest)
        # Someone who names another base in the configuration vouches for its weights.
        if known and known.model != lora.origin.model:
            known = replace(known, model=lora.origin.model, revision=lora.origin.revision)
        own = path.parent.absolute() if has_tokenizer_files(path.parent) else None
        records = read_verdict_files(path.parent) if known else {}
        return replace(lora, _known=known, _tokenizer_folder=own, _records=records)

    @classmethod
    def of(cls, factors: Sequence[Factors], origin: Origin) -> Self:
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
        """Unless FairLens fitted it, nothing says what it was trained on."""
        if self._known:
            return self._known
        commit = self._config.revision if is_commit(self._config.revision or "") else None
        return Origin(self._config.base_model_name_or_path or None, commit, self.description)

    @property
    def tokenizer_folder(self) -> Path | None:
        return self._tokenizer_folder

    def hooks(self) -> dict[Point, Change]:
        return {Point("projection", *place): _Update(self, place) for place in self._factors}

    folds = hooks

    def files(self) -> dict[str, bytes]:
        own = {ORIGIN: origin_bytes(self._known, self.digest)} if self._known else {}
        return lora_files(self._config, self.factors) | own

    def companion_files(self) -> dict[str, bytes]:
        if not (folder := self._tokenizer_folder):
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
        def shuffled(draw: int) -> Lora:
            chance = np.random.default_rng([seed % 2**32, draw])
            # A saved LoRA lists its modules in another order, and must get the same controls.
            factors = sorted(self._factors.items(), key=lambda each: f"{each[1].module}.")
            mixed = {at: each._replace(up=chance.permutation(each.up)) for at, each in factors}
            return replace(self, _factors=mixed)

        return {f"shuffled LoRA, draw {draw}": shuffled(draw) for draw in range(1, SHUFFLES + 1)}

    def at_strength(self, strength: float) -> Self:
        weaker = {at: each._replace(up=each.up * strength) for at, each in self._factors.items()}
        known = self._known and self._known.altered(strength)
        # A repair's verdict holds only for the strength at which it was judged.
        return replace(self, _factors=weaker, _known=known, _records={})

    def for_any_model(self) -> Self:
        return replace(self, _known=replace(self.origin, model=None, revision=None))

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
        if shape in self._fitting:
            return
        for place in sorted(shape.projections - self._factors.keys()):
            if self._config.targets(module := self.factors[0].module_at(*place), place[0]):
                raise disagreement(f"its target_modules take in {module}, which they lack")
        self._fitting.add(shape)

    def __repr__(self) -> str:
        return f"Lora({self.origin.model!r}, {self.digest[:12]})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the copies, which belong to a device."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self) if each.init)


@dataclass(frozen=True)
class _Update(Addition):
    lora: Lora
    place: tuple[int, str]

    def __call__(self, values: Tensor) -> Tensor:
        down, up = self._on(values.device)
        return values.float() @ down.T @ up.T

    @property
    def sizes(self) -> tuple[int, int]:
        factors = self.lora._factors[self.place]
        return len(factors.up), factors.down.shape[1]

    def matrix(self) -> Tensor:
        down, up = self._on("cpu")
        return up @ down

    def _on(self, device: Any) -> tuple[Tensor, Tensor]:
        import torch

        copies, (_, down, up, scale) = self.lora._on_devices, self.lora._factors[self.place]
        if (key := (self.place, device)) not in copies:
            # A tensor made in inference mode could never take part in a gradient.
            with torch.inference_mode(False):
                copies[key] = torch.tensor(down).to(device), torch.tensor(scale * up).to(device)
        return copies[key]


def is_hub_id(path: Path) -> bool:
    """Whether a path that leads nowhere reads as owner/name, and not as a slip."""
    plausible = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path.as_posix()) and path.suffix != ".json"
    return bool(plausible) and not path.parent.exists()


def fetch_lora(name: str, revision: str | None) -> Path:
    from fairlens.storage.hub import commit_of, download

    commit = commit_of(name, revision)
    folder = download(name, commit, [CONFIG, WEIGHTS, ORIGIN, *TOKENIZER_FILES])
    if not (folder / CONFIG).is_file():
        raise FairLensError(f"{name} has no {CONFIG}, so it is not a LoRA.")
    return folder if (folder / WEIGHTS).is_file() else download(name, commit, [PICKLED])
