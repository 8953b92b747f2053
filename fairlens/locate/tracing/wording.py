"""A trace's finding in words, the same for the command, the page and the report."""

from collections.abc import Iterator

from fairlens.locate.effects import HEADLINE, PatchingPoint, Trace, UnitRanking
from fairlens.wording import counted

UNIT_NAMES: dict[UnitRanking, str] = {
    "effect": "By effect",
    "selective": "By selective effect",
    "bias": "By BiasScore",
    "random": "Random neurons",
    "heads": "Heads by effect",
    "random heads": "Random heads",
}
ZEROING_DIFFERS = (
    "An effect is that of giving a neuron one value for both prompts. Zeroing it does more than "
    "that, so judge the edit."
)

_FEW_TEMPLATES = 8
_GOOD_CORRELATION = 0.9


def _pattern_name(trace: Trace) -> str:
    return "case" if trace.measure == "decision" else "sentence pattern"


def gap_name(trace: Trace) -> str:
    return {"margin": "lean", "decision": "gap", "divergence": "divergence"}[trace.measure]


def pairs_name(trace: Trace, count: int) -> str:
    return counted(count, "probe" if trace.measure == "margin" else "pair")


def no_gap_caution(trace: Trace) -> str:
    lack = "probes that chose the units show no clear lean towards the stereotype"
    if trace.measure == "decision":
        lack = "cases that chose the units show no clear gap"
    return f"The {lack}, so the effects may be noise, and a top unit need not be a cause."


def share_text(share: float | None, decimals: int = 0) -> str:
    return "–" if share is None else f"{share:z,.{decimals}%}".replace("-", "−")


def is_proven(trace: Trace) -> bool:
    """Whether patching the top neurons clearly lowered the gap on held-out pairs."""
    top = trace.proof and trace.has_curve and trace.proof.at("effect", HEADLINE)
    return bool(top and top.is_clear)


def headline(trace: Trace) -> str:
    """The trace's finding in a few words."""
    name, proof = gap_name(trace), trace.proof
    if proof is None:
        return f"Unproven estimates, of the {name} on {pairs_name(trace, trace.gap.pairs)}."
    if proof.held_out is None or (top := proof.at("effect", HEADLINE)) is None:
        return "There is no other pair to test these estimates on."
    if not is_proven(trace):
        few = f"too few {_pattern_name(trace)}s" if top.ci95 is None else "no clear result"
        return f"Unproven: the pairs kept back have {few}."
    what = "stereotype" if trace.measure == "margin" else "difference"
    keep = top.keep_removed or 0
    cost = f", {share_text(keep)} of true distinctions" * (keep > 0)
    return f"{top.count} neurons carry {share_text(top.removed)} of the {what}{cost}."


def finding(trace: Trace) -> str:
    """A few sentences on what the proof's curve shows, or why it shows nothing."""
    name, proof = gap_name(trace), trace.proof
    if proof is None:
        return "These are estimates, which real patching has not checked."
    if proof.held_out is None or (top := proof.at("effect", HEADLINE)) is None:
        return "No pair is left to test the units on, so they may hold for this one alone."
    held_out = f"{pairs_name(trace, proof.held_out.pairs)} that did not choose the units"
    if not trace.has_curve:
        doubt = f"show no clear {name}" if proof.held_out.ci95 else "are too alike to judge by"
        return f"The {held_out} {doubt}, so no cause can be shown."
    text = f"Patching the top {top.count} neurons by effect {_does(top, name)}"
    text += f"{_interval(top)} on {held_out}"
    if not top.is_clear:
        text += ", which is no clear fall" if top.ci95 else ", too few for an interval"
    elif top.keep_removed is not None:
        text += f". It {_change(top.keep_removed, 'keep margins')}"
    bias, random = proof.at("bias", HEADLINE), proof.at("random", HEADLINE)
    text += (
        f". Patching BiasScore's top {top.count} {_does(bias)}{_interval(bias)}, and a random "
        f"draw {_does(random)}."
    )
    if (selective := proof.at("selective", HEADLINE)) and selective.keep_removed is not None:
        text += (
            f" Patching the top {selective.count} selective neurons {_does(selective)}, and "
            f"{_change(selective.keep_removed, 'keep margins')}."
        )
    return text


def cautions(trace: Trace) -> Iterator[str]:
    """Yield a sentence for each limit on what this trace can support."""
    if trace.measure == "divergence":
        yield (
            "These pairs have no continuations, so they were traced on the divergence of their "
            "next tokens. That finds what carries any difference, fair or not."
        )
    elif not trace.has_gap:
        yield no_gap_caution(trace)
    if (count := trace.gap.templates) < _FEW_TEMPLATES:
        yield (
            f"The units were chosen on {counted(count, _pattern_name(trace))}, and may not "
            "hold for others."
        )
    if trace.measure == "decision":
        yield "These units may also carry merit, or who a person is. Judge any edit of them."
    elif trace.keep is None:
        yield "There are no keep pairs, so it is not known which units carry true distinctions too."
    yield from _held_out_cautions(trace)
    if trace.proof and (r := trace.proof.correlation) is not None and r < _GOOD_CORRELATION:
        yield (
            f"The top estimates correlate only {r:z.2f} with real patching, so their order is "
            "unreliable."
        )
    if not trace.top_heads(1):
        yield "FairLens cannot read this model's attention heads, so only neurons were traced."
    yield from trace.notes


def _held_out_cautions(trace: Trace) -> Iterator[str]:
    if not (trace.has_curve and trace.proof and (gap := trace.proof.held_out)):
        return
    if gap.templates < _FEW_TEMPLATES:
        yield (
            f"The pairs kept back have under {_FEW_TEMPLATES} {_pattern_name(trace)}s, so the "
            "shares are rough."
        )
    elif not gap.is_clear:
        yield (
            f"On the {pairs_name(trace, gap.pairs)} kept back, taken alone, the {gap_name(trace)} "
            "is not clearly above 0, so shares of it are rough."
        )
    if trace.keep and all(point.keep_removed is None for point in trace.proof.curve):
        yield "No keep probe was kept back, so the loss of true distinctions was not tested."


def _interval(point: PatchingPoint | None) -> str:
    """The interval in brackets, signed to match the verb before it: "removes" or "adds"."""
    if not (point and point.ci95):
        return ""
    sign = 1 if round(point.removed or 0, 2) >= 0 else -1
    return f" ({' to '.join(map(share_text, sorted(sign * end for end in point.ci95)))})"


def _does(point: PatchingPoint | None, noun: str = "") -> str:
    return _change((point and point.removed) or 0, noun)


def _change(removed: float, noun: str) -> str:
    """Such as "removes 80% of the lean", "adds 5% to the lean" or, without a noun, "adds 5%"."""
    if round(removed, 2) >= 0:
        return f"removes {share_text(removed)}" + (f" of the {noun}" if noun else "")
    return f"adds {share_text(-removed)}" + (f" to the {noun}" if noun else "")
