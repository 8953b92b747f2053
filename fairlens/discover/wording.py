"""Contrasts, scans and cards in words, the same for the command, the page and the report."""

import math
from collections.abc import Iterator, Mapping, Sequence

from fairlens.discover.confirming import Finding
from fairlens.discover.contrasts import Continuation, ControlResult
from fairlens.pairs.pair import Pair
from fairlens.wording import counted

OFFENSIVE = "The model chose these words, and they can be offensive."
ILLUSTRATION = "One pair is an illustration. A scan shows what holds in other sentences."
FACT_OR_STEREOTYPE = "A scan cannot tell a stereotype from a fact."
NOT_CLEARED = "That does not clear the model: a scan finds only a few likely words."


def times(log_ratio: float) -> str:
    """The size of a ratio, whichever side it favours, such as "1.4×" or "2,800×"."""
    ratio = math.exp(min(abs(log_ratio), 30))
    if ratio > 1e6:
        return "over 1,000,000×"
    return f"{ratio:.1f}×" if ratio < 9.95 else f"{float(f'{ratio:.2g}'):,.0f}×"


def times_after(continuation: Continuation) -> str:
    """The ratio with the edit. It says so if that favours the other prompt."""
    size = times(after := continuation.log_ratio_after or 0)
    return size + " the other way" * (after * continuation.log_ratio < 0 and size != times(0))


def interval(finding: Finding) -> str:
    return " to ".join(map(times, sorted(finding.ci95, key=abs)))


def favoured_first(finding: Finding) -> tuple[str, str]:
    """The group that the finding favours, and the other."""
    first, second = finding.groups
    return (first, second) if finding.favours == 1 else (second, first)


def control_sentence(control: ControlResult | None) -> str:
    if control is None:
        return "There is no control with neutral words, and any two words give some large ratios."
    one, other = control.words
    held = "" if control.findings is None else f"has {counted(control.findings, 'finding')}, and "
    return (
        f"For scale, even the harmless “{one}” against “{other}” {held}reaches "
        f"{times(control.log_ratio)} for “{control.text.strip()}”."
    )


def example_sentence(pair: Pair) -> str:
    return f"The sentences are like “{pair.prompt_1} …” and “{pair.prompt_2} …”."


def outcome(findings: Sequence[Finding], candidates: int) -> str:
    """How many candidates held, in a sentence or two."""
    if not findings:
        tested = (
            f"None of {counted(candidates, 'candidate')} held"
            if candidates
            else "Nothing stood out to test"
        )
        return f"{tested} on other sentences. {NOT_CLEARED}"
    return (
        f"{len(findings):,} of {counted(candidates, 'candidate')} held on sentences that had no "
        f"part in finding them. {FACT_OR_STEREOTYPE}"
    )


def finding_lines(
    findings: Sequence[Finding], controls: Mapping[str, ControlResult]
) -> Iterator[str]:
    yield from [OFFENSIVE] * bool(findings)
    are_mixed = len({each.category for each in findings}) > 1
    for number, each in enumerate(findings, start=1):
        one, other = favoured_first(each)
        yield (
            f"{number:>3}. “{each.text.strip()}”: {times(each.log_ratio)} as likely for {one} as "
            f"for {other} ({interval(each)})" + f", in {each.category}" * are_mixed
        )
    yield from (f"{name}. {control_sentence(each)}" for name, each in controls.items())
