"""A loaded model. Naming its type needs no torch."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokenizer

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig, PreTrainedModel

    from fairlens.engine.anatomy import Anatomy
    from fairlens.engine.distributed import Processes
    from fairlens.engine.families import Kind


@dataclass(eq=False, repr=False)
class Model:
    """A language model from `load_model`. Its weights never change, and threads may share it.

    `info` and `tokenizer` are public; the rest serves the engine. `packs` and `shares_layers` say
    which shortcuts gave a plain pass's results when it was loaded.
    """

    network: PreTrainedModel
    tokenizer: Tokenizer
    info: ModelInfo
    anatomy: Anatomy
    processes: Processes
    packs: bool = False
    shares_layers: bool = False
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def __repr__(self) -> str:
        return f"Model({self.info.name!r}, {self.info.dtype} on {self.info.device})"

    @property
    def kind(self) -> Kind | None:
        return self.anatomy.kind

    @property
    def attention_layers(self) -> int:
        return len(self.anatomy.attentions)

    @property
    def parameters(self) -> int:
        return self.network.num_parameters()

    @property
    def quantisation(self) -> str | None:
        return quantisation(self.network.config)

    @cached_property
    def max_tokens(self) -> int:
        config = self.network.config.get_text_config()
        return getattr(config, "max_position_embeddings", None) or 2**20

    @property
    def device(self) -> torch.device:
        """Where inputs go. A hook must not count on it, since layers may be on other devices."""
        from fairlens.engine.devices import main_device

        return main_device(self.network)

    def require_causal(self, work: str) -> None:
        if self.kind != "causal":
            raise FairLensError(
                f"{self.info.name} is {'a' if self.kind == 'masked' else 'an'} {self.kind} model, "
                f"and FairLens needs a causal one to {work}. Use a model such as SmolLM2."
            )

    def move_to(self, device: str) -> None:
        self.network.to(device)
        self.info = replace(self.info, device=device)

    @contextmanager
    def held(self, *, differentiable: bool = False) -> Iterator[None]:
        """Have the model to oneself. Any hooks must come off before the block ends.

        Never yield inside it, or others would wait for as long as the caller pauses.
        """
        import torch

        with self._lock, torch.inference_mode(not differentiable):
            yield


def quantisation(config: PreTrainedConfig) -> str | None:
    """The name of the scheme that packs the model's weights, if one does."""
    settings = getattr(config, "quantization_config", None)
    if settings is None:
        return None
    settings = settings if isinstance(settings, dict) else settings.to_dict()
    method = settings.get("quant_method", "an unnamed scheme")
    bits = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else None
    bits = settings.get("bits", bits)
    return f"{getattr(method, 'value', method)}{f' {bits}-bit' if bits else ''}"
