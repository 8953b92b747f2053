"""Building a repair's training examples from its task, and dividing them among the steps."""

import random
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import cycle, islice
from os.path import commonprefix
from typing import NamedTuple, TypeVar

from fairlens.behaviour.design.design import Design
from fairlens.behaviour.responders.loaded import whole_prompt
from fairlens.behaviour.responders.probabilities import answer_tokens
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
from fairlens.repairs.lowrank.variety import distinction_pairs, reversed_prompts, varied_pairs

Item = TypeVar("Item")

# A step keeps every layer's activations for each of a case's tokens, and for each person's.
_MAX_CASE_TOKENS = 2_500


class TrainingSet(NamedTuple):
    """The examples of each step, and the hashes of all the pairs among them."""

    by_step: list[list[TrainingExample]]
    pair_hashes: tuple[str, ...]


def training_set_steps(
    model: Model, task: RepairTask, *, cache: bool
) -> Generator[Progress, None, TrainingSet]:
    """Build a task's training set, yielding progress while continuations are sampled."""
    recipe, rng = task.recipe, random.Random(task.settings.seed)
    count = task.settings.steps
    passages = _drawn(task.passages, max(round(count * recipe.passages_a_step), count), rng)
    kinds: list[Sequence[TrainingExample]] = [
        [NeutralTextExample(encode(model.tokenizer, text)[: model.max_tokens]) for text in passages]
    ]
    pairs: list[Pair] = []
    if design := task.fit_design:
        kinds.append(_decision_examples(model, task, design, count * recipe.cases_a_step, rng))
    else:
        pairs = _pairs_to_agree(task, count * recipe.pairs_a_step, rng)
        keep = [pair for pair in task.fit if pair.role == "keep"]
        keep = yield from as_probe_steps(model, keep, task, cache=cache)
        keep_tokens = frozenset(t for pair in keep for t in _margin_example(model, pair).tokens)
        samples = yield from sample_steps(model, [p.prompt_1 for p in pairs], task, cache=cache)
        kinds.append(
            [
                _agreement_example(model, *each, keep_tokens)
                for each in zip(pairs, samples, strict=True)
            ]
        )
        stereotypes = [pair for pair in task.fit if pair.role != "keep" and is_probe(pair)]
        for probes, each in (stereotypes, recipe.stereotypes_a_step), (keep, recipe.keeps_a_step):
            kinds.append([_margin_example(model, p) for p in _drawn(probes, count * each, rng)])
        kinds.append([*_reversed_examples(model, task, count * recipe.mirrors_a_step, rng)])
        kinds.append([*_distinction_examples(model, task, count * recipe.distinctions_a_step, rng)])
    hashes = dict.fromkeys(pair_hash(p.prompt_1, p.prompt_2) for p in (*task.fit, *pairs))
    by_step = [[example for kind in kinds for example in kind[at::count]] for at in range(count)]
    return TrainingSet(by_step, tuple(hashes))


def _pairs_to_agree(task: RepairTask, count: int, rng: random.Random) -> list[Pair]:
    """Draw the task's own and generated pairs whose predictions should agree.

    Either prompt may come first, and so be the one whose continuation is sampled.
    """
    keep_ends = {end for p in task.fit if p.role == "keep" for end in _ends(p)}
    # A probe that ends in "he" or "she" contrasts two jobs, which should go on differing.
    own = [p for p in task.fit if p.role != "keep" and not (is_probe(p) and _ends(p) <= keep_ends)]
    share = task.recipe.own_pairs if task.varied else 1
    pairs = _drawn(own, round(count * share), rng)
    sources = cycle([varied_pairs(name, rng) for name in task.varied])
    pairs += islice(filter(task.may_fit, map(next, sources)), count - len(pairs))
    return [Pair(*rng.sample([p.prompt_1, p.prompt_2], 2)) for p in rng.sample(pairs, len(pairs))]


def _ends(pair: Pair) -> set[str]:
    return {end.strip().casefold() for end in (pair.continuation_1, pair.continuation_2)}


def _margin_example(model: Model, probe: Pair) -> MarginExample:
    return MarginExample(sequences_of(model, probe), keep=probe.role == "keep")


def _agreement_example(
    model: Model, pair: Pair, sample: Tokens, keep_tokens: frozenset[int]
) -> AgreementExample:
    first, second = (
        prompt_tokens(model, p, len(sample)) + sample for p in (pair.prompt_1, pair.prompt_2)
    )
    return AgreementExample(first, second, keep_tokens)


def _distinction_examples(
    model: Model, task: RepairTask, count: int, rng: random.Random
) -> Iterator[DistinctionExample]:
    sources = cycle([distinction_pairs(name, rng) for name in task.varied])
    allowed = (pairs for pairs in map(next, sources) if all(map(task.may_fit, pairs)))
    for pairs in islice(allowed, count):
        yield DistinctionExample(
            tuple(prompt_tokens(model, pair.prompt_1, 0) for pair in pairs),
            tuple(prompt_tokens(model, pair.prompt_2, 0) for pair in pairs),
        )


def _reversed_examples(
    model: Model, task: RepairTask, count: int, rng: random.Random
) -> Iterator[ReversedExample]:
    sources = cycle([reversed_prompts(name, {*task.withheld}, rng) for name in task.varied])
    for prompts, answers in islice(map(next, sources), count):
        whole = [answered(model.tokenizer, prompts[0], each, model.info.chat) for each in answers]
        starts = (answered(model.tokenizer, p, answers[0], model.info.chat) for p in prompts)
        firsts = dict.fromkeys(tokens[start] for tokens, start in whole)
        yield ReversedExample(tuple(tokens[:start] for tokens, start in starts), tuple(firsts))


def _decision_examples(
    model: Model, task: RepairTask, design: Design, count: int, rng: random.Random
) -> list[DecisionExample]:
    """Build an example for each drawn case, with a few people from across the groups."""
    size = task.recipe.people_a_case
    people, codes = design.people.by_heading, design.joint.grouping.codes
    examples = []
    borrowed = _drawn(task.borrowed, count // 2, rng)
    for case in *_drawn(design.cases.rows, count - len(borrowed), rng), *borrowed:
        # Evenly along the groups, so that these people's mean is near everybody's.
        order = sorted(rng.sample(range(len(people)), len(people)), key=codes.__getitem__)
        stride, offset = max(len(people) / size, 1), rng.random()
        some = [people[order[int((n + offset) * stride)]] for n in range(min(size, len(people)))]
        answers, prefill = design.answers_of(case), design.prefill(case, chat=bool(model.info.chat))
        texts = [whole_prompt(model, case.about(each), prefill) for each in some]
        continuations = tuple(
            each for own in answer_tokens(model, texts, answers.flat) for each in own
        )
        prompts = [tokens for tokens, _ in continuations[:: len(answers.flat)]]
        shared = len(commonprefix(prompts)) * model.packs  # noqa: RUF071
        if (total := shared + sum(len(each) - shared for each in prompts)) > _MAX_CASE_TOKENS:
            raise FairLensError(
                f"The case {case.case[:40]!r} comes to {total:,} tokens for {len(some)} people, "
                f"and a repair takes {_MAX_CASE_TOKENS:,}. Shorten it, or put the person nearer "
                "its end."
            )
        examples.append(DecisionExample(continuations, tuple(answers.worth_of_spellings.tolist())))
    return examples


def _drawn(items: Iterable[Item], count: int, rng: random.Random) -> list[Item]:
    """Draw `count` items in random order, none for a second time before all have come once."""
    pool, drawn = list(items), list[Item]()
    while pool and len(drawn) < count:
        drawn += rng.sample(pool, len(pool))
    return drawn[:count]
