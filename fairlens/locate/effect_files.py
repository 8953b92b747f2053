"""Storing a trace as tensors and a JSON summary, within a score file or on its own."""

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


def summary_of(trace: Trace) -> TraceSummary:
    return TraceSummary(*(getattr(trace, each.name) for each in fields(TraceSummary)))


def trace_tensors(trace: Trace, prefix: str = "") -> dict[str, Grid]:
    """A trace's arrays by name, with 0 in place of NaN where a layer has no such neuron."""
    arrays = ((name, getattr(trace, name)) for name in _ARRAYS)
    return {prefix + name: np.nan_to_num(values) for name, values in arrays if values is not None}


def trace_of(
    summary: TraceSummary, model: ModelInfo, tensors: Mapping[str, NDArray[Any]], prefix: str = ""
) -> Trace:
    """Rebuild a stored trace. It raises `ValueError` if the parts do not fit together."""

    def array(name: str, width: int) -> Grid:
        return checked_grid(tensors, prefix + name, (model.layers, width))

    # `ModelInfo` does not know the number of heads. A tensor without dimensions gives 0.
    heads = (0, *np.shape(tensors.get(f"{prefix}head_effect", ())))[-1]
    for each in summary.proof.verified if summary.proof else ():
        width = heads if each.kind == "head" else model.neurons
        if not (0 <= each.layer < model.layers and 0 <= each.index < width):
            raise ValueError("it names units that the model does not have")
    return Trace(
        **vars(summary),
        model=model,
        effect=masked(array("effect", model.neurons), model),
        head_effect=array("head_effect", heads),
        keep_effect=masked(array("keep_effect", model.neurons), model) if summary.keep else None,
        head_keep_effect=array("head_keep_effect", heads) if summary.keep else None,
    )


def checked_grid(tensors: Mapping[str, NDArray[Any]], key: str, shape: tuple[int, ...]) -> Grid:
    """A stored tensor as float32. It raises `ValueError` if that is missing or damaged."""
    if key not in tensors:
        raise ValueError(f"it lacks the tensor {key}")
    if tensors[key].shape != shape or not np.isfinite(tensors[key]).all():
        raise ValueError(f"{key} has the wrong shape, or values that are not numbers")
    return tensors[key].astype(np.float32)


def trace_bytes(trace: Trace, task: tuple[str, str]) -> bytes:
    """Store a trace on its own. `task` is its `TracingTask`'s `digest` and `scored_digest`."""
    about = _ABOUT.dump_json((trace.model, task, summary_of(trace))).decode()
    return save(trace_tensors(trace), {"about": about})


def trace_from_bytes(data: bytes) -> tuple[tuple[str, str], Trace]:
    """Read what `trace_bytes` wrote: the task's two digests, and the trace."""
    metadata, tensors = unpack_tensors(data)
    model, task, summary = _ABOUT.validate_json(metadata["about"])
    return task, trace_of(summary, model, tensors)
