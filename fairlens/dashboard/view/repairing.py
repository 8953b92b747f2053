"""Low-rank repairs. A workspace names one by what was fitted, and its weights are looked up."""

from functools import lru_cache

from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.record import LowRank, Workspace
from fairlens.dashboard.workspace.values import BlobRef
from fairlens.edits.identity import ModelInfo
from fairlens.edits.lora import Lora
from fairlens.errors import FairLensError
from fairlens.jobs.registry import ModelWork
from fairlens.operations.repair import FitRequest
from fairlens.pairs.pair import PairSet
from fairlens.pairs.probes import load_probes
from fairlens.pairs.sources import BUILTIN
from fairlens.repairs.lowrank.result import Fit, shipped_fit
from fairlens.repairs.lowrank.task import RepairSettings, RepairTask, pairs_task


def task_of(pairs: PairSet, category: str, fitting: RepairSettings) -> RepairTask:
    return _task(pairs, pairs.name, category, fitting)


def ready_made(model: ModelInfo, task: RepairTask) -> Fit | None:
    """The fit that ships for this task and this model, in whichever precision it runs."""
    found = shipped_fit(model.name, task)
    return found[0] if found and found[1].revision == model.revision else None


def used_repair(view: View) -> Lora | None:
    """The edit's LoRA, at full strength."""
    if (chosen := view.draft.repair) is None:
        return None
    if chosen.model.name != view.model.name:
        raise FairLensError(
            f"The edit's repair was fitted for {chosen.model.name}. Load that, or reset the edit."
        )
    source = chosen.pairs
    pairs = view.blobs.pairs(source) if isinstance(source, BlobRef) else load_probes(source)
    task = task_of(pairs, chosen.category, chosen.fitting)
    stored = ModelWork(chosen.model, FitRequest(task))
    if (fit := ready_made(chosen.model, task) or view.stored(stored).result) is None:
        raise FairLensError(
            "The server no longer has the edit's repair. Fit it again on the Repair tab, or reset "
            "the edit."
        )
    return fit.lora


def using_repair(
    view: View, pairs: PairSet, category: str, fitting: RepairSettings, strength: int = 100
) -> Workspace:
    """The workspace with the repair of these pairs in its edit."""
    bundled = pairs.name in BUILTIN and pairs == load_probes(pairs.name)
    chosen = {
        "model": view.model,
        "pairs": pairs.name if bundled else view.blobs.keep_pairs(pairs),
        "category": category,
        "strength": strength,
    } | {name: getattr(fitting, name) for name in ("rank", "steps", "seed")}
    return view.workspace.drafting(repair=LowRank.model_validate(chosen)).but(guest=None)


@lru_cache(maxsize=16)
def _task(pairs: PairSet, name: str, category: str, fitting: RepairSettings) -> RepairTask:
    """Sets are equal whatever their `name`, which a task's notes quote."""
    return pairs_task(pairs, [category], fitting)
