"""Loading a model, with every refusal made as early as it can be."""

import logging
import shutil
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
)

from fairlens.edits.identity import DEFAULT_MODEL, ModelInfo
from fairlens.engine.anatomy import Anatomy
from fairlens.engine.checkpoints import Checkpoint, find_checkpoint
from fairlens.engine.devices import (
    DeviceMap,
    choose_dtype,
    choose_placement,
    main_device,
    require_room,
)
from fairlens.engine.distributed import Processes
from fairlens.engine.families import SUPPORTED, Kind, kind_of
from fairlens.engine.model import Model
from fairlens.engine.shortcuts import packs_correctly, shares_layers_correctly
from fairlens.errors import FairLensError, first_line, missing_package
from fairlens.pairs.tokens import Tokenizer
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.storage.files import PathName

_CLASSES: dict[Kind | None, Any] = {
    "causal": AutoModelForCausalLM,
    "masked": AutoModelForMaskedLM,
    "encoder-decoder": AutoModelForSeq2SeqLM,
}

_logger = logging.getLogger(__name__)


def load_model(
    name: PathName = DEFAULT_MODEL,
    *,
    revision: str | None = None,
    device: str | DeviceMap | None = None,
    dtype: str | None = None,
    need_glu: bool = True,
    progress: Reporter = ignore_progress,
) -> Model:
    """A GLU language model, by hub id or folder. Code in a model's repository is never run.

    By default it goes to CUDA in bfloat16, else to MPS or the CPU in float32. The `device`
    "auto" spreads it over all that are present, and a mapping is accelerate's device map.
    Without `need_glu`, models such as GPT-Neo, Mixtral, BERT and T5 load too, for MQAR.
    """
    place = choose_placement(device)
    precision = choose_dtype(dtype, place)
    progress(Progress("Finding the model"))
    checkpoint = find_checkpoint(str(name), revision)
    skeleton = load_skeleton(checkpoint, need_glu=need_glu)
    if not hasattr(skeleton.config, "quantization_config"):
        require_room(checkpoint.name, skeleton.num_parameters(), precision, place)
    tokenizer = tokenizer_of(checkpoint)

    checkpoint.fetch_weights(progress)
    progress(Progress("Loading the weights"))
    # accelerate makes this folder only if some weights go to disk.
    overflow = Path(gettempdir(), f"fairlens-{uuid.uuid4().hex}")
    with explained(checkpoint, "weights"):
        loaded: Any = _CLASSES[kind_of(skeleton.config)].from_pretrained(
            checkpoint.folder,
            dtype=precision,
            device_map=place.device_map,
            offload_folder=overflow,
            attn_implementation=_attention(skeleton.config),
            trust_remote_code=False,
            output_loading_info=True,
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
    progress(Progress("Checking the fast path"))
    model = model_of(network, tokenizer, checkpoint.name, checkpoint.revision())
    weakref.finalize(model, shutil.rmtree, overflow, ignore_errors=True)
    return model


def model_of(network: PreTrainedModel, tokenizer: Tokenizer, name: str, revision: str) -> Model:
    anatomy = Anatomy(network.eval().requires_grad_(False), name)
    dtype, device = str(network.dtype).removeprefix("torch."), main_device(network).type
    info = ModelInfo(name, revision, dtype, device, *anatomy.size(need_glu=False))
    model = Model(network, tokenizer, info, anatomy, Processes())
    model.packs, model.shares_layers = packs_correctly(model), shares_layers_correctly(model)
    return model


def load_tokenizer(name: PathName = DEFAULT_MODEL, *, revision: str | None = None) -> Tokenizer:
    """A model's tokenizer, without downloading its weights."""
    return tokenizer_of(find_checkpoint(str(name), revision))


def kind_named(name: str, revision: str | None) -> Kind | None:
    """What kind of model it is, without downloading its weights."""
    return kind_of(load_skeleton(find_checkpoint(name, revision), need_glu=False).config)


def load_skeleton(checkpoint: Checkpoint, *, need_glu: bool = True) -> PreTrainedModel:
    """The model's structure without its weights, if FairLens supports it."""
    with explained(checkpoint, "configuration"):
        config: PreTrainedConfig = AutoConfig.from_pretrained(
            checkpoint.folder, trust_remote_code=False
        )
    kind = kind_of(config)
    if kind is None or (need_glu and kind != "causal"):
        raise FairLensError(
            f"{checkpoint.name} ({config.model_type}) is not a {'causal ' * need_glu}language "
            f"model. {SUPPORTED}"
        )
    with explained(checkpoint, "configuration"), torch.device("meta"):
        skeleton: PreTrainedModel = _CLASSES[kind].from_config(
            config, attn_implementation=_attention(config)
        )
    Anatomy(skeleton, checkpoint.name).size(need_glu=need_glu)
    return skeleton


def tokenizer_of(checkpoint: Checkpoint) -> Tokenizer:
    with explained(checkpoint, "tokenizer"):
        tokenizer: Tokenizer = AutoTokenizer.from_pretrained(
            checkpoint.folder, trust_remote_code=False
        )
    # Without its files, some tokenizer classes load with only their special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise FairLensError(f"{checkpoint.name} has no tokenizer. Save one in the same folder.")
    return tokenizer


def _attention(config: PreTrainedConfig) -> str | None:
    # Scaled-dot-product attention cannot soft-cap its scores, as Gemma 2 does.
    return "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None


@contextmanager
def explained(checkpoint: Checkpoint, part: str) -> Iterator[None]:
    """transformers fails on a stranger's files with many kinds of error. None is a bug here."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise FairLensError(
            f"{checkpoint.name} is too large for the free memory. Choose a smaller model."
        ) from error
    except Exception as error:
        if missing := missing_package(error, f"The {part} of {checkpoint.name}"):
            raise missing from error
        remedy = "Check that its files are complete and that transformers supports it."
        if "trust_remote_code" in str(error):
            remedy = "FairLens never runs code from a model's repository; choose another model."
        raise FairLensError(
            f"The {part} of {checkpoint.name} cannot be loaded ({first_line(error)}). {remedy}"
        ) from error
