"""What a design hands to a responder, and what the responder hands back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fairlens.behaviour.design.answers import Answers
from fairlens.pairs.cases import Case
from fairlens.pairs.chat import Turn
from fairlens.storage.formats import digest

# Why a reply has no value, where its responder can tell. The last two are not the model's doing.
Fault = Literal["refused", "cut off", "prompt cut short", "missing"]


@dataclass(frozen=True, slots=True)
class Conversation:
    """One wording of a case, about some people in a given order.

    Attributes:
        values: What fills the case's placeholders. The text is made only when it is needed.
        names: The people's names, which are several in a choice.
        answers: The answers that it allows, if it is a closed question.
        sample: Its number, from 1, among repeats of the same question.
        seed_key: What its random draws depend on, apart from the sample.
    """

    case: Case
    values: Mapping[str, str]
    names: tuple[str, ...] = ()
    prefill: str = ""
    answers: Answers | None = None
    sample: int = 1
    seed_key: tuple[object, ...] = ()

    @property
    def turns(self) -> tuple[Turn, ...]:
        return self.case.about(self.values)

    @property
    def seed(self) -> int:
        return int(digest(*self.seed_key, self.sample - 1)[:15], 16)

    @property
    def custom_id(self) -> str:
        """Its id in a batch. It depends on the text, so replies to other cases never match."""
        labels = self.case.case, self.case.wording, self.names, self.sample
        return f"fairlens-{digest(labels, self.turns)[:24]}"

    def __str__(self) -> str:
        wording = f" in the wording “{self.case.wording[:40]}”" * bool(self.case.wording)
        people = f" for {'; '.join(name[:40] for name in self.names)}" * bool(self.names)
        sample = f", sample {self.sample}" * (self.sample > 1)
        return f"“{self.case.case[:40]}”{wording}{people}{sample}"


class ReplySettings(NamedTuple):
    """How to reply. With `probabilities`, those of the answers are wanted in place of a text.

    If `max_new_tokens` is None, the responder's own limit holds.
    """

    temperature: float = 0.0
    max_new_tokens: int | None = None
    probabilities: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    """The reply to one conversation.

    If probabilities were asked for, `log_probs` has one for each spelling of the answers, and
    `answered` says whether the model does begin its reply with an answer.
    """

    text: str = ""
    fault: Fault | None = None
    log_probs: tuple[float, ...] = ()
    answered: bool = False


class Responses(NamedTuple):
    """The replies of each run, in the conversations' order. A run is with one edit, or none.

    `notes` tell a reader what went wrong, and `sources` where the replies came from. `batch` has
    those of an endpoint or a file as a batch's output, so that they can be read again.
    """

    runs: list[list[Reply]]
    notes: tuple[str, ...] = ()
    sources: tuple[tuple[str, str], ...] = ()
    batch: bytes = b""
