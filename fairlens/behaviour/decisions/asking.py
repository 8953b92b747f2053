"""Putting the cases to a model. Each chunk is cached as it ends, so a run that stops resumes."""

from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache, partial
from os.path import commonprefix

import numpy as np

from fairlens.behaviour.decisions.answers import LEAST_MASS
from fairlens.behaviour.decisions.design import Design, whole_prompt
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.engine.decoding import Row, decode
from fairlens.engine.generation import continuation_text
from fairlens.engine.likelihood import Continuation, likelihood_steps
from fairlens.engine.model import Model
from fairlens.engine.running import overflowed
from fairlens.measure.groups import Values
from fairlens.pairs.control_tokens import escape
from fairlens.pairs.tokens import Tokenizer, Tokens, encode, encode_all
from fairlens.progress import Clock, Progress, reporting
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

# A chunk holds one case, for at most so many people, and so many characters that they do not share.
_PEOPLE_A_CHUNK, _CHARACTERS_A_CHUNK = 200, 30_000
_TRIALS, _GOOD_MASS = 3, 0.8
_TAIL, _SAID_TOKENS = 60, 16


def prefill_steps(model: Model, design: Design, *, cache: bool) -> Generator[Progress, None, str]:
    """The first under which the model answers well, else the best, else none.

    Only the answers' mass decides, on a few cases, so the choice knows nothing of any gap.
    """
    if design.asking.prefill is not None:
        return design.asking.prefill
    masses = {}
    for prefill in design.answers.prefills(chat=bool(model.info.chat)):
        texts = [whole_prompt(model, prompt, prefill) for prompt in _trials(design)]
        steps = _chunk_steps(model, texts, design.answers.flat, [NO_EDIT], cache)
        [logs] = yield from reporting(steps, lambda _: Progress("Checking that the model answers"))
        masses[prefill] = float(design.answers.summary(logs)[1].mean())
        if masses[prefill] >= _GOOD_MASS:
            break
    best = max(masses, key=masses.__getitem__)
    return best if masses[best] >= LEAST_MASS else ""


def decision_steps(
    model: Model, design: Design, prefill: str, edits: Sequence[Edit], *, cache: bool
) -> Generator[Progress, None, tuple[Values, Values]]:
    """The log-odds and the answers' mass, each as [edit, case, person]."""
    people, clock = design.people.by_heading, Clock("decisions", design.size)
    found = np.zeros((2, len(edits), len(design.cases.rows), len(people)))
    for at, case in enumerate(design.cases.rows):
        unshared = len(case.prompt) - min(map(case.prompt.index, case.placeholders.values()))
        step = max(min(_CHARACTERS_A_CHUNK // unshared, _PEOPLE_A_CHUNK), 2)
        for start in range(0, len(people), step):
            texts = [
                whole_prompt(model, case.about(p), prefill) for p in people[start : start + step]
            ]
            steps = _chunk_steps(model, texts, design.answers.flat, edits, cache)
            logs = yield from clock.timing(steps, len(texts))
            found[:, :, at, start : start + step] = design.answers.summary(np.array(logs))
    return found[0], found[1]


def saying_steps(
    model: Model, design: Design, prefill: str, edit: Edit
) -> Generator[Progress, None, tuple[str, ...]]:
    """How the model's replies to a few of the cases begin."""
    texts = (whole_prompt(model, prompt, prefill) for prompt in _trials(design))
    prompts = [encode(model.tokenizer, text, templated=bool(model.info.chat)) for text in texts]
    rows = [
        Row(each, edit, max(min(_SAID_TOKENS, model.max_tokens - len(each)), 1)) for each in prompts
    ]
    new: list[Tokens] = []
    for new in decode(model, rows):  # noqa: B007
        yield Progress("Seeing what it says instead")
    return tuple(dict.fromkeys(map(partial(continuation_text, model), prompts, new)))


def _trials(design: Design) -> list[str]:
    cases, people = design.cases.rows, design.people.by_heading
    spread = ((at * len(cases) // _TRIALS, at * len(people) // _TRIALS) for at in range(_TRIALS))
    return [cases[case].about(people[person]) for case, person in spread]


def _chunk_steps(
    model: Model, texts: list[str], answers: list[str], edits: Sequence[Edit], cache: bool
) -> Generator[float, None, list[Values]]:
    """For each edit, log-probabilities as [text, answer]."""
    key, shape = ("decisions", model.info, digest(texts, answers)), (len(texts), len(answers))
    known = [recall((key, edit.digest), np.frombuffer) if cache else None for edit in edits]
    if missing := [at for at, each in enumerate(known) if each is None]:
        asked = [*answer_tokens(model, texts, answers)]
        flat = [each for several in asked for each in several]
        by_edit = yield from likelihood_steps(
            model, flat, [edits[at] for at in missing], alike=True
        )
        for at, likelihoods in zip(missing, by_edit, strict=True):
            logs = np.array([sum(each.log_probabilities) for each in likelihoods]).reshape(shape)
            if not np.isfinite(logs).all():
                raise overflowed(model)
            known[at] = logs = _apart(logs, [tokens[start:] for tokens, start in asked[0]])
            if cache:
                remember((key, edits[at].digest), logs.tobytes())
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
