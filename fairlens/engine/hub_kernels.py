"""Keeping transformers from fetching compiled kernels from the hub, as it does on CUDA.

They are code that nobody here has chosen to run. They also need a network and a C compiler, and
are made for inference, so the gradients of tracing and repair could not be trusted.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

from transformers import PreTrainedConfig
from transformers.integrations import hub_kernels
from transformers.utils import import_utils

from fairlens.errors import FairLensError

_FLASH_ATTENTION_TRIAL = "is_flash_attn_kernel_fallback_available"
_patching = threading.RLock()


def builtin_implementations(config: PreTrainedConfig) -> dict[str, Any]:
    """The options that overrule any kernel that a checkpoint's own configuration names."""
    # Scaled-dot-product attention cannot soft-cap its scores, as Gemma 2 does.
    caps = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    return {"attn_implementation": "eager" if caps else None, "experts_implementation": None}


@contextmanager
def refusing_hub_kernels(name: str) -> Iterator[None]:
    """Refuse hub kernels while a model is built and first run, which is when any are asked for.

    `use_kernels=False` is not enough: some architectures, and quantisation schemes such as FP8,
    fetch theirs regardless.
    """

    def refuse(kernel: str, **_: object) -> NoReturn:
        raise FairLensError(
            f"{name} needs the kernel {kernel} from the hub, and FairLens runs no code from there. "
            "If it is quantised, use the unquantised model."
        )

    with (
        _patching,
        patch.object(hub_kernels, "get_kernel_hub", refuse, create=True),
        # Importing some architectures, such as GPT-Neo, fetches flash attention to see if it can.
        patch.object(import_utils, _FLASH_ATTENTION_TRIAL, return_value=False, create=True),
    ):
        yield
