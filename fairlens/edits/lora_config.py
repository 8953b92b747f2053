"""A LoRA's configuration, as peft reads it. Any setting that FairLens does not know is refused.

peft keeps adding variants that change the arithmetic or the base weights, and one that was taken
for a plain LoRA would give wrong results in silence.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from fairlens.errors import FairLensError
from fairlens.storage.files import MEGABYTE, read_bytes
from fairlens.storage.formats import damaged

CONFIG = "adapter_config.json"
MERGE = "Merge it into its base with peft's merge_and_unload, and give the result as the model."

Value = TypeVar("Value")

# These describe the training or the file, or matter only with a setting that is refused.
_IGNORED_SETTINGS = frozenset(
    {
        *("auto_mapping", "peft_version", "task_type", "inference_mode", "runtime_config"),
        *("lora_dropout", "fan_in_fan_out", "ensure_weight_tying", "merge_weights"),
        *("megatron_core", "qalora_group_size", "eva_config", "loftq_config"),
    }
)
# Other initialisations, such as PiSSA and Astra, subtract the first update from the base weights.
_PLAIN_INITIALISATIONS = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")
# Plain words for the commonest of the settings that are refused.
_FEATURES = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "lora_bias": "biases of its own",
    "modules_to_save": "whole modules that were trained beside it",
    "trainable_token_indices": "trained tokens",
    "target_parameters": "updates to parameters such as experts",
    "layer_replication": "repeated layers",
    "alora_invocation_tokens": "activated LoRA",
}
_OUTSIDE_THE_LAYERS = ("lm_head", "embed_tokens", "embed_in", "embed_out", "wte")


def _valid_pattern(text: str) -> str:
    try:
        re.compile(f"({text})")
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from error
    return text


_Pattern = Annotated[str, AfterValidator(_valid_pattern)]


class LoraConfig(BaseModel):
    """The settings of `adapter_config.json` that FairLens follows. Modules have peft's names."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    peft_type: str
    base_model_name_or_path: str | None = None
    revision: str | None = None
    lora_alpha: float = 8
    alpha_pattern: dict[_Pattern, float] | None = None
    use_rslora: bool = False
    r: int = 8
    rank_pattern: dict[_Pattern, int] | None = None
    target_modules: _Pattern | list[str] | None = None
    exclude_modules: _Pattern | list[str] | None = None
    layers_to_transform: int | list[int] | None = None
    layers_pattern: str | list[str] | None = None
    bias: str = "none"
    init_lora_weights: bool | str = True

    def alpha_of(self, module: str) -> float:
        return _by_pattern(self.alpha_pattern, module, self.lora_alpha)

    def rank_of(self, module: str) -> int:
        return _by_pattern(self.rank_pattern, module, self.r)

    def targets(self, module: str, layer: int) -> bool | None:
        """Tell whether peft would update a module. None means that its defaults decide."""
        if self.exclude_modules and _matches(self.exclude_modules, module):
            return False
        if (targets := self.target_modules) is None:
            return None
        chosen = self.layers_to_transform
        layers = [chosen] if isinstance(chosen, int) else chosen or [layer]
        if targets == "all-linear":
            return layer in layers
        whole = isinstance(targets, str) or module in targets
        return _matches(targets, module) and (whole or layer in layers)


def read_config(folder: Path) -> LoraConfig:
    """Read the configuration in a LoRA's folder, and refuse any setting that is not supported."""
    try:
        config = LoraConfig.model_validate_json(read_bytes(folder / CONFIG, limit=10 * MEGABYTE))
    except ValidationError as error:
        raise damaged(CONFIG, "PEFT configuration", error) from error
    name = f"The adapter in {folder.name or folder}"
    if config.peft_type.upper() != "LORA":
        raise FairLensError(f"{name} is {config.peft_type}, and FairLens takes only LoRA. {MERGE}")
    if used := next(_unsupported(config), None):
        raise FairLensError(f"{name} uses {used}, which FairLens does not support. {MERGE}")
    return config


def _unsupported(config: LoraConfig) -> Iterator[str]:
    """Yield a phrase for each setting that FairLens cannot follow."""
    if (start := str(config.init_lora_weights).lower()) not in _PLAIN_INITIALISATIONS:
        yield f"a start that may change the base weights (init_lora_weights={start[:40]})"
    for key, value in (config.model_extra or {}).items():
        if (value or value == {}) and key not in _IGNORED_SETTINGS:
            yield f"{_FEATURES[key]} ({key})" if key in _FEATURES else f"the setting {key[:60]}"
    if isinstance(targets := config.target_modules, list):
        yield from (f"an update to {each}" for each in _OUTSIDE_THE_LAYERS if each in targets)
    if config.bias != "none":
        yield "trained biases (bias)"


def _by_pattern(values: Mapping[str, Value] | None, module: str, default: Value) -> Value:
    """Look a module up in a `rank_pattern` or an `alpha_pattern`, as peft does."""
    own = (each for key, each in (values or {}).items() if re.match(rf"(.*\.)?({key})$", module))
    return next(own, default)


def _matches(modules: str | list[str], module: str) -> bool:
    """Tell whether a regular expression or a list of suffixes matches a module's name."""
    if isinstance(modules, str):
        return bool(re.fullmatch(modules, module))
    return any(f".{module}".endswith(f".{each}") for each in modules)
