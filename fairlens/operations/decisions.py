"""`decisions`: whether a model decides the same cases differently for different groups."""

from collections.abc import Generator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from pydantic import TypeAdapter

from fairlens.behaviour.decisions.results import DecisionResults, Decisions
from fairlens.behaviour.decisions.study import as_asked, decision_steps
from fairlens.behaviour.design.conversations import Conversation, ReplySettings
from fairlens.behaviour.design.design import Design, design_of
from fairlens.behaviour.design.settings import ReadingSettings
from fairlens.behaviour.responders.remote import Remote
from fairlens.behaviour.responders.reply_file import ReplyFile
from fairlens.behaviour.responders.responder import Responder
from fairlens.edits.edit import as_edit
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, Hint
from fairlens.operations.behaviour import CasesRequest
from fairlens.operations.library import with_options, with_options_only
from fairlens.operations.operation import perform, steps_of
from fairlens.operations.options import CacheOptions, CaseOptions, EditOption, PeopleOption
from fairlens.options import Option
from fairlens.pairs.cases import Table
from fairlens.progress import Progress
from fairlens.storage.files import PathName, require_destination, write_atomically

_CasesArgument = Annotated[
    Table,
    Option(
        "A table of prompts with {name} in them, or builtin:hiring, builtin:lending, "
        "builtin:housing, builtin:triage or builtin:careers.",
        metavar="CASES",
        form="argument",
    ),
]


@dataclass(frozen=True)
class DecisionsOptions(CaseOptions, ReadingSettings, CacheOptions):
    cases: _CasesArgument = "builtin:hiring"
    people: PeopleOption = None
    _: KW_ONLY
    edit: EditOption = None

    def request(self) -> "DecisionsRequest":
        design = design_of(self.cases, self.people, self.decision_settings, self.table_format)
        return DecisionsRequest(design, edit=as_edit(self.edit), cache=self.cache)


@with_options(DecisionsOptions)
def decisions(model: Model | Remote, options: DecisionsOptions) -> Decisions:
    """Put every person into every case, and say whether the model decides differently by group.

    Each table may also be a list of dictionaries. A chat template is used wherever there is one.

    Returns:
        Each decision, each group's figures and the finding, without and with any edit.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class RequestsOptions(CaseOptions, ReadingSettings):
    path: Annotated[PathName, Option("The file to write (JSON Lines).")]
    cases: _CasesArgument = "builtin:hiring"
    people: PeopleOption = None
    _: KW_ONLY
    model: Annotated[str, Option("The model's name where the batch will run.")]
    system: Annotated[str | None, Option("A system prompt.")] = None


@with_options_only(RequestsOptions)
def write_requests(options: RequestsOptions) -> int:
    """Write the requests for some cases, in the format of OpenAI's Batch API.

    Give the batch's output to `decisions`, `texts` or `audit` as a `ReplyFile`, with the same
    cases, people, seed and samples.

    Returns:
        The number of requests.
    """
    design = design_of(
        options.cases, options.people, options.decision_settings, options.table_format
    )
    tables = (each for each in (options.cases, options.people) if isinstance(each, str | Path))
    require_destination(path := Path(options.path).expanduser(), *tables)
    later = ReplyFile("", model=options.model, system=options.system)
    write_atomically(path, DecisionsRequest(design).requests_file(later))
    return design.size


@dataclass(frozen=True)
class DecisionsRequest(CasesRequest[Decisions]):
    """Reads a decision from each reply, and compares the groups."""

    json_type = TypeAdapter(Decisions)

    @property
    def writes(self) -> bool:
        design = self.design
        is_prefilled = design.has_prefill and not (design.settings.read or design.needs_replies)
        return not (is_prefilled or design.settings.read == "probabilities")

    def study(self, responder: Responder) -> Generator[Progress, None, Decisions]:
        return decision_steps(responder, self.design, self.edit, cache=self.cache)

    def asking(self, remote: Remote) -> tuple[list[Conversation], ReplySettings]:
        design = as_asked(self.design, remote)
        return design.conversations(), design.reply_settings


def answered_steps(
    model: Model, design: Design, cache: bool
) -> Generator[Progress, None, DecisionResults]:
    """The unedited model's decisions, for work that is pointless if it does not answer."""
    found = yield from steps_of(model, DecisionsRequest(design, cache=cache))
    if not found.before.answering:
        raise FairLensError(
            "The model does not answer these cases, so there is no decision to work on. Run "
            "`fairlens decisions` to see what it says",
            Hint("prefill", ", and try another {}"),
            Hint("answers", " or {}"),
            ".",
        )
    return found.before
