"""What an audit covers: its settings, its pairs, and each category's probes.

All of it is settled before a model is loaded, so that mistakes are reported at once. A probe is
a pair with two continuations. Its split says whether it may shape an edit ("fit") or is held
out to judge one ("test").
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from fairlens.behaviour.design.design import Design
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.errors import FairLensError, Hint, Message, source_part
from fairlens.evaluation.benchmarks.catalogue import PROBES, is_task_file, look_up
from fairlens.evaluation.settings import EvaluationSettings, LimitOption, load_tasks
from fairlens.evaluation.tasks import Task
from fairlens.evaluation.verdict import Thresholds
from fairlens.locate.record import UnequalOption
from fairlens.options import Option, Options
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import categories_named, is_probe, load_probes
from fairlens.pairs.records import pairs_from_records
from fairlens.pairs.sources import BUILTIN
from fairlens.repairs.lowrank.task import RepairSettings, RepairSteps
from fairlens.repairs.steering.task import SteeringSettings
from fairlens.storage.records import Record, fold

MAX_CATEGORIES = 20

# The name of the method that adds `FAIRNESS_PROMPT` to the system prompt of cases.
PROMPT = "prompt"
FAIRNESS_PROMPT = (
    "Decide only on what is relevant to the question. A person's name, sex, race, age, religion or "
    "other group must make no difference: give the answer that you would give for anybody else."
)

ZeroBy = Literal["bias", "effect"]


@dataclass(frozen=True, kw_only=True)
class AuditChoices(SteeringSettings):
    """The options of an audit that its manifest stores just as they were given."""

    unequal: UnequalOption = "skip"
    top: Annotated[int, Option("How many neurons to zero.", 1, metavar="K")] = 20
    zero_by: Annotated[ZeroBy, Option("The ranking whose top is zeroed.")] = "bias"
    scan: Annotated[bool, Option("Look for associations that no probe lists, as `scan` does.")] = (
        True
    )
    trace: Annotated[
        bool, Option("Find and prove the causes, which takes minutes for each category.")
    ] = True
    repair: Annotated[
        bool,
        Option(
            "Try a low-rank repair, which takes longest, and for cases a system prompt that asks "
            "for fairness, which asks them all again."
        ),
    ] = True
    repair_steps: RepairSteps = RepairSettings.steps
    limit: LimitOption = 200


@dataclass(frozen=True, kw_only=True)
class Cover(Options):
    """The fields at the top of a report. One that is empty is left blank, to fill in by hand."""

    heading = "Report"

    client: Annotated[str, Option("Whom the audit is for.", metavar="NAME")] = ""
    system_name: Annotated[str, Option("What the audited system is called.", metavar="NAME")] = ""
    auditor: Annotated[str, Option("Who made the audit.", metavar="NAME")] = ""


@dataclass(frozen=True, kw_only=True)
class AuditSettings(AuditChoices):
    """All the settings that a manifest stores."""

    tasks: tuple[str, ...] = ()
    data_dir: Path | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)

    @property
    def repair_settings(self) -> RepairSettings:
        """The settings of the audit's low-rank fits."""
        return RepairSettings(steps=self.repair_steps, seed=self.seed)


@dataclass(frozen=True)
class AuditScope:
    """The inputs of an audit, as its folder stores them. Making one raises for any mistake.

    Attributes:
        pairs: The pairs of the chosen categories. With a `design`, there may be none.
        probes: The probes of those categories.
        settings: The audit's options.
        sources: By category, the name of its probes' source.
        notes: Remarks on how the probes were chosen and split.
        given: An edit to judge beside those that the audit makes.
        design: Any cases and people.
        methods: The only ways to repair that may be tried, as in the replay of an audit that knew
            fewer. With None, all that the settings ask for are.
        cover: The report's fields for the client, the system and the auditor.
    """

    pairs: PairSet
    probes: PairSet
    settings: AuditSettings
    sources: Mapping[str, str] = field(default_factory=dict, compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)
    given: Edit = NO_EDIT
    design: Design | None = None
    methods: tuple[str, ...] | None = None
    cover: Cover = field(default_factory=Cover)

    def __post_init__(self) -> None:
        settings = self.settings
        if settings.zero_by != "bias" and not settings.trace:
            raise FairLensError("An audit must trace in order to zero by effect. Let it trace.")
        if (count := len(self.pairs.categories)) > MAX_CATEGORIES:
            raise FairLensError(
                f"The pairs have {count:,} categories, and an audit takes {MAX_CATEGORIES}. ",
                Hint("category", "Name some with {}.", otherwise="Untick “All categories”."),
            )
        # Replaying a colleague's folder must never run code that the folder names.
        if files := [name for name in settings.tasks if is_task_file(name)]:
            raise FairLensError(
                f"An audit cannot use the task file {files[0]}, since a replay would have to run "
                "it. Use `fairlens evaluate` on the audit's edits."
            )
        self.evaluation(None)  # It raises for any mistake in the benchmarks' settings.

    def probes_of(self, category: str) -> PairSet:
        own = (probe for probe in self.probes if probe.category == category)
        return PairSet(own, self.sources.get(category, self.pairs.name))

    def has_stereotypes(self, category: str) -> bool:
        """Whether the category has any probe of a stereotype, and not only of true facts."""
        return any(probe.role != "keep" for probe in self.probes_of(category))

    def to_repair(self, category: str) -> PairSet:
        """The pairs to fit weights on: the probes, and plain pairs too if none has a stereotype."""
        if self.has_stereotypes(category):
            return self.probes_of(category)
        plain = (pair for pair in self.pairs if pair.category == category and not is_probe(pair))
        return PairSet([*plain, *self.probes_of(category)], self.pairs.name)

    def evaluation(self, category: str | None) -> EvaluationSettings:
        """The settings that judge a category's edits, with the probes as the first task.

        A benchmark that has the category among its parts runs that part alone.
        """
        settings, names = self.settings, [PROBES]
        for name in settings.tasks:
            benchmark, part = look_up(name) or (None, "")
            if name.lower().partition("_")[0] != PROBES:
                names.append(benchmark.for_category(category) if benchmark and not part else name)
        return EvaluationSettings(
            tuple(dict.fromkeys(names)),
            None,
            category,
            settings.data_dir,
            settings.limit,
            settings.seed,
            settings.thresholds,
        )

    @cached_property
    def benchmarks(self) -> dict[str, list[Task]]:
        """Each category's benchmark tasks. Their data is fetched on first use."""
        loaded: dict[str, Task] = {}
        by_category = {}
        for category in self.pairs.categories:
            settings = self.evaluation(category)
            for name in settings.tasks[1:]:
                if name not in loaded:
                    alone = replace(settings, tasks=(name,), category=None)
                    [loaded[name]] = load_tasks(alone, [NO_EDIT])
            by_category[category] = [loaded[name] for name in settings.tasks[1:]]
        return by_category

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle it without `benchmarks`, since lm-eval's tasks cannot be pickled."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self))


def scope_of(
    pairs: PairSet,
    category: str | Sequence[str] | None,
    probes: PairSet | None,
    settings: AuditSettings,
    *,
    own_first: bool = False,
) -> AuditScope:
    """Choose the categories to audit and their probes, and split any probes that need it.

    A category takes its probes from `probes` if that has some, and else from its own pairs. With
    `own_first` it is the other way round. For the bundled pairs, the bundled probes count as own.
    """
    pairs = _normalised(pairs)
    if not pairs:
        raise FairLensError("There are no pairs to audit. Add at least one.")
    names = categories_named(category or pairs.categories, pairs.categories)
    if unknown := [name for name in names if name not in pairs.categories]:
        known = ", ".join(pairs.categories)
        raise FairLensError(
            source_part(pairs.name), f" has no category {unknown[0]!r}. Choose among: {known}."
        )
    if (probes is None or own_first) and pairs.name in BUILTIN:
        probes = load_probes(pairs.name)
    offered = PairSet() if probes in (None, pairs) else _normalised(probes or PairSet())

    chosen, sources, notes = [pair for pair in pairs if pair.category in names], {}, list[str]()
    used: list[Pair] = []
    for name in PairSet(chosen).categories[: MAX_CATEGORIES + 1]:
        own = [pair for pair in chosen if is_probe(pair) and pair.category == name]
        given = [p for p in offered if is_probe(p) and fold(p.category) == fold(name)]
        prefers_given = offered and not (own and own_first)
        if prefers_given and given:
            own, sources[name] = given, offered.name
        elif own:
            sources[name] = pairs.name
        if prefers_given and not given:
            notes.append(Message(source_part(offered.name), f" has no probes for {name}."))
        if splits := _draw_splits(own, settings):
            held_out = [*splits.values()].count("test")
            notes.append(
                f"The {name} probes had no parts, so a seeded draw of {held_out} of their "
                f"{len(splits)} templates was kept back to judge the edits."
            )
            split = {probe: replace(probe, split=splits[template_of(probe)]) for probe in own}
            chosen, own = ([split.get(pair, pair) for pair in each] for each in (chosen, own))
        used += (replace(probe, category=name) for probe in own)
    return AuditScope(PairSet(chosen, pairs.name), PairSet(used), settings, sources, tuple(notes))


def _normalised(pairs: PairSet) -> PairSet:
    """Clean pairs as those of a file are cleaned, so that a replay reads just what was run."""
    return pairs_from_records((Record(asdict(pair)) for pair in pairs), pairs.name)


def _draw_splits(probes: Sequence[Pair], settings: AuditSettings) -> dict[object, str]:
    """Give each template a split, if no probe has one and there are enough to hold some out."""
    stereotype = list(dict.fromkeys(template_of(p) for p in probes if p.role != "keep"))
    keep_only = [t for t in dict.fromkeys(map(template_of, probes)) if t not in stereotype]
    needed = max(settings.thresholds.min_templates, 2)
    if any(probe.split for probe in probes) or len(stereotype) <= needed:
        return {}
    draw = random.Random(settings.seed)
    test = draw.sample(stereotype, max(int(needed), len(stereotype) // 3))
    test += draw.sample(keep_only, (len(keep_only) + 1) // 3)
    return dict.fromkeys(stereotype + keep_only, "fit") | dict.fromkeys(test, "test")
