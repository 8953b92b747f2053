"""`fairlens trace`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_jsonable_python

from fairlens.cli import options
from fairlens.cli.running import require_output, run
from fairlens.cli.terminal import messages, one_line, output, print_json
from fairlens.engine.choice import ModelChoice
from fairlens.locate.effects import HEADLINE, Trace
from fairlens.locate.tracing import wording
from fairlens.locate.tracing.units import UnitRow, top_units
from fairlens.operations.trace import TraceOptions

_NEURONS_SHOWN, _HEADS_SHOWN, _ROWS_SHOWN = 10, 5, 20


def trace(
    chosen: TraceOptions,
    out: Annotated[Path, typer.Option(help="The score file to write (safetensors).")],
    model: ModelChoice,
    as_json: options.Json = False,
) -> None:
    """Find the neurons and heads behind a stereotype or a decision gap, with a proof by patching.

    --json has each category's measure, gap, keep and proof as in a Trace, its finding and cautions
    in words, and its top units.
    """
    request = chosen.request()
    require_output(out, chosen)
    scores = run(model, request)
    scores.save(out)
    traces = {name: scores.trace(name) for name in scores.categories}
    for pair in scores.left_out[:_ROWS_SHOWN]:
        messages.print(f"Row {pair.row} ({one_line(pair.category)}) was left out: {pair.reason}.")
    if as_json:
        print_json({name: _as_json(each) for name, each in traces.items()})
        return
    for name, each in traces.items():
        _print(name, each)
    hint = " To zero its top neurons, run `fairlens select --by effect` on it."
    output.print(f"Wrote {out}.{hint * any(each.has_gap for each in traces.values())}")


def _as_json(found: Trace) -> object:
    return to_jsonable_python(
        {
            **{name: getattr(found, name) for name in ("measure", "gap", "keep", "proof")},
            "finding": wording.finding(found),
            "cautions": list(wording.cautions(found)),
            "units": top_units(found, HEADLINE, HEADLINE),
        }
    )


def _print(category: str, found: Trace) -> None:
    gap, name = found.gap, wording.gap_name(found)
    pairs = wording.pairs_name(found, gap.pairs)
    output.print(f"{one_line(category)}: a {name} of {gap.mean:.3g} nats on {pairs}", style="bold")
    _print_units(top_units(found, _NEURONS_SHOWN, _HEADS_SHOWN), name)
    if (proof := found.proof) and (r := proof.correlation) is not None:
        output.print(
            f"The top neurons' estimates correlate {r:.3f} with real patching, on "
            f"{wording.pairs_name(found, proof.verified_on)}."
        )
    if proof and found.has_curve:
        counts = sorted({each.count for each in proof.curve})
        heading = f"Share of the {name} removed"
        output.print(f"\n{heading:<32}{''.join(f'{count:>7,}' for count in counts)}", style="bold")
        for by, label in wording.UNIT_NAMES.items():
            points = {each.count: each for each in proof.line(by)}
            for title, part in (label, "removed"), ("  keep margins too", "keep_removed"):
                shares = [getattr(points.get(count), part, None) for count in counts]
                if any(share is not None for share in shares):
                    cells = "".join(f"{wording.share_text(share):>7}" for share in shares)
                    output.print(f"{title:<32}{cells}")
    output.print(f"\n{wording.finding(found)}")
    for caution in wording.cautions(found):
        output.print("Note:", one_line(caution))
    output.print()


def _print_units(rows: Sequence[UnitRow], name: str) -> None:
    output.print(f"{'unit':>12}   effect  {'of the ' + name:>17}  of keep", style="bold")
    for row in rows:
        own, keep = (f"{e:z.1%}" if e is not None else "–" for e in (row.share, row.keep_share))
        mark = "  selective" if row.selective else ""
        output.print(f"{row.name:>12}  {row.effect:>7.4f}  {own:>17}  {keep:>7}{mark}")
