"""`fairlens evaluate` and `fairlens sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from fairlens.cli import options
from fairlens.cli.failing import VERDICTS, exit_on, failures
from fairlens.cli.results import print_evaluation, print_sweep
from fairlens.cli.running import require_output, run
from fairlens.cli.terminal import output, progress_bar
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.display import BIAS, bias_measures, capability_measures
from fairlens.evaluation.results import Sweep
from fairlens.operations.evaluate import EvaluateOptions, SweepOptions
from fairlens.storage.files import write_atomically

_Out = Annotated[Path, typer.Option(help="The results file to write (JSON).")]


def evaluate(
    chosen: EvaluateOptions, out: _Out, model: ModelChoice, fail_on: options.FailOnVerdict = ""
) -> None:
    """Measure bias and capability before and after an edit, and say whether it helped."""
    failing, request = failures(fail_on, VERDICTS), chosen.request()
    require_output(out, chosen)
    has_probes = any(each.lower().startswith(PROBES) for each in request.settings.tasks)
    if failing and not (request.edit and has_probes):
        raise FairLensError(
            "--fail-on needs a verdict. Give an --edit, and have probes in --tasks."
        )
    evaluation = run(model, request)
    print_evaluation(evaluation)
    evaluation.save(out)
    output.print(f"Wrote {out}.")
    exit_on(failing, [evaluation.verdict] if evaluation.verdict else [])


def sweep(
    chosen: SweepOptions,
    out: _Out,
    model: ModelChoice,
    figure: Annotated[
        Path | None, typer.Option(help="Also draw it, as an HTML file that opens offline.")
    ] = None,
) -> None:
    """Evaluate the zeroing of a category's top neurons, for up to 100 counts and rankings."""
    request = chosen.request()
    require_output(out, chosen)
    if figure:
        require_output(figure, chosen, out)
        with progress_bar():
            metrics = [
                each for task in request.tasks if task.items for each in task.metrics.items()
            ]
        _require_axes(any(n in BIAS for n, _ in metrics), any(m.retained for _, m in metrics))
    swept = run(model, request)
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
