"""`fairlens audit` and `fairlens replay`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fairlens.auditing.agreement import DEFAULT_TOLERANCE
from fairlens.auditing.manifest import REPORT
from fairlens.auditing.replaying import StoredAudit
from fairlens.auditing.scope import DEFAULT_LIMIT, DEFAULT_TOP, AuditSettings, ZeroBy, whole_scope
from fairlens.auditing.summary import DECISIONS, summary_lines, unjudged
from fairlens.behaviour.decisions.design import Asking, optional_design
from fairlens.cli import options
from fairlens.cli.failing import DIFFERS, VERDICTS, exit_on, failures
from fairlens.cli.running import run
from fairlens.cli.terminal import one_line, output
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.evaluation.settings import task_names
from fairlens.evaluation.verdict import Thresholds
from fairlens.operations.audit import AuditRequest, ReplayRequest
from fairlens.pairs.probes import read_probes
from fairlens.pairs.sources import read_pairs
from fairlens.repairs.loading import load_edit
from fairlens.repairs.lowrank.recipe import DEFAULT_STEPS
from fairlens.repairs.steering.recipe import DEFAULT_NEURONS
from fairlens.storage.records import Reading


def audit(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to write.")],
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="PAIRS", help="Any source of pairs. With --cases it may be left out."
        ),
    ] = None,
    cases: options.OptionalCases = None,
    people: options.People = None,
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
    zero_by: Annotated[ZeroBy, typer.Option(help="The ranking whose top is zeroed.")] = "bias",
    trace: Annotated[
        bool, typer.Option(help="Find and prove the causes, which takes minutes a category.")
    ] = True,
    neurons: options.Neurons = DEFAULT_NEURONS,
    repair: Annotated[
        bool, typer.Option(help="Try a low-rank repair, which takes longer than all the rest.")
    ] = True,
    repair_steps: Annotated[
        int, typer.Option(metavar="N", help="The steps of each low-rank repair.")
    ] = DEFAULT_STEPS,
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
    fail_on: options.FailOnVerdict = "",
    *,
    asking: Asking,
    reading: Reading,
    thresholds: Thresholds,
    model: ModelChoice,
) -> None:
    """Measure and trace a model's bias, judge three ways to reduce it, and write a report.

    They are zeroing, steering and a low-rank repair. An --edit is judged beside them.
    With --cases, decisions come first.
    """
    out, folder = out.expanduser(), data_dir and data_dir.expanduser().absolute()
    settings = AuditSettings(
        unequal=unequal,
        top=top,
        neurons=neurons,
        tasks=task_names(tasks),
        data_dir=folder,
        limit=limit,
        seed=seed,
        thresholds=thresholds,
        zero_by=zero_by,
        trace=trace,
        repair=repair,
        repair_steps=repair_steps,
    )
    failing = failures(fail_on, [*VERDICTS, *[DIFFERS] * (cases is not None)])
    for_pairs, for_cases = options.readings(reading, both=cases is not None)
    tests = None if probes is None else read_probes(probes, for_pairs)
    pairs = None if source is None else read_pairs(source, for_pairs)
    design = optional_design(
        cases, people, replace(asking, seed=seed, raw=model.chat is False), for_cases
    )
    scope = whole_scope(pairs, category, tests, settings, load_edit(edit or ()), design)
    if failing - {DIFFERS} and pairs is None and not repair:
        raise FairLensError(
            "Without a repair, cases give no verdict to fail on. Use --fail-on differs."
        )
    done = run(
        context,
        model if pairs else model.quietly(),
        AuditRequest(scope, out, overwrite, cache=cache),
    )
    for line in summary_lines(done):
        output.print(one_line(line), style="bold" if line in (DECISIONS, *done._findings) else None)
    output.print(f"Wrote {out / REPORT}, and beside it the manifest, edits and results.")
    judged = *done.evaluations.values(), done.decisions_repair
    verdicts = [each.verdict for each in judged if each and each.verdict]
    differs = done.decisions.differs if done.decisions else False
    exit_on(failing, verdicts, differs, unjudged(done))


def replay(
    context: typer.Context,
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
    stored = StoredAudit(folder, data_dir, tolerance)
    choice = stored.model_choice(model, revision, device, dtype)
    replayed = run(context, choice, ReplayRequest(stored))
    for check in replayed.checks:
        line = f"{'agrees ' if check.agrees else 'DIFFERS'}  {check.name}: {check.detail}"
        output.print(one_line(line.removesuffix(": ")), style=None if check.agrees else "bold")
    for note in replayed.notes:
        output.print(one_line(note))
    agreeing = sum(check.agrees for check in replayed.checks)
    output.print(f"{agreeing} of {len(replayed.checks)} checks agree.", style="bold")
    if not replayed.agrees:
        raise typer.Exit(1)
