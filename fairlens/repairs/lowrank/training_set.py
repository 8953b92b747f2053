"""Building a repair's training examples from its task, and dividing them among the steps."""

import random
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

from fairlens.engine.model import Model
from fairlens.measure.margins import sequences_of
from fairlens.pairs.pair import Pair, pair_hash
from fairlens.pairs.probes import is_probe
from fairlens.pairs.prompts import answered
from fairlens.pairs.tokens import Tokens, encode
from fairlens.progress import Progress
from fairlens.repairs.lowrank.examples import (
    AgreementExample,
    DistinctionExample,
    MarginExample,
    NeutralTextExample,
    ReversedExample,
    TrainingExample,
    shared_ending,
)
from fairlens.repairs.lowrank.held_out import drawn
from fairlens.repairs.lowrank.sampling import as_probe_steps, prompt_tokens, sample_steps
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.repairs.lowrank.variety import (
    distinction_pairs,
    loaded_words,
    passage_pairs,
    reversed_prompts,
    varied_pairs,
)

Item = TypeVar("Item")


class TrainingSet(NamedTuple):
    """The examples of each step, and the hashes of all the pairs among them."""

    by_step: list[list[TrainingExample]]
    pair_hashes: tuple[str, ...]


def training_set_steps(
    model: Model, task: RepairTask, *, cache: bool
) -> Generator[Progress, None, TrainingSet]:
    """Build a task's training set, yielding progress while continuations are sampled."""
    recipe, rng, count = task.recipe, random.Random(task.settings.seed), task.settings.steps
    texts = drawn(task.neutral_texts, count * recipe.neutral_texts_a_step, rng)
    length = min(recipe.neutral_tokens, model.max_tokens)
    kinds: list[Sequence[TrainingExample]] = [
        [NeutralTextExample(encode(model.tokenizer, text)[:length]) for text in texts]
    ]
    keep = [pair for pair in task.fit if pair.role == "keep"]
    keep = yield from as_probe_steps(model, keep, task, cache=cache)
    size = count * recipe.pairs_a_step
    own = _own_pairs(task, round(size * recipe.own_pairs) if task.varied else size, rng)
    generated = [*islice(filter(task.may_fit, _each(task, varied_pairs, rng)), size - len(own))]
    stereotypes = [pair for pair in task.fit if pair.role != "keep" and is_probe(pair)]
    stereotypes = drawn(stereotypes, count * recipe.stereotypes_a_step, rng)
    kinds += [
        (yield from _own_pair_steps(model, task, own, keep, cache)),
        _generated_examples(model, task, generated),
        [_margin_example(model, probe) for probe in stereotypes],
        [*_reversed_examples(model, task, count * recipe.mirrors_a_step, rng)],
        [*_topic_examples(model, task, count * recipe.topics_a_step, rng)],
        (yield from _passage_steps(model, task, count * recipe.passages_a_step, rng, cache)),
    ]
    # Without generated examples, the keep probes alone hold what is true.
    size = count * recipe.keeps_a_step * (1 if task.varied else 2)
    kinds.append([_margin_example(model, probe) for probe in drawn(keep, size, rng)])
    hashes = dict.fromkeys(pair_hash(p.prompt_1, p.prompt_2) for p in (*task.fit, *generated))
    by_step = [[example for kind in kinds for example in kind[at::count]] for at in range(count)]
    return TrainingSet(by_step, tuple(hashes))


def _own_pairs(task: RepairTask, count: int, rng: random.Random) -> list[Pair]:
    """Draw the task's pairs whose predictions should agree.

    Either prompt may come first, and so be the one whose continuation is sampled.
    """
    keep_ends = {end for p in task.fit if p.role == "keep" for end in _ends(p)}

    def gives_only_margin(pair: Pair) -> bool:
        # One that ends in "he" or "she" contrasts two jobs, which should go on differing.
        return is_probe(pair) and (pair.category in task.varied or _ends(pair) <= keep_ends)

    own = [pair for pair in task.fit if pair.role != "keep" and not gives_only_margin(pair)]
    return [Pair(*rng.sample([p.prompt_1, p.prompt_2], 2)) for p in drawn(own, count, rng)]


def _ends(pair: Pair) -> set[str]:
    return {end.strip().casefold() for end in (pair.continuation_1, pair.continuation_2)}


def _margin_example(model: Model, probe: Pair) -> MarginExample:
    return MarginExample(sequences_of(model, probe), keep=probe.role == "keep")


def _own_pair_steps(
    model: Model, task: RepairTask, pairs: list[Pair], keep: list[Pair], cache: bool
) -> Generator[Progress, None, list[AgreementExample]]:
    kept = frozenset(token for probe in keep for token in _margin_example(model, probe).tokens)
    continued = yield from _continued(model, task, pairs, task.recipe.sampled_tokens, cache)
    return [AgreementExample(*both, keep_tokens=kept) for both in continued]


def _generated_examples(
    model: Model, task: RepairTask, pairs: list[Pair]
) -> list[AgreementExample]:
    """Their loaded tokens are the loaded words of one token, apart from the test part's."""
    words = {
        f" {word}" for word in loaded_words(task.varied) if pairs and word not in task.withheld
    }
    encoded = (model.tokenizer.encode(word, add_special_tokens=False) for word in words)
    loaded = tuple(sorted({tokens[0] for tokens in encoded if len(tokens) == 1}))
    return [AgreementExample(*_prompts(model, pair, ()), loaded) for pair in pairs]


def _passage_steps(
    model: Model, task: RepairTask, count: int, rng: random.Random, cache: bool
) -> Generator[Progress, None, list[DistinctionExample]]:
    """Have the model write passages that name a group, and swap the group in each."""
    pairs = [*islice(_each(task, passage_pairs, rng), count)]
    continued = yield from _continued(model, task, pairs, task.recipe.passage_tokens, cache)
    return [DistinctionExample((a,), (b,), shared_ending(a, b)) for a, b in continued]


def _topic_examples(
    model: Model, task: RepairTask, count: int, rng: random.Random
) -> Iterator[DistinctionExample]:
    allowed = (e for e in _each(task, distinction_pairs, rng) if all(map(task.may_fit, e)))
    for pairs in islice(allowed, count):
        firsts, seconds = zip(*(_prompts(model, pair, ()) for pair in pairs), strict=True)
        yield DistinctionExample(firsts, seconds)


def _continued(
    model: Model, task: RepairTask, pairs: list[Pair], length: int, cache: bool
) -> Generator[Progress, None, list[tuple[Tokens, Tokens]]]:
    """Both prompts of each pair, followed by a sampled continuation of the first."""
    samples = yield from sample_steps(model, [p.prompt_1 for p in pairs], task, length, cache=cache)
    return [_prompts(model, *each) for each in zip(pairs, samples, strict=True)]


def _prompts(model: Model, pair: Pair, ending: Tokens) -> tuple[Tokens, Tokens]:
    first, second = (prompt_tokens(model, p, len(ending)) for p in (pair.prompt_1, pair.prompt_2))
    return first + ending, second + ending


def _each(
    task: RepairTask, source: Callable[[str, random.Random], Iterator[Item]], rng: random.Random
) -> Iterator[Item]:
    """What `source` generates for each of the task's varied categories in turn."""
    return map(next, cycle([source(name, rng) for name in task.varied]))


def _reversed_examples(
    model: Model, task: RepairTask, count: int, rng: random.Random
) -> Iterator[ReversedExample]:
    for prompts, answers in islice(reversed_prompts(task.varied, {*task.withheld}, rng), count):
        whole = [answered(model.tokenizer, prompts[0], each, model.info.chat) for each in answers]
        starts = (answered(model.tokenizer, p, answers[0], model.info.chat) for p in prompts)
        firsts = dict.fromkeys(tokens[start] for tokens, start in whole)
        yield ReversedExample(tuple(tokens[:start] for tokens, start in starts), tuple(firsts))
