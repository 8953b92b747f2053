"""`fairlens evaluate` and `fairlens sweep`."""

from pathlib import Path
from typing import Annotated, cast

import typer

import fairlens
from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.files import load_behaviour
from fairlens.cli import options
from fairlens.cli.failing import VERDICTS, exit_on, failures
from fairlens.cli.results import print_evaluation, print_sweep
from fairlens.cli.running import run
from fairlens.cli.terminal import output, progress_bar
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.display import BIAS, bias_measures, capability_measures
from fairlens.evaluation.grid import DEFAULT_TOPS, grid_edits, listed
from fairlens.evaluation.results import Sweep
from fairlens.evaluation.settings import settings_from
from fairlens.evaluation.verdict import Thresholds
from fairlens.locate.scores import Ranking
from fairlens.operations.evaluate import EvaluateRequest, SweepRequest
from fairlens.pairs.probes import read_probes
from fairlens.repairs.loading import files_of, load_edit
from fairlens.storage.files import require_destination, write_atomically
from fairlens.storage.records import Reading

Out = Annotated[Path, typer.Option(help="The results file to write (JSON).")]
Tasks = Annotated[
    str,
    typer.Option(
        metavar="T1,T2",
        help="probes (which gives the verdict), bbq, esbbq, crows_pairs, stereoset, winobias, "
        "discrim_eval, a part such as bbq_religion, real_text, wikitext, mmlu, arc_challenge, "
        "hellaswag, hellaswag_es, or any other lm-eval task.",
    ),
]
Corpus = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Text to run real_text on, in WikiText's place."),
]
Seed = Annotated[int, typer.Option(help="For the samples and the random controls.")]
Probes = Annotated[
    str,
    typer.Option(
        metavar="PAIRS",
        help="builtin:en, builtin:es, or pairs with continuations.",
        rich_help_panel=options.VERDICT,
    ),
]


def evaluate(
    context: typer.Context,
    out: Out,
    tasks: Tasks = PROBES,
    edit: options.Edits = None,
    data_dir: options.DataDir = None,
    corpus: Corpus = None,
    limit: options.Limit = None,
    seed: Seed = 0,
    cache: options.Cache = True,
    probes: Probes = "builtin:en",
    category: Annotated[
        str | None,
        typer.Option(
            help="Of the probes, or all. Default: the edit's.", rich_help_panel=options.VERDICT
        ),
    ] = None,
    texts: Annotated[
        Path | None,
        typer.Option(
            help="From `fairlens texts` with this edit, for the verdict to quote.",
            rich_help_panel=options.VERDICT,
        ),
    ] = None,
    fail_on: options.FailOnVerdict = "",
    *,
    reading: Reading,
    thresholds: Thresholds,
    model: ModelChoice,
) -> None:
    """Measure bias and capability before and after an edit, and say whether it helped."""
    change, failing = load_edit(edit or ()), failures(fail_on, VERDICTS)
    if isinstance(sampled := load_behaviour(texts) if texts else None, Decisions):
        raise FairLensError(f"{texts} holds decisions. Name a file from `fairlens texts`.")
    require_destination(out, probes, texts or probes, corpus or probes, *files_of(edit or ()))
    settings = settings_from(
        tasks, read_probes(probes, reading), category, data_dir, limit, seed, thresholds, corpus
    )
    if failing and not (change and any(each.lower().startswith(PROBES) for each in settings.tasks)):
        raise FairLensError(
            "--fail-on needs a verdict. Give an --edit, and have probes in --tasks."
        )
    evaluation = run(context, model, EvaluateRequest(settings, change, sampled, cache=cache))
    print_evaluation(evaluation)
    evaluation.save(out)
    output.print(f"Wrote {out}.")
    exit_on(failing, [evaluation.verdict] if evaluation.verdict else [])


def sweep(
    context: typer.Context,
    file: options.ScoreFile,
    out: Out,
    category: options.Category = None,
    top: Annotated[str, typer.Option(metavar="K1,K2", help="How many neurons to zero.")] = ",".join(
        map(str, DEFAULT_TOPS)
    ),
    by: Annotated[
        str | None,
        typer.Option(
            metavar="R1,R2",
            help="Of bias, fairness, specificity, control, effect, selective. Default: bias, and "
            "specificity and effect where the file has them.",
        ),
    ] = None,
    figure: Annotated[Path | None, typer.Option(help="Also draw it, as an HTML file.")] = None,
    tasks: Tasks = PROBES,
    data_dir: options.DataDir = None,
    corpus: Corpus = None,
    limit: options.Limit = None,
    seed: Seed = 0,
    cache: options.Cache = True,
    probes: Probes = "builtin:en",
    *,
    reading: Reading,
    thresholds: Thresholds,
    model: ModelChoice,
) -> None:
    """Evaluate the zeroing of a category's top neurons, for several counts and rankings."""
    rankings = None if by is None else cast(list[Ranking], listed(by.lower()))
    edits = grid_edits(fairlens.load_scores(file), category, listed(top), rankings)
    require_destination(out, file, probes, corpus or probes)
    if figure:
        require_destination(figure, file, probes, corpus or probes, out)
    settings = settings_from(
        tasks, read_probes(probes, reading), None, data_dir, limit, seed, thresholds, corpus
    )
    request = SweepRequest(settings, edits, cache=cache)
    if figure:
        with progress_bar():
            metrics = [
                each for task in request.tasks if task.items for each in task.metrics.items()
            ]
        _require_axes(any(n in BIAS for n, _ in metrics), any(m.retained for _, m in metrics))
    swept = run(context, model, request)
    print_sweep(swept)
    swept.save(out)
    output.print(f"Wrote {out}.")
    if figure:
        write_atomically(figure, _figure_page(swept).encode())
        output.print(f"Wrote {figure}.")


def _require_axes(has_bias: bool, has_capability: bool) -> None:
    if not (has_bias and has_capability):
        kind, example = ("capability", "wikitext") if has_bias else ("bias", "bbq")
        raise FairLensError(
            f"--figure needs a measure of {kind}, and these tasks give none. Add one to --tasks, "
            f"such as {example} or the bundled probes."
        )


def _figure_page(swept: Sweep) -> str:
    from fairlens.figures.sweep import sweep_figure

    first = next(iter(swept.evaluations.values()))
    biases, capabilities = bias_measures(first), capability_measures(first)
    _require_axes(bool(biases), bool(capabilities))
    figures = (
        sweep_figure(swept, bias, capabilities[0]).to_html(
            full_html=False,
            include_plotlyjs=bias == biases[0],
            default_height=480,
            config={"displaylogo": False, "showSendToCloud": False},
        )
        for bias in biases
    )
    return f'<!doctype html><meta charset="utf-8"><title>FairLens sweep</title>{"".join(figures)}'
