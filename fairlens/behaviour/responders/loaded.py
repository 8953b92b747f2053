"""The loaded model as a responder, without and with any edit.

The work goes in chunks. Each is cached as it ends, so a run that is stopped resumes.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from pydantic import TypeAdapter

from fairlens.behaviour.design.answers import LEAST_MASS
from fairlens.behaviour.design.conversations import Conversation, Reply, ReplySettings, Responses
from fairlens.behaviour.design.settings import REPLY_TOKENS
from fairlens.behaviour.responders.responder import Responder
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.identity import ModelInfo
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.pairs.chat import Turn
from fairlens.pairs.control_tokens import escape, unescape
from fairlens.pairs.tokens import encode_all, shared_length
from fairlens.progress import Clock, Progress
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

Chunk = Sequence[Conversation]

# A chunk of probabilities holds one case, for at most so many people, and so many characters that
# they do not share. A chunk of replies has limits of its own.
_CHUNK_PEOPLE, _CHUNK_CHARACTERS = 200, 30_000
_CHUNK_REPLIES, _REPLY_CHARACTERS = 256, 100_000
_STORED = TypeAdapter(list[Reply])


@dataclass(frozen=True)
class LoadedResponder(Responder):
    """Replies with a `model` under each of the `edits`."""

    model: Model
    edits: Sequence[Edit] = (NO_EDIT,)

    is_loaded = True

    @property
    def info(self) -> ModelInfo:
        return self.model.info

    @property
    def device(self) -> str:
        return str(self.model.device)

    def shown(self, conversation: Conversation) -> str:
        return unescape(self._text(conversation))

    def reply_steps(
        self, conversations: Chunk, settings: ReplySettings, *, cache: bool
    ) -> Generator[Progress, None, Responses]:
        runs: list[list[Reply]] = [[] for _ in self.edits]
        if settings.probabilities:
            clock = Clock("decisions", len(conversations))
            for _, of_case in groupby(conversations, key=lambda each: each.case):
                for chunk in self._chunks([*of_case], _CHUNK_PEOPLE, _CHUNK_CHARACTERS):
                    found = yield from clock.timing(self._scoring(chunk, cache), len(chunk))
                    for run, replies in zip(runs, found, strict=True):
                        run.extend(replies)
            return Responses(runs)
        clock = Clock("replies", len(conversations) * len(runs))
        for chunk in self._chunks(conversations, _CHUNK_REPLIES, _REPLY_CHARACTERS):
            for run, edit in zip(runs, self.edits, strict=True):
                steps = self._writing(chunk, settings, edit, cache)
                run.extend((yield from clock.timing(steps, len(chunk))))
        return Responses(runs)

    def _text(self, conversation: Conversation) -> str:
        return whole_prompt(self.model, conversation.turns, conversation.prefill)

    def _chunks(self, conversations: Chunk, most: int, characters: int) -> Iterator[Chunk]:
        """Split conversations by their number, and by how much of each the one before lacks."""
        start, size, last = 0, 0, ""
        for at, conversation in enumerate(conversations):
            text = "".join(turn.content for turn in conversation.turns)
            size += len(text) - shared_length(last, text)
            if at - start == most or (size > characters and at - start > 1):
                yield conversations[start:at]
                start, size = at, 0
            last = text
        yield conversations[start:]

    def _scoring(self, chunk: Chunk, cache: bool) -> Generator[float, None, list[list[Reply]]]:
        from fairlens.behaviour.responders.probabilities import probability_steps

        assert chunk[0].answers
        texts, answers = [*map(self._text, chunk)], chunk[0].answers.flat
        found = yield from probability_steps(self.model, texts, answers, self.edits, cache)
        return [
            [
                Reply("", None, tuple(logs), greedy > 0 or sum(map(math.exp, logs)) >= LEAST_MASS)
                for greedy, *logs in each.tolist()
            ]
            for each in found
        ]

    def _writing(
        self, chunk: Chunk, settings: ReplySettings, edit: Edit, cache: bool
    ) -> Generator[float, None, list[Reply]]:
        from fairlens.engine.decoding import DecodingRow, decoding_steps
        from fairlens.engine.generation import continuation_text

        # The model writes any space before its reply itself, as a part of its first token.
        model, gap = self.model, self.info.chat.gap if self.info.chat else ""
        texts = [self._text(each).removesuffix("" if each.prefill else gap) for each in chunk]
        seeds = [each.seed if settings.temperature else None for each in chunk]
        key = "replies", model.info, digest(texts, seeds, settings), edit.digest
        if cache and (known := recall(key, _STORED.validate_json)) is not None:
            return known
        encoded = encode_all(model.tokenizer, texts, templated=bool(model.info.chat))
        most, rows = settings.max_new_tokens or REPLY_TOKENS, []
        for text, seed in zip(texts, seeds, strict=True):
            room = max(min(most, model.max_tokens - len(encoded[text])), 1)
            rows.append(DecodingRow(encoded[text], edit, room, 1, seed, settings.temperature))
        written = yield from decoding_steps(model, rows)
        replies = [
            Reply(
                continuation_text(model, row.tokens, new).rstrip("\N{REPLACEMENT CHARACTER}"),
                "cut off" if len(new) == row.max_new_tokens else None,
            )
            for row, new in zip(rows, written, strict=True)
        ]
        if cache:
            remember(key, _STORED.dump_json(replies))
        return replies


def whole_prompt(model: Model, turns: Sequence[Turn], prefill: str) -> str:
    """All that the model reads before it goes on: the turns, any template and the prefill."""
    *earlier, last = turns
    if (chat := model.info.chat) is None:
        if earlier:
            raise FairLensError(
                f"A case has several messages, and {model.info.name} is not using a chat template. "
                "Use a chat model with its template, or write the conversation as one prompt."
            )
        return last.content + prefill
    chat = chat.following(model.tokenizer, earlier)
    return chat.turn(model.tokenizer, last.content) + chat.gap + escape(model.tokenizer, prefill)
