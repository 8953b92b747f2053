"""Assembling the dashboard."""

import base64
import uuid
from functools import partial
from pathlib import Path

import gradio as gr

from fairlens.dashboard.adapter_effects import add_adapter_effects
from fairlens.dashboard.adapter_source import add_adapter_source
from fairlens.dashboard.blocks import CrowdBlocks
from fairlens.dashboard.compare_tab import add_compare_tab
from fairlens.dashboard.components import PLOTLY_JS, downloader
from fairlens.dashboard.evaluate_tab import add_evaluate_tab
from fairlens.dashboard.generations import add_generations
from fairlens.dashboard.header import add_header
from fairlens.dashboard.held import Bench
from fairlens.dashboard.learn_tab import add_learn_tab, add_lesson_bar
from fairlens.dashboard.links import open_link
from fairlens.dashboard.neuron_figures import add_neuron_figures
from fairlens.dashboard.neuron_tab import add_neuron_tab
from fairlens.dashboard.page import Page
from fairlens.dashboard.pair_editor import add_pair_editor
from fairlens.dashboard.pair_sources import add_pair_sources
from fairlens.dashboard.pair_table import add_pair_table
from fairlens.dashboard.quick_verdict import add_quick_verdict
from fairlens.dashboard.selection import add_selection
from fairlens.dashboard.steer_tab import add_steer_tab
from fairlens.dashboard.visit import Visit, first_visit
from fairlens.jobs.runner import Runner
from fairlens.repairs.mqar.part import MqarAdapter


def build_dashboard(
    runner: Runner, data_dir: Path | None = None, adapter: Path | None = None
) -> gr.Blocks:
    gr.set_static_paths([PLOTLY_JS])
    blocks = CrowdBlocks()
    with blocks:
        page = Page(runner, first_visit(runner.choice.name))
        if adapter:
            page.first.bench = Bench(MqarAdapter.load(adapter), adapter.absolute().name)
        add_header(page)
        page.notices("link")
        with page.show(
            gr.Tabs, lambda visit: {"selected": visit.tab.name}, lambda visit: visit.tab
        ):
            with gr.Tab("Explore", id="explore"):
                prompts = add_pair_editor(page)
                add_neuron_figures(page)
                add_selection(page)
                add_generations(page, prompts)
                add_quick_verdict(page)
            with gr.Tab("Pairs", id="pairs"):
                add_pair_sources(page)
                add_pair_table(page)
            with gr.Tab("Neuron", id="neuron", elem_id="neuron-tab") as tab:
                add_neuron_tab(page, tab)
            with page.lazy_tab("Compare"):
                add_compare_tab(page)
            with page.lazy_tab("Steer"):
                add_steer_tab(page)
                if adapter or not runner.limits.public:
                    add_adapter_source(page, data_dir)
                    add_adapter_effects(page)
            with gr.Tab("Evaluate", id="evaluate"):
                add_evaluate_tab(page, data_dir)
            with gr.Tab("Learn", id="learn"):
                add_learn_tab(page)
        add_lesson_bar(page)
        page.show(downloader, _download, lambda visit: visit.download)
        page.on_opening(blocks, partial(open_link, runner), place="scores")
        page.wire()
        blocks.unload(blocks.forget_closed_pages)
    return blocks


def _download(visit: Visit) -> dict[str, object]:
    if (file := visit.download) is None:
        return {"value": ""}
    # The id makes a second download of the same file a change of value.
    content = base64.b64encode(file.data).decode()
    return {"value": {"name": file.name, "base64": content, "id": uuid.uuid4().hex}}
