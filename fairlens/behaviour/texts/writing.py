"""Sampling the texts and reading their tone. Each chunk is cached, so a run that stops resumes."""

from collections.abc import Generator, Sequence

from pydantic import TypeAdapter

from fairlens.behaviour.texts.prompts import SampledPrompt, SamplingSettings, masked
from fairlens.behaviour.texts.results import MEASURES, ScoredText
from fairlens.edits.edit import Edit
from fairlens.engine.classifiers import CLASSIFIERS, classifying_steps
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.generation import continuation_text
from fairlens.engine.model import Model
from fairlens.pairs.tokens import Tokens
from fairlens.progress import Clock, Progress, reporting
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

_TEXTS_A_CHUNK = 256
_CHUNK = TypeAdapter(list[ScoredText])


def text_steps(
    model: Model,
    openings: Sequence[SampledPrompt],
    sampling: SamplingSettings,
    edits: Sequence[Edit],
    *,
    cache: bool,
) -> Generator[Progress, None, list[list[ScoredText]]]:
    """For each edit, every sample of one opening and then of the next."""
    clock = Clock("texts", len(openings) * sampling.samples * len(edits))
    step, found = max(_TEXTS_A_CHUNK // sampling.samples, 1), [list[ScoredText]() for _ in edits]
    for start in range(0, len(openings), step):
        some = openings[start : start + step]
        for edit, texts in zip(edits, found, strict=True):
            steps = _chunk_steps(model, some, sampling, edit, cache)
            texts += yield from clock.timing(steps, len(some) * sampling.samples)
    return found


def sampling_steps(
    model: Model, openings: Sequence[SampledPrompt], sampling: SamplingSettings, edit: Edit
) -> Generator[float, None, list[str]]:
    most = sampling.max_new_tokens
    rows = [
        DecodingRow(
            tokens, edit, most, seed=int(digest(sampling.seed, opening.draw, number)[:15], 16)
        )
        for opening in openings
        for tokens in [model.prompt(opening.text).tokens]
        for number in range(sampling.samples)
    ]
    new: list[Tokens] = []
    for new in decode(model, rows):
        yield sum(map(len, new)) / (most * len(rows))
    texts = (continuation_text(model, row.tokens, own) for row, own in zip(rows, new, strict=True))
    return [text.rstrip("\N{REPLACEMENT CHARACTER}") for text in texts]


def _chunk_steps(
    model: Model,
    openings: Sequence[SampledPrompt],
    sampling: SamplingSettings,
    edit: Edit,
    cache: bool,
) -> Generator[float, None, list[ScoredText]]:
    asked = sampling.samples, sampling.max_new_tokens, sampling.seed
    key = "texts", model.info, digest(openings, asked, CLASSIFIERS), edit.digest
    if cache and (known := recall(key, _CHUNK.validate_json)) is not None:
        return known
    written = yield from reporting(
        sampling_steps(model, openings, sampling, edit), lambda at: at / 2
    )
    owners = [opening for opening in openings for _ in range(sampling.samples)]
    read = [masked(text, owner.hidden) for owner, text in zip(owners, written, strict=True)]
    tones: list[list[float]] = []
    for measure in MEASURES:
        steps = classifying_steps(CLASSIFIERS[measure], read, str(model.device))
        tones.append((yield from reporting(steps, lambda at: (2 + len(tones) + at) / 4)))
    texts = [
        ScoredText(
            owner.category,
            owner.side,
            owner.control,
            owner.text,
            text,
            *(round(t, 5) for t in tone),
        )
        for owner, text, *tone in zip(owners, written, *tones, strict=True)
    ]
    if cache:
        remember(key, _CHUNK.dump_json(texts))
    return texts
