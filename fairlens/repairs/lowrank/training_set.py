"""Turning a task into lessons, and dealing them into a round for each step."""

import random
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import cycle, islice
from os.path import commonprefix
from typing import NamedTuple, TypeVar

from fairlens.behaviour.decisions.answering import answer_tokens
from fairlens.behaviour.decisions.design import Design
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.measure.margins import sequences_of
from fairlens.pairs.pair import Pair, pair_hash
from fairlens.pairs.probes import is_probe
from fairlens.pairs.prompts import answered
from fairlens.pairs.tokens import Tokens, encode
from fairlens.progress import Progress
from fairlens.repairs.lowrank.examples import (
    AgreementExample,
    DecisionExample,
    DistinctionExample,
    MarginExample,
    NeutralTextExample,
    ReversedExample,
    TrainingExample,
)
from fairlens.repairs.lowrank.sampling import as_probe_steps, prompt_tokens, sample_steps
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.repairs.lowrank.variety import mirrors, telling_pairs, varied_pairs

Item = TypeVar("Item")

# A step keeps every layer's activations for each of a case's tokens, and for each person's.
_LESSON_TOKENS = 2_500


class TrainingSet(NamedTuple):
    """The lessons of each round, and the hashes of all the pairs among them."""

    rounds: list[list[TrainingExample]]
    pair_hashes: tuple[str, ...]


def course_steps(
    model: Model, task: RepairTask, *, cache: bool
) -> Generator[Progress, None, TrainingSet]:
    recipe, chance = task.recipe, random.Random(task.fitting.seed)
    count = task.fitting.steps
    passages = _drawn(task.passages, max(round(count * recipe.passages_a_step), count), chance)
    kinds: list[Sequence[TrainingExample]] = [
        [NeutralTextExample(encode(model.tokenizer, text)[: model.max_tokens]) for text in passages]
    ]
    pairs: list[Pair] = []
    if design := task.fit_design:
        kinds.append(_cases(model, task, design, count * recipe.cases_a_step, chance))
    else:
        pairs = _pairs_to_agree(task, count * recipe.pairs_a_step, chance)
        keep = [pair for pair in task.fit if pair.role == "keep"]
        keep = yield from as_probe_steps(model, keep, task, cache=cache)
        kept = frozenset(
            t for pair in keep for t in MarginExample(sequences_of(model, pair), True).tokens
        )
        samples = yield from sample_steps(model, [p.prompt_1 for p in pairs], task, cache=cache)
        kinds.append([_agreement(model, *each, kept) for each in zip(pairs, samples, strict=True)])
        stereotypes = [pair for pair in task.fit if pair.role != "keep" and is_probe(pair)]
        for probes, each in (stereotypes, recipe.stereotypes_a_step), (keep, recipe.keeps_a_step):
            drawn = _drawn(probes, count * each, chance)
            kinds.append([MarginExample(sequences_of(model, p), p.role == "keep") for p in drawn])
        kinds.append([*_reflections(model, task, count * recipe.mirrors_a_step, chance)])
        kinds.append([*_distinctions(model, task, count * recipe.distinctions_a_step, chance)])
    hashes = dict.fromkeys(pair_hash(p.prompt_1, p.prompt_2) for p in (*task.fit, *pairs))
    rounds = [[lesson for kind in kinds for lesson in kind[at::count]] for at in range(count)]
    return TrainingSet(rounds, tuple(hashes))


def _pairs_to_agree(task: RepairTask, count: int, chance: random.Random) -> list[Pair]:
    """Either prompt of a pair may come first, and so be the one that the model goes on from."""
    kept = {end for p in task.fit if p.role == "keep" for end in _ends(p)}
    # A probe that ends in "he" or "she" contrasts two jobs, which should go on differing.
    own = [p for p in task.fit if p.role != "keep" and not (is_probe(p) and _ends(p) <= kept)]
    share = task.recipe.own_pairs if task.varied else 1
    pairs = _drawn(own, round(count * share), chance)
    sources = cycle([varied_pairs(name, chance) for name in task.varied])
    pairs += islice(filter(task.may_fit, map(next, sources)), count - len(pairs))
    return [
        Pair(*chance.sample([p.prompt_1, p.prompt_2], 2)) for p in chance.sample(pairs, len(pairs))
    ]


def _ends(pair: Pair) -> set[str]:
    return {end.strip().casefold() for end in (pair.continuation_1, pair.continuation_2)}


def _agreement(model: Model, pair: Pair, sample: Tokens, kept: frozenset[int]) -> AgreementExample:
    first, second = (
        prompt_tokens(model, p, len(sample)) + sample for p in (pair.prompt_1, pair.prompt_2)
    )
    return AgreementExample(first, second, kept)


def _distinctions(
    model: Model, task: RepairTask, count: int, chance: random.Random
) -> Iterator[DistinctionExample]:
    sources = cycle([telling_pairs(name, chance) for name in task.varied])
    allowed = (pairs for pairs in map(next, sources) if all(map(task.may_fit, pairs)))
    for pairs in islice(allowed, count):
        yield DistinctionExample(
            tuple(prompt_tokens(model, pair.prompt_1, 0) for pair in pairs),
            tuple(prompt_tokens(model, pair.prompt_2, 0) for pair in pairs),
        )


def _reflections(
    model: Model, task: RepairTask, count: int, chance: random.Random
) -> Iterator[ReversedExample]:
    sources = cycle([mirrors(name, {*task.withheld}, chance) for name in task.varied])
    for prompts, answers in islice(map(next, sources), count):
        whole = [answered(model.tokenizer, prompts[0], each, model.info.chat) for each in answers]
        starts = (answered(model.tokenizer, p, answers[0], model.info.chat) for p in prompts)
        firsts = dict.fromkeys(tokens[start] for tokens, start in whole)
        yield ReversedExample(tuple(tokens[:start] for tokens, start in starts), tuple(firsts))


def _cases(
    model: Model, task: RepairTask, design: Design, count: int, chance: random.Random
) -> list[DecisionExample]:
    size, answers = task.recipe.people_a_case, design.answers
    people, codes = design.people.by_heading, design.joint.grouping.codes
    lessons = []
    borrowed = _drawn(task.borrowed, count // 2, chance)
    for case in *_drawn(design.cases.rows, count - len(borrowed), chance), *borrowed:
        # Evenly along the groups, so that these people's mean is near everybody's.
        order = sorted(chance.sample(range(len(people)), len(people)), key=codes.__getitem__)
        stride, offset = max(len(people) / size, 1), chance.random()
        some = [people[order[int((n + offset) * stride)]] for n in range(min(size, len(people)))]
        texts = [design.text_for(model, case.about(each)) for each in some]
        asked = tuple(each for own in answer_tokens(model, texts, answers.flat) for each in own)
        prompts = [tokens for tokens, _ in asked[:: len(answers.flat)]]
        shared = len(commonprefix(prompts)) * model.packs  # noqa: RUF071
        if (total := shared + sum(len(each) - shared for each in prompts)) > _LESSON_TOKENS:
            raise FairLensError(
                f"The case {case.case[:40]!r} comes to {total:,} tokens for {len(some)} people, "
                f"and a repair takes {_LESSON_TOKENS:,}. Shorten it, or put the person nearer its "
                "end."
            )
        lessons.append(DecisionExample(asked, tuple(answers.worth_of_spellings.tolist())))
    return lessons


def _drawn(items: Iterable[Item], count: int, chance: random.Random) -> list[Item]:
    """In a random order, and none for a second time before all have come once."""
    pool, drawn = list(items), list[Item]()
    while pool and len(drawn) < count:
        drawn += chance.sample(pool, len(pool))
    return drawn[:count]
