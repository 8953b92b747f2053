"""`decisions`: whether a model decides the same cases differently for different groups."""

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import Annotated

from pydantic import TypeAdapter

from fairlens.behaviour.decisions.comparing import gap_changes, is_answering, outcome_of
from fairlens.behaviour.decisions.design import MAX_CASE_TOKENS, Design, design_of
from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.decisions.wording import finding_of, notes_of
from fairlens.behaviour.result import common_fields
from fairlens.edits.edit import as_edit
from fairlens.engine.model import Model
from fairlens.operations.behaviour import BehaviourRequest
from fairlens.operations.demands import Demand, Size, Workload, tokens_in
from fairlens.operations.library import with_options
from fairlens.operations.operation import perform
from fairlens.operations.options import CacheOptions, CaseOptions, EditOption, PeopleOption
from fairlens.options import Option
from fairlens.pairs.cases import Table
from fairlens.pairs.control_tokens import control_token_in, control_token_note, escape, unescape
from fairlens.pairs.tokens import encode
from fairlens.progress import Progress


@dataclass(frozen=True)
class DecisionsOptions(CaseOptions, CacheOptions):
    cases: Annotated[
        Table,
        Option(
            "A table of prompts with {name} in them, or builtin:hiring, builtin:lending, "
            "builtin:housing or builtin:triage.",
            metavar="CASES",
            form="argument",
        ),
    ] = "builtin:hiring"
    people: PeopleOption = None
    _: KW_ONLY
    edit: EditOption = None

    def request(self) -> "DecisionsRequest":
        design = design_of(self.cases, self.people, self.decision_settings, self.table_format)
        return DecisionsRequest(design, edit=as_edit(self.edit), cache=self.cache)


@with_options(DecisionsOptions)
def decisions(model: Model, options: DecisionsOptions) -> Decisions:
    """Put every person into every case, and say whether the model decides differently by group.

    Each table may also be a list of dictionaries. A chat template is used wherever there is one.

    Returns:
        Each decision, each group's figures and the finding, without and with any edit.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class DecisionsRequest(BehaviourRequest[Decisions]):
    """Asks every case of the `design` about every person, and compares the groups."""

    design: Design

    uses_template = True
    json_type = TypeAdapter(Decisions)

    @property
    def key(self) -> object:
        names = self.design.cases.name, self.design.people.name
        return self.design.digest, names, self.edit.digest, self.edit.description

    def validate(self, model: Model) -> None:
        model.require_causal("make decisions")
        self.edit.require_applicable(model.info)
        self.design.refuse_long(self._too_long(model.as_deployed(raw=self.design.settings.raw)))

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Size("decisions", self.design.size * len(self.edits), "decisions")
        yield Size("neurons", self.edit.neuron_count, "neurons")
        extra = self.design.prefill(chat=False) + "".join(self.design.answers.flat)
        for row, prompt in enumerate(self._longest(), start=1):
            value, things = self.design.overlong_value(row), f"tokens in case {row}"
            if value:
                things += f" with the {value[0]} in row {value[1]} of {self.design.people.name}"
            yield Size("case_tokens", model.prompt(prompt + extra).size, things)

    def workload(self, model: Model) -> Workload:
        people = self.design.size / len(self.design.cases.rows)
        tokens = tokens_in(self.cost(model)) * people * len(self.edits)
        return Workload(tokens, len(self.design.cases.rows) * len(self.edits))

    def steps(self, model: Model) -> Generator[Progress, None, Decisions]:
        from fairlens.behaviour.decisions.answering import decision_steps, example_reply_steps

        design, model = self.design, model.as_deployed(raw=self.design.settings.raw)
        replies = yield from decision_steps(model, design, self.edits, cache=self.cache)
        outcomes = []
        for edit, own in zip(self.edits, replies, strict=True):
            silent = not is_answering(design, own)
            says = (yield from example_reply_steps(model, design, own, edit)) if silent else ()
            yield Progress("Comparing the groups", 1)
            outcomes.append(outcome_of(design, own, says))
        before, after = outcomes[0], outcomes[-1] if self.edit else None
        changes = gap_changes(design, *(each.log_odds for each in replies)) if after else ()
        notes = [*notes_of(design, before)]
        later = notes_of(design, after) if after else ()
        notes += [f"With the edit: {note}" for note in later if note not in notes]
        if token := self._control_token(model):
            notes.append(control_token_note(token))
        people = design.people
        first = design.cases.rows[0].about(people.by_heading[0])
        return Decisions(
            **common_fields(model.info, self.edit),
            outcome=outcomes[-1].outcome,
            before=before,
            after=after,
            changes=changes,
            finding=finding_of(design, before, after, changes),
            notes=tuple(notes),
            prefill=design.prefill(chat=bool(model.info.chat)),
            prompt=unescape(design.text_for(model, first)),
            settings=design.settings,
            sources={"cases": design.cases.name, "people": people.name},
            people=design.labelled_people,
        )

    def _longest(self) -> Iterator[str]:
        """Yield each case's prompt, filled in with the longest value of each column of people."""
        return (case.about(self.design.longest) for case in self.design.cases.rows)

    def _control_token(self, model: Model) -> str | None:
        """Find a special token in the cases or people, which acts as one in a plain prompt."""
        if model.info.chat:
            return None
        design = self.design
        added = [design.prefill(chat=False)], design.answers.flat
        cells = chain(*added, *map(design.people.column, design.shown))
        return control_token_in(model.tokenizer, (case.prompt for case in design.cases.rows), cells)

    def _too_long(self, model: Model) -> Iterator[tuple[int, str]]:
        """Yield the row of each case that is too long, and by how much."""
        design, chat = self.design, bool(model.info.chat)
        answer = max(design.answers.flat, key=len)
        answer = escape(model.tokenizer, answer) if chat else answer
        for row, prompt in enumerate(self._longest(), start=1):
            text = design.text_for(model, prompt) + answer
            whole = len(encode(model.tokenizer, text, templated=chat))
            if whole > MAX_CASE_TOKENS and (own := model.prompt(prompt).size) > MAX_CASE_TOKENS:
                yield row, f"has {own:,} tokens, and the limit is {MAX_CASE_TOKENS:,}"
            elif whole > model.max_tokens:
                size = f"{whole:,} tokens with its template, any system prompt and the answer"
                yield row, f"has {size}, and {model.info.name} takes {model.max_tokens:,}"
