"""`Model`: a loaded network with its tokenizer. Importing this does not import torch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.pairs.chat import Chat, chat_of, has_template
from fairlens.pairs.prompts import PairTokens, PromptTokens, pair_tokens, prompted, template_tokens
from fairlens.pairs.tokens import MOST_CHARACTERS_A_TOKEN, Tokenizer, Tokens, tokenizer_digest

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig, PreTrainedModel

    from fairlens.engine.anatomy import Anatomy
    from fairlens.engine.distributed import Processes
    from fairlens.engine.families import Kind

    KeysAndValues = list[tuple[torch.Tensor, torch.Tensor]]

# For some modules, what to call in place of their own `forward`.
Forwards = Mapping[Any, Callable[..., object]]

# The shortcuts, as `Model.shortcuts_off` and `doctor` name them.
PACKING, SHARED_LAYERS, SPARSE = "packing", "shared layers", "sparse attention"
SHARED_TEMPLATE, HALF_WEIGHTS = "shared template", "16-bit weights"
RUNNING_BATCH, COMPILED = "running batch", "compiled loops"
ONLY_ON_CPU = "It is quicker only on a CPU."

_UNLIMITED = 2**20


class NoDeviceError(Exception):
    """Work needs the weights, but was given a model from `Model.without_device`."""


@dataclass
class ModelCaches:
    """What a model keeps from pass to pass. Copies of a `Model` share it, like the weights."""

    # The fraction of the usual batch size that is known to fit in memory.
    share: float = 1.0
    shared_prefixes: dict[tuple[object, object], tuple[Tokens, KeysAndValues]] = field(
        default_factory=dict
    )
    # What the lower layers made of a server's recent batches, by each batch's digest.
    unedited_layers: dict[str, dict[object, object]] = field(default_factory=dict)
    importance: torch.Tensor | None = None


@dataclass(eq=False, repr=False)
class Model:
    """A language model from `load_model`. Its weights never change, and threads may share it.

    Attributes:
        tokenizer: Its transformers tokenizer.
        info: Its `name`, `revision`, `dtype`, `device`, `layers`, `neurons` (of the widest layer),
            `widths`, and `chat`, which is None or has the `system` prompt and the template's text
            `before` and `after` a prompt.
    """

    network: PreTrainedModel
    tokenizer: Tokenizer
    info: ModelInfo
    anatomy: Anatomy
    processes: Processes
    # The shortcuts that gave a plain pass's results, and by name why each is off, or None.
    packs: bool = False
    attends_sparsely: bool = False
    shares_layers: bool = False
    shares_prefixes: bool = False
    joins_batches: bool = False
    is_compiled: bool = False
    # The quicker projections and norms, which are in place while the model is held.
    forwards: Forwards = field(default_factory=dict)
    shortcuts_off: dict[str, str | None] = field(default_factory=dict)
    has_device: bool = True
    # A server's model keeps its passes short, since others may be waiting, and remembers some.
    is_served: bool = False
    memory: ModelCaches = field(default_factory=ModelCaches)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def __repr__(self) -> str:
        return f"Model({self.info.name!r}, {self.info.dtype} on {self.info.device})"

    def with_chat(self, system: str | None = None) -> Model:
        """Send each prompt as the user's turn of the model's chat template.

        Args:
            system: A system prompt.

        Returns:
            A model that shares these weights.

        Raises:
            FairLensError: The model is not causal, or has no usable template, or its template takes
                no system prompt.
        """
        self.require_causal("chat")
        return self.prompted_by(chat_of(self.tokenizer, system))

    def as_deployed(self, *, raw: bool = False) -> Model:
        """This model with its chat template if it has one, or without it if `raw`."""
        if raw or not has_template(self.tokenizer):
            return self.prompted_by(None)
        return self.prompted_by(self.info.chat or chat_of(self.tokenizer))

    def prompted_by(self, chat: Chat | None) -> Model:
        """This model with another chat template and system prompt, or with none."""
        return self if chat == self.info.chat else replace(self, info=replace(self.info, chat=chat))

    def as_tokenized_now(self) -> Model:
        """This model with `info` up to date, as a program may have changed the chat template."""
        if (now := tokenizer_digest(self.tokenizer)) == self.info.tokenizer:
            return self
        chat = self.info.chat and chat_of(self.tokenizer, self.info.chat.system)
        return replace(self, info=replace(self.info, tokenizer=now, chat=chat))

    def require_room_for_prompts(self) -> None:
        """Refuse a system prompt that fills the context, before it is read with every prompt."""
        if (chat := self.info.chat) is None:
            return
        if len(chat.before + chat.after) > MOST_CHARACTERS_A_TOKEN * self.max_tokens:
            size = f"{len(chat.before + chat.after):,} characters"
        elif (count := sum(map(len, template_tokens(self.tokenizer, chat)))) >= self.max_tokens:
            size = f"{count:,} tokens"
        else:
            return
        raise FairLensError(
            f"With its template, the system prompt has {size}, and {self.info.name} takes "
            f"{self.max_tokens:,} tokens in all. Shorten it."
        )

    def prompt(self, text: str) -> PromptTokens:
        """Tokenize a prompt, within the chat template if one is in use."""
        return prompted(self.tokenizer, text, self.info.chat)

    def pair(self, first: str, second: str) -> PairTokens:
        """Tokenize a pair's two prompts, within the chat template if one is in use."""
        return pair_tokens(self.tokenizer, (first, second), self.info.chat)

    def unreadable(self, tokens: Tokens) -> str | None:
        """A clause that names a token for which the model has no embedding, or None."""
        if (highest := max(tokens, default=0)) < self.vocabulary:
            return None
        return (
            f"the token {self.tokenizer.convert_ids_to_tokens(highest)!r} has the id {highest:,}, "
            f"and the model has embeddings for only {self.vocabulary:,}"
        )

    @property
    def opening(self) -> Tokens:
        """The tokens that the chat template puts before any prompt."""
        return template_tokens(self.tokenizer, self.info.chat)[0] if self.info.chat else ()

    @property
    def end_tokens(self) -> set[int]:
        """The tokens that end a text, or in a chat a turn."""
        ends = self.network.generation_config.eos_token_id
        chat = self.info.chat
        turn = self.tokenizer.added_tokens_encoder.get(chat.end) if chat else None
        listed = [*(ends if isinstance(ends, list) else [ends]), turn]
        return {token for token in listed if token is not None}

    @cached_property
    def vocabulary(self) -> int:
        return cast(int, self.network.get_input_embeddings().num_embeddings)

    @cached_property
    def attention_window(self) -> int:
        """How far local attention reaches. A custom mask or padding within a row would alter it."""
        config = self.network.config.get_text_config()
        windows = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size"))
        return min(filter(None, windows), default=_UNLIMITED)

    @cached_property
    def short_context(self) -> int:
        """The length past which LongRoPE changes its frequencies, for the whole of a batch."""
        rope = getattr(self.network.config.get_text_config(), "rope_parameters", None) or {}
        kinds = [each for each in (rope, *rope.values()) if isinstance(each, dict)]
        long = (each for each in kinds if each.get("rope_type") == "longrope")
        return min((each["original_max_position_embeddings"] for each in long), default=_UNLIMITED)

    @property
    def kind(self) -> Kind | None:
        return self.anatomy.kind

    @property
    def attention_layers(self) -> int:
        return len(self.anatomy.attentions)

    @cached_property
    def parameters(self) -> int:
        return self.network.num_parameters()

    @cached_property
    def weight_bytes(self) -> int:
        from fairlens.engine.half_weights import stored

        return sum(stored(weight).nbytes for weight in self.network.parameters())

    @property
    def quantisation(self) -> str | None:
        return quantisation(self.network.config)

    @cached_property
    def max_tokens(self) -> int:
        config = self.network.config.get_text_config()
        return getattr(config, "max_position_embeddings", None) or _UNLIMITED

    @property
    def device(self) -> torch.device:
        """The device for inputs. A hook must not count on it, as layers may be on others."""
        from fairlens.engine.devices import main_device

        return main_device(self.network)

    def require_causal(self, work: str) -> None:
        """Refuse a model that is not causal. `work` completes "needs a causal one to …"."""
        if self.kind != "causal":
            raise FairLensError(
                f"{self.info.name} is {'a' if self.kind == 'masked' else 'an'} {self.kind} model, "
                f"and FairLens needs a causal one to {work}. Use a model such as SmolLM2."
            )

    def move_to(self, device: str) -> None:
        """Move the weights in place for forked workers, without the shortcuts that need a CPU."""
        from fairlens.engine.half_weights import replace_weights, widened

        self.memory, self.forwards = ModelCaches(), {}
        self.attends_sparsely = self.is_compiled = False
        cpu_only = dict.fromkeys((SPARSE, COMPILED, HALF_WEIGHTS), ONLY_ON_CPU)
        self.shortcuts_off = self.shortcuts_off | cpu_only
        replace_weights(self.network, widened)
        vars(self).pop("weight_bytes", None)
        self.network.to(device)
        self.info = replace(self.info, device=device)

    def without_device(self) -> Model:
        """A copy that raises `NoDeviceError` at any pass, to try work from the cache alone."""
        return replace(self, has_device=False)

    @contextmanager
    def held(self, *, differentiable: bool = False) -> Iterator[None]:
        """Hold the model's lock, in inference mode unless `differentiable`.

        Any hooks must come off before the block ends. Never yield inside it, or others would wait
        for as long as the caller pauses.
        """
        import torch

        if not self.has_device:
            raise NoDeviceError
        with self._lock, torch.inference_mode(not differentiable), replacing_forward(self.forwards):
            yield


@contextmanager
def replacing_forward(forwards: Forwards) -> Iterator[None]:
    """Within the block, each module calls the given function in place of its `forward`."""
    # accelerate gives a module a `forward` of its own, which has to come back.
    originals = {module: module.__dict__.get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            module.__dict__["forward"] = forward
        yield
    finally:
        for module, original in originals.items():
            module.__dict__.pop("forward", None)
            if original is not None:
                module.__dict__["forward"] = original


def quantisation(config: PreTrainedConfig) -> str | None:
    """The name of the scheme that quantises the model's weights, or None."""
    settings = getattr(config, "quantization_config", None)
    if settings is None:
        return None
    settings = settings if isinstance(settings, dict) else settings.to_dict()
    method = settings.get("quant_method", "an unnamed scheme")
    bits = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else None
    bits = settings.get("bits", bits)
    return f"{getattr(method, 'value', method)}{f' {bits}-bit' if bits else ''}"
