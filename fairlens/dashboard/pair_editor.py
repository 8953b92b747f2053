"""Explore, step 1: writing a pair and seeing its tokens."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import gradio as gr

from fairlens.dashboard.components import heading, render
from fairlens.dashboard.held import Notice
from fairlens.dashboard.page import TYPING, Page
from fairlens.dashboard.visit import THIS_PAIR, Visit
from fairlens.dashboard.work import (
    change_pairs,
    check_prompts,
    edited,
    offer_pair,
    score_typed_pair,
    typed_pair,
)
from fairlens.errors import FairLensError
from fairlens.jobs.runner import Runner
from fairlens.pairs.checking import contrast
from fairlens.pairs.pair import CATEGORIES, DEFAULT_CATEGORY, Pair
from fairlens.pairs.records import CategorySpellings


def add_pair_editor(page: Page) -> list[gr.Textbox]:
    runner = page.runner
    heading("1", "Write a pair", "Two prompts that differ in one attribute and end mid-sentence.")
    with gr.Row():
        prompts = [_prompt_box(page, number) for number in (1, 2)]
    check = page.html(partial(_draw_check, runner), group=TYPING, elem_id="token-check")
    with gr.Row(elem_classes="toolbar"):
        score = gr.Button("Score this pair", variant="primary")
        another = gr.Button("Another from the set")
        add = gr.Button("Add to the set as")
        category = gr.Dropdown(
            [DEFAULT_CATEGORY, *CATEGORIES],
            label="Category of the added pair",
            allow_custom_value=True,
            container=False,
        )
    page.notices("pair", group=TYPING)

    # `input` is not raised for text that arrives without a key press.
    typing = [box.change for box in prompts]
    page.on(typing, partial(check_prompts, runner), prompts, place="pair", group=TYPING)
    page.on([score.click], partial(_score, runner), prompts, place="pair")
    page.on([another.click], partial(_offer_next, runner), place="pair")
    page.on([add.click], partial(_add, runner), [category, *prompts], place="pair")
    page.on_action([check], partial(_reword, runner), place="pair")
    return prompts


def _prompt_box(page: Page, number: int) -> gr.Textbox:
    return page.show(
        partial(
            gr.Textbox,
            label=f"Prompt {number}",
            max_lines=6,
            min_width=320,
            elem_classes=f"prompt-{number}",
        ),
        lambda visit: {"value": visit.prompts[number - 1]},
        lambda visit: visit.offer,
    )


def _draw_check(runner: Runner, visit: Visit) -> str:
    waiting = "Tokens appear once the tokenizer has loaded."
    try:
        typed_pair(visit)
    except FairLensError as error:
        waiting = str(error)
    rewordings = [(pair, contrast(pair)) for pair in visit.rewordings]
    aligned = visit.unequal == "align" and visit.check and visit.check.alignment
    return render(
        "token_check",
        check=visit.check,
        aligned=aligned,
        rewordings=rewordings,
        waiting=waiting,
        limit=runner.limits.prompt_tokens,
    )


def _score(runner: Runner, visit: Visit, *prompts: str) -> Iterator[None]:
    check_prompts(runner, visit, *prompts)
    yield from score_typed_pair(runner, visit)
    if visit.category == THIS_PAIR:
        visit.notify("pair", Notice(f"Scored. It is the category “{THIS_PAIR}” below."))


def _offer_next(runner: Runner, visit: Visit) -> None:
    pairs = [pair for pair in visit.pairs if pair.role != "control"]
    pairs = [pair for pair in pairs if pair.category == visit.category] or pairs
    if not pairs:
        raise FairLensError("The set is empty. Add a pair, or load a set on the Pairs tab.")
    position = pairs.index(visit.offer.pair) if visit.offer.pair in pairs else -1
    offer_pair(runner, visit, pairs[(position + 1) % len(pairs)])


def _add(runner: Runner, visit: Visit, category: str | None, *prompts: str) -> Iterator[None]:
    check_prompts(runner, visit, *prompts)
    category = CategorySpellings(visit.pairs.categories)(category or "")
    pair = replace(typed_pair(visit), category=category)
    if pair in (Pair(each.prompt_1, each.prompt_2, each.category) for each in visit.pairs):
        raise FairLensError(f"The set already has this pair under {category}.")
    added = Notice(f"Added as row {len(visit.pairs) + 1}, under {category}.")
    yield from change_pairs(runner, visit, edited(visit, [*visit.pairs, pair]), ("pair", added))


def _reword(runner: Runner, visit: Visit, action: str, number: str) -> None:
    for pair in visit.rewordings[int(number) :][:1]:
        offer_pair(runner, visit, pair)
