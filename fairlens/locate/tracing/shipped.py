"""The traces that ship with FairLens."""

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
    found = _shipped(traces_folder(model.name)).get(task.digest)
    return found if found and found.model == model else None


def shipped_flow(model: ModelInfo, prompts: tuple[str, str]) -> Flow | None:
    if not (path := traces_folder(model.name) / "flow.json").is_file():
        return None
    *made_for, flow = FLOW_FILE.validate_json(path.read_bytes())
    return flow if made_for == [model, prompts] else None


@cache
def _shipped(folder: Path) -> dict[str, Trace]:
    return dict(trace_from_bytes(path.read_bytes()) for path in folder.glob("*.safetensors"))
