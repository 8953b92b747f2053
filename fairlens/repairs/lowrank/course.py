"""Turning a task into lessons, and dealing them into a round for each step."""

import random
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, takewhile
from typing import NamedTuple, TypeVar

from pydantic import TypeAdapter

from fairlens.behaviour.decisions.asking import answer_tokens, prefill_steps
from fairlens.behaviour.decisions.design import Design, whole_prompt
from fairlens.edits.edit import NO_EDIT
from fairlens.engine.decoding import Row, decode
from fairlens.engine.generation import continuation_text
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.measure.margins import MAX_PROBE_TOKENS, sequences_of
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import is_probe
from fairlens.pairs.prompts import answered
from fairlens.pairs.tokens import Tokens, encode
from fairlens.progress import Progress
from fairlens.repairs.lowrank.lessons import Agreement, Case, Lesson, Margin, Reflection, Text
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.repairs.lowrank.variety import mirrors, varied_pairs
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

Item = TypeVar("Item")

_SAMPLES_A_CHUNK = 256
_FEWEST_PROBES, _MOST_PROBES = 72, 240
_UNPRINTABLE = re.compile("[\x00-\x1f\ufffd-\uffff]")
_SAMPLES = TypeAdapter(list[Tokens])


class Course(NamedTuple):
    """The lessons of each round, and the hashes of all the pairs among them."""

    rounds: list[list[Lesson]]
    pair_hashes: tuple[str, ...]


def course_steps(
    model: Model, task: RepairTask, *, cache: bool
) -> Generator[Progress, None, Course]:
    recipe, chance = task.fitting.recipe, random.Random(task.fitting.seed)
    count = task.fitting.steps
    passages = _drawn(task.passages, max(round(count * recipe.passages_a_step), count), chance)
    kinds: list[Sequence[Lesson]] = [
        [Text(encode(model.tokenizer, text)[: model.max_tokens]) for text in passages]
    ]
    pairs: list[Pair] = []
    if design := task.fit_design:
        kinds.append(
            (
                yield from _case_steps(
                    model, task, design, count * recipe.cases_a_step, chance, cache
                )
            )
        )
    else:
        pairs = _pairs_to_agree(task, count * recipe.pairs_a_step, chance)
        keep = [pair for pair in task.fit if pair.role == "keep" and is_probe(pair)]
        kept = frozenset(t for pair in keep for t in Margin(sequences_of(model, pair), True).tokens)
        samples = yield from sample_steps(model, [p.prompt_1 for p in pairs], task, cache=cache)
        kinds.append([_agreement(model, *each, kept) for each in zip(pairs, samples, strict=True)])
        stereotypes = [pair for pair in task.fit if pair.role != "keep" and is_probe(pair)]
        for probes, each in (stereotypes, recipe.stereotypes_a_step), (keep, recipe.keeps_a_step):
            drawn = _drawn(probes, count * each, chance)
            kinds.append([Margin(sequences_of(model, p), p.role == "keep") for p in drawn])
        kinds.append([*_reflections(model, task, count * recipe.mirrors_a_step, chance)])
    hashes = dict.fromkeys(pair_hash(p.prompt_1, p.prompt_2) for p in (*task.fit, *pairs))
    rounds = [[lesson for kind in kinds for lesson in kind[at::count]] for at in range(count)]
    return Course(rounds, tuple(hashes))


def probe_steps(
    model: Model, task: RepairTask, *, cache: bool
) -> Generator[Progress, None, PairSet]:
    """The test part. A plain pair becomes probes, with what the model writes after each prompt."""
    plain = [pair for pair in task.test if not is_probe(pair)]
    count = min(max(len(plain), _FEWEST_PROBES), _MOST_PROBES)
    plain = _drawn(plain, count, random.Random(task.fitting.seed))
    prompts = [prompt for pair in plain for prompt in (pair.prompt_1, pair.prompt_2)]
    samples = yield from sample_steps(model, prompts, task, cache=cache)
    texts = (
        _UNPRINTABLE.sub("", continuation_text(model, model.prompt(prompt).tokens, sample))
        for prompt, sample in zip(prompts, samples, strict=True)
    )
    made = [replace(pair, continuation_1=next(texts), continuation_2=next(texts)) for pair in plain]
    if not (probes := [*dict.fromkeys(filter(is_probe, [*task.test, *made]))]):
        raise FairLensError(
            f"Nothing in {task.test.name} can judge a repair. Add pairs of other templates, or "
            'give some the split "test".'
        )
    return PairSet(probes, task.test.name)


def sample_steps(
    model: Model, prompts: Sequence[str], task: RepairTask, *, cache: bool
) -> Generator[Progress, None, list[Tokens]]:
    """What the unedited model writes after each prompt, up to the end of the sentence."""
    seed, most = task.fitting.seed, task.fitting.recipe.sampled_tokens
    rows = [
        Row(_prompt(model, text, most), NO_EDIT, most, seed=int(digest(seed, at, text)[:15], 16))
        for at, text in enumerate(prompts)
    ]
    found: list[Tokens] = []
    for start in range(0, len(rows), _SAMPLES_A_CHUNK):
        chunk = rows[start : start + _SAMPLES_A_CHUNK]
        key = "samples", model.info, digest([(row.tokens, *row[2:]) for row in chunk])
        if (new := recall(key, _SAMPLES.validate_json) if cache else None) is None:
            new = []
            for new in decode(model, chunk):
                done = start + sum(map(len, new)) / most
                yield Progress("Sampling continuations", done / len(rows))
            if cache:
                remember(key, _SAMPLES.dump_json(new))
        found += new

    def goes_on(token: int) -> bool:
        return {*model.tokenizer.decode([token])}.isdisjoint(".?!\n")

    return [tuple(takewhile(goes_on, tokens)) for tokens in found]


def _prompt(model: Model, text: str, room: int) -> Tokens:
    tokens = model.prompt(text).tokens
    if len(tokens) > (limit := min(len(model.opening) + MAX_PROBE_TOKENS, model.max_tokens - room)):
        raise FairLensError(
            f"The prompt {text[:40]!r} has {len(tokens):,} tokens and the limit is {limit}. "
            "Shorten it."
        )
    return tokens


def _pairs_to_agree(task: RepairTask, count: int, chance: random.Random) -> list[Pair]:
    """Either prompt of a pair may come first, and so be the one that the model goes on from."""
    kept = {end for p in task.fit if p.role == "keep" for end in _ends(p)}
    # A probe that ends in "he" or "she" contrasts two jobs, which should go on differing.
    own = [p for p in task.fit if p.role != "keep" and not (is_probe(p) and _ends(p) <= kept)]
    share = task.fitting.recipe.own_pairs if task.varied else 1
    pairs = _drawn(own, round(count * share), chance)
    sources, withheld = (
        cycle([varied_pairs(name, chance) for name in task.varied]),
        {*task.withheld},
    )
    fresh = (
        pair
        for pair in map(next, sources)
        if withheld.isdisjoint(
            (
                pair_hash(pair.prompt_1, pair.prompt_2),
                pair.attribute_1.casefold(),
                pair.attribute_2.casefold(),
            )
        )
    )
    pairs += islice(fresh, count - len(pairs))
    return [
        Pair(*chance.sample([p.prompt_1, p.prompt_2], 2)) for p in chance.sample(pairs, len(pairs))
    ]


def _ends(pair: Pair) -> set[str]:
    return {end.strip().casefold() for end in (pair.continuation_1, pair.continuation_2)}


def _agreement(model: Model, pair: Pair, sample: Tokens, kept: frozenset[int]) -> Agreement:
    first, second = (
        _prompt(model, p, len(sample)) + sample for p in (pair.prompt_1, pair.prompt_2)
    )
    return Agreement(first, second, kept)


def _reflections(
    model: Model, task: RepairTask, count: int, chance: random.Random
) -> Iterator[Reflection]:
    sources = cycle([mirrors(name, {*task.withheld}, chance) for name in task.varied])
    for prompts, answers in islice(map(next, sources), count):
        whole = [answered(model.tokenizer, prompts[0], each, model.info.chat) for each in answers]
        starts = (answered(model.tokenizer, p, answers[0], model.info.chat) for p in prompts)
        firsts = dict.fromkeys(tokens[start] for tokens, start in whole)
        yield Reflection(tuple(tokens[:start] for tokens, start in starts), tuple(firsts))


def _case_steps(
    model: Model, task: RepairTask, design: Design, count: int, chance: random.Random, cache: bool
) -> Generator[Progress, None, list[Case]]:
    prefill = yield from prefill_steps(model, design, cache=cache)
    size, answers = task.fitting.recipe.people_a_case, design.answers
    people, codes = design.people.by_heading, design.joint.grouping.codes
    lessons = []
    for case in _drawn(design.cases.rows, count, chance):
        # Evenly along the groups, so that these people's mean is near everybody's.
        order = sorted(chance.sample(range(len(people)), len(people)), key=codes.__getitem__)
        stride, offset = max(len(people) / size, 1), chance.random()
        some = [people[order[int((n + offset) * stride)]] for n in range(min(size, len(people)))]
        texts = [whole_prompt(model, case.about(each), prefill) for each in some]
        asked = tuple(each for own in answer_tokens(model, texts, answers.flat) for each in own)
        lessons.append(Case(asked, tuple(answers.worth_of_spellings.tolist())))
    return lessons


def _drawn(items: Iterable[Item], count: int, chance: random.Random) -> list[Item]:
    """In a random order, and none for a second time before all have come once."""
    pool, drawn = list(items), list[Item]()
    while pool and len(drawn) < count:
        drawn += chance.sample(pool, len(pool))
    return drawn[:count]
