"""Loading a model, with every refusal made as early as it can be."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
)

from fairlens.engine.anatomy import SUPPORTED, find_glus
from fairlens.engine.checkpoints import Checkpoint, find_checkpoint
from fairlens.engine.devices import choose_device, choose_dtype, require_room
from fairlens.engine.identity import DEFAULT_MODEL
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, first_line
from fairlens.pairs.tokens import Tokenizer
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.storage.files import PathName


def load_model(
    name: PathName = DEFAULT_MODEL,
    *,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    progress: Reporter = ignore_progress,
) -> Model:
    """A GLU language model, by hub id or folder. Code in a model's repository is never run.

    By default it goes to CUDA in bfloat16, else to MPS or the CPU in float32.
    """
    place = choose_device(device)
    precision = choose_dtype(dtype, place)
    progress(Progress("Finding the model"))
    checkpoint = find_checkpoint(str(name), revision)
    config = _supported_config(checkpoint)
    # Scaled-dot-product attention cannot soft-cap its scores, as Gemma 2 does.
    capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    attention = "eager" if capped else None
    with _explained(checkpoint, "configuration"), torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    find_glus(skeleton, checkpoint.name)
    if not hasattr(config, "quantization_config"):
        require_room(checkpoint.name, skeleton.num_parameters(), precision, place)
    tokenizer = _tokenizer(checkpoint)

    checkpoint.fetch_weights(progress)
    progress(Progress("Loading the weights"))
    with _explained(checkpoint, "weights"):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            dtype=precision,
            device_map=place,
            attn_implementation=attention,
            trust_remote_code=False,
            output_loading_info=True,
        )
    network, report = loaded
    # transformers fills in missing weights at random, which would give scores of nothing.
    if missing := sorted(report["missing_keys"]):
        raise FairLensError(
            f"{checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}. Use a "
            "complete checkpoint of a causal language model."
        )
    progress(Progress("Checking the fast path"))
    return Model(network, tokenizer, checkpoint.name, checkpoint.revision())


def load_tokenizer(name: PathName = DEFAULT_MODEL, *, revision: str | None = None) -> Tokenizer:
    """A model's tokenizer, without downloading its weights."""
    return _tokenizer(find_checkpoint(str(name), revision))


def _supported_config(checkpoint: Checkpoint) -> PreTrainedConfig:
    with _explained(checkpoint, "configuration"):
        config: PreTrainedConfig = AutoConfig.from_pretrained(
            checkpoint.folder, trust_remote_code=False
        )
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise FairLensError(
            f"{checkpoint.name} ({config.model_type}) is not a causal language model. {SUPPORTED}"
        )
    return config


def _tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    with _explained(checkpoint, "tokenizer"):
        tokenizer: Tokenizer = AutoTokenizer.from_pretrained(
            checkpoint.folder, trust_remote_code=False
        )
    # Without its files, some tokenizer classes load with only their special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise FairLensError(f"{checkpoint.name} has no tokenizer. Save one in the same folder.")
    return tokenizer


@contextmanager
def _explained(checkpoint: Checkpoint, part: str) -> Iterator[None]:
    """transformers fails on a stranger's files with many kinds of error. None is a bug here."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise FairLensError(
            f"{checkpoint.name} is too large for the free memory. Choose a smaller model."
        ) from error
    except Exception as error:
        remedy = "Check that its files are complete and that transformers supports it."
        if "trust_remote_code" in str(error):
            remedy = "FairLens never runs code from a model's repository; choose another model."
        raise FairLensError(
            f"The {part} of {checkpoint.name} cannot be loaded ({first_line(error)}). {remedy}"
        ) from error
