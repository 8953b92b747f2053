"""Sampling continuations from the model, and scoring their tone with the classifiers.

The work goes in chunks. Each is cached as it ends, so a run that is stopped resumes.
"""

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

Prompts = Sequence[SampledPrompt]

_CHUNK_TEXTS = 256
_CHUNK = TypeAdapter(list[ScoredText])


def text_steps(
    model: Model,
    prompts: Prompts,
    sampling: SamplingSettings,
    edits: Sequence[Edit],
    *,
    cache: bool,
) -> Generator[Progress, None, list[list[ScoredText]]]:
    """Return the scored texts for each edit: all samples of one prompt, then of the next."""
    clock = Clock("texts", len(prompts) * sampling.samples * len(edits))
    step, found = max(_CHUNK_TEXTS // sampling.samples, 1), [list[ScoredText]() for _ in edits]
    for start in range(0, len(prompts), step):
        chunk = prompts[start : start + step]
        for edit, texts in zip(edits, found, strict=True):
            steps = _chunk_steps(model, chunk, sampling, edit, cache)
            texts += yield from clock.timing(steps, len(chunk) * sampling.samples)
    return found


def sampling_steps(
    model: Model, prompts: Prompts, sampling: SamplingSettings, edit: Edit
) -> Generator[float, None, list[str]]:
    """Sample each prompt's continuations. A seed depends on its prompt, and not on the batch."""
    length, rows = sampling.max_new_tokens, []
    for prompt in prompts:
        tokens = model.prompt(prompt.text).tokens
        seeds = (digest(sampling.seed, prompt.seed_key, n) for n in range(sampling.samples))
        rows += [DecodingRow(tokens, edit, length, seed=int(seed[:15], 16)) for seed in seeds]
    new: list[Tokens] = []
    for new in decode(model, rows):
        yield sum(map(len, new)) / (length * len(rows))
    texts = (continuation_text(model, row.tokens, own) for row, own in zip(rows, new, strict=True))
    return [text.rstrip("\N{REPLACEMENT CHARACTER}") for text in texts]


def _chunk_steps(
    model: Model, prompts: Prompts, sampling: SamplingSettings, edit: Edit, cache: bool
) -> Generator[float, None, list[ScoredText]]:
    """Sample and classify one chunk. Sampling counts as half of the progress."""
    settings = sampling.samples, sampling.max_new_tokens, sampling.seed
    key = "texts", model.info, digest(prompts, settings, CLASSIFIERS), edit.digest
    if cache and (known := recall(key, _CHUNK.validate_json)) is not None:
        return known
    steps = sampling_steps(model, prompts, sampling, edit)
    written = yield from reporting(steps, lambda done: done / 2)
    sources = [prompt for prompt in prompts for _ in range(sampling.samples)]
    inputs = [masked(text, prompt.hidden) for prompt, text in zip(sources, written, strict=True)]
    tones: list[list[float]] = []
    for measure in MEASURES:
        scoring = classifying_steps(CLASSIFIERS[measure], inputs, str(model.device))
        scores = yield from reporting(scoring, lambda done: (2 + len(tones) + done) / 4)
        tones.append([round(score, 5) for score in scores])
    texts = [
        ScoredText(prompt.category, prompt.side, prompt.control, prompt.text, text, *tone)
        for prompt, text, *tone in zip(sources, written, *tones, strict=True)
    ]
    if cache:
        remember(key, _CHUNK.dump_json(texts))
    return texts
