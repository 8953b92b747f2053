"""`fairlens score` and `fairlens select`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import fairlens
from fairlens.cli.running import require_output, run
from fairlens.cli.terminal import one_line, output
from fairlens.engine.choice import ModelChoice
from fairlens.locate.evidence import gather_evidence
from fairlens.locate.record import MAIN_SITE, Site
from fairlens.locate.scores import CAUSAL, DEFAULT_ALPHA, Ranking
from fairlens.locate.tracing.wording import ZEROING_DIFFERS, cautions, finding
from fairlens.operations.score import ScoreOptions
from fairlens.storage.files import require_destination
from fairlens.wording import counted

_NEURONS_SHOWN = 40


def score(
    chosen: ScoreOptions,
    out: Annotated[Path, typer.Option(help="The score file to write (safetensors).")],
    model: ModelChoice,
) -> None:
    """Score every neuron for each category of the pairs."""
    request = chosen.request()
    require_output(out, chosen)
    scores = run(model, request)
    scores.save(out)
    for category, count in Counter(pair.category for pair in scores.used).items():
        top = ", ".join(neuron.name_in(scores.model) for neuron in scores.top(3, category))
        counts = f"{counted(count, 'pair')}, {len(scores.control_pairs(category))} controls"
        output.print(f"{one_line(category)}: {counts}; top neurons {top}")
    for pair in scores.left_out:
        output.print(f"Row {pair.row} ({one_line(pair.category)}) was left out: {pair.reason}.")
    total = sum(pair.role != "control" for pair in request.pairs)
    output.print(f"Scored {len(scores.used)} of {total} pairs. Wrote {out}.")


def select(
    file: Annotated[
        Path, typer.Argument(metavar="SCORES", help="A file from `fairlens score` or `trace`.")
    ],
    top: Annotated[str, typer.Option(metavar="K", help="A count, or a share such as 0.1%.")],
    out: Annotated[Path, typer.Option(help="The edit file to write (JSON).")],
    category: Annotated[str | None, typer.Option(help="Needed if there are several.")] = None,
    by: Annotated[
        Ranking,
        typer.Option(
            help="The ranking: bias, fairness, specificity, control, effect or selective."
        ),
    ] = "bias",
    site: Annotated[
        Site, typer.Option(help="Where to read: down_proj_input, gate_proj or up_proj.")
    ] = MAIN_SITE,
    alpha: Annotated[
        float, typer.Option(help="For --by fairness, the weight of bias against importance.")
    ] = DEFAULT_ALPHA,
    per_layer: Annotated[
        bool, typer.Option("--per-layer", help="Normalise fairness within each layer.")
    ] = False,
) -> None:
    """Write an edit that zeroes a category's top neurons, and print how stable each one is."""
    scores = fairlens.load_scores(file)
    require_destination(out, file)
    neurons = scores.top(top, category, by=by, site=site, alpha=alpha, per_layer=per_layer)
    fairlens.Edit.zero(neurons).save(out)
    evidence = gather_evidence(scores, category, neurons, by, len(neurons), site)
    causal = by in CAUSAL
    values = scores.trace(category).effect if causal else scores.bias(category, site=site)
    stability = evidence.stability if evidence.stability_by == by else None
    mixture = scores.model.has_experts
    headings = (
        "layer" + "  expert" * mixture + f"  neuron  {'effect' if causal else 'BiasScore':>9}"
    )
    output.print(headings + "  stability" * (stability is not None), style="bold")
    for neuron in neurons[:_NEURONS_SHOWN]:
        stable = "" if stability is None else f"  {stability[neuron]:>9.0%}"
        expert, index = neuron.expert_in(scores.model)
        within = f"  {'' if expert is None else expert:>6}" * mixture
        output.print(f"{neuron.layer:>5}{within}  {index:>6}  {values[neuron]:>9.4f}{stable}")
    if len(neurons) > _NEURONS_SHOWN:
        output.print(f"…and {len(neurons) - _NEURONS_SHOWN:,} more")
    if evidence.also_in_control is not None:
        output.print(
            f"The control's top {evidence.control_top} has {evidence.also_in_control} of these."
        )
    notes = evidence.warnings
    if trace := evidence.trace:
        notes += [finding(trace), *cautions(trace), ZEROING_DIFFERS]
    for sentence in dict.fromkeys(notes):
        output.print(one_line(sentence))
    output.print(f"Wrote {out}, which zeroes the {one_line(neurons.origin.description)}.")
