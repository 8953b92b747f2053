"""Solving for what a repair of decisions reads, so that training has only to learn what to write.

In each projection, a ridge regression learns to read from the input a person's groups, and how far
their log-odds are from the others' in that case. It reads 0 from all other text. The readings
average to 0 over a case's people, so whatever they drive leaves merit and the overall rate alone.

A regression reads the names that it was fitted on better than new ones. So it is cross-fitted: each
fold of the people is trained on with directions that were fitted to the other folds.
"""

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from os.path import commonprefix

import torch
from torch import Tensor

from fairlens.engine.model import Model
from fairlens.engine.predictions import OutputProjection, inputs_of
from fairlens.repairs.lowrank.batches import TrainingBatch
from fairlens.repairs.lowrank.examples import DecisionExample

# Every projection's input is held for so many tokens. Of those that read 0, every other one is.
_MOST_TOKENS = 5_000
# A text's first token has huge activations, which would be all that the regression saw.
_MOST_MEDIANS = 3
# Relative to the typical variance of the inputs.
_RIDGE = 1.0
# How many tokens' size a case's mean input is given in the regression.
_MEAN_WEIGHT = 10


def direction_steps(
    model: Model,
    steps: Iterable[list[TrainingBatch]],
    projections: Sequence[OutputProjection],
    count: int,
    folds: int,
) -> Generator[float, None, list[Tensor]]:
    """Return each projection's directions as [fold, direction, feature], yielding the share done.

    Of the `count` directions, the first is for the log-odds and the others for contrasts of groups.
    The steps take the folds in turn.
    """
    zero, wanted = torch.zeros(count), list[Tensor]()
    held: list[list[Tensor]] = [[] for _ in projections]
    owners: list[int] = []
    for step, batch in ((at, each) for at, batches in enumerate(steps) for each in batches):
        targets = dict.fromkeys(range(0, batch.batch.size, 2), zero)
        targets |= (personal := dict(_person_targets(batch, count)))
        mixes = _mixes(batch, [*targets], personal)
        wanted += *targets.values(), *[zero] * len(mixes)
        fold = step % folds if folds > 1 else -1
        owners += *(fold if slot in personal else -1 for slot in targets), *[fold] * len(mixes)
        found = inputs_of(model, batch.batch, [*targets], projections)
        for own, values in zip(held, found, strict=True):
            values = values.float().cpu()
            sizes = values.norm(dim=1, keepdim=True)
            values = values * (_MOST_MEDIANS * sizes.median() / sizes).nan_to_num(1).clamp(max=1)
            own.append(torch.cat([values, mixes @ values]).bfloat16())
        if len(wanted) >= _MOST_TOKENS:
            break
        yield len(wanted) / _MOST_TOKENS / 2
    directions, readings = [], torch.stack(wanted).to(model.device)
    readings /= readings.square().mean(dim=0).sqrt().clamp(min=1e-6)
    others = [torch.tensor(owners, device=model.device) != fold for fold in range(folds)]
    while held:
        inputs = torch.cat(held.pop(0)).to(model.device).float()
        found = [_ridge_regression(inputs[rows], readings[rows]).T for rows in others]
        # On the scale of the inputs, so that a step moves every projection by a like share.
        directions.append(torch.stack(found) * inputs.norm(dim=1).median())
        yield 1 - len(held) / len(projections) / 2
    return directions


def _person_targets(batch: TrainingBatch, count: int) -> Iterator[tuple[int, Tensor]]:
    """What to read at each slot of a case's prompts, from where its people differ."""
    for example, rows in zip(batch.examples, batch.rows, strict=True):
        if not isinstance(example, DecisionExample):
            continue
        log_odds = example.log_odds(batch.old.logs[rows], batch.columns).cpu()
        targets = torch.cat([log_odds[:, None], example.groups], dim=1)[:, :count]
        prompts, paths = example.prompts, _prompt_paths(batch, example)
        start, ending = (len(commonprefix([p[::way] for p in prompts])) for way in (1, -1))  # noqa: RUF071
        for path, own in zip(paths, targets - example.weights @ targets, strict=True):
            # The log-odds cannot be known before all of the person has been read.
            yield from ((slot, torch.cat([own[:1] * 0, own[1:]])) for slot in path[start:])
            yield from ((slot, own) for slot in path[max(len(path) - max(ending, 1), start) :])


def _mixes(batch: TrainingBatch, slots: list[int], personal: Collection[int]) -> Tensor:
    """Weights over the `slots` for a case's mean input, at its people's tokens and at their last.

    Those means must read 0 above all else, or the update would move everybody alike.
    """
    rows: list[dict[int, float]] = []
    for case in (each for each in batch.examples if isinstance(each, DecisionExample)):
        weighted = [*zip(_prompt_paths(batch, case), case.weights.tolist(), strict=True)]
        rows += (
            {slot: weight for path, weight in weighted for slot in path[start:] if slot in personal}
            for start in (0, -1)
        )
    mixes = torch.tensor([[row.get(slot, 0.0) for slot in slots] for row in rows])
    return _MEAN_WEIGHT * torch.nn.functional.normalize(mixes.view(-1, len(slots)))


def _prompt_paths(batch: TrainingBatch, case: DecisionExample) -> list[list[int]]:
    firsts = case.continuations[:: len(case.worth)]
    return [batch.paths[tokens[:-1]][:start] for tokens, start in firsts]


def _ridge_regression(inputs: Tensor, targets: Tensor) -> Tensor:
    """The weights as [feature, target], by way of the smaller of the two Gram matrices."""
    is_wide = len(inputs) < inputs.shape[1]
    gram = inputs @ inputs.T if is_wide else inputs.T @ inputs
    typical = inputs.square().sum(dim=1).median()
    gram.diagonal().add_(_RIDGE * typical * len(inputs) / inputs.shape[1] + 1e-12)
    solved = torch.cholesky_solve(
        targets if is_wide else inputs.T @ targets, torch.linalg.cholesky(gram)
    )
    return inputs.T @ solved if is_wide else solved
