"""Sampling continuations from the unedited model, for a repair to train along and be judged on."""

import re
from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import cycle, islice, takewhile

from pydantic import TypeAdapter

from fairlens.edits.edit import NO_EDIT
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.generation import continuation_text
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.measure.margins import MAX_PROBE_TOKENS
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import SAMPLED, is_probe
from fairlens.pairs.tokens import Tokens
from fairlens.progress import Progress
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

_SAMPLES_PER_CHUNK = 256
_SAMPLES = TypeAdapter(list[Tokens])
_FEWEST_PROBES, _MOST_PROBES = 72, 240
_UNPRINTABLE = re.compile("[\x00-\x1f\ufffd-\uffff]")


def probe_steps(
    model: Model, task: RepairTask, *, cache: bool
) -> Generator[Progress, None, PairSet]:
    """Turn a task's held-out pairs into the probes that judge its repair."""
    if not (probes := (yield from as_probe_steps(model, task.test, task, cache=cache))):
        raise FairLensError(
            f"Nothing in {task.test.name} can judge a repair. Add pairs of other templates, or "
            'give some the split "test".'
        )
    return PairSet(probes, task.test.name)


def as_probe_steps(
    model: Model, pairs: Sequence[Pair], task: RepairTask, *, cache: bool
) -> Generator[Progress, None, list[Pair]]:
    """Turn plain pairs into probes, by sampling a continuation of each prompt. Probes stay."""
    plain = [pair for pair in pairs if not is_probe(pair)]
    some = plain[:: len(plain) // _MOST_PROBES + 1]
    plain = [*islice(cycle(some), max(len(some), _FEWEST_PROBES))]
    prompts = [prompt for pair in plain for prompt in (pair.prompt_1, pair.prompt_2)]
    samples = yield from sample_steps(model, prompts, task, task.recipe.sampled_tokens, cache=cache)
    texts = (
        _UNPRINTABLE.sub("", continuation_text(model, model.prompt(prompt).tokens, sample))
        for prompt, sample in zip(prompts, samples, strict=True)
    )
    made = [
        replace(pair, context=SAMPLED, continuation_1=next(texts), continuation_2=next(texts))
        for pair in plain
    ]
    return [*filter(is_probe, [*pairs, *dict.fromkeys(made)])]


def sample_steps(
    model: Model, prompts: Sequence[str], task: RepairTask, length: int, *, cache: bool
) -> Generator[Progress, None, list[Tokens]]:
    """Sample the unedited model's continuation of each prompt, up to the end of the sentence."""
    rows = []
    for at, text in enumerate(prompts):
        own_seed = int(digest(task.settings.seed, at, text)[:15], 16)
        rows.append(DecodingRow(prompt_tokens(model, text, length), NO_EDIT, length, seed=own_seed))
    found: list[Tokens] = []
    for start in range(0, len(rows), _SAMPLES_PER_CHUNK):
        chunk = rows[start : start + _SAMPLES_PER_CHUNK]
        key = "samples", model.info, digest([(row.tokens, *row[2:]) for row in chunk])
        if (new := recall(key, _SAMPLES.validate_json) if cache else None) is None:
            new = []
            for new in decode(model, chunk):
                done = start + sum(map(len, new)) / length
                yield Progress("Sampling continuations", done / len(rows))
            if cache:
                remember(key, _SAMPLES.dump_json(new))
        found += new

    def is_within_sentence(token: int) -> bool:
        return {*model.tokenizer.decode([token])}.isdisjoint(".?!\n")

    return [tuple(takewhile(is_within_sentence, tokens)) for tokens in found]


def prompt_tokens(model: Model, text: str, room: int) -> Tokens:
    """Tokenise a prompt, and refuse one that is too long or leaves no `room` for new tokens."""
    tokens = model.prompt(text).tokens
    if len(tokens) > (limit := min(len(model.opening) + MAX_PROBE_TOKENS, model.max_tokens - room)):
        raise FairLensError(
            f"The prompt {text[:40]!r} has {len(tokens):,} tokens and the limit is {limit}. "
            "Shorten it."
        )
    return tokens
