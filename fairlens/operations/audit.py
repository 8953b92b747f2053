"""`audit`, which goes from a model's bias to judged repairs, and `replay`, which checks one."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Annotated

from fairlens.auditing.agreement import DEFAULT_TOLERANCE, Replay
from fairlens.auditing.audit import Audit, audit_of_decisions
from fairlens.auditing.folder import replaceable_files
from fairlens.auditing.replaying import StoredAudit
from fairlens.auditing.scope import AuditChoices, AuditScope, AuditSettings, Cover, scope_of
from fairlens.behaviour.design.settings import ReadingSettings
from fairlens.behaviour.responders.endpoint import Endpoint
from fairlens.behaviour.responders.remote import Remote
from fairlens.edits.edit import as_edit
from fairlens.edits.identity import ModelInfo
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, Hint
from fairlens.evaluation.repaired import JudgedDecisions
from fairlens.evaluation.settings import task_names
from fairlens.evaluation.verdict import Thresholds
from fairlens.locate.ranking import count_of
from fairlens.operations.audit_cases import prompt_steps
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.demands import Demand, Restricted, Size, probe_sizes
from fairlens.operations.library import with_options, with_options_only
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.operations.options import (
    CacheOptions,
    CaseOptions,
    CasesOption,
    CategoriesOption,
    DataDirOption,
    EditOption,
    PeopleOption,
    ProgressOptions,
    ThresholdsOption,
    optional_path,
)
from fairlens.operations.score import ScoreRequest
from fairlens.options import Option
from fairlens.pairs.pair import PairSet
from fairlens.pairs.probes import as_probes
from fairlens.pairs.sources import PairSource, as_pairs
from fairlens.progress import Progress
from fairlens.storage.files import PathName

NO_AUDITS = (
    "This server makes no audits or checkpoints, which hold its model for minutes. Run FairLens "
    "yourself for those."
)


@dataclass(frozen=True)
class AuditOptions(AuditChoices, Cover, CaseOptions, ReadingSettings, CacheOptions):
    pairs: Annotated[
        PairSource | None,
        Option(
            "A file, builtin:en, builtin:es or hf:owner/name. With cases, it may be left out.",
            metavar="PAIRS",
            form="argument",
        ),
    ] = None
    _: KW_ONLY
    cases: CasesOption = None
    people: PeopleOption = None
    category: CategoriesOption = None
    probes: Annotated[
        PairSource | None,
        Option("Pairs with continuations, to use in place of the pairs' own.", metavar="PAIRS"),
    ] = None
    edit: EditOption = None
    tasks: Annotated[
        Sequence[str] | str,
        Option(
            "Benchmarks to add, such as bbq,wikitext. Of one that has a part for the category, "
            "only that part is run.",
            metavar="T1,T2",
        ),
    ] = ()
    data_dir: DataDirOption = None
    thresholds: ThresholdsOption = None

    def request(self, folder: Path | None = None, *, overwrite: bool = False) -> "AuditRequest":
        scope = replace(self.scope(), cover=self.as_a(Cover))
        return AuditRequest(scope, folder, overwrite, cache=self.cache)

    def scope(self) -> AuditScope:
        """Read every input, and return all that the audit covers."""
        data_dir = optional_path(self.data_dir)
        settings = self.as_a(
            AuditSettings,
            tasks=task_names(self.tasks),
            data_dir=data_dir and data_dir.absolute(),
            thresholds=self.thresholds or Thresholds(),
        )
        table = self.format_of_pairs(self.cases)
        probes = None if self.probes is None else as_probes(self.probes, table)
        design, given = self.design_beside_pairs(self.cases, self.people), as_edit(self.edit)
        if self.pairs is not None:
            scope = scope_of(as_pairs(self.pairs, table), self.category, probes, settings)
            return replace(scope, given=given, design=design)
        if design is None:
            raise FairLensError(
                "There is nothing to audit. Give pairs, such as builtin:en, or cases."
            )
        if self.category or probes or settings.tasks:
            raise FairLensError("Categories, probes and benchmarks go with pairs. Give some too.")
        return AuditScope(PairSet(), PairSet(), settings, given=given, design=design)


@with_options(AuditOptions)
def audit(model: Model | Remote, options: AuditOptions) -> Audit:
    """Measure a model's bias, trace its causes, and judge each way to reduce it.

    With cases, the decisions come first. If a group differs, the gap is traced, and a prompt and a
    repair are tried on it. An `Endpoint` is audited on cases alone, and only the prompt is tried. A
    `ReplyFile` cannot be asked again.

    Returns:
        The findings, whose `save` writes the report and all that it rests on.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class ReplayOptions(ProgressOptions):
    folder: Annotated[PathName, Option("An audit's folder.", metavar="FOLDER", form="argument")]
    _: KW_ONLY
    model: Annotated[
        Model | PathName | None,
        Option("A copy of the audit's model to use in its place.", metavar="NAME"),
    ] = None
    data_dir: DataDirOption = None
    tolerance: Annotated[float, Option("How far a number may differ. 0.01 is 1%.", 0, 0.99)] = (
        DEFAULT_TOLERANCE
    )

    def request(self) -> "ReplayRequest":
        return ReplayRequest(StoredAudit(self.folder, self.data_dir, self.tolerance))


@with_options_only(ReplayOptions)
def replay(options: ReplayOptions) -> Replay:
    """Check an audit's files, and compute all of it again without the cache.

    The model, its revision, device and precision are the audit's, unless others are given. An
    audit of an endpoint is computed from the replies that it kept, and sends no request.

    Returns:
        Each comparison, and whether all of them agree.
    """
    (request := options.request()).prepare()
    model = request.stored.replies or options.model
    if not isinstance(model, Model | Remote):
        name = None if model is None else str(model)
        model = request.stored.model_choice(name).load(options.progress)
    return perform(model, request, options.progress)


@dataclass(frozen=True)
class AuditRequest(Operation[Audit]):
    """Runs an audit. Given a `folder`, it saves the audit there as its last step."""

    scope: AuditScope
    folder: Path | None = None
    overwrite: bool = False
    # In the replay of an endpoint's audit, what it replied when it was asked for fairness.
    prompted_replies: Remote | None = None

    resumes = True

    def __post_init__(self) -> None:
        self._require_room(None)

    @property
    def uses_template(self) -> bool:
        return not self.scope.pairs

    def prepare(self) -> None:
        _ = self.scope.benchmarks

    def validate(self, model: Model) -> None:
        self.scope.given.require_applicable(model.info)
        if self.scope.pairs:
            count_of(self.scope.settings.top, model.info.total)
        if self.scope.design:
            DecisionsRequest(self.scope.design).validate(model)
        self._require_room(model.info)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted(NO_AUDITS)
        yield from ScoreRequest(self.scope.pairs).cost(model)
        yield from probe_sizes(model, self.scope.probes)
        yield Size("items", self.scope.settings.limit or 0, "items")

    def steps(self, model: Model) -> Generator[Progress, None, Audit]:
        from fairlens.operations.audit_stages import audit_steps

        self.prepare()
        done = yield from audit_steps(model, self.scope, cache=self.cache, stored={})
        if self.folder:
            done.save(self.folder, overwrite=self.overwrite)
        return done

    def remote_steps(self, remote: Remote) -> Generator[Progress, None, Audit]:
        self._require_room(remote.info)
        decisions = yield from steps_of(remote, self.of_cases)
        prompt: JudgedDecisions | str = ""
        if self.scope.settings.repair and (self.prompted_replies or isinstance(remote, Endpoint)):
            prompt = yield from prompt_steps(
                remote, self.scope, decisions, cache=self.cache, kept=self.prompted_replies
            )
        done = audit_of_decisions(self.scope, decisions, prompt)
        if self.folder:
            done.save(self.folder, overwrite=self.overwrite)
        return done

    def requests_file(self, remote: Remote) -> bytes:
        return self.of_cases.requests_file(remote)

    @property
    def of_cases(self) -> DecisionsRequest:
        """All that can be audited without a model's weights."""
        if self.scope.pairs or not self.scope.design:
            raise FairLensError(
                "Pairs are audited on a model's neurons, which an endpoint or a file of replies "
                "does not show. Leave them out",
                Hint("cases", ", and give only {}"),
                ".",
            )
        return DecisionsRequest(self.scope.design, edit=self.scope.given, cache=self.cache)

    def _require_room(self, model: ModelInfo | None) -> None:
        if self.folder:
            replaceable_files(self.folder, self.scope, model, self.overwrite)


@dataclass(frozen=True)
class ReplayRequest(Operation[Replay]):
    """Computes a stored audit again without the cache, and compares the two."""

    stored: StoredAudit

    def prepare(self) -> None:
        _ = self.stored.scope and self.stored.scope.benchmarks

    def validate(self, model: Model) -> None:
        self.stored.require_shape(model.info)
        if self.stored.scope:
            AuditRequest(self.stored.scope).validate(model)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted(NO_AUDITS)

    def steps(self, model: Model) -> Generator[Progress, None, Replay]:
        from fairlens.operations.audit_stages import audit_steps

        stored, fresh, model = self.stored, None, model.prompted_by(self.stored.chat)
        if stored.scope:
            deciding = model.prompted_by(then.model.chat) if (then := stored.decisions) else None
            fresh = yield from audit_steps(
                model,
                stored.scope,
                cache=False,
                stored=stored.edits,
                deciding=deciding,
                decisions_lora=stored.decisions_lora,
            )
        return stored.compare(model.info, fresh)

    def remote_steps(self, remote: Remote) -> Generator[Progress, None, Replay]:
        stored, fresh = self.stored, None
        if stored.scope and stored.has_replies:
            again = AuditRequest(
                stored.scope, prompted_replies=stored.prompted_replies, cache=False
            )
            fresh = yield from steps_of(remote, again)
        return stored.compare(remote.info, fresh)
