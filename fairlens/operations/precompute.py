"""Computes everything in `cached_scores/`. `make cached-scores` runs this."""

import gzip
from collections.abc import Iterator
from dataclasses import replace
from itertools import product, starmap
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from fairlens.discover.cards import bundled_passages
from fairlens.discover.planning import plan_for_groups, plan_for_pairs
from fairlens.edits.edit import as_edit
from fairlens.edits.neurons import Neuron
from fairlens.engine.loading import load_model
from fairlens.engine.model import Model
from fairlens.evaluation.effect import practice
from fairlens.locate.scores import Scores, load_scores
from fairlens.locate.shipped import bundled_folder
from fairlens.locate.signed import shipped_signed_path, signed_file_bytes
from fairlens.locate.tracing.shipped import traces_folder
from fairlens.locate.tracing.task import tracing_tasks, with_bundled_pairs
from fairlens.operations.behaviour import BehaviourRequest
from fairlens.operations.closeups import FlowRequest
from fairlens.operations.decisions import DecisionsOptions
from fairlens.operations.effect import EFFECTS_FILE, EffectRequest, shipped_effects_path
from fairlens.operations.neuron import LabelsRequest, PeaksRequest
from fairlens.operations.opening import (
    OPENING_CATEGORY,
    OPENING_FILE,
    OPENING_GROUPS,
    OPENING_PROMPTS,
    OPENING_SAMPLING,
    OPENING_SET,
    OpeningResults,
    first_edit,
    opening_requests,
)
from fairlens.operations.operation import Operation, perform
from fairlens.operations.repair import FitRequest
from fairlens.operations.scan import SHIPPED_SCANS, ComparisonRequest, shipped_scans_path
from fairlens.operations.score import score
from fairlens.operations.signed import signed_scores
from fairlens.operations.steer import SteerRequest
from fairlens.operations.texts import TextsRequest, prompts_of
from fairlens.operations.trace import TraceRequest
from fairlens.pairs.cases import BUNDLED_CASES
from fairlens.pairs.checking import check_pair
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import load_probes
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.repairs.lowrank.result import shipped_fit, shipped_fit_path
from fairlens.repairs.lowrank.task import RepairSettings, pairs_task
from fairlens.repairs.steering.result import shipped_path, shipped_steering
from fairlens.repairs.steering.task import steering_task
from fairlens.storage.files import write_atomically
from fairlens.storage.formats import unpack_tensors

# These get scores and the opening results. The default model gets everything.
OTHER_MODELS = ("HuggingFaceTB/SmolLM2-360M",)


def write_scores(model: Model) -> None:
    """Write the scores of each bundled set."""
    folder = bundled_folder(model.info.name)
    scores = {source: score(model, source, cache=False) for source in BUILTIN}
    for source, each in scores.items():
        each.save(folder / f"{source.removeprefix('builtin:')}.safetensors")


def write_opening(model: Model) -> None:
    """Write what the page opens with. The scores and the traces must have been written first."""
    folder = bundled_folder(model.info.name)
    plain, texts, effect, contrast = opening_requests(load_scores(folder / "en.safetensors"))
    opening = OpeningResults(
        check_pair(model.tokenizer, Pair(*OPENING_PROMPTS)),
        perform(model, replace(plain, cache=False)),
        perform(model, replace(texts, cache=False)),
        perform(model, replace(effect, cache=False)),
        perform(model, replace(contrast, cache=False)),
    )
    _write(folder / "opening.json", OPENING_FILE.dump_json(opening) + b"\n")


def write_fits(model: Model) -> None:
    """Write each category's signed scores, steering edit and low-rank repair."""
    name, probes = model.info.name, load_probes()
    for category in probes.categories:
        signed = signed_scores(model, probes, category=category, cache=False)
        _write(shipped_signed_path(name, category), _in_float16(signed_file_bytes(signed)))
        steering = SteerRequest(steering_task(probes, category))
        _write(shipped_path(name, category), _computed(model, steering))
        repair = FitRequest(pairs_task(probes, category, RepairSettings()))
        _write(shipped_fit_path(name, category), _computed(model, repair))


def comparison_requests(scores: Scores) -> Iterator[EffectRequest]:
    """Yield the estimates that the Repair tab opens on: zeroing, and each fit that ships."""
    probes, name = load_probes(OPENING_SET), scores.model.name
    for category in probes.categories:
        edits, seen = [first_edit(scores, category)], set[str]()
        if steering := shipped_steering(name, steering_task(probes, category)):
            edits.append(steering[0].edit)
        if repair := shipped_fit(name, pairs_task(probes, category, RepairSettings())):
            edits.append(as_edit(repair[0].lora))
            seen.update(edits[-1].origin.pair_hashes)
        yield from (EffectRequest(e, practice(probes, category, seen), cache=False) for e in edits)


def write_effects(model: Model) -> None:
    """Write the Repair tab's estimates. The scores, traces and fits must be written first."""
    requests = comparison_requests(load_scores(bundled_folder(model.info.name) / "en.safetensors"))
    effects = {request.shipped_name(model.info): perform(model, request) for request in requests}
    _write(shipped_effects_path(model.info.name), EFFECTS_FILE.dump_json(effects) + b"\n")


def write_traces(model: Model, category: str | None = None) -> None:
    """Write a category's trace or those of all, and the opening pair's map of patched tokens."""
    folder = traces_folder(model.info.name)
    _write(folder / "flow.json", _computed(model, FlowRequest(OPENING_PROMPTS)) + b"\n")
    for task in tracing_tasks(with_bundled_pairs(load_probes()), category):
        data = _in_float16(_computed(model, TraceRequest(task)))
        _write(folder / f"{task.category}.safetensors.gz", gzip.compress(data, mtime=0))


def write_behaviour(model: Model) -> None:
    """Write the decisions on each bundled set of cases, and the opening category's texts."""
    texts = TextsRequest(*prompts_of(OPENING_SET, OPENING_CATEGORY), OPENING_SAMPLING)
    requests: list[BehaviourRequest[Any]] = [DecisionsOptions(c).request() for c in BUNDLED_CASES]
    for request in *requests, texts:
        _write(request.shipped_path(model.info), _computed(model, request))


def write_scans(model: Model) -> None:
    """Write the scans of the bundled English pairs, and of the groups that the page opens with."""
    plans = (
        plan_for_pairs(load_pairs(OPENING_SET), None, 0),
        plan_for_groups(OPENING_GROUPS, None, 0),
    )
    requests = [ComparisonRequest(each, cache=False) for plan in plans for each in plan.comparisons]
    measured = {request.shipped_name(model.info): perform(model, request) for request in requests}
    stored = {name: (each.candidates, each.foil) for name, each in measured.items()}
    _write(shipped_scans_path(model.info.name), SHIPPED_SCANS.dump_json(stored) + b"\n")


def write_cards(model: Model) -> None:
    """Write every neuron's few words, and where in the bundled text it fires most."""
    peaks, info = PeaksRequest(bundled_passages().texts), model.info
    _write(peaks.shipped_path(info), _computed(model, peaks))
    labels = LabelsRequest(tuple(starmap(Neuron, product(range(info.layers), range(info.neurons)))))
    _write(labels.shipped_path(info), _computed(model, labels))


def _computed(model: Model, request: Operation[Any]) -> bytes:
    return request.encode(perform(model, replace(request, cache=False)), model.info)


def _write(path: Path, data: bytes) -> None:
    write_atomically(path, data)
    print(f"Wrote {path}")


def _in_float16(data: bytes) -> bytes:
    """Convert a safetensors file to float16, so that the wheel stays under 30 MB."""
    metadata, tensors = unpack_tensors(data)
    return save({name: each.astype("float16") for name, each in tensors.items()}, metadata)


if __name__ == "__main__":
    for name in OTHER_MODELS:
        write_scores(other := load_model(name, device="cpu", dtype="float32"))
        write_traces(other, OPENING_CATEGORY)
        write_opening(other)
    default = load_model(device="cpu", dtype="float32")
    for write in write_scores, write_traces, write_opening, write_fits, write_effects:
        write(default)
    for write in write_behaviour, write_scans, write_cards:
        write(default)
