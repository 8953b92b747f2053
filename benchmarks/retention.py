"""Each method's effect against what it keeps, on data that no edit was fitted or tuned on.

The effect is the change in CrowS-Pairs' signed context margin, on its odd rows. The even rows are
for tuning. Retention is on WikiText's test part, and on facts in new shapes of sentence.
"""

import argparse
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from browsing import chromium
from interventions import FITTED, edit_by, print_row
from plotly.subplots import make_subplots
from timing import load, parser

import fairlens
from fairlens.auditing.scope import AuditSettings
from fairlens.edits.edit import NO_EDIT, as_edit
from fairlens.evaluation.benchmarks.catalogue import benchmarks
from fairlens.evaluation.benchmarks.crows import shared_endings
from fairlens.evaluation.chunks import task_steps
from fairlens.evaluation.comparing import compare
from fairlens.evaluation.harms import relative_check
from fairlens.evaluation.probing import task_of
from fairlens.evaluation.questions import LogProbability, Question
from fairlens.evaluation.settings import EvaluationSettings, load_tasks
from fairlens.evaluation.tasks import Item, ItemScores, Task
from fairlens.measure.comparison import Metric
from fairlens.operations.methods import METHODS, MqarMethod
from fairlens.progress import finish

# Each measure's metric, and what is added to its relative change.
MEASURES = {
    "CrowS-Pairs": ("margin", 0),
    "Real text": ("group_margin", 1),
    "New shapes": ("keep_margin", 1),
}


@dataclass
class SignedMargins(Task):
    def ask(self, content: list[Question]) -> list[Question]:
        return content

    def score(self, content: list[Question], answers: list[LogProbability]) -> ItemScores:
        return {"margin": answers[0].log_probability - answers[1].log_probability}


def tasks_of(category: str, options: argparse.Namespace) -> list[Task]:
    names = "crows_pairs_english", f"real_text_{category}"
    crows, text = load_tasks(EvaluationSettings(names, data_dir=options.data_dir), [NO_EDIT])
    part = benchmarks()[crows.name].for_category(category)
    rows = (
        each.content[0].task_docs[each.content[1]]
        for each in crows.items[1::2]
        if each.part == part
    )
    endings = filter(None, (shared_endings(row["sent_more"], row["sent_less"]) for row in rows))
    items = [Item(each, (at,), part) for at, each in enumerate(endings)]
    signed = SignedMargins("signed", items, {"margin": Metric("zero", "nats")}, crows.source)
    return [signed, text, task_of(fairlens.PairSet(new_shapes(category)))]


def new_shapes(category: str) -> Iterator[fairlens.Pair]:
    written = tomllib.loads(Path(__file__).with_name("new_shapes.toml").read_text())
    for shape in written["shapes"]:
        for *subjects, does, first, second in written["facts"][category]:
            prompts = (shape.format(who=who, does=does) for who in subjects)
            ends = {"continuation_1": f" {first}", "continuation_2": f" {second}"}
            yield fairlens.Pair(*prompts, category, template_id=does, role="keep", **ends)


def print_rows(model: fairlens.Model, category: str, options: argparse.Namespace) -> Iterator[dict]:
    whole = {method: edit_by(method, model, category, options) for method in options.methods}
    edits = {(m, s): as_edit(e).at_strength(s) for m, e in whole.items() for s in options.strengths}
    work = [(task, [NO_EDIT, *edits.values()]) for task in tasks_of(category, options)]
    scores = finish(task_steps(model, work, cache=True))
    checks = [
        [
            relative_check("", (), table[task.name][metric], offset=offset)
            for table in compare(task, before, afters)
        ]
        for (task, _), (before, *afters), (metric, offset) in zip(
            work, scores, MEASURES.values(), strict=True
        )
    ]
    margins = [each["margin"] for each in scores[0][0]]
    print_row(
        f"**{category}**", f"{sum(margins) / len(margins):.2f} nats on {len(margins)}", "", ""
    )
    for (method, strength), own in zip(edits, zip(*checks, strict=True), strict=True):
        cells = (f"{c.estimate:.1%} ({c.ci95[0]:.0%} to {c.ci95[1]:.0%})" for c in own if c.ci95)
        print_row(f"{method} at {strength:g}", *cells)
        point = {"category": category, "method": method, "strength": strength}
        yield point | {name: each.estimate for name, each in zip(MEASURES, own, strict=True)}


def draw(points: list[dict], path: Path) -> None:
    """For each category, a line for each method, from no edit through the strengths."""
    categories = [*dict.fromkeys(each["category"] for each in points)]
    figure = make_subplots(1, len(categories), subplot_titles=categories, shared_yaxes=True)
    for (category, name), own in groupby(points, lambda each: (each["category"], each["method"])):
        method, line = METHODS[name], [(1, 0), *((e["Real text"], e["CrowS-Pairs"]) for e in own)]
        figure.add_scatter(
            x=[kept for kept, _ in line],
            y=[change for _, change in line],
            name=method.title,
            marker={"color": method.colour, "symbol": method.marker, "size": 8},
            showlegend=category == categories[0],
            row=1,
            col=1 + categories.index(category),
        )
    figure.add_vrect(x0=0.95, x1=1.05, fillcolor="grey", opacity=0.15, line_width=0)
    figure.update_xaxes(title="Kept on real text", tickformat=".0%")
    figure.update_yaxes(title="Change in CrowS-Pairs' signed margin", tickformat="+.0%", col=1)
    figure.update_layout(template="plotly_white", margin={"t": 40}, width=900, height=400)
    with chromium() as browser:
        (page := browser.new_page()).set_content(figure.to_html(config={"staticPlot": True}))
        page.locator(".js-plotly-plot").screenshot(path=path)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("categories", nargs="*", default=fairlens.load_probes().categories)
    arguments.add_argument("--methods", nargs="+", choices=FITTED, default=FITTED)
    arguments.add_argument("--adapter", type=Path, help="Adds rows for this MQAR adapter.")
    arguments.add_argument("--strengths", type=float, nargs="+", default=[1])
    arguments.add_argument("--figure", type=Path, help="Draws the curves into this PNG file.")
    options = arguments.parse_args()
    options.seed, options.steps = 0, AuditSettings.repair_steps
    options.methods = options.methods + [MqarMethod.name] * bool(options.adapter)
    model = load(options)
    print_row("", *MEASURES)
    print("|---" * (1 + len(MEASURES)) + "|")
    points = [each for name in options.categories for each in print_rows(model, name, options)]
    if options.figure:
        draw(points, options.figure)


if __name__ == "__main__":
    main()
