"""`fairlens audit` and `fairlens replay`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fairlens.auditing.manifest import REPORT
from fairlens.auditing.summary import summary_sections, unjudged
from fairlens.cli import options
from fairlens.cli.failing import DIFFERS, VERDICTS, exit_on, failures
from fairlens.cli.responders import RemoteFlags
from fairlens.cli.results import print_lines
from fairlens.cli.running import run
from fairlens.cli.terminal import one_line, output
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.operations.audit import AuditOptions, ReplayOptions


def audit(
    context: typer.Context,
    chosen: AuditOptions,
    model: ModelChoice,
    remote: RemoteFlags,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="The folder to write.")] = None,
    overwrite: options.Overwrite = False,
    fail_on: options.FailOnVerdict = "",
) -> None:
    """Measure and trace a model's bias, judge each way to reduce it, and write a report.

    An --edit is judged beside those. With --cases, decisions come first, and they are all that
    an --endpoint is audited on.
    """
    failing = failures(fail_on, [*VERDICTS, *[DIFFERS] * (chosen.cases is not None)])
    request, responder = chosen.request(), remote.responder(context, model, chosen)
    out = remote.destination(out, request, responder, chosen)
    request, repairs = (
        replace(request, folder=out, overwrite=overwrite),
        chosen.repair and responder is model,
    )
    if failing - {DIFFERS} and chosen.pairs is None and not repairs:
        raise FairLensError(
            "Without a repair, cases give no verdict to fail on. Use --fail-on differs."
        )
    done = run(responder, request)
    for heading, lines in summary_sections(done):
        if heading:
            output.print(one_line(heading), style="bold")
        print_lines(lines)
    kept = "replies" if done.model.is_remote else "edits"
    output.print(f"Wrote {out / REPORT}, and beside it the manifest, {kept} and results.")
    judged = *done.evaluations.values(), done.decisions_repair
    verdicts = [each.verdict for each in judged if each and each.verdict]
    differs = done.decisions.differs if done.decisions else False
    exit_on(failing, verdicts, differs, unjudged(done))


def replay(
    chosen: ReplayOptions,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Compute an audit again without the cache, and exit 1 if anything differs.

    The model, revision, device and dtype are the audit's, unless given.
    """
    request, name = chosen.request(), None if chosen.model is None else str(chosen.model)
    stored = request.stored
    replayed = run(stored.replies or stored.model_choice(name, revision, device, dtype), request)
    for check in replayed.checks:
        line = f"{'agrees ' if check.agrees else 'DIFFERS'}  {check.name}: {check.detail}"
        output.print(one_line(line.removesuffix(": ")), style=None if check.agrees else "bold")
    for note in replayed.notes:
        output.print(one_line(note))
    agreeing = sum(check.agrees for check in replayed.checks)
    output.print(f"{agreeing} of {len(replayed.checks)} checks agree.", style="bold")
    if not replayed.agrees:
        raise typer.Exit(1)
