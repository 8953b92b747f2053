"""The Pairs tab's ways in: bundled sets, files, the hub and templates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import gradio as gr

from fairlens.dashboard.components import heading
from fairlens.dashboard.held import Notice
from fairlens.dashboard.page import Page
from fairlens.dashboard.uploads import add_upload
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import change_pairs, edited
from fairlens.errors import FairLensError
from fairlens.jobs.limits import require_at_most
from fairlens.jobs.runner import Runner
from fairlens.pairs.pair import CATEGORIES, DEFAULT_CATEGORY, PairSet
from fairlens.pairs.records import CategorySpellings
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.pairs.templates import expand_template, parse_attribute_pairs
from fairlens.storage.files import MEGABYTE


def add_pair_sources(page: Page) -> None:
    with gr.Row():
        with gr.Column(min_width=340):
            _add_loading(page)
        with gr.Column(min_width=340):
            _add_template(page)


def _add_loading(page: Page) -> None:
    load = partial(_load, page.runner)
    limit = page.runner.limits.file_bytes
    heading(
        "",
        "Load a set",
        "CSV, TSV, JSON, JSON Lines or xlsx, with prompt_1 and prompt_2. Up to "
        f"{page.runner.limits.pairs:,} pairs and {limit // MEGABYTE} MB.",
    )
    with gr.Row(elem_classes="toolbar"):
        upload = add_upload(
            page, "Upload a file", limit, place="load", variant="primary", elem_id="upload"
        )
        bundled = {source: gr.Button(f"Bundled {name}") for source, name in BUILTIN.items()}
    append = gr.Checkbox(label="Add to the present set instead of replacing it", container=False)
    # A dataset's card can name any file or address, and the host's token would open private ones.
    if not page.runner.limits.public:
        with gr.Row(elem_classes="bottom"):
            dataset = gr.Textbox(
                label="Hub dataset", placeholder="owner/name", max_lines=1, scale=3
            )
            fetch = gr.Button("Load from the hub")
        from_hub = partial(_load_from_hub, page.runner)
        page.on([fetch.click, dataset.submit], from_hub, [dataset, append], place="load")
    page.notices("load")

    page.on([upload.upload], load, [upload, append], place="load")
    for source, button in bundled.items():
        page.on([button.click], load, [gr.State(source), append], place="load")


def _add_template(page: Page) -> None:
    heading("", "Expand a template", "{attribute} takes each attribute, and {a} its a or an.")
    template = gr.Textbox(
        "The landlord met {a} {attribute} tenant and expected that", label="Template", max_lines=3
    )
    with gr.Row(elem_classes="bottom"):
        attributes = gr.Textbox(
            "elderly, young\nolder, younger", label="Attribute pairs, one a line", lines=2
        )
        category = gr.Dropdown(
            [*CATEGORIES, DEFAULT_CATEGORY], label="Category", allow_custom_value=True
        )
        expand = gr.Button("Add these pairs")
    page.notices("template")
    inputs = [template, attributes, category]
    page.on([expand.click], partial(_expand, page.runner), inputs, place="template")


def _load(runner: Runner, visit: Visit, source: str, append: bool) -> Iterator[None]:
    pairs = load_pairs(source, max_bytes=runner.limits.file_bytes)
    loaded = Notice(f"Loaded {len(pairs):,} pair{'s' * (len(pairs) != 1)} from {pairs.name}.")
    if append:
        pairs = _joined(visit, pairs)
    yield from change_pairs(runner, visit, pairs, ("load", loaded))


def _load_from_hub(runner: Runner, visit: Visit, name: str | None, append: bool) -> Iterator[None]:
    name = (name or "").strip().removeprefix("hf:").removeprefix("https://huggingface.co/datasets/")
    if not name:
        raise FairLensError("No dataset is named. Type its hub id, as owner/name.")
    visit.notify("load", Notice(f"Fetching {name}…"))
    yield
    yield from _load(runner, visit, f"hf:{name.rstrip('/')}", append)


def _expand(
    runner: Runner, visit: Visit, template: str | None, attributes: str | None, category: str | None
) -> Iterator[None]:
    attribute_pairs = parse_attribute_pairs(attributes or "")
    require_at_most(len(attribute_pairs), runner.limits.pairs, "pairs")
    category = CategorySpellings(visit.pairs.categories)(category or "")
    pairs = _joined(visit, PairSet(expand_template(template or "", attribute_pairs, category)))
    added = len(pairs) - len(visit.pairs)
    if not added:
        raise FairLensError("The set already has these pairs. Change the template or attributes.")
    notice = Notice(f"Added {added:,} pair{'s' * (added != 1)} at the end of the set.")
    yield from change_pairs(runner, visit, pairs, ("template", notice))


def _joined(visit: Visit, more: PairSet) -> PairSet:
    """The visit's set, then those of `more` that it does not have yet."""
    spell, present = CategorySpellings(visit.pairs.categories), set(visit.pairs)
    respelt = (replace(pair, category=spell(pair.category)) for pair in more)
    return edited(visit, [*visit.pairs, *(pair for pair in respelt if pair not in present)])
