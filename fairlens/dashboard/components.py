"""The pieces that Gradio lacks: escaped HTML with buttons, Plotly with events, and downloads."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr
import plotly

from fairlens.figures.markup import templates
from fairlens.storage.bundled import read_asset

PLOTLY_JS = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"

_templates = templates("dashboard/templates")


def render(template: str, **values: object) -> str:
    """HTML in which every value is plain text. Users' text reaches the page no other way."""
    return _templates.get_template(f"{template}.html").render(values)


def panel(value: str, **options: Any) -> gr.HTML:
    """HTML whose `data-action` buttons and `data-field` inputs raise `submit`."""
    script = read_asset("dashboard/panel.js")
    return gr.HTML(value, js_on_load=script, apply_default_css=False, **options)


def plot(value: str, *, label: str, **options: Any) -> gr.HTML:
    """A Plotly figure, given as JSON, that raises `submit` with the neurons pointed at."""
    return gr.HTML(
        value,
        html_template=render("plot", label=label),
        js_on_load=read_asset("dashboard/plot.js"),
        head=f'<script src="gradio_api/file={quote(PLOTLY_JS.as_posix())}"></script>',
        apply_default_css=False,
        **options,
    )


def downloader(value: object) -> gr.HTML:
    """Saves each file that it is given, so that downloads never touch the server's disk."""
    script = read_asset("dashboard/download.js")
    return gr.HTML(value, html_template="<span></span>", js_on_load=script, elem_classes="unseen")


def heading(step: str, title: str, text: str) -> None:
    panel(render("heading", step=step, title=title, text=text))


def caption(text: str) -> None:
    panel(render("caption", text=text))
