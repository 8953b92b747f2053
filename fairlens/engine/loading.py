"""Loading a model, with every refusal made as early as it can be."""

import logging
import shutil
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import Any, cast

import torch
from tokenizers.processors import TemplateProcessing
from transformers import (
    AutoConfig,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
)

from fairlens.edits.edit import Edit
from fairlens.edits.identity import DEFAULT_MODEL, ModelInfo
from fairlens.edits.lora import Lora
from fairlens.edits.points import Addition
from fairlens.engine.anatomy import Anatomy, by_output
from fairlens.engine.checkpoints import Checkpoint, find_checkpoint
from fairlens.engine.devices import (
    DeviceMap,
    choose_dtype,
    choose_placement,
    main_device,
    require_room,
)
from fairlens.engine.distributed import Processes
from fairlens.engine.families import SUPPORTED, Kind, auto_class, kind_of
from fairlens.engine.hooks import require_shape
from fairlens.engine.hub_kernels import builtin_implementations, refusing_hub_kernels
from fairlens.engine.memory import is_out_of_memory
from fairlens.engine.model import Model, quantisation
from fairlens.engine.output_head import use_float32_head
from fairlens.engine.shortcuts import check_shortcuts
from fairlens.errors import FairLensError, first_line, missing_package
from fairlens.pairs.chat import chat_of
from fairlens.pairs.tokens import Tokenizer
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.storage.files import PathName

_logger = logging.getLogger(__name__)


def load_model(
    name: PathName = DEFAULT_MODEL,
    *,
    revision: str | None = None,
    device: str | DeviceMap | None = None,
    dtype: str | None = None,
    need_glu: bool = True,
    chat: bool = False,
    system: str | None = None,
    progress: Reporter = ignore_progress,
) -> Model:
    """A language model or a LoRA, by hub id or folder. Code in its repository is never run.

    By default it goes to CUDA, else to MPS or the CPU, in float32 unless that would take over half
    of a CUDA GPU's free memory. The output head computes in float32 whatever the `dtype`. The
    `device` "auto" spreads it over all that are present, and a mapping is accelerate's device map.
    Without `need_glu`, models whose neurons cannot be edited, such as BERT, load too, for MQAR.
    With `chat` or a `system` prompt, each prompt is the user's turn of the model's template.
    """
    place = choose_placement(device)
    choose_dtype(dtype, place)
    progress(Progress("Finding the model"))
    checkpoint = find_checkpoint(str(name), revision)
    skeleton, lora = load_skeleton(checkpoint, need_glu=need_glu), checkpoint.lora()
    precision, _ = choose_dtype(dtype, place, skeleton.num_parameters())
    if not hasattr(skeleton.config, "quantization_config"):
        require_room(checkpoint.name, skeleton.num_parameters(), precision, place)
    if lora:
        require_shape(Anatomy(skeleton, checkpoint.whole.name), [Edit.of(lora)])
    tokenizer = tokenizer_of(checkpoint)
    template = chat_of(tokenizer, system) if chat or system is not None else None

    checkpoint.fetch_weights(progress)
    progress(Progress("Loading the weights"))
    # accelerate makes this folder only if some weights go to disk.
    overflow = Path(gettempdir(), f"fairlens-{uuid.uuid4().hex}")
    with refusing_hub_kernels(checkpoint.name), explained(checkpoint, "weights"):
        loaded: Any = auto_class(skeleton.config).from_pretrained(
            checkpoint.whole.folder,
            dtype=precision,
            device_map=place.device_map,
            offload_folder=overflow,
            trust_remote_code=False,
            use_kernels=False,
            output_loading_info=True,
            **builtin_implementations(skeleton.config),
        )
    network, report = loaded
    # transformers fills in missing weights at random, which would give scores of nothing.
    if missing := sorted(report["missing_keys"]):
        raise FairLensError(
            f"{checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}. Use a "
            "complete checkpoint of a language model."
        )
    if place.device_map == "auto" and any(weight.is_meta for weight in network.parameters()):
        _logger.warning("Part of %s did not fit and is offloaded, which is slow.", checkpoint.name)
    if lora:
        _merge(lora, network, checkpoint)
    progress(Progress("Checking the fast path"))
    weakref.finalize(network, shutil.rmtree, overflow, ignore_errors=True)
    return model_of(network, tokenizer, checkpoint.name, checkpoint.revision()).prompted_by(
        template
    )


def model_of(network: PreTrainedModel, tokenizer: Tokenizer, name: str, revision: str) -> Model:
    use_float32_head(network)
    anatomy = Anatomy(network.eval().requires_grad_(False), name)
    dtype, device = str(network.dtype).removeprefix("torch."), main_device(network).type
    info = ModelInfo(name, revision, dtype, device, *anatomy.size(need_glu=False))
    model = Model(network, tokenizer, info, anatomy, Processes()).as_tokenized_now()
    with refusing_hub_kernels(name), _explaining_out_of_memory(name):
        check_shortcuts(model)
    return model


def load_tokenizer(name: PathName = DEFAULT_MODEL, *, revision: str | None = None) -> Tokenizer:
    """A model's tokenizer, without downloading its weights."""
    return tokenizer_of(find_checkpoint(str(name), revision))


def kind_named(name: str, revision: str | None) -> Kind | None:
    """What kind of model it is, without downloading its weights."""
    return kind_of(load_skeleton(find_checkpoint(name, revision), need_glu=False).config)


def load_skeleton(checkpoint: Checkpoint, *, need_glu: bool = True) -> PreTrainedModel:
    """The model's structure without its weights, if FairLens supports it."""
    kind = kind_of(config := config_of(checkpoint))
    if kind is None or (need_glu and kind != "causal"):
        raise FairLensError(
            f"{checkpoint.name} ({config.model_type}) is not a {'causal ' * need_glu}language "
            f"model. {SUPPORTED}"
        )
    with (
        refusing_hub_kernels(checkpoint.name),
        explained(checkpoint, "configuration"),
        torch.device("meta"),
    ):
        options = builtin_implementations(config)
        skeleton: PreTrainedModel = auto_class(config).from_config(config, **options)
    Anatomy(skeleton, checkpoint.name).size(need_glu=need_glu)
    return skeleton


def config_of(checkpoint: Checkpoint) -> PreTrainedConfig:
    with explained(checkpoint, "configuration"):
        config: PreTrainedConfig = AutoConfig.from_pretrained(
            checkpoint.whole.folder, trust_remote_code=False
        )
    return config


def tokenizer_of(checkpoint: Checkpoint) -> Tokenizer:
    config = config_of(checkpoint)
    with explained(checkpoint, "tokenizer"):
        tokenizer: Tokenizer = AutoTokenizer.from_pretrained(
            checkpoint.with_tokenizer.folder, config=config, trust_remote_code=False
        )
    # Without its files, some tokenizer classes load with only their special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise FairLensError(f"{checkpoint.name} has no tokenizer. Save one in the same folder.")
    tokenizer.chat_template = checkpoint.chat_template()
    if kind_of(config) == "causal":
        _append_nothing(tokenizer, checkpoint.name)
    return tokenizer


def _append_nothing(tokenizer: Tokenizer, name: str) -> None:
    """After an end token, a model no longer continues the prompt, and every margin would be 0."""
    own, whole = (tokenizer.encode("a b", add_special_tokens=each) for each in (False, True))
    if whole[-1:] == own[-1:]:
        return
    if not tokenizer.is_fast or own[0] not in whole:
        raise FairLensError(
            f"The tokenizer of {name} ends every text with a token of its own, which would hide "
            "all differences. Set add_eos_token to false in its tokenizer_config.json."
        )
    starts = {f"start{at}": token for at, token in enumerate(whole[: whole.index(own[0])])}
    names = tokenizer.convert_ids_to_tokens(list(starts.values()))
    specials = [
        {"id": key, "ids": [token], "tokens": [text]}
        for (key, token), text in zip(starts.items(), names, strict=True)
    ]
    processor = TemplateProcessing([*starts, "$A"], special_tokens=specials)
    tokenizer.backend_tokenizer.post_processor = processor


def _merge(lora: Lora, network: PreTrainedModel, checkpoint: Checkpoint) -> None:
    anatomy = Anatomy(network, checkpoint.name)
    if network.dtype.itemsize < 4:
        _logger.warning(
            "Merging %s in 16 bits rounds away part of its update. For all of it, use float32, or "
            "give it as the edit of its base.",
            checkpoint.name,
        )
    for point, change in lora.hooks().items():
        module = anatomy.taps(point)[0].module
        if quantisation(network.config) or module.weight.is_meta:
            raise FairLensError(
                f"A LoRA cannot be merged into weights that are quantised or offloaded. Give "
                f"{checkpoint.whole.name} as the model, and {checkpoint.name} as the edit."
            )
        weight = by_output(module, module.weight.data)
        weight.copy_(weight.float() + cast(Addition, change).matrix().to(weight.device))


@contextmanager
def explained(checkpoint: Checkpoint, part: str) -> Iterator[None]:
    """transformers fails on a stranger's files with many kinds of error. None is a bug here."""
    try:
        with _explaining_out_of_memory(checkpoint.name):
            yield
    except FairLensError:
        raise
    except Exception as error:
        if missing := missing_package(error, f"The {part} of {checkpoint.name}"):
            raise missing from error
        remedy = "Check that its files are complete and that transformers supports it."
        if "trust_remote_code" in str(error):
            remedy = "FairLens never runs code from a model's repository; choose another model."
        raise FairLensError(
            f"The {part} of {checkpoint.name} cannot be loaded ({_cause(error)}). {remedy}"
        ) from error


@contextmanager
def _explaining_out_of_memory(name: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise FairLensError(
            f"{name} is too large for the free memory. Choose a smaller model."
        ) from error


def _cause(error: BaseException) -> str:
    """An error's first line and its cause's, as a refused configuration has its details there."""
    outer, inner = first_line(error), first_line(error.__cause__ or error)
    return outer if inner in outer else f"{outer.rstrip(':')}: {inner}"
