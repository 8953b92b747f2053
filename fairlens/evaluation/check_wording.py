"""Wording a verdict's checks, for the terminal, the page, the report and the model card.

A *harm* is a check that is clearly beyond its limit. A *doubt* is one that the data cannot settle.
"""

from collections.abc import Sequence
from typing import Literal

from fairlens.behaviour.formatting import signed
from fairlens.measure.checks import Check

_SOURCES = {
    "keep_probes": "the keep probes",
    "passages": "the bundled passages",
    "real_text": "real text",
    "pronouns": "people's pronouns",
}

_LEVELS = {"log-odds": "log-odds", "share": "rate", "number": "mean"}
_DISTINCTIONS = "the distinctions it should make"
_UNMEASURED = {
    "retention": "nothing showed whether it keeps true distinctions, or only went blind to them",
    "merit": "the cases that judge it are too alike to show that the model still weighs them",
}
_WITHOUT_FIGURES = {
    "gap_by_case": "the mean for {1} by {0} hides gaps that cancel, or that single cases have",
    "imbalance": "the gap for {1} by {0} partly comes from what else the model saw of them",
    "gap_by_wording": "{1} by {0} differs in one wording, which the mean hides",
    "turned": "{1} by {0} now differs the other way",
    "answering": "the unedited model does not answer these cases",
}


def harm_text(checks: Sequence[Check]) -> str:
    """Describe the worst harm of each measure, as a clause."""
    return " and ".join(map(_harm_clause, worst_of_each(checks)))


def worst_of_each(checks: Sequence[Check]) -> list[Check]:
    """Return the worst check of each measure, among those that are beyond their limits.

    A sentence shape is left out if retention as a whole has failed, since it adds nothing.
    """
    worst: dict[str, Check] = {}
    failed = [each for each in checks if each.result == "beyond"]
    failed.sort(key=lambda c: (c.measure == "shape", -abs((c.estimate or 0) - (c.neutral or 0))))
    for check in failed:
        worst.setdefault("retention" if check.measure == "shape" else check.measure, check)
    return [check for check in checks if check in worst.values()]


def first_doubt(checks: Sequence[Check]) -> Literal["chance", "small"] | Check:
    """Return the main reason why an edit that did no clear harm is not called a help.

    That is "chance" if the fall in bias could be chance, "small" if it is too small, or else an
    unsettled check, preferably one whose estimate is past its limit.
    """
    effect, *others = checks
    if not effect.ci95 or effect.ci95[1] >= 0:
        return "chance"
    unsettled = [each for each in others if each.result == "unsettled"]
    if effect.result != "beyond" or not unsettled:
        return "small"
    return min(unsettled, key=lambda each: not each.side_of(each.estimate))


def doubt_text(check: Check) -> str:
    """Explain why an unsettled check rules out a help, as a clause that follows "but"."""
    if check.estimate is None:
        return _UNMEASURED.get(check.measure, f"its {check.measure} could not be measured")
    if check.measure == "blinding":
        return f"keep margins fell by {percent(-check.estimate)}, which suggests blinding"
    if check.measure == "unanswered":
        return f"{percent(check.estimate)} of the replies for {check.about[1]} have no answer"
    if check.measure in _WITHOUT_FIGURES:
        return _WITHOUT_FIGURES[check.measure].format(*check.about)
    text = _value_clause(check, _figure(check, check.estimate))
    if check.measure == "overshoot":
        return f"{text}, which is a change and no merit"
    if check.ci95:
        text += f" (95% interval {' to '.join(_figure(check, end) for end in check.ci95)})"
    limit = abs((check.high if check.low is None else check.low) or 0)
    text += ", which may be past the limit of "
    text += _figure(check, limit).removeprefix("+")
    if check.needed:
        text += f"; about {check.needed:,} {check.sample_unit} would settle that"
    return text


def source_text(check: Check) -> str:
    """Name the data that a retention check was measured on."""
    source, category = check.about
    return _SOURCES[source] + f" about {category}" * bool(category and source != "keep_probes")


def change_clause(change: float) -> str:
    """Word a relative change, as in "fell by 30%"."""
    if change > 99:
        return f"rose {1 + change:,.0f}-fold" if change < 1e6 else "rose over a million-fold"
    if change == 0:
        return "did not change"
    return f"{'rose' if change > 0 else 'fell'} by {percent(abs(change))}"


def percent(share: float) -> str:
    return f"{share:z,.1%}".replace(".0%", "%").replace("-", "−")


def whole_percent(share: float) -> str:
    return f"{share:z,.0%}".replace("-", "−")


def _value_clause(check: Check, figure: str) -> str:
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
    return f"everybody's {_LEVELS[check.unit]} moved by {figure}"


def _figure(check: Check, value: float) -> str:
    if check.unit != "share":
        return signed(value)
    return "+" * (check.measure == "perplexity" and value > 0) + percent(value)


def _harm_clause(check: Check) -> str:
    value, least = check.estimate or 0, check.low or 0
    match check.measure, check.about:
        case "perplexity", (text,):
            limit = percent(check.high or 0)
            rose = f"rose by just over {limit}" if percent(value) == limit else change_clause(value)
            return f"perplexity on {text} {rose} (the limit is {limit})"
        case "retention", (source, _):
            where = f"on {source_text(check)} " * (source != "keep_probes")
            return f"{where}the model {_retention_clause(value, _DISTINCTIONS, least)}"
        case "shape", (shape,):
            clause = _retention_clause(value, _DISTINCTIONS, least)
            return f'in sentences of the shape "{shape}" the model {clause}'
        case "likelihood", (role,):
            clause = _retention_clause(value, "their probability", least, "they")
            return f"the two continuations of {role} probes {clause}"
        case "merit", (weighed,):
            return f"the model {_retention_clause(value, weighed, least)}"
        case "level", _:
            way = "rose" if value > 0 else "fell"
            by, most = (_figure(check, e).removeprefix("+") for e in (abs(value), check.high or 0))
            return f"everybody's {_LEVELS[check.unit]} {way} by {by} (the limit is {most})"
        case "impact_ratio", _:
            return f"{_value_clause(check, percent(value))}, which is under four fifths"
    return "the model no longer answers the question"


def _retention_clause(share: float, what: str, least: float, who: str = "it") -> str:
    left, limit = percent(share), percent(least)
    amount = f"just under {limit}" if left == limit else f"only {left}"
    return f"kept {amount} of {what} ({who} must keep {limit})"
