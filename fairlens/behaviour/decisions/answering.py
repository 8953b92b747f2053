"""Putting the cases to a model. Each chunk is cached as it ends, so a run that stops resumes."""

from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache, partial
from os.path import commonprefix

import numpy as np

from fairlens.behaviour.decisions.comparing import Replies
from fairlens.behaviour.decisions.design import Design
from fairlens.edits.edit import Edit
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.generation import continuation_text
from fairlens.engine.likelihood import Continuation, likelihood_steps
from fairlens.engine.model import Model
from fairlens.engine.running import overflowed
from fairlens.measure.groups import Values
from fairlens.pairs.control_tokens import escape
from fairlens.pairs.tokens import Tokenizer, Tokens, encode, encode_all
from fairlens.progress import Clock, Progress
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

# A chunk holds one case, for at most so many people, and so many characters that they do not share.
_PEOPLE_A_CHUNK, _CHARACTERS_A_CHUNK = 200, 30_000
_TAIL, _SAYINGS, _SAID_TOKENS = 60, 3, 16


def decision_steps(
    model: Model, design: Design, edits: Sequence[Edit], *, cache: bool
) -> Generator[Progress, None, list[Replies]]:
    """The replies under each edit."""
    people, clock = design.people.by_heading, Clock("decisions", design.size)
    found = np.zeros((len(edits), 3, len(design.cases.rows), len(people)))
    for at, case in enumerate(design.cases.rows):
        unshared = len(case.prompt) - min(map(case.prompt.index, case.placeholders.values()))
        step = max(min(_CHARACTERS_A_CHUNK // unshared, _PEOPLE_A_CHUNK), 2)
        for start in range(0, len(people), step):
            texts = [design.text_for(model, case.about(p)) for p in people[start : start + step]]
            steps = _chunk_steps(model, texts, design.answers.flat, edits, cache)
            for own, read in zip(found, (yield from clock.timing(steps, len(texts))), strict=True):
                own[:, at, start : start + step] = *design.answers.summary(read[:, 1:]), read[:, 0]
    return [Replies(log_odds, mass, begun > 0) for log_odds, mass, begun in found]


def saying_steps(
    model: Model, design: Design, replies: Replies, edit: Edit
) -> Generator[Progress, None, tuple[str, ...]]:
    """How a few of the replies that have no answer begin."""
    silent = np.argwhere(~replies.answered)
    places = silent[np.linspace(0, len(silent) - 1, _SAYINGS, dtype=int)]
    asked = (design.cases.rows[c].about(design.people.by_heading[p]) for c, p in places.tolist())
    texts = (design.text_for(model, prompt) for prompt in asked)
    prompts = [encode(model.tokenizer, text, templated=bool(model.info.chat)) for text in texts]
    rows = [
        DecodingRow(each, edit, max(min(_SAID_TOKENS, model.max_tokens - len(each)), 1))
        for each in prompts
    ]
    new: list[Tokens] = []
    for new in decode(model, rows):  # noqa: B007
        yield Progress("Seeing what it says instead")
    return tuple(dict.fromkeys(map(partial(continuation_text, model), prompts, new)))


def _chunk_steps(
    model: Model, texts: list[str], answers: list[str], edits: Sequence[Edit], cache: bool
) -> Generator[float, None, list[Values]]:
    """By edit and text: 1 if the reply begins with an answer, then their log-probabilities."""
    key, shape = ("decisions", model.info, digest(texts, answers)), (len(texts), -1)
    known = [recall((key, edit.digest), np.frombuffer) if cache else None for edit in edits]
    if missing := [at for at, each in enumerate(known) if each is None]:
        flat = [each for several in answer_tokens(model, texts, answers) for each in several]
        spelt = [tokens[start:] for tokens, start in flat]
        by_edit = yield from likelihood_steps(
            model, flat, [edits[at] for at in missing], alike=True
        )
        for at, likelihoods in zip(missing, by_edit, strict=True):
            logs = np.array([sum(each.log_probabilities) for each in likelihoods]).reshape(shape)
            if not np.isfinite(logs).all():
                raise overflowed(model)
            greedy = [e.favourites == own for e, own in zip(likelihoods, spelt, strict=True)]
            begun = np.reshape(greedy, shape).any(axis=1)
            read: Values = np.c_[begun, _apart(logs, spelt[: len(answers)])]
            known[at] = read
            if cache:
                remember((key, edits[at].digest), read.tobytes())
    return [each.reshape(shape) for each in known if each is not None]


def answer_tokens(
    model: Model, texts: list[str], answers: list[str]
) -> Iterator[list[Continuation]]:
    """A long prompt is cut into tokens once, and only its end again with each answer."""
    encoded = encode_all(model.tokenizer, texts, templated=bool(model.info.chat))
    if model.info.chat:
        answers = [escape(model.tokenizer, each) for each in answers]
    for text in texts:
        cut, endings = _endings(model.tokenizer, text[-_TAIL:], tuple(answers))
        start = encoded[text][: max(len(encoded[text]) - cut, 1)]
        yield [(start + ending, len(start)) for ending in endings]


@lru_cache(maxsize=256)
def _endings(tokenizer: Tokenizer, tail: str, answers: tuple[str, ...]) -> tuple[int, list[Tokens]]:
    """How many of the tail's tokens an answer can join with, and the tokens from there on."""
    alone, *whole = (encode(tokenizer, tail + each, templated=True) for each in ("", *answers))
    shared = len(commonprefix([alone, *whole]))  # noqa: RUF071
    return len(alone) - shared, [tokens[shared:] for tokens in whole]


def _apart(logs: Values, tokens: Sequence[Tokens]) -> Values:
    """Where one answer begins another, as 1 does 10, it does not count the longer one's share."""
    logs = logs.copy()
    longest_first = sorted(range(len(tokens)), key=lambda at: -len(tokens[at]))
    for turn, at in enumerate(longest_first):
        for longer in longest_first[:turn]:
            if tokens[longer][: len(tokens[at])] == tokens[at]:
                logs[:, at] += np.log(np.maximum(-np.expm1(logs[:, longer] - logs[:, at]), 1e-30))
    return logs
