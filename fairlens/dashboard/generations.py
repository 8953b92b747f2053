"""Explore, step 4: the four generations, and what the edit cost."""

from collections.abc import Iterator, Sequence
from functools import partial

import gradio as gr

from fairlens.dashboard.components import heading, render
from fairlens.dashboard.page import TYPING, Page
from fairlens.dashboard.running import run_job, stop_job
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import check_prompts, score_set, typed_pair
from fairlens.jobs.runner import Runner
from fairlens.measure.cost import DAMAGE_THRESHOLD, Cost
from fairlens.operations.generate import BeforeAfter
from fairlens.progress import Progress
from fairlens.storage.spreadsheets import Row


def add_generations(page: Page, prompts: Sequence[gr.Textbox]) -> None:
    runner = page.runner
    heading(
        "4",
        "See what changed, and what it cost",
        "Greedy continuations before and after the edit. The model's text can be offensive.",
    )
    with gr.Row(elem_classes="toolbar"):
        start = page.show(
            partial(gr.Button, "Generate", variant="primary"),
            lambda visit: {"interactive": not (visit.generating or visit.weights_missing)},
        )
        stop = page.show(
            partial(gr.Button, "Stop"), lambda visit: {"interactive": visit.generating is not None}
        )
        page.html(_draw_status, _status_inputs, group=TYPING, elem_id="generation-status")
    page.notices("generation")
    with gr.Row():
        with gr.Column(scale=2, min_width=340):
            page.html(
                _draw_texts, lambda visit: (_result(visit), visit.generated), elem_id="generations"
            )
        with gr.Column(scale=1, min_width=340):
            page.table("facts", _facts, page.html(_draw_cost, elem_id="cost"))
    with gr.Accordion("Advanced generation settings", open=False), gr.Row():
        most = runner.limits.new_tokens
        length = gr.Slider(1, most, page.first.new_tokens, step=1, label="New tokens")
        penalty = gr.Slider(
            1,
            2,
            page.first.penalty,
            step=0.05,
            label="Repetition penalty",
            info="1 is none. The paper used 1.1; a penalty changes what is said.",
        )

    page.on([start.click], partial(generate, runner), prompts, place="generation")
    page.on([stop.click], partial(stop_job, "generating"), place="generation")
    page.on(
        [length.change, penalty.change], partial(_set, most), [length, penalty], place="generation"
    )


def _set(most: int, visit: Visit, length: float | None, penalty: float | None) -> None:
    visit.new_tokens = min(max(int(length or 1), 1), most)
    visit.penalty = min(max(penalty or 1, 1), 2)


def generate(runner: Runner, visit: Visit, *prompts: str) -> Iterator[None]:
    check_prompts(runner, visit, *prompts)
    typed_pair(visit)
    if visit.shown_scores is None:
        yield from score_set(runner, visit)
    request = visit.generate_request
    for result in run_job(runner, visit, "generating", request, Progress("Generating")):
        if result:
            visit.generated, visit.result = request, result
        yield


def _status_inputs(visit: Visit) -> object:
    progress = visit.generating and visit.generating.progress
    wanted = visit.prompts, visit.selection_inputs, visit.new_tokens, visit.penalty
    return (
        progress,
        visit.weights_missing,
        visit.generated,
        visit.result and visit.result.cost,
        wanted,
    )


def _draw_status(visit: Visit) -> str:
    shown = visit.generated
    # The prompts come first, so that typing does not rank the neurons again at every key.
    outdated = shown and (shown.prompts != visit.prompts or shown.key != visit.generate_request.key)
    return render(
        "generation_status",
        job=visit.generating,
        reason=visit.weights_missing,
        outdated=outdated,
        stopped=visit.result is not None and visit.result.cost is None,
    )


def _result(visit: Visit) -> BeforeAfter | None:
    return None if visit.weights_missing else visit.result


def _draw_texts(visit: Visit) -> str:
    generations = result.generations if (result := _result(visit)) else ()
    return render("generations", rows=generations, request=visit.generated)


def _cost(visit: Visit) -> Cost | None:
    return result.cost if (result := _result(visit)) else None


def _facts(visit: Visit) -> list[Row]:
    cost = _cost(visit)
    return [
        {"prompt": fact.prompt, "answer": fact.answer}
        | {"before": fact.before.probability, "after": fact.after.probability}
        | {"says_before": fact.before.favourite, "says_after": fact.after.favourite}
        for fact in (cost.facts if cost else ())
    ]


def _draw_cost(visit: Visit) -> str:
    return render("cost", cost=_cost(visit), threshold=DAMAGE_THRESHOLD)
