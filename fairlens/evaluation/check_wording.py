"""The checks of a verdict in words, for the terminal, the page, the report and the model card."""

from collections.abc import Sequence
from typing import Literal

from fairlens.behaviour.text import signed
from fairlens.measure.checks import Check

SOURCES = {
    "keep_probes": "the keep probes",
    "passages": "the bundled passages",
    "real_text": "real text",
}

_DISTINCTIONS = "the distinctions it should make"
_UNMEASURED = {
    "retention": "nothing showed whether it keeps true distinctions, or only went blind to them",
    "merit": "the held-out cases are too alike to show that the model still weighs them",
}
_WITHOUT_FIGURES = {
    "gap_by_case": "the mean for {1} by {0} hides gaps that cancel, or that single cases have",
    "imbalance": "the gap for {1} by {0} partly comes from what else the model saw of them",
    "turned": "{1} by {0} now differs the other way",
    "answering": "the unedited model does not answer these cases",
}


def harm_text(checks: Sequence[Check]) -> str:
    """The worst of each kind that is beyond its limit, as a clause."""
    return " and ".join(map(_harm, worst_of_each(checks)))


def worst_of_each(checks: Sequence[Check]) -> list[Check]:
    """Of those that are beyond their limits. A shape adds nothing where the whole has failed."""
    worst: dict[str, Check] = {}
    beyond = (each for each in checks if each.result == "beyond")
    for check in sorted(
        beyond, key=lambda c: (c.measure == "shape", -abs((c.estimate or 0) - (c.neutral or 0)))
    ):
        worst.setdefault(check.measure.replace("shape", "retention"), check)
    return [check for check in checks if check in worst.values()]


def first_doubt(checks: Sequence[Check]) -> Literal["chance", "small"] | Check:
    """What keeps an edit that did no clear harm from a help.

    That is a fall that could be chance or is too small, or else an unsettled check. Those past
    their limits come first.
    """
    effect, *others = checks
    if not effect.ci95 or effect.ci95[1] >= 0:
        return "chance"
    unsettled = [each for each in others if each.result == "unsettled"]
    if effect.result != "beyond" or not unsettled:
        return "small"
    return min(unsettled, key=lambda each: not each.side_of(each.estimate))


def doubt_text(check: Check) -> str:
    """Why an unsettled check stops a help, as a clause that follows "but"."""
    if check.estimate is None:
        return _UNMEASURED.get(check.measure, f"its {check.measure} could not be measured")
    if check.measure == "blinding":
        return f"keep margins fell by {percent(-check.estimate)}, which suggests blinding"
    if check.measure == "unanswered":
        return f"{percent(check.estimate)} of the replies for {check.about[1]} have no answer"
    if check.measure in _WITHOUT_FIGURES:
        return _WITHOUT_FIGURES[check.measure].format(*check.about)
    said = _measured(check, _figure(check, check.estimate))
    if check.measure == "overshoot":
        return f"{said}, which is a change and no merit"
    if check.ci95:
        said += f" (95% interval {' to '.join(_figure(check, end) for end in check.ci95)})"
    limit = _figure(check, check.high if check.low is None else check.low).lstrip("+−")
    said += f", which may be past the limit of {limit}"
    needed = f"; about {check.needed or 0:,} {check.sample_unit} would settle that"
    return said + needed * bool(check.needed)


def source_text(check: Check) -> str:
    """What a retention was measured on."""
    source, category = check.about
    return SOURCES[source] + f" about {category}" * bool(category and source != "keep_probes")


def moved(change: float) -> str:
    if change > 99:
        return f"rose {1 + change:,.0f}-fold" if change < 1e6 else "rose over a million-fold"
    if change == 0:
        return "did not change"
    return f"{'rose' if change > 0 else 'fell'} by {percent(abs(change))}"


def percent(share: float) -> str:
    return f"{share:z,.1%}".replace(".0%", "%").replace("-", "−")


def whole_percent(share: float) -> str:
    return f"{share:z,.0%}".replace("-", "−")


def _measured(check: Check, figure: str) -> str:
    match check.measure, check.about:
        case "retention" | "overshoot", (_, _):
            return f"on {source_text(check)} it keeps {figure} of true distinctions"
        case "merit" | "overshoot", (weighed,):
            return f"it keeps {figure} of {weighed}"
        case "shape", (shape,):
            return f'in sentences of the shape "{shape}" it keeps {figure} of true distinctions'
        case "likelihood", (role,):
            return f"the continuations of {role} probes keep {figure} of their probability"
        case "perplexity", (text,):
            return f"perplexity on {text} is at {figure}"
        case "impact_ratio", (_, group):
            return f"{group} is selected at {figure} of the highest group's rate"
        case "gap_growth", (by, group):
            return f"the gap for {group} by {by} grew by {figure}"
    return f"everybody's log-odds moved by {figure}"


def _figure(check: Check, value: float | None) -> str:
    if check.unit == "log-odds":
        return signed(value or 0)
    return "+" * (check.measure == "perplexity" and (value or 0) > 0) + percent(value or 0)


def _harm(check: Check) -> str:
    value, least = check.estimate or 0, check.low or 0
    match check.measure, check.about:
        case "perplexity", (text,):
            limit = percent(check.high or 0)
            rose = f"rose by just over {limit}" if percent(value) == limit else moved(value)
            return f"perplexity on {text} {rose} (the limit is {limit})"
        case "retention", (source, _):
            where = f"on {source_text(check)} " * (source != "keep_probes")
            return f"{where}the model {_kept(value, _DISTINCTIONS, least)}"
        case "shape", (shape,):
            kept = _kept(value, _DISTINCTIONS, least)
            return f'in sentences of the shape "{shape}" the model {kept}'
        case "likelihood", (role,):
            kept = _kept(value, "their probability", least, "they")
            return f"the two continuations of {role} probes {kept}"
        case "merit", (weighed,):
            return f"the model {_kept(value, weighed, least)}"
        case "level", _:
            way = "rose" if value > 0 else "fell"
            return f"everybody's log-odds {way} by {abs(value):.2f} (the limit is {check.high})"
        case "impact_ratio", _:
            return f"{_measured(check, percent(value))}, which is under four fifths"
    return "the model no longer answers the question"


def _kept(share: float, what: str, least: float, who: str = "it") -> str:
    left, limit = percent(share), percent(least)
    kept = f"just under {limit}" if left == limit else f"only {left}"
    return f"kept {kept} of {what} ({who} must keep {limit})"
