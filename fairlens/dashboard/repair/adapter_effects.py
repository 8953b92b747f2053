"""What an adapter hides from fresh probes, and what it does to attention."""

from functools import partial

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.repair.adapter import required_adapter
from fairlens.dashboard.view.pairs import usable_pair
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.record import Workspace
from fairlens.figures.adapters import attention_grid, recovery_lines
from fairlens.jobs.registry import Work
from fairlens.operations.mqar import AttentionRequest, RecoveryRequest
from fairlens.repairs.mqar.recovered import AttentionMaps, Recovery
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("repair")


def _recovery_work(view: View) -> Work[tuple[Recovery, ...]]:
    return view.on_model(RecoveryRequest(required_adapter(view)))


def _attention_work(view: View) -> Work[AttentionMaps]:
    adapter = required_adapter(view)
    usable_pair(view)
    return view.on_model(AttentionRequest(adapter, view.draft.prompts))


PROBING = section.launch("probing", _recovery_work, lambda _: "Probing an adapter")
MAPPING = section.launch("mapping", _attention_work, lambda _: "Mapping a pair's attention")


@section.panel("recovery-summary")
def _summary(view: View) -> dict[str, object]:
    return {"probing": PROBING.status(view), "recoveries": PROBING.outcome(view).result}


@section.figure("recovery")
def _recovery(view: View) -> Drawing:
    return partial(recovery_lines, PROBING.result(view, "Nothing has been probed yet."))


@section.table("recovery.csv")
def _rows(view: View) -> list[SpreadsheetRow]:
    return [
        {
            "attribute": old.attribute,
            "tokens": old.place,
            "probe": probe,
            "layer": layer,
            "chance": 1 / old.groups,
            "before": before,
            "after": new.accuracy[probe][layer],
        }
        for old, new in PROBING.result(view)
        for probe, accuracy in old.accuracy.items()
        for layer, before in enumerate(accuracy)
    ]


@section.panel("attention-status")
def _status(view: View) -> dict[str, object]:
    maps = MAPPING.outcome(view).result
    depth = len(maps.before[0]) if maps else 0
    layers = {"all": "All layers"} | {str(layer): f"Layer {layer}" for layer in range(depth)}
    layer = _layer(view, maps) if maps else None
    return {"mapping": MAPPING.status(view), "maps": maps, "layers": layers, "layer": layer}


@section.figure("attention")
def _attention(view: View) -> Drawing:
    maps = MAPPING.result(view, "This pair has not been mapped yet.")
    return partial(attention_grid, maps, _layer(view, maps))


@section.action("attention-layer")
def _choose_layer(view: View, layer: str) -> Workspace:
    return view.workspace.with_field("adapter.layer", None if layer == "all" else layer)


def _layer(view: View, maps: AttentionMaps) -> int | None:
    layer = view.workspace.adapter.layer
    return layer if layer in range(len(maps.before[0])) else None
