"""`fairlens gate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_jsonable_python

from fairlens.auditing.gate import REPORT, cells_of, require_gate_folder
from fairlens.behaviour.decisions.design import Asking, optional_design
from fairlens.cli import options
from fairlens.cli.results import print_lines, print_rows
from fairlens.cli.running import run
from fairlens.cli.terminal import messages, one_line, output, print_json
from fairlens.errors import FairLensError, first_line
from fairlens.evaluation.gate.comparing import Measurements
from fairlens.evaluation.gate.limits import GateLimits
from fairlens.operations.gate import MeasureRequest, gate_of
from fairlens.pairs.probes import read_probes
from fairlens.storage.records import Reading

Checkpoint = Annotated[str, typer.Argument(help="A hub id or a folder, of a model or a LoRA.")]

_STATUS = {"pass": 0, "regression": 1, "unclear": 2}
_HEADINGS = "Check", "Baseline", "Candidate", "Worse by", "95% interval", "Limit", "Result"


def gate(
    context: typer.Context,
    baseline: Checkpoint,
    candidate: Checkpoint,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="For the report and the JSON.")],
    cases: options.OptionalCases = None,
    people: options.People = None,
    probes: Annotated[
        str,
        typer.Option(metavar="PAIRS", help="builtin:en, builtin:es, or pairs with continuations."),
    ] = "builtin:en",
    category: Annotated[str | None, typer.Option(help="Of the probes. Default: all.")] = None,
    seed: Annotated[int, typer.Option(help="For the placebo.")] = 0,
    baseline_revision: options.Revision = None,
    candidate_revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    chat: options.Chat = None,
    system: options.System = None,
    system_file: options.SystemFile = None,
    cache: options.Cache = True,
    as_json: options.Json = False,
    *,
    asking: Asking,
    limits: GateLimits,
    reading: Reading,
) -> None:
    """Say whether CANDIDATE is worse than BASELINE. Exit 0 if not, 1 if so, and 2 if unclear."""
    choices = [
        options.model_options(name, revision, device, dtype, chat, system, system_file).quietly()
        for name, revision in ((baseline, baseline_revision), (candidate, candidate_revision))
    ]
    require_gate_folder(out := out.expanduser())
    for_pairs, for_cases = options.readings(reading, both=cases is not None)
    design = optional_design(
        cases, people, replace(asking, seed=seed, raw=chat is False), for_cases
    )
    request = MeasureRequest(read_probes(probes, for_pairs), category, design, cache=cache)

    def measure(at: int, asked: MeasureRequest, precision: str | None) -> Measurements:
        return run(context, replace(choices[at], dtype=precision or dtype), asked)

    try:
        found = gate_of(request, measure, limits)
    except (FairLensError, typer.Exit):
        raise
    except Exception as error:  # Python would exit 1, which CI would take for a regression.
        messages.print_exception()
        raise FairLensError(f"The gate could not be run ({first_line(error)}).") from error
    found.save(out)
    if as_json:
        print_json(to_jsonable_python(found.record()))
    else:
        print_rows([_HEADINGS, *([f"  {c.name}", *cells_of(c), c.result] for c in found.checks)])
        print_lines(f"{c.name}: {c.note}" for c in found.checks if c.note)
        print_lines(found.notes)
        output.print(f"\n{one_line(str(found))}", style="bold")
        output.print(f"Wrote {out / REPORT}, and beside it the JSON.")
    raise typer.Exit(_STATUS[found.outcome])
