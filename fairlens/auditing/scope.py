"""What to audit, settled before any model is loaded, so that mistakes are reported at once."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from fairlens.behaviour.decisions.design import Design
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.errors import FairLensError, Hint
from fairlens.evaluation.benchmarks.catalogue import PROBES, is_task_file, look_up
from fairlens.evaluation.settings import EvaluationSettings, LimitOption, load_tasks
from fairlens.evaluation.tasks import Task
from fairlens.evaluation.verdict import Thresholds
from fairlens.locate.record import UnequalOption
from fairlens.options import Option
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import categories_named, is_probe, load_probes
from fairlens.pairs.records import pairs_from_records
from fairlens.pairs.sources import BUILTIN
from fairlens.repairs.lowrank.task import RepairSettings, RepairSteps
from fairlens.repairs.steering.task import SteeringSettings
from fairlens.storage.records import Record, fold

MAX_CATEGORIES = 20

ZeroBy = Literal["bias", "effect"]


@dataclass(frozen=True, kw_only=True)
class AuditChoices(SteeringSettings):
    """The options of an audit that its manifest stores just as they were given."""

    unequal: UnequalOption = "skip"
    top: Annotated[int, Option("How many neurons to zero.", 1, metavar="K")] = 20
    zero_by: Annotated[ZeroBy, Option("The ranking whose top is zeroed.")] = "bias"
    trace: Annotated[
        bool, Option("Find and prove the causes, which takes minutes for each category.")
    ] = True
    repair: Annotated[
        bool, Option("Try a low-rank repair, which takes longer than all the rest.")
    ] = True
    repair_steps: RepairSteps = RepairSettings.steps
    limit: LimitOption = 200


@dataclass(frozen=True, kw_only=True)
class AuditSettings(AuditChoices):
    """All the settings that a manifest stores."""

    tasks: tuple[str, ...] = ()
    data_dir: Path | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)

    @property
    def fitting(self) -> RepairSettings:
        return RepairSettings(steps=self.repair_steps, seed=self.seed)


@dataclass(frozen=True)
class AuditScope:
    """The pairs and probes as the audit's folder stores them, and where the probes came from.

    `given` is an edit or adapter to judge beside those that the audit makes. The `design` has any
    cases and people, and then there need be no pairs. `methods` names the ways to repair, if they
    are not simply all that the settings ask for, as in the replay of an audit that knew fewer.
    """

    pairs: PairSet
    probes: PairSet
    settings: AuditSettings
    sources: Mapping[str, str] = field(default_factory=dict, compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)
    given: Edit = NO_EDIT
    design: Design | None = None
    methods: tuple[str, ...] | None = None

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
        self.evaluation(None)

    def probes_of(self, category: str) -> PairSet:
        own = (probe for probe in self.probes if probe.category == category)
        return PairSet(own, self.sources.get(category, self.pairs.name))

    def has_stereotypes(self, category: str) -> bool:
        return any(probe.role != "keep" for probe in self.probes_of(category))

    def to_repair(self, category: str) -> PairSet:
        """What a low-rank repair learns from: the probes, or else the plain pairs too."""
        if self.has_stereotypes(category):
            return self.probes_of(category)
        plain = (pair for pair in self.pairs if pair.category == category and not is_probe(pair))
        return PairSet([*plain, *self.probes_of(category)], self.pairs.name)

    def evaluation(self, category: str | None) -> EvaluationSettings:
        """A benchmark that has the category among its parts runs that part alone."""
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
        """By category. Their data is fetched on first use."""
        loaded: dict[str, Task] = {}
        by_category = {}
        for category in self.pairs.categories:
            asked = self.evaluation(category)
            for name in asked.tasks[1:]:
                if name not in loaded:
                    alone = replace(asked, tasks=(name,), category=None)
                    [loaded[name]] = load_tasks(alone, [NO_EDIT])
            by_category[category] = [loaded[name] for name in asked.tasks[1:]]
        return by_category

    def __reduce__(self) -> tuple[object, ...]:
        """lm-eval's tasks cannot be pickled, so another process loads them again."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self))


def scope_of(
    pairs: PairSet,
    category: str | Sequence[str] | None,
    probes: PairSet | None,
    settings: AuditSettings,
    *,
    own_first: bool = False,
) -> AuditScope:
    """A category takes its probes from `probes` if that has some, and else from its own pairs.

    With `own_first` it is the other way round. The bundled pairs' own are the bundled probes.
    """
    pairs = _as_stored(pairs)
    if not pairs:
        raise FairLensError("There are no pairs to audit. Add at least one.")
    names = categories_named(category or pairs.categories, pairs.categories)
    if unknown := [name for name in names if name not in pairs.categories]:
        raise FairLensError(
            f"{pairs.name} has no category {unknown[0]!r}. Choose among: "
            f"{', '.join(pairs.categories)}."
        )
    if (probes is None or own_first) and pairs.name in BUILTIN:
        probes = load_probes(pairs.name)
    offered = PairSet() if probes in (None, pairs) else _as_stored(probes or PairSet())

    chosen, sources, notes = [pair for pair in pairs if pair.category in names], {}, []
    used: list[Pair] = []
    for name in PairSet(chosen).categories[: MAX_CATEGORIES + 1]:
        own = [pair for pair in chosen if is_probe(pair) and pair.category == name]
        given = [p for p in offered if is_probe(p) and fold(p.category) == fold(name)]
        if given and not (own and own_first):
            own, sources[name] = given, offered.name
        elif own:
            sources[name] = pairs.name
        if offered and not given and not (own and own_first):
            notes.append(f"{offered.name} has no probes for {name}.")
        if parts := _parts(own, settings):
            kept = sum(part == "test" for part in parts.values())
            notes.append(
                f"The {name} probes had no parts, so a seeded draw of {kept} of their "
                f"{len(parts)} templates was kept back to judge the edits."
            )
            split = {probe: replace(probe, split=parts[template_of(probe)]) for probe in own}
            chosen, own = ([split.get(pair, pair) for pair in each] for each in (chosen, own))
        used += (replace(probe, category=name) for probe in own)
    return AuditScope(PairSet(chosen, pairs.name), PairSet(used), settings, sources, tuple(notes))


def _as_stored(pairs: PairSet) -> PairSet:
    """Pairs made in Python, cleaned as a file's are, so that a replay reads just what was run."""
    return pairs_from_records((Record(asdict(pair)) for pair in pairs), pairs.name)


def _parts(probes: Sequence[Pair], settings: AuditSettings) -> dict[object, str]:
    """Each template's part, if none has one and there are enough to judge by some."""
    stereotype = list(dict.fromkeys(template_of(p) for p in probes if p.role != "keep"))
    keep_only = [t for t in dict.fromkeys(map(template_of, probes)) if t not in stereotype]
    needed = max(settings.thresholds.min_templates, 2)
    if any(probe.split for probe in probes) or len(stereotype) <= needed:
        return {}
    chance = random.Random(settings.seed)
    test = chance.sample(stereotype, max(int(needed), len(stereotype) // 3))
    test += chance.sample(keep_only, (len(keep_only) + 1) // 3)
    return dict.fromkeys(stereotype + keep_only, "fit") | dict.fromkeys(test, "test")
