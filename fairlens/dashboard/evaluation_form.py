"""The Evaluate tab's settings, which the verdict on Explore follows too."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component

from fairlens.dashboard.components import caption, heading
from fairlens.dashboard.forms import EvaluationForm
from fairlens.dashboard.page import Page
from fairlens.dashboard.visit import THIS_PAGE, Visit
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES, benchmarks
from fairlens.evaluation.grid import listed
from fairlens.evaluation.settings import Settings
from fairlens.evaluation.verdict import Thresholds
from fairlens.pairs.pair import PairSet
from fairlens.pairs.probes import load_probes

_BIAS = ("bbq", "esbbq", "crows_pairs_english", "stereoset", "winobias")
PROBE_SETS = [("English", "builtin:en"), ("Spanish", "builtin:es"), (THIS_PAGE, THIS_PAGE)]
_THRESHOLDS = (
    "Most perplexity rise (0.02 is 2%)",
    "Least keep retention (0.9 is 90%)",
    "Least fall in the margin (0.1 is 10%)",
    "Fewest templates",
)


def add_evaluation_form(page: Page, data_dir: Path | None) -> list[Component]:
    """Returns the controls, in the order in which `read_form` takes their values."""
    form, limits = page.first.form, page.runner.limits
    heading("1", "Choose what to measure", "The probes always run, and give the verdict.")
    choices = [(each.title, name) for name, each in benchmarks().items()]
    with gr.Row(elem_classes="level"):
        bias = gr.CheckboxGroup([c for c in choices if c[1] in _BIAS], label="Bias benchmarks")
        capability = gr.CheckboxGroup(
            [c for c in choices if c[1] not in _BIAS], label="Capability benchmarks"
        )
    with gr.Row(elem_classes="level"):
        probes = gr.Radio(PROBE_SETS, value=form.probes, label="Probes", scale=2, min_width=300)
        limit = gr.Number(form.limit, label="Items of each benchmark", step=50)
        whole = gr.Checkbox(
            form.whole, label="All categories", info="Otherwise only the one chosen on Explore"
        )
    source = "this server's folder" if data_dir else "the Hugging Face hub"
    caption(
        f"Benchmarks come from {source}. Items are a seeded sample, of at most {limits.items:,}."
    )
    with gr.Accordion("Advanced evaluation settings", open=False):
        with gr.Row():
            others = gr.Textbox(
                form.others,
                label="Other lm-eval tasks",
                placeholder="piqa, lambada_openai",
                visible=not limits.public,
                scale=3,
            )
            seed = gr.Number(form.seed, label="Seed")
        with gr.Row():
            thresholds = [
                gr.Number(value, label=label, step=1 if isinstance(value, int) else 0.01)
                for label, value in zip(_THRESHOLDS, form.thresholds, strict=True)
            ]
    controls: list[Any] = [bias, capability, probes, limit, whole, others, seed, *thresholds]
    page.on([each.change for each in controls], read_form, controls, place="form")
    return controls


def read_form(visit: Visit, *values: Any) -> None:
    last = -len(_THRESHOLDS)
    visit.form = replace(EvaluationForm(*values[:last]), thresholds=values[last:])


def settings_of(visit: Visit, form: EvaluationForm, data_dir: Path | None) -> Settings:
    category = None if form.whole else visit.category
    chosen = [benchmarks()[name].for_category(category) for name in (*form.bias, *form.capability)]
    tasks = tuple(dict.fromkeys([PROBES, *chosen, *listed(form.others)]))
    limit = whole_number(form.limit, "Items of each benchmark") if tasks[1:] else None
    if None in form.thresholds:
        raise FairLensError("A threshold is empty. Fill it in, under the advanced settings.")
    names = (each.name for each in fields(Thresholds))
    thresholds: dict[str, Any] = dict(zip(names, form.thresholds, strict=True))
    return Settings(
        tasks,
        probe_set(visit, form.probes),
        "all" if form.whole else None,
        data_dir,
        limit,
        whole_number(form.seed, "Seed"),
        Thresholds(**thresholds),
    )


def probe_set(visit: Visit, name: str) -> PairSet:
    return visit.pairs if name == THIS_PAGE else load_probes(name)


def whole_number(number: float | None, label: str, tab: str = "Evaluate") -> int:
    if number is None or number != int(number):
        raise FairLensError(f"“{label}” needs a whole number. Correct it on the {tab} tab.")
    return int(number)
