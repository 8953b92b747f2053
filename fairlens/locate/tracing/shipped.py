"""The precomputed traces that ship with FairLens."""

import gzip
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from fairlens.edits.identity import ModelInfo
from fairlens.locate.effect_files import trace_from_bytes
from fairlens.locate.effects import Trace
from fairlens.locate.shipped import bundled_folder
from fairlens.locate.tracing.closeups import Flow
from fairlens.locate.tracing.task import TracingTask

FLOW_FILE = TypeAdapter(tuple[ModelInfo, tuple[str, str], Flow])


def traces_folder(model_name: str) -> Path:
    return bundled_folder(model_name) / "traces"


def shipped_trace(model: ModelInfo, task: TracingTask) -> Trace | None:
    """The shipped trace of this task, if any. It has its proof only for the same scored pairs."""
    scored_digest, trace = _shipped(traces_folder(model.name)).get(task.digest, ("", None))
    if trace is None or trace.model != model:
        return None
    return trace if scored_digest == task.scored_digest else replace(trace, proof=None)


def shipped_flow(model: ModelInfo, prompts: tuple[str, str]) -> Flow | None:
    if not (path := traces_folder(model.name) / "flow.json").is_file():
        return None
    *made_for, flow = FLOW_FILE.validate_json(path.read_bytes())
    return flow if made_for == [model, prompts] else None


@cache
def _shipped(folder: Path) -> dict[str, tuple[str, Trace]]:
    files = (trace_from_bytes(gzip.decompress(path.read_bytes())) for path in folder.glob("*.gz"))
    return {digest: (scored_digest, trace) for (digest, scored_digest), trace in files}
