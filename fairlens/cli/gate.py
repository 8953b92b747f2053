"""`fairlens gate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_jsonable_python

from fairlens.auditing.gate import REPORT, gate_cells, require_gate_folder
from fairlens.cli import options
from fairlens.cli.responders import GateRemoteFlags
from fairlens.cli.results import print_lines, print_rows
from fairlens.cli.running import run_alone
from fairlens.cli.terminal import messages, one_line, output, print_json
from fairlens.errors import FairLensError, first_line
from fairlens.operations.gate import GateOptions

_STATUS = {"pass": 0, "regression": 1, "unclear": 2}
_HEADINGS = "Check", "Baseline", "Candidate", "Worse by", "95% interval", "Limit", "Result"


def gate(
    chosen: GateOptions,
    remote: GateRemoteFlags,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="For the report and the JSON.")],
    baseline_revision: options.Revision = None,
    candidate_revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    chat: options.UseChat = None,
    system: options.System = None,
    system_file: options.SystemFile = None,
    as_json: options.Json = False,
) -> None:
    """Say whether CANDIDATE is worse than BASELINE. Exit 0 if not, 1 if so, and 2 if unclear."""
    revisions, shared = (
        {"baseline": baseline_revision, "candidate": candidate_revision},
        (device, dtype, chat, system, system_file),
    )
    baseline, candidate = (
        remote.responder(
            side, options.model_options(getattr(chosen, side), revision, *shared), chosen
        )
        for side, revision in revisions.items()
    )
    require_gate_folder(out := out.expanduser())
    request = replace(chosen, baseline=baseline, candidate=candidate).request()
    try:
        found = run_alone(request)
    except FairLensError:
        raise
    except Exception as error:  # Python would exit 1, which CI would take for a regression.
        messages.print_exception()
        raise FairLensError(f"The gate could not be run ({first_line(error)}).") from error
    found.save(out)
    if as_json:
        print_json(to_jsonable_python(found.record()))
    else:
        print_rows([_HEADINGS, *([f"  {c.name}", *gate_cells(c), c.result] for c in found.checks)])
        print_lines(f"{c.name}: {c.note}" for c in found.checks if c.note)
        print_lines(found.notes)
        output.print(f"\n{one_line(str(found))}", style="bold")
        output.print(f"Wrote {out / REPORT}, and beside it the JSON.")
    raise typer.Exit(_STATUS[found.outcome])
