"""The low-rank repair in the edit. A workspace names what was fitted, and holds no weights."""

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


def task_for_repair(pairs: PairSet, category: str, settings: RepairSettings) -> RepairTask:
    return _task(pairs, pairs.name, category, settings)


def shipped_repair(model: ModelInfo, task: RepairTask) -> Fit | None:
    """Return the fit that ships for this task and model, in whichever precision that runs."""
    found = shipped_fit(model.name, task)
    return found[0] if found and found[1].revision == model.revision else None


def used_repair(view: View) -> Lora | None:
    """Look up the edit's LoRA, at full strength."""
    if (chosen := view.draft.repair) is None:
        return None
    if chosen.model.name != view.model.name:
        raise FairLensError(
            f"The edit's repair was fitted for {chosen.model.name}. Load that, or reset the edit."
        )
    source = chosen.pairs
    pairs = view.blobs.pairs(source) if isinstance(source, BlobRef) else load_probes(source)
    task = task_for_repair(pairs, chosen.category, chosen.settings)
    stored = ModelWork(chosen.model, FitRequest(task))
    if (fit := shipped_repair(chosen.model, task) or view.stored(stored).result) is None:
        raise FairLensError(
            "The server no longer has the edit's repair. Fit it again on the Repair tab, or reset "
            "the edit."
        )
    return fit.lora


def with_repair(
    view: View, pairs: PairSet, category: str, settings: RepairSettings, strength: int = 100
) -> Workspace:
    """Return the workspace with the repair of these pairs in its edit."""
    bundled = pairs.name in BUILTIN and pairs == load_probes(pairs.name)
    source = pairs.name if bundled else view.blobs.store_pairs(pairs)
    chosen = {"model": view.model, "pairs": source, "category": category, "strength": strength}
    chosen |= {name: getattr(settings, name) for name in ("rank", "steps", "seed")}
    return view.workspace.with_draft(repair=LowRank.model_validate(chosen), guest=None)


@lru_cache(maxsize=16)
def _task(pairs: PairSet, name: str, category: str, settings: RepairSettings) -> RepairTask:
    """Cached by `name` too, which a task's notes quote and which sets' equality ignores."""
    return pairs_task(pairs, [category], settings)
