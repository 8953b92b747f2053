"""Assembling the dashboard, and serving it."""

import base64
import uuid
from functools import partial
from pathlib import Path

import gradio as gr

from fairlens.dashboard.adapter_effects import add_adapter_effects
from fairlens.dashboard.adapter_source import add_adapter_source
from fairlens.dashboard.compare_tab import add_compare_tab
from fairlens.dashboard.components import PLOTLY_JS, downloader
from fairlens.dashboard.evaluate_tab import add_evaluate_tab
from fairlens.dashboard.generations import add_generations
from fairlens.dashboard.header import add_header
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
from fairlens.dashboard.visit import Bench, Visit, first_visit
from fairlens.errors import FairLensError
from fairlens.intervene.mqar.adapter import MqarAdapter
from fairlens.jobs.runner import Runner
from fairlens.storage.bundled import ASSETS, read_asset
from fairlens.storage.datasets import require_data_folder

_HOUR = 3600
_ACCENT = "#0f766e"
# Gradio's files for the weights between these lack most letters.
_WEIGHTS = (400, 700)


def build_dashboard(
    runner: Runner, data_dir: Path | None = None, adapter: Path | None = None
) -> gr.Blocks:
    gr.set_static_paths([PLOTLY_JS])
    blocks = gr.Blocks(
        title="FairLens", analytics_enabled=False, fill_width=True, delete_cache=(_HOUR, _HOUR)
    )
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
            with gr.Tab("Neuron", id="neuron") as tab:
                add_neuron_tab(page, tab)
            with gr.Tab("Compare", id="compare"):
                add_compare_tab(page)
            with gr.Tab("Steer", id="steer"):
                add_steer_tab(page)
                add_adapter_source(page, data_dir)
                add_adapter_effects(page)
            with gr.Tab("Evaluate", id="evaluate"):
                add_evaluate_tab(page, data_dir)
        page.show(downloader, _download, lambda visit: visit.download)
        page.on_opening(blocks, partial(open_link, runner), place="scores")
        page.wire()
    return blocks


def serve_dashboard(
    runner: Runner,
    *,
    host: str | None,
    port: int | None,
    data_dir: Path | None,
    adapter: Path | None,
) -> None:
    require_data_folder(data_dir)
    blocks = build_dashboard(runner, data_dir, adapter)
    runner.start()
    try:
        blocks.launch(
            server_name=host,
            server_port=port,
            theme=_theme(),
            css=read_asset("dashboard/style.css"),
            favicon_path=ASSETS / "shared" / "logo.svg",
            footer_links=[],
            run_history=False,
            ssr_mode=False,
            # Above the limit for pair files, so that FairLens's own message is the usual one.
            max_file_size=2 * runner.limits.file_bytes,
        )
    except OSError as error:
        raise FairLensError(
            f"Cannot listen on {host or 'this machine'}, port {port or '7860 or those after it'}. "
            "Choose another --port, or check --host."
        ) from error


def _download(visit: Visit) -> dict[str, object]:
    if (file := visit.download) is None:
        return {"value": ""}
    # The id makes a second download of the same file a change of value.
    content = base64.b64encode(file.data).decode()
    return {"value": {"name": file.name, "base64": content, "id": uuid.uuid4().hex}}


def _theme() -> gr.themes.Base:
    # These fonts ship with Gradio, so the page makes no outside request.
    theme = gr.themes.Base(
        primary_hue="teal",
        secondary_hue="teal",
        neutral_hue="slate",
        radius_size="md",
        font=[gr.themes.LocalFont("IBM Plex Sans", _WEIGHTS), "system-ui", "sans-serif"],
        font_mono=[gr.themes.LocalFont("IBM Plex Mono", _WEIGHTS), "ui-monospace", "monospace"],
    )
    return theme.set(
        body_background_fill="*neutral_50",
        body_text_color_subdued="*neutral_600",
        body_text_color_subdued_dark="*neutral_400",
        block_info_text_color="*neutral_600",
        block_title_text_color="*neutral_700",
        block_background_fill_dark="*neutral_900",
        input_background_fill="*neutral_50",
        input_background_fill_dark="*neutral_800",
        input_border_width="1px",
        button_border_width="1px",
        button_large_text_size="*text_md",
        button_large_text_weight="500",
        button_large_padding="8px 16px",
        button_primary_background_fill=_ACCENT,
        button_primary_background_fill_dark=_ACCENT,
        button_primary_background_fill_hover="*primary_800",
        button_primary_border_color=_ACCENT,
        button_secondary_background_fill="white",
        button_secondary_background_fill_dark="*neutral_800",
        button_secondary_background_fill_hover="*neutral_100",
        button_secondary_border_color="*neutral_300",
        layout_gap="12px",
        color_accent="*primary_600",
    )
