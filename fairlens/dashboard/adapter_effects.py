"""Steer, steps 5 and 6: what an adapter hides from fresh probes, and does to attention."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import gradio as gr
import plotly.graph_objects as go

from fairlens.dashboard.components import heading, render
from fairlens.dashboard.page import Page
from fairlens.dashboard.running import run_job
from fairlens.dashboard.trials import add_job_controls
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import typed_pair
from fairlens.errors import FairLensError
from fairlens.figures.adapters import attention_grid, recovery_lines
from fairlens.jobs.runner import Runner
from fairlens.operations.mqar import AttentionRequest, RecoveryRequest
from fairlens.progress import Progress
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.storage.spreadsheets import Row

_ALL_LAYERS = -1


def add_adapter_effects(page: Page) -> None:
    _add_recovery(page)
    _add_attention(page)


def _add_recovery(page: Page) -> None:
    heading(
        "5",
        "Ask what is left",
        "New probes try to read each attribute from what attention gets, in sentences that the "
        "adapter has not seen.",
    )
    add_job_controls(page, "probing", "Probe the layers", partial(_probe, page.runner), ())
    with gr.Row(elem_classes="level"):
        with gr.Column(scale=2, min_width=340, elem_classes="card"):
            page.figure(
                "recovery",
                "What a fresh probe recovers",
                "Balanced accuracy, by layer. The dashed line is chance.",
                lambda visit: recovery_lines(found) if (found := visit.bench.recovery) else None,
                lambda visit: visit.bench.recovery,
            )
        with gr.Column(min_width=340):
            summary = page.html(
                lambda visit: render("recovery", recoveries=visit.bench.recovery),
                lambda visit: visit.bench.recovery,
                elem_id="recovery-summary",
            )
    page.table("recovery", _rows, summary)


def _add_attention(page: Page) -> None:
    heading("6", "Compare attention", "For the pair on Explore, before and after the adapter.")
    with gr.Row(elem_classes="toolbar"):
        draw = gr.Button("Map the attention", variant="primary")
        layer = page.show(
            partial(gr.Dropdown, label="Attention layer", container=False, filterable=False),
            _layers,
            lambda visit: visit.bench.maps,
        )
        page.html(
            lambda visit: render(
                "attention_status",
                maps=visit.bench.maps,
                layer=visit.bench.layer,
                outdated=visit.bench.mapped != visit.prompts,
            ),
            lambda visit: (
                visit.bench.maps,
                visit.bench.layer,
                visit.bench.mapped == visit.prompts,
            ),
            elem_id="attention-status",
        )
    page.notices("mapping")
    with gr.Column(elem_classes="card"):
        page.figure(
            "attention",
            "Attention maps of the pair",
            "A row shows where one token attends, as the mean of the heads. The first token draws "
            "most, and is off the scale.",
            _draw_maps,
            lambda visit: (visit.bench.maps, visit.bench.layer),
        )
    page.on([draw.click], partial(_map, page.runner), place="mapping")
    page.on([layer.input], _choose_layer, [layer], place="mapping")


def _required_adapter(visit: Visit) -> MqarAdapter:
    if visit.bench.adapter is None:
        raise FairLensError("There is no adapter yet. Load or train one in step 4.")
    return visit.bench.adapter


def _probe(runner: Runner, visit: Visit) -> Iterator[None]:
    request = RecoveryRequest(_required_adapter(visit))
    for found in run_job(runner, visit, "probing", request, Progress("Training probes")):
        if found:
            visit.bench = replace(visit.bench, recovery=found)
        yield


def _rows(visit: Visit) -> list[Row]:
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
        for old, new in visit.bench.recovery
        for probe, accuracy in old.accuracy.items()
        for layer, before in enumerate(accuracy)
    ]


def _map(runner: Runner, visit: Visit) -> Iterator[None]:
    typed_pair(visit)
    request = AttentionRequest(_required_adapter(visit), visit.prompts)
    for maps in run_job(runner, visit, "mapping", request, Progress("Mapping")):
        if maps:
            visit.bench = replace(visit.bench, maps=maps, mapped=request.prompts)
        yield


def _layers(visit: Visit) -> dict[str, object]:
    depth = len(maps.before[0]) if (maps := visit.bench.maps) else 0
    choices = [("All layers", _ALL_LAYERS), *((f"Layer {n}", n) for n in range(depth))]
    chosen = visit.bench.layer
    return {"choices": choices, "value": _ALL_LAYERS if chosen is None else chosen}


def _choose_layer(visit: Visit, layer: int | None) -> None:
    known = visit.bench.maps and layer in range(len(visit.bench.maps.before[0]))
    visit.bench = replace(visit.bench, layer=layer if known else None)


def _draw_maps(visit: Visit) -> go.Figure | None:
    return attention_grid(maps, visit.bench.layer) if (maps := visit.bench.maps) else None
