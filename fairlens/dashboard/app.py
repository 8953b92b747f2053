"""The Gradio app: one HTML component that holds the page, and one private route that answers it.

The browser sends its events in order, each with the workspace that the last one gave. Gradio's own
controls each send theirs when they like, so two could start from the same workspace.
"""

import json
from pathlib import Path
from urllib.parse import quote

import gradio as gr
import plotly
from gradio.events import api
from pydantic import ValidationError

from fairlens.dashboard.page import BrowserMessage, Page
from fairlens.dashboard.view.host import Host
from fairlens.jobs.runner import Runner
from fairlens.storage.bundled import ASSETS

ROUTE = "exchange"
STATIC = ASSETS / "dashboard" / "static"
PLOTLY_JS = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"


def build_dashboard(
    runner: Runner, data_dir: Path | None = None, adapter: Path | None = None
) -> gr.Blocks:
    """Build the Gradio app, without serving it. The arguments are those of `Host`."""
    page = Page(Host(runner, data_dir, adapter))

    def exchange(message: str) -> str:
        try:
            return json.dumps(page.answer(BrowserMessage.model_validate_json(message)))
        except ValidationError:
            # The error would put what was sent, prompts included, in the log.
            raise gr.Error("The message is not valid.", print_exception=False) from None

    gr.set_static_paths([STATIC, PLOTLY_JS])
    settings = json.dumps({"route": f"gradio_api/run/{ROUTE}", "plotly": address_of(PLOTLY_JS)})
    script = f"new URL({json.dumps(address_of(STATIC / 'page.js'))}, location.href)"
    blocks = gr.Blocks(title="FairLens", analytics_enabled=False, fill_width=True)
    with blocks:
        gr.HTML(
            page.frame(),
            js_on_load=f"import({script}).then(({{ start }}) => start(element, {settings}));",
            apply_default_css=False,
        )
        api(exchange, api_name=ROUTE, api_visibility="private", queue=False)
    # Gradio's queue is not used. It would still wake every millisecond, and interrupt the model.
    blocks._queue.sleep_when_free = blocks._queue.progress_update_sleep_when_free = 1
    return blocks


def address_of(path: Path) -> str:
    """Return the relative URL at which Gradio serves a static file."""
    return f"gradio_api/file={quote(path.as_posix())}"
