"""Upload buttons. Gradio has one size limit for them all, and each kind of file has its own."""

from typing import Any

import gradio as gr

from fairlens.dashboard.page import Page
from fairlens.dashboard.visit import Visit
from fairlens.errors import FairLensError
from fairlens.storage.bundled import read_asset
from fairlens.storage.files import MEGABYTE


def add_upload(
    page: Page, label: str, limit: int, *, place: str, **options: Any
) -> gr.UploadButton:
    """The only one in its row. A file of more than `limit` bytes is refused before it is sent."""

    def refuse(visit: Visit, action: str, name: str) -> None:
        raise FairLensError(
            f"{name} is larger than this dashboard's limit of {limit // MEGABYTE} MB. Use a part "
            "of it, or use the command line."
        )

    button = gr.UploadButton(label, **options)
    script = read_asset("dashboard/upload.js")
    guard = gr.HTML(limit, html_template="<span></span>", js_on_load=script, elem_classes="unseen")
    page.on_action([guard], refuse, place=place)
    return button
