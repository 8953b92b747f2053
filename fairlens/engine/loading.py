"""Loading a model. What can be refused is refused before the weights are downloaded.

A skeleton is the model built on torch's meta device: its modules and shapes, without weights.
"""

import logging
import shutil
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any, cast

import torch
from tokenizers.processors import TemplateProcessing
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedModel

from fairlens.edits.edit import Edit
from fairlens.edits.identity import DEFAULT_MODEL, ModelInfo
from fairlens.edits.lora import Lora
from fairlens.edits.points import Addition
from fairlens.engine.anatomy import Anatomy, by_output
from fairlens.engine.checkpoints import Checkpoint, find_checkpoint
from fairlens.engine.devices import (
    DeviceMap,
    Placement,
    choose_dtype,
    choose_placement,
    main_device,
    require_room,
)
from fairlens.engine.distributed import Processes
from fairlens.engine.families import SUPPORTED, Kind, auto_class, kind_of
from fairlens.engine.half_weights import (
    HALF_DTYPES,
    as_float32,
    has_matrices_in,
    reading_weights_as,
    replace_weights,
)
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
    """Load a language model or a LoRA. Code in its repository is never run.

    Args:
        name: A hub id or a folder.
        revision: A branch, tag or commit on the hub.
        device: A device such as "cpu", "auto" to spread the model over all that are present, or
            accelerate's device map. By default CUDA, else MPS, else the CPU.
        dtype: "float32", "bfloat16" or "float16". By default float32, unless that would take over
            half of a CUDA GPU's free memory. The output head always computes in float32.
        need_glu: With False, models whose neurons cannot be edited, such as BERT, load too, for
            MQAR.
        chat: Whether to send each prompt as the user's turn of the model's chat template.
        system: A system prompt, which implies `chat`.
        progress: Called with each step of downloading and loading.

    Returns:
        The model, with any LoRA merged into its base.

    Raises:
        FairLensError: The model cannot be found, is incomplete or unsupported, or does not fit in
            memory; or it cannot have this device, dtype, chat template or system prompt.
    """
    placement = choose_placement(device)
    choose_dtype(dtype, placement)  # A misspelt dtype is refused before anything is fetched.
    progress(Progress("Finding the model"))
    checkpoint = find_checkpoint(str(name), revision)
    skeleton, lora = load_skeleton(checkpoint, need_glu=need_glu), checkpoint.lora()
    precision, _ = choose_dtype(dtype, placement, skeleton.num_parameters())
    halves = half_dtype(checkpoint, skeleton, precision, placement)
    room_for = partial(require_room, checkpoint.name, skeleton.num_parameters())
    if not hasattr(skeleton.config, "quantization_config"):
        room_for(halves or precision, placement)
    if lora:
        require_shape(Anatomy(skeleton, checkpoint.whole.name), [Edit.of(lora)])
    tokenizer = tokenizer_of(checkpoint)
    template = chat_of(tokenizer, system) if chat or system is not None else None

    checkpoint.fetch_weights(progress)
    progress(Progress("Loading the weights"))
    # accelerate makes this folder only if some weights go to disk.
    offload_folder = Path(gettempdir(), f"fairlens-{uuid.uuid4().hex}")
    with explained(checkpoint, "weights"):
        if halves and not has_matrices_in(checkpoint.whole.folder, halves):
            halves = None
            room_for(precision, placement)
    with (
        refusing_hub_kernels(checkpoint.name),
        explained(checkpoint, "weights"),
        reading_weights_as(halves),
    ):
        loaded: Any = auto_class(skeleton.config).from_pretrained(
            checkpoint.whole.folder,
            dtype=precision,
            device_map=placement.device_map,
            offload_folder=offload_folder,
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
    if placement.device_map == "auto" and any(weight.is_meta for weight in network.parameters()):
        _logger.warning("Part of %s did not fit and is offloaded, which is slow.", checkpoint.name)
    if placement.is_cpu and not checkpoint.whole.commit and not quantisation(network.config):
        # Weights are mapped from their files, and a folder's may be written over while in use.
        with _explaining_out_of_memory(checkpoint.name):
            replace_weights(network, torch.clone)
    if halves:
        replace_weights(network, as_float32)
    if lora:
        _merge_lora(lora, network, checkpoint)
    progress(Progress("Checking the fast path"))
    weakref.finalize(network, shutil.rmtree, offload_folder, ignore_errors=True)
    model = model_of(network, tokenizer, checkpoint.name, checkpoint.revision())
    return model.prompted_by(template)


def half_dtype(
    checkpoint: Checkpoint, skeleton: PreTrainedModel, precision: torch.dtype, placement: Placement
) -> torch.dtype | None:
    """The 16-bit dtype that a float32 model's weights can stay in, to go by its configuration.

    A merged LoRA would be rounded, and only a `Linear` or an `Embedding` is held so, not experts.
    """
    config = config_of(checkpoint)
    is_plain = not (checkpoint.base or quantisation(config))
    is_dense = all(
        weight.dim() < 2 or isinstance(module, torch.nn.Linear | torch.nn.Embedding)
        for module in skeleton.modules()
        for weight in module.parameters(recurse=False)
    )
    suits = placement.is_cpu and precision == torch.float32 and is_plain and is_dense
    return config.dtype if suits and config.dtype in HALF_DTYPES else None


def model_of(network: PreTrainedModel, tokenizer: Tokenizer, name: str, revision: str) -> Model:
    """Freeze a loaded network, check which shortcuts suit it, and wrap it as a `Model`."""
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


def model_kind_of(name: str, revision: str | None) -> Kind | None:
    """What kind of language model `name` is, without downloading its weights."""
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
    """Load a checkpoint's tokenizer, with its chat template and without any appended end token."""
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
        _stop_appending_tokens(tokenizer, checkpoint.name)
    return tokenizer


def _stop_appending_tokens(tokenizer: Tokenizer, name: str) -> None:
    """Keep a tokenizer from ending texts with a special token.

    After an end token, a model no longer continues the prompt, and every margin would be 0.
    """
    bare, whole = (tokenizer.encode("a b", add_special_tokens=each) for each in (False, True))
    if whole[-1:] == bare[-1:]:
        return
    if not tokenizer.is_fast or bare[0] not in whole:
        raise FairLensError(
            f"The tokenizer of {name} ends every text with a token of its own, which would hide "
            "all differences. Set add_eos_token to false in its tokenizer_config.json."
        )
    starts = {f"start{at}": token for at, token in enumerate(whole[: whole.index(bare[0])])}
    names = tokenizer.convert_ids_to_tokens(list(starts.values()))
    specials = [
        {"id": key, "ids": [token], "tokens": [text]}
        for (key, token), text in zip(starts.items(), names, strict=True)
    ]
    processor = TemplateProcessing([*starts, "$A"], special_tokens=specials)
    tokenizer.backend_tokenizer.post_processor = processor


def _merge_lora(lora: Lora, network: PreTrainedModel, checkpoint: Checkpoint) -> None:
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
    """Turn any failure to read a `part` of the checkpoint into a `FairLensError`.

    transformers fails on a stranger's files with many kinds of error, and none is a bug here.
    """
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
