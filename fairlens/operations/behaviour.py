"""The base classes of the requests that study behaviour, with any responder."""

import gzip
from abc import abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

from fairlens.behaviour.design.conversations import Conversation, ReplySettings
from fairlens.behaviour.design.design import MAX_CASE_TOKENS, Design
from fairlens.behaviour.design.settings import REPLY_TOKENS
from fairlens.behaviour.responders.loaded import LoadedResponder, whole_prompt
from fairlens.behaviour.responders.remote import Remote
from fairlens.behaviour.responders.responder import Responder
from fairlens.behaviour.result import BehaviourResult
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.identity import ModelInfo
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.locate.shipped import bundled_folder
from fairlens.operations.demands import Demand, Restricted, Size, Workload, tokens_in
from fairlens.operations.operation import Operation
from fairlens.pairs.control_tokens import control_token_in, control_token_note, escape
from fairlens.pairs.tokens import encode
from fairlens.progress import Progress
from fairlens.storage.formats import digest

NO_TEXTS = (
    "This server samples no new texts, which holds its model for minutes. Run FairLens yourself "
    "for that."
)

Found = TypeVar("Found", bound=BehaviourResult)


@dataclass(frozen=True)
class BehaviourRequest(Operation[Found]):
    """Measures behaviour without and with any `edit`. It is cached as its compressed file."""

    edit: Edit = field(default=NO_EDIT, kw_only=True)

    resumes = True

    @property
    def needs_glu(self) -> bool:
        return self.edit.needs_glu

    @property
    def edits(self) -> list[Edit]:
        return [NO_EDIT, self.edit] if self.edit else [NO_EDIT]

    @abstractmethod
    def study(self, responder: Responder) -> Generator[Progress, None, Found]:
        """Get the responder's replies, and compare them."""

    @abstractmethod
    def asking(self, remote: Remote) -> tuple[list[Conversation], ReplySettings]:
        """What `study` would ask of an endpoint."""

    def steps(self, model: Model) -> Generator[Progress, None, Found]:
        return self.study(LoadedResponder(model, self.edits))

    def remote_steps(self, remote: Remote) -> Generator[Progress, None, Found]:
        self._require_no_edit()
        self.prepare()
        return self.study(remote)

    def remote_cost(self) -> Iterator[Demand]:
        """What a server holds against its limits, if the replies come from elsewhere."""
        yield Restricted(NO_TEXTS)

    def requests_file(self, remote: Remote) -> bytes:
        """The input of a batch whose output answers this request."""
        self._require_no_edit()
        return remote.requests_file(*self.asking(remote))

    def _require_no_edit(self) -> None:
        if self.edit:
            raise FairLensError(
                "An edit changes a model's weights, which an endpoint or a file of replies does "
                "not give. Load the model, or export the edit and serve that."
            )

    def encode(self, result: Found, model: ModelInfo) -> bytes:
        return gzip.compress(result.file_bytes(), 6, mtime=0)

    def decode(self, data: bytes) -> Found:
        return super().decode(gzip.decompress(data))

    def shipped_path(self, model: ModelInfo) -> Path:
        name = f"{type(self).__name__.removesuffix('Request').lower()}-{digest(self.key)[:12]}"
        return bundled_folder(model.name) / "behaviour" / f"{name}.json.gz"

    def shipped(self, model: ModelInfo) -> Found | None:
        path = self.shipped_path(model)
        found = self.decode(path.read_bytes()) if path.is_file() else None
        return found if found and found.model == model else None


@dataclass(frozen=True)
class CasesRequest(BehaviourRequest[Found]):
    """Puts every case of the `design` about every person, in any chat template."""

    design: Design

    uses_template = True

    @property
    def key(self) -> object:
        names = self.design.cases.name, self.design.people.name
        return self.design.digest, names, self.edit.digest, self.edit.description

    @property
    def writes(self) -> bool:
        """Whether a loaded model may have to write whole replies."""
        return True

    def validate(self, model: Model) -> None:
        model.require_causal("reply to cases")
        self.edit.require_applicable(model.info)
        self.design.refuse_long(self._too_long(model.as_deployed(raw=self.design.settings.raw)))

    def remote_cost(self) -> Iterator[Demand]:
        yield from self._sizes()
        yield Size("case_characters", self.design.longest_case, "characters in a case")

    def cost(self, model: Model) -> Iterator[Demand]:
        yield from self._sizes()
        yield Size("neurons", self.edit.neuron_count, "neurons")
        yield Size("written_tokens", self._most_written, "tokens of replies at most")
        design = self.design
        for row, case in enumerate(design.cases.rows, start=1):
            value, things = design.overlong_value(row), f"tokens in case {row}"
            if value:
                things += f" with the {value[0]} in row {value[1]} of {design.people.name}"
            texts = (turn.content for turn in case.about(design.longest))
            extra = design.prefill(case, chat=False), *design.answers_of(case).flat
            yield Size("case_tokens", model.prompt("".join([*texts, *extra])).size, things)

    def workload(self, model: Model) -> Workload:
        design, edits = self.design, len(self.edits)
        tokens = tokens_in(self.cost(model)) * design.size / len(design.cases.rows) * edits
        passes = len(design.cases.rows) * edits + self._most_written // min(design.size, 16)
        return Workload(tokens + self._most_written, passes)

    def steps(self, model: Model) -> Generator[Progress, None, Found]:
        model = model.as_deployed(raw=self.design.settings.raw)
        found = yield from super().steps(model)
        token = self._control_token(model)
        return replace(found, notes=(*found.notes, control_token_note(token))) if token else found

    def _sizes(self) -> Iterator[Demand]:
        design = self.design
        yield Size("decisions", design.size * design.places * len(self.edits), "decisions")
        if design.settings.pattern:
            yield Restricted("This server runs no patterns. Run FairLens yourself for one.")

    @property
    def _most_written(self) -> int:
        each = self.design.settings.max_new_tokens or REPLY_TOKENS
        return self.writes * self.design.size * len(self.edits) * each

    def _control_token(self, model: Model) -> str | None:
        """Find a special token in the cases or people, which acts as one in a plain prompt."""
        if model.info.chat:
            return None
        design, rows = self.design, self.design.cases.rows
        added = ((design.prefill(c, chat=False), *design.answers_of(c).flat) for c in rows)
        cells = chain(*added, *map(design.people.column, design.shown))
        return control_token_in(model.tokenizer, (case.prompt for case in rows), cells)

    def _too_long(self, model: Model) -> Iterator[tuple[int, str]]:
        """Yield the row of each case that is too long, and by how much."""
        design, chat = self.design, bool(model.info.chat)
        most = MAX_CASE_TOKENS * design.places
        for row, case in enumerate(design.cases.rows, start=1):
            turns, answer = case.about(design.longest), max(design.answers_of(case).flat, key=len)
            text = whole_prompt(model, turns, design.prefill(case, chat=chat))
            text += escape(model.tokenizer, answer) if chat else answer
            whole = len(encode(model.tokenizer, text, templated=chat))
            if whole > most and (own := sum(model.prompt(t).size for _, t in turns)) > most:
                yield row, f"has {own:,} tokens, and the limit is {most:,}"
            elif whole > model.max_tokens:
                size = f"{whole:,} tokens with its template, any system prompt and the answer"
                yield row, f"has {size}, and {model.info.name} takes {model.max_tokens:,}"
