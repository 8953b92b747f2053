"""`--fail-on`: turning a finding into an exit status, once all has been written."""

from collections.abc import Sequence
from typing import get_args

import typer

from fairlens.cli.terminal import messages
from fairlens.errors import FairLensError
from fairlens.evaluation.check_wording import doubt_text
from fairlens.evaluation.decision_verdict import DecisionVerdict
from fairlens.evaluation.grid import listed
from fairlens.evaluation.verdict import Verdict, VerdictOutcome
from fairlens.measure.checks import alarms

DIFFERS = "differs"
VERDICTS = tuple(each for each in get_args(VerdictOutcome) if each != "helped")


def failures(given: str, known: Sequence[str]) -> set[str]:
    """Read the value of `--fail-on`, which may list any of the `known` outcomes."""
    if unknown := [each for each in listed(given.lower()) if each not in known]:
        raise FairLensError(f"--fail-on does not know {unknown[0][:40]!r}. Use {', '.join(known)}.")
    return {*listed(given.lower())}


def exit_on(
    asked: set[str],
    verdicts: Sequence[Verdict | DecisionVerdict] = (),
    differs: bool | None = False,
    unjudged: Sequence[str] = (),
) -> None:
    """Exit 1 if an outcome is among those `asked`, and 2 if one of them cannot be ruled out.

    `differs` is None for an inconclusive run. `unjudged` names what should have had a verdict, and
    has none.
    """
    if found := sorted(asked & {*(v.outcome for v in verdicts), *([DIFFERS] if differs else [])}):
        messages.print(f"Failed on: {', '.join(found)}.")
        raise typer.Exit(1)
    if DIFFERS in asked and differs is None:
        raise FairLensError("The run is inconclusive, so --fail-on differs cannot pass. See above.")
    checks = (check for each in verdicts for check in each.checks[1:])
    harms = (each for each in checks if each.neutral is not None or each.measure == "overshoot")
    if "damaged" in asked and (doubts := alarms(*harms)):
        raise FairLensError(f"--fail-on damaged cannot pass, since {doubt_text(doubts[0])}.")
    if unjudged and (words := sorted(asked - {DIFFERS})):
        raise FairLensError(
            f"There is no verdict for {' or '.join(unjudged)}, so --fail-on {','.join(words)} "
            "cannot pass. See above."
        )
