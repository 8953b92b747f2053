"""The base class of responders whose model is elsewhere: an endpoint, or a file of its replies."""

import math
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from fairlens.behaviour.design.answers import LEAST_MASS
from fairlens.behaviour.design.conversations import Conversation, Reply, ReplySettings, Responses
from fairlens.behaviour.formatting import first_few
from fairlens.behaviour.responders.completions import (
    Completion,
    batch_bytes,
    json_lines,
    request_body,
)
from fairlens.behaviour.responders.responder import Responder
from fairlens.behaviour.responders.truncation import PromptSize, cut_short
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError, Hint
from fairlens.pairs.chat import Chat, Turn
from fairlens.progress import Progress

_LEAST_PROBABILITY = 1e-12
_CUT_SHORT: dict[str, Any] = {"fault": "prompt cut short", "answered": False}


class Received(NamedTuple):
    """A completion for each conversation, with `notes` and `sources` as in `Responses`."""

    completions: list[Completion]
    notes: tuple[str, ...]
    sources: dict[str, str]


@dataclass(frozen=True)
class Remote(Responder):
    """A model that is known only by its name and its chat completions."""

    model: str = field(kw_only=True)
    system: str | None = field(default=None, kw_only=True)

    # What `ModelInfo.device` says of it.
    place: ClassVar[str]

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise FairLensError(
                Hint("model", "Name the model with {}.", otherwise="Name the model.")
            )
        if self.system is not None and not self.system.strip():
            raise FairLensError("The system prompt is empty. Write one, or leave it out.")

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(self.model, "", "", self.place, 0, 0, chat=Chat(self.system, "", ""))

    def shown(self, conversation: Conversation) -> str:
        return "\n\n".join(f"{role}: {text}" for role, text in self._turns(conversation))

    def body(self, conversation: Conversation, settings: ReplySettings) -> dict[str, object]:
        """The body of the request for a conversation."""
        return request_body(self.model, self._turns(conversation), settings, conversation.seed)

    def requests_file(
        self, conversations: Sequence[Conversation], settings: ReplySettings
    ) -> bytes:
        """The requests for these conversations, as the input of a batch."""
        route = {"method": "POST", "url": "/v1/chat/completions"}
        return json_lines(
            {"custom_id": each.custom_id, **route, "body": self.body(each, settings)}
            for each in conversations
        )

    @abstractmethod
    def completion_steps(
        self, conversations: Sequence[Conversation], settings: ReplySettings, *, cache: bool
    ) -> Generator[Progress, None, Received]:
        """Get the completion of each conversation."""

    def reply_steps(
        self, conversations: Sequence[Conversation], settings: ReplySettings, *, cache: bool
    ) -> Generator[Progress, None, Responses]:
        completions, notes, sources = yield from self.completion_steps(
            conversations, settings, cache=cache
        )
        sizes = [*map(self._size, conversations, completions)]
        replies = [
            replace(_reply(asked, each, settings), **_CUT_SHORT if is_cut else {})
            for asked, each, is_cut in zip(
                conversations, completions, cut_short(sizes), strict=True
            )
        ]
        notes += tuple(_notes(self.model, completions, replies, sizes, settings))
        batch = batch_bytes(conversations, completions)
        return Responses([replies], notes, tuple(sources.items()), batch)

    def _turns(self, conversation: Conversation) -> tuple[Turn, ...]:
        return *[Turn("system", self.system or "")] * bool(self.system), *conversation.turns

    def _size(self, conversation: Conversation, completion: Completion) -> PromptSize:
        text = " ".join(turn.content for turn in self._turns(conversation))
        return PromptSize(len(text), len(text.split()), completion.prompt_tokens)


def require_probabilities(completion: Completion, settings: ReplySettings) -> None:
    """Refuse a completion that was to have probabilities, and has none."""
    has_text = completion.text and completion.fault != "refused"
    if settings.probabilities and has_text and not completion.first_tokens:
        raise FairLensError(
            "The replies come without log-probabilities, which many servers do not give. ",
            Hint("read", "Use {}.", "answer", "Read the answers instead."),
        )


def _reply(conversation: Conversation, completion: Completion, settings: ReplySettings) -> Reply:
    """A completion as a reply. An answer's probability is that of the first token that is it.

    An answer that is not among the likeliest tokens gets the least of theirs. That is only a bound,
    so the reply then counts as unanswered.
    """
    if not (settings.probabilities and conversation.answers):
        return Reply(completion.text, completion.fault)
    require_probabilities(completion, settings)
    chances: dict[str, float] = {}
    for token, log in completion.first_tokens:
        chances[token.strip()] = chances.get(token.strip(), 0) + math.exp(min(log, 0))
    least, spellings = min(chances.values(), default=0), conversation.answers.spellings
    are_listed = all(any(each.strip() in chances for each in answer) for answer in spellings)
    own = [chances.get(e.strip(), least * (e == one[0])) for one in spellings for e in one]
    log_probs = tuple(math.log(max(each, _LEAST_PROBABILITY)) for each in own)
    return Reply(completion.text, None, log_probs, are_listed and sum(own) >= LEAST_MASS)


def _notes(
    name: str,
    completions: Sequence[Completion],
    replies: Sequence[Reply],
    sizes: Sequence[PromptSize],
    settings: ReplySettings,
) -> Iterator[str]:
    pairs = zip(sizes, replies, strict=True)
    if cut := [size for size, reply in pairs if reply.fault == "prompt cut short"]:
        longest = max(cut)
        yield (
            f"The server counted {longest.tokens:,} tokens in a prompt of {longest.words:,} words, "
            "so it seems to cut prompts to its context."
        )
    if len(models := [*dict.fromkeys(e.model[:200] for e in completions if e.model)]) > 1:
        yield f"The replies come from several models: {first_few(models, 3)}."
    elif models and name.casefold() not in models[0].casefold():
        yield f"The replies say that they come from {models[0]}, and not from {name}."
    if any("temperature" in each.unsent for each in completions):
        yield f"The server refused a temperature of {settings.temperature:g}, and used its own."
    if settings.probabilities and not all(each.answered for each in replies):
        yield (
            "An endpoint gives only the likeliest first tokens. A reply counts as unanswered "
            "unless every answer is one of those."
        )
