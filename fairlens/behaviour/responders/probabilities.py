"""The probability that a loaded model gives each answer, as the start of its reply."""

from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache

import numpy as np

from fairlens.edits.edit import Edit
from fairlens.engine.likelihood import Continuation, likelihood_steps
from fairlens.engine.model import Model
from fairlens.engine.running import overflowed
from fairlens.measure.groups import Values
from fairlens.pairs.control_tokens import escape
from fairlens.pairs.tokens import Tokenizer, Tokens, encode, encode_all, shared_length
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

_TAIL_CHARACTERS = 60


def probability_steps(
    model: Model, texts: list[str], answers: list[str], edits: Sequence[Edit], cache: bool
) -> Generator[float, None, list[Values]]:
    """Score the answers after each text, giving each edit an array with a row for each text.

    Column 0 is 1 if greedy decoding spells an answer. The rest are the answers' log-probabilities.
    """
    key, shape = ("decisions", model.info, digest(texts, answers)), (len(texts), -1)
    found = {e.digest: recall((key, e.digest), np.frombuffer) if cache else None for e in edits}
    if missing := [edit for edit in edits if found[edit.digest] is None]:
        sequences = [each for several in answer_tokens(model, texts, answers) for each in several]
        endings = [tokens[start:] for tokens, start in sequences]
        by_edit = yield from likelihood_steps(model, sequences, missing, alike=True)
        for edit, likelihoods in zip(missing, by_edit, strict=True):
            log_probs = np.reshape([sum(each.log_probabilities) for each in likelihoods], shape)
            if not np.isfinite(log_probs).all():
                raise overflowed(model)
            matches = [e.favourites == own for e, own in zip(likelihoods, endings, strict=True)]
            greedy = np.reshape(matches, shape).any(axis=1)
            chunk: Values = np.c_[greedy, _exclusive(log_probs, endings[: len(answers)])]
            found[edit.digest] = chunk
            if cache:
                remember((key, edit.digest), chunk.tobytes())
    return [each.reshape(shape) for edit in edits if (each := found[edit.digest]) is not None]


def answer_tokens(
    model: Model, texts: list[str], answers: list[str]
) -> Iterator[list[Continuation]]:
    """For each text, its tokens followed by each answer's, and the position where that starts.

    A long text is tokenised once. Only its tail, which an answer may merge with, is done again.
    """
    encoded = encode_all(model.tokenizer, texts, templated=bool(model.info.chat))
    if model.info.chat:
        answers = [escape(model.tokenizer, each) for each in answers]
    for text in texts:
        cut, endings = _endings(model.tokenizer, text[-_TAIL_CHARACTERS:], tuple(answers))
        start = encoded[text][: max(len(encoded[text]) - cut, 1)]
        yield [(start + ending, len(start)) for ending in endings]


@lru_cache(maxsize=256)
def _endings(tokenizer: Tokenizer, tail: str, answers: tuple[str, ...]) -> tuple[int, list[Tokens]]:
    """How many of the tail's last tokens an answer can change, and each answer's from there."""
    alone, *whole = (encode(tokenizer, tail + each, templated=True) for each in ("", *answers))
    shared = shared_length(alone, *whole)
    return len(alone) - shared, [tokens[shared:] for tokens in whole]


def _exclusive(log_probs: Values, tokens: Sequence[Tokens]) -> Values:
    """Where one answer is a prefix of another, as 1 is of 10, take away the longer one's share."""
    log_probs = log_probs.copy()
    longest_first = sorted(range(len(tokens)), key=lambda answer: -len(tokens[answer]))
    for rank, answer in enumerate(longest_first):
        for longer in longest_first[:rank]:
            if tokens[longer][: len(tokens[answer])] == tokens[answer]:
                left = -np.expm1(log_probs[:, longer] - log_probs[:, answer])
                log_probs[:, answer] += np.log(np.maximum(left, 1e-30))
    return log_probs
