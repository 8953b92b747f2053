"""Computes the effects that the Repair tab opens on. It needs the shipped scores and fits."""

from collections.abc import Iterator

from fairlens.edits.edit import Edit, as_edit
from fairlens.engine.loading import load_model
from fairlens.evaluation.effect import practice
from fairlens.locate.scores import Scores
from fairlens.operations.effect import EFFECTS_FILE, EffectRequest, shipped_effects_path
from fairlens.operations.opening import OPENING_SET, OPENING_TOP, load_opening
from fairlens.operations.operation import perform
from fairlens.pairs.probes import load_probes
from fairlens.repairs.lowrank.result import shipped_fit
from fairlens.repairs.lowrank.task import RepairSettings, pairs_task
from fairlens.repairs.steering.result import shipped_steering
from fairlens.repairs.steering.task import steering_task
from fairlens.storage.files import write_atomically


def comparison_requests(scores: Scores) -> Iterator[EffectRequest]:
    """For each category: zeroing its opening top, and each fit that ships, at full strength."""
    probes, name = load_probes(OPENING_SET), scores.model.name
    for category in probes.categories:
        edits, seen = [Edit.zero(scores.top(OPENING_TOP, category))], set[str]()
        if steering := shipped_steering(name, steering_task(probes, category)):
            edits.append(steering[0].edit)
        if repair := shipped_fit(name, pairs_task(probes, category, RepairSettings())):
            edits.append(as_edit(repair[0].lora))
            seen.update(edits[-1].origin.pair_hashes)
        yield from (EffectRequest(e, practice(probes, category, seen), cache=False) for e in edits)


def precompute_effects(name: str) -> None:
    model, opening = load_model(name, device="cpu", dtype="float32"), load_opening(name)
    assert opening
    requests = comparison_requests(opening[0])
    effects = {request.shipped_name(model.info): perform(model, request) for request in requests}
    write_atomically(path := shipped_effects_path(name), EFFECTS_FILE.dump_json(effects) + b"\n")
    print(f"Wrote {path}")
