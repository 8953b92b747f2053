"""The header that stays in view, and the model picker under it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import gradio as gr

from fairlens.dashboard.components import render
from fairlens.dashboard.page import Page
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import follow_model
from fairlens.edits.edit import NO_EDIT
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.jobs.runner import Runner

_MODELS = (
    DEFAULT_MODEL,
    "HuggingFaceTB/SmolLM2-360M",
    "meta-llama/Llama-3.2-1B",
    "meta-llama/Llama-3.2-3B",
    "BSC-LT/salamandra-2b",
)


def add_header(page: Page) -> None:
    runner = page.runner
    header = page.html(
        partial(_draw, runner),
        lambda visit: (runner.state, visit.pairs, visit.pairs.name, visit.selection_inputs),
        elem_id="header",
    )
    page.on_action([header], _reset, place="selection")
    page.html(
        lambda _: render("model_status", state=runner.state),
        elem_id="model-status",
        elem_classes="optional",
    )
    if runner.limits.public:
        return
    with gr.Accordion("Change the model", open=False, elem_id="model-picker"):
        with gr.Row(elem_classes="bottom"):
            picker = partial(
                gr.Dropdown,
                list(dict.fromkeys([runner.choice.name, *_MODELS])),
                label="Model: choose one, or type any hub id or folder",
                allow_custom_value=True,
                scale=3,
            )
            name = page.show(picker, lambda _: {"value": runner.state.asked_for})
            revision = gr.Textbox(label="Revision", placeholder="main", max_lines=1)
            dtypes = ["auto", "float32", "bfloat16", "float16"]
            dtype = gr.Dropdown(dtypes, value=runner.choice.dtype or "auto", label="Precision")
            load = gr.Button("Load the model", variant="primary")
        page.notices("model")
    page.on([load.click], partial(_switch, runner), [name, revision, dtype], place="model")


def _draw(runner: Runner, visit: Visit) -> str:
    return render(
        "header",
        state=runner.state,
        pairs=visit.pairs,
        guest=visit.guest and visit.guest_name,
        edit=visit.change,
    )


def _reset(visit: Visit, action: str, value: object) -> None:
    visit.top, visit.picked = 0, NO_EDIT
    visit.bench = replace(visit.bench, in_use=False)


def _switch(
    runner: Runner, visit: Visit, name: str | None, revision: str | None, dtype: str
) -> Iterator[None]:
    name, revision = (name or "").strip(), (revision or "").strip() or None
    runner.switch(replace(runner.choice, name=name, revision=revision, dtype=dtype))
    yield from follow_model(runner, visit)
