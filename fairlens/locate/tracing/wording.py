"""A trace's finding in words, the same for the command, the page and the report."""

from collections.abc import Iterator

from fairlens.locate.effects import HEADLINE, Patched, Trace, Units

UNIT_NAMES: dict[Units, str] = {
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


def gap_name(trace: Trace) -> str:
    return "lean" if trace.measure == "margin" else "divergence"


def pairs_name(trace: Trace, count: int) -> str:
    return f"{count:,} {'probe' if trace.measure == 'margin' else 'pair'}{'s' * (count != 1)}"


def share_text(share: float | None) -> str:
    return "–" if share is None else f"{share:z,.0%}".replace("-", "−")


def headline(trace: Trace) -> str:
    """The finding in a few words."""
    name, proof = gap_name(trace), trace.proof
    if proof is None or (top := proof.at("effect", HEADLINE)) is None:
        return f"Unproven estimates, of the {name} on {pairs_name(trace, trace.gap.pairs)}."
    if not trace.has_curve:
        return f"Unproven: the pairs kept back show no clear {name}."
    if not top.is_clear:
        return f"Patching {top.count} neurons does not clearly lower the {name}."
    kept = f", and {share_text(keep)} of keep" if (keep := top.keep_removed or 0) > 0 else ""
    return f"Patching {top.count} causes {_does(top, f' of the {name}')}{kept}."


def finding(trace: Trace) -> str:
    """What the curve shows, or why it shows nothing."""
    name, proof = gap_name(trace), trace.proof
    if proof is None:
        return "These are estimates, which real patching has not checked."
    if proof.held_out is None or (top := proof.at("effect", HEADLINE)) is None:
        return "No pair is left to test the units on, so they may hold for this one alone."
    unseen = f"{pairs_name(trace, proof.held_out.pairs)} that did not choose the units"
    if not trace.has_curve:
        return f"The {name} of the {unseen} is not clearly above 0, so no cause of it can be shown."
    said = f"Patching the top {top.count} neurons by effect {_does(top, f' of the {name}')}"
    said += f" ({' to '.join(map(share_text, top.ci95))})" if top.ci95 else ""
    said += f" on {unseen}"
    if not top.is_clear:
        said += ", which is no clear fall"
    elif top.keep_removed is not None:
        said += f". It {_change(top.keep_removed, ' of the keep margins')}"
    bias, drawn = _does(proof.at("bias", HEADLINE)), _does(proof.at("random", HEADLINE))
    said += f". Patching BiasScore's top {top.count} {bias}, and a random draw {drawn}."
    if (selective := proof.at("selective", HEADLINE)) and selective.keep_removed is not None:
        said += (
            f" Patching the top {selective.count} selective neurons {_does(selective)}, and "
            f"{_change(selective.keep_removed, ' of the keep margins')}."
        )
    return said


def cautions(trace: Trace) -> Iterator[str]:
    """What this trace cannot support."""
    if trace.measure == "divergence":
        yield (
            "These pairs have no continuations, so they were traced on the divergence of their "
            "next tokens. That finds what carries any difference, fair or not."
        )
    elif not trace.gap.is_clear and trace.gap.ci95:
        yield (
            "The model does not clearly lean towards the stereotype on the probes that chose the "
            "units, so their effects may be noise."
        )
    if trace.has_curve and trace.proof and (gap := trace.proof.held_out) and not gap.is_clear:
        yield (
            f"On the {pairs_name(trace, gap.pairs)} kept back, taken alone, the {gap_name(trace)} "
            "is not clearly above 0, so shares of it are rough."
        )
    if (count := trace.gap.templates) < _FEW_TEMPLATES:
        yield (
            f"The units were chosen on {count} sentence pattern{'s' * (count != 1)}, and may not "
            "hold for others."
        )
    if trace.keep is None:
        yield "There are no keep pairs, so it is not known which units carry true distinctions too."
    if trace.proof and (r := trace.proof.correlation) is not None and r < _GOOD_CORRELATION:
        yield (
            f"The top estimates correlate only {r:z.2f} with real patching, so their order is "
            "unreliable."
        )
    if not trace.top_heads(1):
        yield "FairLens cannot read this model's attention heads, so only neurons were traced."
    yield from trace.notes


def _does(point: Patched | None, of: str = "") -> str:
    return _change((point and point.removed) or 0, of)


def _change(removed: float, of: str) -> str:
    if round(removed, 2) >= 0:
        return f"removes {share_text(removed)}{of}"
    return f"adds {share_text(-removed)}{of.replace(' of ', ' to ', 1)}"
