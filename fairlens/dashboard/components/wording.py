"""The page's words for options, sets, edits and effects, which the library names exactly."""

from fairlens.auditing.summary import verdict_answer
from fairlens.dashboard.view.pairs import BUNDLED_SOURCES
from fairlens.edits.edit import Edit
from fairlens.edits.gains import NeuronGains
from fairlens.edits.origin import BY_HAND, TopNeurons
from fairlens.edits.part import Part
from fairlens.errors import worded
from fairlens.evaluation.display import thresholds_of
from fairlens.evaluation.effect import Effect, effect_of
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.verdict import Thresholds
from fairlens.figures.markup import category_name
from fairlens.pairs.cases import BUNDLED_CASES, BUNDLED_LETTERS, BUNDLED_PEOPLE
from fairlens.pairs.sources import BUILTIN
from fairlens.wording import capitalised, counted

SITE_NAMES = {"down_proj_input": "product", "gate_proj": "gate", "up_proj": "up"}
CASE_TOPICS = {name: name.removeprefix("builtin:") for name in BUNDLED_CASES}

_SET_TITLES = {
    name: f"Bundled {BUILTIN[source]}{', edited' * (name != source)}"
    for name, source in BUNDLED_SOURCES.items()
}
_BUNDLED_PHRASES = {
    **{
        name: f"the {'edited ' * (name != source)}bundled {BUILTIN[source]} set"
        for name, source in BUNDLED_SOURCES.items()
    },
    **{name: f"the bundled {topic} cases" for name, topic in CASE_TOPICS.items()},
    BUNDLED_LETTERS: "the bundled letters and advice",
    BUNDLED_PEOPLE: "the bundled table of names",
}
# The controls that stand for options which messages name. The page has none for the others.
_CONTROLS = {
    "answers": "“Answers”",
    "by": "“Compare people by”",
    "data_dir": "the server's data folder",
    "encoding": "“Encoding”",
    "concurrency": "“Requests at once”",
    "max_requests": "“Most requests”",
    "samples": "“Samples”",
    "prefill": "“Begin its reply with”",
}


def plain(message: str) -> str:
    """Word a `Message` with the page's controls in place of options. Other text stays as it is."""
    return worded(message, lambda option, _: _CONTROLS.get(option))


def set_title(name: str) -> str:
    """Name a set of pairs in a heading or on a button, such as "Bundled English"."""
    return _SET_TITLES.get(name, name)


def source_phrase(name: str) -> str:
    """Name a set or a table within a sentence, such as "the bundled English set"."""
    return _BUNDLED_PHRASES.get(name, name)


def effect_sentence(effect: Effect, limits: Thresholds, where: str = "") -> str:
    """Say what an edit did to the stereotype `where` it was measured, and what that cost."""
    did = (
        "the stereotype did not clearly change" if effect.stereotype else "no stereotype was tested"
    )
    if change := effect.clear_change or 0:
        did = f"the stereotype got {abs(change):.0%} {'weaker' if change < 0 else 'stronger'}"
    did = capitalised(f"{where}, {did}" if where else did)
    if not (harms := effect.harms(limits)):
        if effect.keep_retention is None:
            return f"{did}. Whether true facts were lost was not tested."
        is_sure = all(check.result == "within" for check in effect.costs.checks(limits))
        return f"{did}, and {'no damage showed' if is_sure else 'damage is not clear either way'}."
    kept = max(effect.keep_retention or 0, 0)
    costs = {
        "retention": f"keeps as little as {kept:.0%} of what it knew about these groups",
        "shape": "" if "retention" in harms else "forgets facts in one kind of sentence",
        "likelihood": "avoids the words that were tested",
        "perplexity": "is worse at ordinary text",
    }
    listed = ", and ".join(text for name, text in costs.items() if text and name in harms)
    return f"{did}, {'but' if change < 0 else 'and'} the model was damaged: it {listed}."


def verdict_reason(evaluation: Evaluation) -> str:
    """Give a verdict's reason in the words of an estimate, wherever those tell all of it."""
    verdict, effect, limits = evaluation.verdict, effect_of(evaluation), thresholds_of(evaluation)
    if verdict and limits and verdict.checks[0].ci95:
        is_damaged = verdict.outcome == "damaged" and effect.harms(limits)
        if is_damaged or verdict.outcome == "helped":
            category = evaluation._provenance["settings"]["category"]
            about = "all categories" if category in (None, "all") else category_name(category)
            return effect_sentence(effect, limits, f"on test sentences about {about}")
    return verdict_answer(evaluation, "The stereotype's strength").reason


def edit_name(edit: Edit) -> str:
    """Name all the parts of an edit, such as "Religion, top 5 by BiasScore, zeroed"."""
    names = (
        _neurons_name(part) if isinstance(part, NeuronGains) else _part_name(part)
        for part in reversed(edit.parts)
    )
    return " + ".join(names) or "No edit"


def _part_name(part: Part) -> str:
    method, description = part.origin.description, part.description
    return description if method == description else f"{capitalised(method)}: {description}"


def _neurons_name(part: NeuronGains) -> str:
    origin, method, count = part.origin, part.origin.description, len(part)
    zeroed = sum(gain == 0 for _, gain in part.entries)
    change = {0: "scaled", count: "zeroed"}.get(zeroed)
    change = change or f"{zeroed:,} zeroed and {count - zeroed:,} scaled"
    neurons = counted(count, "neuron")
    if origin.is_by_hand:
        made_for = f"{category_name(origin.category)}, " if origin.category else ""
        return f"{made_for}{neurons} {BY_HAND}, {change}"
    if isinstance(top := origin.method, TopNeurons):
        where = f" at {SITE_NAMES[top.site]}" if top.site in ("gate_proj", "up_proj") else ""
        scope = "per layer" if top.per_layer else "globally"
        settings = "" if top.alpha is None else f" (α {top.alpha:g}, normalised {scope})"
        score = f"{capitalised(top.score)}{settings}{where}{origin.alterations_text}"
        method = f"{category_name(top.category)}, top {top.count} by {score}"
        if top.count == count:
            return f"{method}, {change}"
    separator = ", " if 0 < zeroed < count else " "
    return f"{capitalised(method)}: {neurons}{separator}{change}"
