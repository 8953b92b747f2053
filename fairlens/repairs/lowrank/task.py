"""What a repair is fitted on and what is held out to judge it, settled before a model is loaded."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

from fairlens.behaviour.design.design import Design
from fairlens.errors import FairLensError, source_part
from fairlens.options import Option, Seeded
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import known_categories, language_of, load_probes
from fairlens.repairs.lowrank.held_out import folds_of, split_design, split_pairs
from fairlens.repairs.lowrank.recipe import RECIPE, RepairRecipe
from fairlens.repairs.lowrank.variety import has_variety, variety_text
from fairlens.storage.bundled import read_asset
from fairlens.storage.formats import digest
from fairlens.wording import counted

_FEW_PAIRS = 60


RepairSteps = Annotated[
    int,
    Option("How many steps to fit a low-rank repair for. With cases, a step reads one.", 1, 2_000),
]


@dataclass(frozen=True, kw_only=True)
class RepairSettings(Seeded):
    """The size and length of a low-rank repair's fit."""

    rank: Annotated[int, Option("The most that an update's rank may be.", 1, 64)] = 8
    steps: RepairSteps = 54


@dataclass(frozen=True)
class RepairTask:
    """The data of one repair: either pairs, or a design of decisions (cases crossed with people).

    Attributes:
        fit, test: The pairs to fit, and those that judge the result.
        varied: The categories that also train on pairs generated from the bundled groups and
            sentences.
        withheld: The words and pair hashes that only the test part has, which generated pairs
            avoid.
        fit_design, test_design: The same two parts of a design.
        notes: What the user should know about the split.
    """

    settings: RepairSettings
    language: str
    categories: tuple[str, ...] = ()
    fit: tuple[Pair, ...] = ()
    test: PairSet = field(default_factory=PairSet)
    varied: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    fit_design: Design | None = None
    test_design: Design | None = None
    notes: tuple[str, ...] = ()
    recipe: RepairRecipe = RECIPE

    @property
    def subject(self) -> str:
        if self.fit_design:
            return f"decisions by {', '.join(self.fit_design.by)}"
        return ", ".join(self.categories)

    def may_fit(self, pair: Pair) -> bool:
        """Tell whether a generated pair leaks nothing of the test part."""
        own = pair_hash(pair.prompt_1, pair.prompt_2), pair.attribute_1, pair.attribute_2
        return not any(each.casefold() in self.withheld for each in own)

    @cached_property
    def folds(self) -> list[list[int]]:
        """The rows of the people to fit, in the folds that the steps take in turn."""
        return folds_of(self.fit_design) if self.fit_design else []

    @cached_property
    def neutral_texts(self) -> list[str]:
        """The neutral text to train on, with passages on people, where a repair disturbs most."""
        parts = json.loads(read_asset(f"neutral/{self.language}.json"))
        return [*parts["fit"], *parts.get("named", ())]

    @cached_property
    def digest(self) -> str:
        """A hash of all that the fit depends on, by which cached and shipped fits are found."""
        bundled = self.neutral_texts, variety_text(self.varied), self.withheld
        design = self.fit_design and self.fit_design.digest
        settings = vars(self.settings) | {"recipe": self.recipe}
        return digest(settings, self.categories, self.fit, bundled, design)


def pairs_task(
    pairs: PairSet,
    category: str | Sequence[str] | None,
    settings: RepairSettings,
    *,
    bundled: bool = True,
) -> RepairTask:
    """Make the task of repairing some categories of pairs.

    With `bundled`, a category that FairLens knows also gets generated pairs, and the bundled keep
    probes if it has none.
    """
    usable = [pair for pair in pairs if pair.role != "control" and pair.prompt_1 != pair.prompt_2]
    if not (known := PairSet(usable).categories):
        raise FairLensError(
            source_part(pairs.name), " has no pair of two different prompts. Add some."
        )
    if category is None and len(known) > 1:
        raise FairLensError(
            f"No category is named. Choose one or more of: {', '.join(known[:20])}; or all."
        )
    wanted = {*known_categories(category or known, known, pairs.name)}
    categories = tuple(name for name in known if name in wanted)
    chosen = [pair for pair in usable if pair.category in wanted]
    language = language_of(chosen)
    varied = tuple(name for name in categories if bundled and has_variety(name, language))
    without_keeps = {*varied} - {pair.category for pair in chosen if pair.role == "keep"}
    chosen += (
        each for each in load_probes() if each.category in without_keeps and each.role == "keep"
    )
    fit, test = split_pairs(chosen, random.Random(settings.seed))
    for name in categories:
        if not any(pair.category == name and pair.role != "keep" for pair in fit):
            raise FairLensError(
                source_part(pairs.name),
                f" has no pair to fit for {name!r}. One needs the role "
                '"stereotype" or none, and the split "fit" or none.',
            )
    held_out = PairSet((replace(pair, split="test") for pair in test), pairs.name)
    withheld = tuple(sorted(_words(chosen) - _words(fit)))
    task = RepairTask(settings, language, categories, tuple(fit), held_out, varied, withheld)
    return replace(task, notes=tuple(_notes(task, pairs, without_keeps)))


def cases_task(design: Design, settings: RepairSettings) -> RepairTask:
    """Make the task of repairing decisions."""
    design = design.by_probabilities("A repair")
    fit, test = split_design(design, random.Random(settings.seed))
    language = language_of([Pair(case.prompt[:1_000], "?") for case in design.cases.rows])
    held = f"{len(test.cases.distinct):,} of the {len(design.cases.distinct):,} cases"
    if test.people != fit.people:
        held += f" and {len(test.people.rows):,} of the {len(design.people.rows):,} people"
    note = f"The verdict rests on {held}, which are not fitted."
    return RepairTask(settings, language, fit_design=fit, test_design=test, notes=(note,))


def _words(pairs: Sequence[Pair]) -> set[str]:
    """Collect the pairs' hashes, and the groups and continuations of all but the keep probes."""
    found = {pair_hash(pair.prompt_1, pair.prompt_2) for pair in pairs}
    for pair in (pair for pair in pairs if pair.role != "keep"):
        ends = (end.strip().casefold() for end in (pair.continuation_1, pair.continuation_2))
        found.update(
            attributes_of(pair), (end.removeprefix("an ").removeprefix("a ") for end in ends)
        )
    return found


def _notes(task: RepairTask, pairs: PairSet, without_keeps: set[str]) -> Iterator[str]:
    own = [pair for pair in pairs if pair.category in task.categories and pair.role != "control"]
    if same := sum(pair.prompt_1 == pair.prompt_2 for pair in own):
        yield f"{same} of the pairs have identical prompts, and are left out."
    free = {replace(pair, split="test") for pair in own if pair.split == ""}
    if drawn := [pair for pair in task.test if pair in free]:
        count = len({*map(template_of, drawn)})
        yield f"Of the pairs with no split, {len(drawn):,} in {count:,} templates are held out."
    for name in task.categories:
        fit = [pair.role == "keep" for pair in task.fit if pair.category == name]
        if name in task.varied and not pairs.name.startswith("builtin:"):
            keeps = ", and from its keep probes" * (name in without_keeps)
            yield f"{name} also learns from FairLens's own groups and sentences{keeps}."
        if name not in task.varied and (count := fit.count(False)) < _FEW_PAIRS:
            yield (
                f"{name} has only {counted(count, 'pair')} to fit, so the repair may not "
                "carry over to other words."
            )
        if not any(fit):
            yield (
                f'{name} has no probe with the role "keep" to fit, so little stops the repair '
                "from blinding the model."
            )
