"""Computing the scores of a set of pairs."""

from collections.abc import Generator, Sequence

from fairlens.engine.model import Model
from fairlens.engine.weights import importance
from fairlens.errors import FairLensError
from fairlens.locate.loudness import loudness
from fairlens.locate.planning import control_pairs, plan_scoring, scored_pair
from fairlens.locate.record import CategoryScores, ScoredPair, Settings, Unequal
from fairlens.locate.scores import Scores
from fairlens.locate.stability import RESAMPLES
from fairlens.locate.tally import Tally, fill
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress
from fairlens.storage.formats import digest

_REASONS_SHOWN = 5
# How many resampled sums are held at once, which bounds the categories that share batches.
_MOST_SUMS = 2**25


def scoring_steps(
    model: Model,
    pairs: Sequence[Pair],
    unequal: Unequal,
    controls: bool = True,
    earlier: Scores | None = None,
) -> Generator[Progress, None, Scores]:
    """Progress after each batch. The model is free between steps.

    Categories that have not changed since the `earlier` scores are taken from those.
    """
    plans, left_out = plan_scoring(model, pairs, unequal, controls)
    loud = loudness(model) if controls and plans else None
    digests = {
        name: digest(model.info, list(plan.pairs.values()), plan.controls, controls)
        for name, plan in plans.items()
    }
    results: dict[str, CategoryScores | None] = {
        name: result
        for name, result in (earlier._categories if earlier else {}).items()
        if result.sample.digest == digests.get(name)
    }
    work = {
        name: control_pairs(model, plan) if controls else []
        for name, plan in plans.items()
        if name not in results
    }
    done, total = 0.0, sum(len(plans[name].pairs) + len(work[name]) for name in work)
    things = "pairs and controls" if controls else "pairs"
    names = list(work)
    most = max(_MOST_SUMS // (RESAMPLES * model.info.total), 1)
    for some in (names[start : start + most] for start in range(0, len(names), most)):
        tallies = [Tally(model, [*plans[name].pairs.values()], work[name], loud) for name in some]
        for count in fill(model, tallies):
            done += count
            yield Progress(f"Scored {done:,.0f} of {total:,} {things}", done / total)
        for name, tally in zip(some, tallies, strict=True):
            rows, results[name] = plans[name].pairs, tally.result(digests[name])
            reason = f"its activations overflow in {model.info.dtype}; try float32"
            for row in [row for index, row in enumerate(rows) if index in tally.overflowed]:
                left_out.append(scored_pair(row, rows.pop(row), reason))

    rows = {row: pair for plan in plans.values() for row, pair in plan.pairs.items()}
    left_out.sort(key=lambda pair: pair.row)
    if not rows:
        raise _nothing_to_score(left_out)
    scheme = model.quantisation
    return Scores(
        model.info,
        tuple(scored_pair(row, rows[row]) for row in sorted(rows)),
        tuple(left_out),
        Settings(unequal, model.info.device, scheme, controls, digest(list(pairs))),
        {name: result for name in plans if (result := results[name])},
        None if scheme else importance(model).numpy(),
        loud,
    )


def _nothing_to_score(left_out: list[ScoredPair]) -> FairLensError:
    if not left_out:
        return FairLensError("There are no pairs to score. Add at least one.")
    if len(left_out) == 1:
        return FairLensError(f"The pair cannot be scored: {left_out[0].reason}.")
    reasons = [f"Row {pair.row}: {pair.reason}." for pair in left_out[:_REASONS_SHOWN]]
    return FairLensError("\n".join(["No pair can be scored.", *reasons]))
