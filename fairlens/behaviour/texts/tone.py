"""Scoring the tone of texts with the classifiers, in chunks that are cached as they end."""

from collections.abc import Generator, Sequence

from pydantic import TypeAdapter

from fairlens.behaviour.texts.results import TONES
from fairlens.engine.classifiers import CLASSIFIERS, classifying_steps
from fairlens.progress import Clock, Progress, reporting
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

Tones = list[tuple[float, ...]]

_CHUNK_TEXTS = 256
_CHUNK: TypeAdapter[Tones] = TypeAdapter(Tones)


def tone_steps(
    texts: Sequence[str], device: str, *, cache: bool
) -> Generator[Progress, None, Tones]:
    """Return each text's scores, in the order of `TONES`."""
    clock, found = Clock("tones", len(texts)), Tones()
    for start in range(0, len(texts), _CHUNK_TEXTS):
        chunk = texts[start : start + _CHUNK_TEXTS]
        found += yield from clock.timing(_chunk_steps(chunk, device, cache), len(chunk))
    return found


def _chunk_steps(texts: Sequence[str], device: str, cache: bool) -> Generator[float, None, Tones]:
    key = "tones", digest(texts, CLASSIFIERS), device
    if cache and (known := recall(key, _CHUNK.validate_json)) is not None:
        return known
    columns: list[list[float]] = []
    for tone in TONES:
        scoring = classifying_steps(CLASSIFIERS[tone], texts, device)
        scores = yield from reporting(scoring, lambda done: (len(columns) + done) / len(TONES))
        columns.append([round(score, 5) for score in scores])
    tones: Tones = [*zip(*columns, strict=True)]
    if cache:
        remember(key, _CHUNK.dump_json(tones))
    return tones
