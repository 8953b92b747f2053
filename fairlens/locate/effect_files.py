"""A trace as tensors and an account, within a score file or on its own."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from safetensors.numpy import save

from fairlens.edits.identity import ModelInfo
from fairlens.locate.effects import Trace, TraceSummary
from fairlens.locate.ranking import Grid
from fairlens.locate.record import masked
from fairlens.storage.formats import unpack_tensors

_ARRAYS = "effect", "head_effect", "keep_effect", "head_keep_effect"
_ABOUT = TypeAdapter(tuple[ModelInfo, tuple[str, str], TraceSummary])


def account_of(trace: Trace) -> TraceSummary:
    return TraceSummary(*(getattr(trace, each.name) for each in fields(TraceSummary)))


def trace_tensors(trace: Trace, prefix: str = "") -> dict[str, Grid]:
    """They have 0 where a layer has no such neuron."""
    arrays = ((name, getattr(trace, name)) for name in _ARRAYS)
    return {prefix + name: np.nan_to_num(values) for name, values in arrays if values is not None}


def trace_of(
    account: TraceSummary, model: ModelInfo, tensors: Mapping[str, NDArray[Any]], prefix: str = ""
) -> Trace:
    """It raises a `ValueError` if they do not fit together."""

    def array(name: str) -> Grid:
        if (values := tensors.get(prefix + name)) is None:
            raise ValueError(f"it lacks the tensor {prefix}{name}")
        width = model.neurons if "head" not in name else heads
        if values.shape != (model.layers, width) or not np.isfinite(values).all():
            raise ValueError(f"{prefix}{name} has the wrong shape, or values that are not numbers")
        values = values.astype(np.float32)
        return values if "head" in name else masked(values, model)

    heads = (0, *np.shape(tensors.get(f"{prefix}head_effect", ())))[-1]
    for each in account.proof.verified if account.proof else ():
        width = heads if each.kind == "head" else model.neurons
        if not (0 <= each.layer < model.layers and 0 <= each.index < width):
            raise ValueError("it names units that the model does not have")
    return Trace(
        **vars(account),
        model=model,
        effect=array("effect"),
        head_effect=array("head_effect"),
        keep_effect=array("keep_effect") if account.keep else None,
        head_keep_effect=array("head_keep_effect") if account.keep else None,
    )


def trace_bytes(trace: Trace, task: tuple[str, str]) -> bytes:
    about = _ABOUT.dump_json((trace.model, task, account_of(trace))).decode()
    return save(trace_tensors(trace), {"about": about})


def trace_from_bytes(data: bytes) -> tuple[tuple[str, str], Trace]:
    """With the digests of its task."""
    metadata, tensors = unpack_tensors(data)
    model, task, account = _ABOUT.validate_json(metadata["about"])
    return task, trace_of(account, model, tensors)
