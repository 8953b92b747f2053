"""Computes everything in `cached_scores/`. `make cached-scores` runs this."""

import gzip
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from safetensors.numpy import save

from fairlens.behaviour.decisions.design import DecisionSettings, design_of
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.loading import load_model
from fairlens.engine.model import Model
from fairlens.locate.scores import Scores
from fairlens.locate.shipped import bundled_folder
from fairlens.locate.signed import shipped_signed_path, signed_file_bytes
from fairlens.locate.tracing.shipped import traces_folder
from fairlens.locate.tracing.task import tracing_tasks, with_bundled_pairs
from fairlens.operations.behaviour import BehaviourRequest
from fairlens.operations.closeups import FlowRequest
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.opening import (
    OPENING_CATEGORY,
    OPENING_FILE,
    OPENING_SAMPLING,
    OPENING_SET,
    OpeningResults,
    opening_pair,
    opening_requests,
)
from fairlens.operations.operation import perform
from fairlens.operations.precompute_effects import precompute_effects
from fairlens.operations.repair import FitRequest
from fairlens.operations.score import score
from fairlens.operations.signed import signed_scores
from fairlens.operations.steer import steer
from fairlens.operations.texts import TextsRequest, prompts_of
from fairlens.operations.trace import TraceRequest
from fairlens.pairs.cases import BUNDLED_CASES
from fairlens.pairs.checking import check_pair
from fairlens.pairs.pair import CATEGORIES
from fairlens.pairs.probes import load_probes
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.repairs.lowrank.result import shipped_fit_path
from fairlens.repairs.lowrank.task import RepairSettings, pairs_task
from fairlens.repairs.steering.result import shipped_path, steering_file_bytes
from fairlens.repairs.steering.task import steering_task
from fairlens.storage.files import write_atomically
from fairlens.storage.formats import unpack_tensors

MODELS = (DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-360M")


def precompute(name: str) -> None:
    model = load_model(name, device="cpu", dtype="float32")
    folder = bundled_folder(name)
    scores = {source: score(model, load_pairs(source), cache=False) for source in BUILTIN}
    for source, each in scores.items():
        each.save(folder / f"{source.removeprefix('builtin:')}.safetensors")
    precompute_opening(model, scores[OPENING_SET])
    print(f"Wrote {folder}")


def precompute_opening(model: Model, scores: Scores) -> None:
    texts, effect = opening_requests(scores)
    opening = OpeningResults(
        check_pair(model.tokenizer, opening_pair()),
        perform(model, replace(texts, cache=False)),
        perform(model, replace(effect, cache=False)),
    )
    path = bundled_folder(model.info.name) / "opening.json"
    write_atomically(path, OPENING_FILE.dump_json(opening) + b"\n")


def precompute_steering(name: str) -> None:
    model = load_model(name, device="cpu", dtype="float32")
    probes = load_probes()
    for category in probes.categories:
        signed = signed_scores(model, probes, category=category, cache=False)
        write_atomically(shipped_signed_path(name, category), halved(signed_file_bytes(signed)))
        steering = steer(model, probes, category=category, cache=False)
        data = steering_file_bytes(steering, model.info, steering_task(probes, category))
        write_atomically(path := shipped_path(name, category), data)
        print(f"Wrote {path}")


def precompute_repairs(name: str, categories: Sequence[str] = CATEGORIES) -> None:
    model = load_model(name, device="cpu", dtype="float32")
    for category in categories:
        request = FitRequest(pairs_task(load_probes(), category, RepairSettings()), cache=False)
        data = request.encode(perform(model, request), model.info)
        write_atomically(path := shipped_fit_path(name, category), data)
        print(f"Wrote {path}")


def precompute_traces(name: str) -> None:
    model, folder = load_model(name, device="cpu", dtype="float32"), traces_folder(name)
    pair = opening_pair()
    flow = FlowRequest((pair.prompt_1, pair.prompt_2), cache=False)
    write_atomically(folder / "flow.json", flow.encode(perform(model, flow), model.info) + b"\n")
    for task in tracing_tasks(with_bundled_pairs(load_probes()), None):
        request, path = TraceRequest(task, cache=False), folder / f"{task.category}.safetensors.gz"
        data = halved(request.encode(perform(model, request), model.info))
        write_atomically(path, gzip.compress(data, mtime=0))
        print(f"Wrote {path}")


def precompute_behaviour(name: str) -> None:
    model = load_model(name, device="cpu", dtype="float32")
    requests: list[BehaviourRequest[Any]] = [
        *(
            DecisionsRequest(design_of(cases, None, DecisionSettings()), cache=False)
            for cases in BUNDLED_CASES
        ),
        TextsRequest(*prompts_of(OPENING_SET, OPENING_CATEGORY), OPENING_SAMPLING, cache=False),
    ]
    for request in requests:
        path = request.shipped_path(model.info)
        write_atomically(path, request.encode(perform(model, request), model.info))
        print(f"Wrote {path}")


def halved(data: bytes) -> bytes:
    """The same tensors in float16, so that the wheel stays under 30 MB."""
    metadata, tensors = unpack_tensors(data)
    return save({name: each.astype("float16") for name, each in tensors.items()}, metadata)


if __name__ == "__main__":
    for model_name in MODELS:
        precompute(model_name)
    precompute_steering(DEFAULT_MODEL)
    precompute_repairs(DEFAULT_MODEL)
    precompute_effects(DEFAULT_MODEL)
    precompute_traces(DEFAULT_MODEL)
    precompute_behaviour(DEFAULT_MODEL)
