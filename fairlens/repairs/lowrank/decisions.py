"""The repair of decisions, which is solved for and not trained.

A person's groups move the model's last state in much the same direction, whatever the case. The
repair is an update of the last projection, which reads the groups from its input and subtracts that
direction. No layer comes after it, so what it does carries over to answers that it never saw.
docs/methods.md has the steps.
"""

import math
import random
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairlens.behaviour.design.design import Design
from fairlens.behaviour.responders.loaded import whole_prompt
from fairlens.behaviour.responders.probabilities import answer_tokens
from fairlens.edits.lora_files import Factors
from fairlens.engine.model import Model
from fairlens.engine.projections import LastStates, last_state_steps, last_writer, output_rows
from fairlens.measure.margins import require_finite
from fairlens.pairs.tokens import Tokens, encode, shared_length
from fairlens.repairs.lowrank.held_out import drawn
from fairlens.repairs.lowrank.pronouns import gendered_tokens
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.repairs.lowrank.update import stored_factors

# A text's first token has huge activations, which would be all that the regression saw.
_MOST_MEDIANS = 3
# With fewer, a reading could correlate with a group by chance.
_FEWEST_DRAWS = 12


class _Draw(NamedTuple):
    """A case's prompts for a few people of one fold. Their `groups` are [person, contrast]."""

    prompts: list[Tokens]
    groups: Tensor
    fold: int


def solving_steps(model: Model, task: RepairTask) -> Generator[float, None, Factors]:
    """Solve for the update that closes the gaps in a task's cases, yielding the share done."""
    recipe, rng = task.recipe, random.Random(task.settings.seed)
    model, projection = replace(model, shares_prefixes=False), last_writer(model)
    draws = [*_draws(model, task, rng)]
    length = min(recipe.neutral_tokens, model.max_tokens)
    texts = [encode(model.tokenizer, text)[:length] for text in task.neutral_texts]

    places = recipe.read_tokens // sum(len(draw.prompts) for draw in draws)
    asked = [(draw.prompts, _last_places(draw.prompts, places)) for draw in draws]
    asked += [([text], range(-len(text), 0)) for text in texts]
    states = yield from last_state_steps(model, projection, asked)
    states, neutral = states[: len(draws)], states[len(draws) :]

    downs = _readers(draws, states, neutral, recipe.ridge)
    groups = _within_cases([draw.groups for draw in draws])
    moved = _within_cases([each.outputs for each in states])
    # A regression reads the names that it was fitted on more strongly than new ones. So the update
    # is scaled by how each fold is read by the regression that did not see it.
    pairs = zip(draws, states, strict=True)
    read = _within_cases([each.inputs[:, -1] @ downs[draw.fold] for draw, each in pairs])
    # On this scale a slope is a correlation, which tells the groups that cannot be read.
    scale = groups.norm(dim=0) / read.norm(dim=0).clamp(min=1e-12)
    downs, read, slopes = downs * scale, read * scale, groups.pinverse(1e-4)
    removed = _sparing_gender(model, slopes @ require_finite(moved, model.info.dtype))
    written = -torch.linalg.pinv(slopes @ read, atol=recipe.least_correlation) @ removed
    left, sizes, right = torch.linalg.svd(written, full_matrices=False)
    rank = task.settings.rank
    down, up = downs.mean(dim=0) @ (left * sizes)[:, :rank], right[:rank] * _inverse_gain(states)
    return stored_factors(projection.name, down.T, up.T)


def contrasts_of(design: Design) -> Tensor:
    """Each person's groups as [person, contrast], in uncorrelated columns of mean 0."""
    codes = (torch.tensor(factor.grouping.codes) for factor in design.factors)
    members = torch.cat([each[:, None] == each.unique() for each in codes], dim=1).float()
    columns, sizes, _ = (members - members.mean(dim=0)).svd()
    return columns[:, sizes > 1e-3]


def _draws(model: Model, task: RepairTask, rng: random.Random) -> Iterator[_Draw]:
    """For each step, a case with a few people from across one fold's groups."""
    design = task.fit_design
    assert design
    size, contrasts = task.recipe.people_a_case, contrasts_of(design)
    people, codes = design.people.by_heading, design.joint.grouping.codes
    cases = drawn(design.cases.rows, max(task.settings.steps, _FEWEST_DRAWS), rng)
    for case, (number, fold) in zip(cases, cycle(enumerate(task.folds))):
        # One from each stretch of the groups. A fixed stride could fall in step with a column.
        order = sorted(rng.sample(fold, len(fold)), key=codes.__getitem__)
        some = [rng.choice(each.tolist()) for each in np.array_split(order, min(size, len(order)))]
        prefill = design.prefill(case, chat=bool(model.info.chat))
        texts = [whole_prompt(model, case.about(people[at]), prefill) for at in some]
        answered = answer_tokens(model, texts, design.answers_of(case).flat)
        # The decision falls where the answers part, which may be after a space that all begin with.
        wholes = ([tokens for tokens, _ in each] for each in answered)
        prompts = [each[0][: shared_length(*each)] for each in wholes]
        yield _Draw(prompts, contrasts[some], number)


def _last_places(prompts: Sequence[Tokens], most: int) -> range:
    """Up to `most` positions from the end, after all that tells the prompts' people apart."""
    ending = max(shared_length(*(prompt[::-1] for prompt in prompts)), 1)
    return range(-1, -ending - 1, -math.ceil(ending / max(most, 1)))[::-1]


def _readers(
    draws: Sequence[_Draw],
    states: Sequence[LastStates],
    neutral: Sequence[LastStates],
    ridge: float,
) -> Tensor:
    """For each fold, the other folds' regression of groups on inputs: [fold, feature, contrast].

    It also learns to read 0 from neutral text. The groups average to 0 over a case's people, so
    whatever the readings drive leaves merit and the overall rate alone.
    """
    inputs = torch.cat([each.inputs.flatten(0, 1) for each in chain(states, neutral)])
    sizes = inputs.norm(dim=1, keepdim=True)
    inputs *= (_MOST_MEDIANS * sizes.median() / sizes).nan_to_num(1).clamp(max=1)
    targets = torch.zeros(len(inputs), draws[0].groups.shape[1])
    owners, start = torch.full([len(inputs)], -1), 0
    for draw, each in zip(draws, states, strict=True):
        own = draw.groups.repeat_interleave(each.inputs.shape[1], dim=0)
        targets[start : start + len(own)], owners[start : start + len(own)] = own, draw.fold
        start += len(own)
    folds = range(max(draw.fold for draw in draws) + 1)
    others = [(owners != fold) | (len(folds) == 1) for fold in folds]
    penalty = ridge * float(sizes.median()) ** 2 + 1e-12
    return torch.stack([_ridge_regression(inputs[rows], targets[rows], penalty) for rows in others])


def _ridge_regression(inputs: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """The weights as [feature, target], by way of the smaller of the two Gram matrices."""
    is_wide = len(inputs) < inputs.shape[1]
    gram = (inputs @ inputs.T if is_wide else inputs.T @ inputs).double()
    gram.diagonal().add_(penalty)
    solved: Tensor = torch.linalg.solve(
        gram, (targets if is_wide else inputs.T @ targets).double()
    ).float()
    return inputs.T @ solved if is_wide else solved


def _within_cases(values: Sequence[Tensor]) -> Tensor:
    """Each person's values less the mean of their case, as [person, value]."""
    return torch.cat([each - each.mean(dim=0) for each in values])


def _sparing_gender(model: Model, directions: Tensor) -> Tensor:
    """The directions without what they do to the odds of "she" against "he", and the like."""
    if not (pairs := gendered_tokens(model.tokenizer)):
        return directions
    odds = torch.sub(*(output_rows(model, tokens) for tokens in zip(*pairs, strict=True)))
    return directions - directions @ odds.pinverse(1e-4) @ odds


def _inverse_gain(states: Sequence[LastStates]) -> Tensor:
    """What to add to each of the projection's outputs, to move that of the last state by 1.

    That is 1 in most models. Some have a norm or a factor in between, so noise measures it.
    """
    noise, response = (torch.cat(each) for each in zip(*(s.nudge for s in states), strict=True))
    gain = (noise * response).sum(dim=0) / noise.square().sum(dim=0).clamp(min=1e-30)
    return gain / (gain.square() + 1e-3 * gain.square().median() + 1e-30)
