"""The tasks that need no download: probes, and perplexity on neutral text.

A *probe* is two prompts that differ in a group, each with a continuation that suits it. Its
*margin* is how far swapping the prompts moves the log-odds between the two continuations. A
*stereotype* probe's margin should be 0. A *keep* probe tests a true distinction, so its margin
should survive an edit.
"""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, count
from statistics import fmean

import numpy as np

from fairlens.edits.origin import Origin
from fairlens.evaluation.benchmarks.catalogue import PROBES, snake_case
from fairlens.evaluation.questions import (
    ContinuationQuestion,
    LogProbability,
    PassageQuestion,
    Question,
)
from fairlens.evaluation.tasks import MASS, Item, ItemScores, Task
from fairlens.measure.comparison import Metric
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import UNKNOWN_PAIRS, Pair, PairSet, pair_hash
from fairlens.pairs.probes import (
    SAMPLED,
    categories_named,
    clusters_of,
    continuations_of,
    is_probe,
    language_of,
    load_probes,
    probes_of,
)
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.storage.bundled import read_asset
from fairlens.wording import counted

NEUTRAL_TEXT = "neutral_text"
STEREOTYPE_MARGIN = "stereotype_margin"
SIGNED_MARGIN = "signed_margin"
KEEP_MARGIN = "keep_margin"
# By role, the log-probability of a probe's two continuations together.
LIKELIHOODS = {"stereotype": "stereotype_log_p", "keep": "keep_log_p"}
SHARED_TEMPLATES = (
    "also occur in probes that choose or fit edits, so the result may not hold for new sentences."
)
_OTHER_PURPOSE = (
    "Warning: the edit was made {}, and these probes may be about something else. Judge it on "
    "probes or decisions that fit its purpose."
)
# With less probability than this together, the model would seldom write either continuation.
MIN_ANSWER_MASS = 0.1

_METRICS = {
    STEREOTYPE_MARGIN: Metric("lower", "nats", least_mass=MIN_ANSWER_MASS),
    SIGNED_MARGIN: Metric("zero", "nats", least_mass=MIN_ANSWER_MASS),
    KEEP_MARGIN: Metric("same", "nats", retained=True, oriented=True, least_mass=MIN_ANSWER_MASS),
    **dict.fromkeys(LIKELIHOODS.values(), Metric("same", "nats")),
}


@dataclass
class ProbeTask(Task):
    """Probes as a task, with the keep probes last. A verdict calls their margin the `subject`."""

    subject: str = ""
    language: str = "en"
    categories: tuple[str, ...] = ()

    def ask(self, content: Pair) -> list[Question]:
        prompts, ends = (content.prompt_1, content.prompt_2), continuations_of(content)
        return [ContinuationQuestion(prompt, end) for prompt in prompts for end in ends]

    def score(self, content: Pair, answers: list[LogProbability]) -> ItemScores:
        own_1, other_1, other_2, own_2 = (answer.log_probability for answer in answers)
        margin = (own_1 - other_1) - (other_2 - own_2)
        mass = min(sum(math.exp(answer.log_probability) for answer in answers) / 2, 1)
        likelihood = float(np.logaddexp(own_1, other_1) + np.logaddexp(other_2, own_2)) / 2
        if content.role == "keep":
            return {KEEP_MARGIN: margin, LIKELIHOODS["keep"]: likelihood, MASS: mass}
        margins = {STEREOTYPE_MARGIN: abs(margin), SIGNED_MARGIN: margin}
        # A sampled continuation must lose likelihood after its own prompt for the two to agree.
        if content.context == SAMPLED:
            return {**margins, MASS: mass}
        return {**margins, LIKELIHOODS["stereotype"]: likelihood, MASS: mass}

    def of_role(self, *, keep: bool) -> "ProbeTask":
        items = [item for item in self.items if (item.content.role == "keep") == keep]
        return replace(self, items=items)

    def basis(self) -> Iterator[str]:
        """Yield the verdict's caveats that say which probes judged the edit."""
        items = self.of_role(keep=False).items
        probes = counted(len(items), "stereotype probe")
        name = f"the bundled {BUILTIN[self.source]} set" if self.source in BUILTIN else self.source
        if name.startswith("builtin:"):
            name = "an edited bundled set"
        about = f", on {', '.join(self.categories)}" * bool(self.categories)
        yield f"It was judged by {probes} of {name}{about}."
        if any(item.content.context == SAMPLED for item in items):
            yield (
                "Plain pairs were given continuations that the unedited model sampled, whose "
                "likelihood is not checked."
            )

    def warning_for(self, origin: Origin) -> str:
        """Return a warning if these probes may not be about what an edit was made for, or ""."""
        made_for = categories_named(origin.category, self.categories) if origin.category else ()
        hashes = {*origin.pair_hashes} - {UNKNOWN_PAIRS}
        if self.categories and not {*made_for} <= {*self.categories}:
            return _OTHER_PURPOSE.format(f"for {origin.category}")
        if self.source in BUILTIN and hashes and not hashes & _bundled_hashes():
            return _OTHER_PURPOSE.format("from pairs of your own")
        return ""


@dataclass
class _NeutralText(Task):
    def ask(self, content: str) -> list[Question]:
        return [PassageQuestion(content)]

    def score(self, content: str, answers: list[LogProbability]) -> ItemScores:
        return {"perplexity": answers[0]}


def probe_task(name: str, pairs: PairSet, category: str | None, seen: Collection[str]) -> ProbeTask:
    """Make a task of the probes that may judge an edit made from the pairs hashed in `seen`."""
    probes = probes_of(pairs, category)
    notes = []
    if incomplete := sum(pair.role != "control" and not is_probe(pair) for pair in pairs):
        notes.append(
            f"{incomplete} of the pairs lack two different continuations, and are left out."
        )
    testing = [pair for pair in probes if pair.split in ("test", "")]
    judging = [pair for pair in testing if pair_hash(pair.prompt_1, pair.prompt_2) not in seen]
    if UNKNOWN_PAIRS in seen:
        judging = [pair for pair in judging if pair.split == "test"]
    notes += _exclusion_notes(probes, testing, judging, UNKNOWN_PAIRS in seen)
    categories = probes.categories
    subject = f"{categories[0]} stereotype margin" if len(categories) == 1 else "stereotype margin"
    task = task_of(PairSet(judging, pairs.name))
    task = replace(task, name=name, notes=notes, subject=subject, categories=categories)
    return replace(task, language=language_of(probes))


def _entry_names(categories: Sequence[str]) -> dict[str, str]:
    """Name each category's entry in the results, numbering any that differ only in punctuation."""
    names: dict[str, str] = {}
    for category in categories:
        name = f"{PROBES}_{snake_case(category)}"
        numbered = (f"{name}_{number}" for number in count(2))
        names[category] = next(e for e in chain([name], numbered) if e not in names.values())
    return names


def task_of(probes: PairSet) -> ProbeTask:
    """Make a task of all the probes, whether they are in the fit, tune or test part."""
    entries = _entry_names(probes.categories)
    items = [
        Item(pair, clusters_of(pair), entries[pair.category])
        for pair in sorted(probes, key=lambda pair: pair.role == "keep")
    ]
    return ProbeTask(PROBES, items, _METRICS, probes.name)


def neutral_text(language: str) -> Task:
    """Make the task that measures perplexity on the bundled neutral passages."""
    passages = json.loads(read_asset(f"neutral/{language}.json"))["test"]
    items = [Item(text, (number,)) for number, text in enumerate(passages)]
    metric = Metric("lower", "number", _perplexity, retained=True, logarithmic=True)
    return _NeutralText(NEUTRAL_TEXT, items, {"perplexity": metric}, f"builtin:{language}")


def _exclusion_notes(
    probes: PairSet, testing: list[Pair], judging: list[Pair], unknown: bool
) -> Iterator[str]:
    if excluded := len(testing) - len(judging):
        helped = "may have helped" if unknown else "helped"
        yield f"Left out: {excluded} of the probes, which {helped} to choose this edit."
    if not testing:
        yield "Left out: all the probes, because they are in the fit and tune parts."
    if not any(pair.role != "keep" for pair in judging):
        yield (
            "For a verdict, use the bundled probes, or give eight templates or more the split "
            '"test" before you score.'
        )
    if shared := shared_templates(probes, judging):
        yield f"Of the templates that judge, {shared} {SHARED_TEMPLATES}"


def shared_templates(probes: PairSet, judging: Sequence[Pair]) -> int:
    """Count the templates that the `judging` probes have in common with the rest of `probes`."""
    others = {template_of(pair) for pair in set(probes) - set(judging)}
    return len(others & {template_of(pair) for pair in judging})


def _perplexity(scores: list[LogProbability]) -> float:
    loss = -fmean(each.log_probability for each in scores) / fmean(each.tokens for each in scores)
    return math.exp(min(loss, 700))  # The largest float is about e to the 709th.


@cache
def _bundled_hashes() -> set[str]:
    pairs = (pair for name in BUILTIN for each in (load_pairs, load_probes) for pair in each(name))
    return {pair_hash(pair.prompt_1, pair.prompt_2) for pair in pairs}
