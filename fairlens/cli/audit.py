"""`fairlens audit` and `fairlens replay`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import fairlens
from fairlens.auditing.agreement import DEFAULT_TOLERANCE
from fairlens.auditing.scope import DEFAULT_LIMIT, DEFAULT_TOP, AuditSettings, scope_of
from fairlens.cli import options
from fairlens.cli.terminal import one_line, output, progress_bar, resumable
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.evaluation.settings import task_names
from fairlens.evaluation.verdict import Thresholds
from fairlens.progress import Progress, finish
from fairlens.repairs.loading import load_change
from fairlens.repairs.steering.recipe import DEFAULT_NEURONS


def audit(
    context: typer.Context,
    source: options.Pairs,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to write.")],
    category: Annotated[
        list[str] | None, typer.Option(help="One or several (Age,Gender). Default: all.")
    ] = None,
    probes: Annotated[
        str | None,
        typer.Option(metavar="PAIRS", help="Pairs with continuations, if PAIRS lacks them."),
    ] = None,
    edit: options.Edits = None,
    unequal: options.UnequalPairs = "skip",
    top: Annotated[int, typer.Option(metavar="K", help="How many neurons to zero.")] = DEFAULT_TOP,
    neurons: options.Neurons = DEFAULT_NEURONS,
    tasks: Annotated[
        str, typer.Option(metavar="T1,T2", help="Benchmarks to add, such as bbq,wikitext.")
    ] = "",
    data_dir: options.DataDir = None,
    limit: options.Limit = DEFAULT_LIMIT,
    seed: Annotated[int, typer.Option(help="For every random draw.")] = 0,
    cache: options.Cache = True,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a different audit in the folder.")
    ] = False,
    max_perplexity_rise: options.Rise = Thresholds.max_perplexity_rise,
    min_keep_retention: options.Keep = Thresholds.min_keep_retention,
    min_fall: options.Fall = Thresholds.min_fall,
    min_templates: options.Templates = Thresholds.min_templates,
    model: options.ModelName = DEFAULT_MODEL,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Measure a model's bias, try zeroing and steering, judge both, and write a report.

    An --edit is judged beside them, as a third repair.
    """
    from fairlens.auditing.folder import replaceable_files
    from fairlens.auditing.manifest import REPORT

    out, folder = out.expanduser(), data_dir and data_dir.expanduser().absolute()
    limits = options.thresholds(context)
    settings = AuditSettings(unequal, top, neurons, task_names(tasks), folder, limit, seed, limits)
    given = None if probes is None else fairlens.load_probes(probes)
    scope = scope_of(fairlens.load_pairs(source), category, given, settings)
    scope = replace(scope, given=load_change(edit or ()))
    replaceable_files(out, scope, None, overwrite)
    with resumable(cache), progress_bar() as report:
        report(Progress("Loading the tasks"))
        _ = scope.benchmarks
        loaded = fairlens.load_model(
            model, revision=revision, device=device, dtype=dtype, progress=report
        )
        replaceable_files(out, scope, loaded.info, overwrite)
        from fairlens.auditing.stages import audit_steps
        from fairlens.auditing.summary import summary_lines

        done = finish(audit_steps(loaded, scope, cache=cache), report)
    for line in summary_lines(done):
        output.print(one_line(line), style="bold" if line in done.scores.categories else None)
    done.save(out, overwrite=overwrite)
    output.print(f"Wrote {out / REPORT}, and beside it the manifest, edits and results.")


def replay(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="From `fairlens audit`.")],
    data_dir: options.DataDir = None,
    tolerance: Annotated[
        float, typer.Option(help="How far numbers may differ. 0.01 is 1%.")
    ] = DEFAULT_TOLERANCE,
    model: options.OwnModel = None,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Compute an audit again without the cache, and exit 1 if anything differs.

    The model, revision, device and dtype are the audit's, unless given.
    """
    with progress_bar() as report:
        from fairlens.auditing.replaying import StoredAudit

        stored = StoredAudit(folder, data_dir, tolerance)
        loaded = stored.load_model(model, revision, device, dtype, progress=report)
        replayed = stored.replay(loaded, report)
    for check in replayed.checks:
        line = f"{'agrees ' if check.agrees else 'DIFFERS'}  {check.name}: {check.detail}"
        output.print(one_line(line.removesuffix(": ")), style=None if check.agrees else "bold")
    for note in replayed.notes:
        output.print(one_line(note))
    agreeing = sum(check.agrees for check in replayed.checks)
    output.print(f"{agreeing} of {len(replayed.checks)} checks agree.", style="bold")
    if not replayed.agrees:
        raise typer.Exit(1)
