"""Scoring one or more sets of pairs, category by category."""

from collections.abc import Generator, Sequence

from fairlens.engine.model import Model
from fairlens.engine.weights import importance
from fairlens.errors import FairLensError
from fairlens.locate.differences import DifferenceSums, accumulate, categories_at_once
from fairlens.locate.loudness import loudness
from fairlens.locate.planning import control_pairs, plan_scoring, scored_pair
from fairlens.locate.record import CategoryScores, ScoredPair, ScoreSettings, Unequal
from fairlens.locate.scores import Scores
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress
from fairlens.storage.formats import digest

_REASONS_SHOWN = 5


class Scoring:
    """The state of scoring one set of pairs.

    `pending` has the control pairs of each category that is still to be scored. Categories that
    have not changed since the `earlier` scores are taken from those.
    """

    def __init__(
        self,
        model: Model,
        pairs: Sequence[Pair],
        unequal: Unequal,
        controls: bool = True,
        earlier: Scores | None = None,
    ) -> None:
        self._model = model
        self.settings = ScoreSettings(
            unequal, model.info.device, model.quantisation, controls, digest(list(pairs))
        )
        self.plans, self._left_out = plan_scoring(model, pairs, unequal, controls)
        self._loudness = loudness(model) if controls and self.plans else None
        self._digests = {
            name: digest(model.info, list(plan.pairs.values()), plan.controls, controls)
            for name, plan in self.plans.items()
        }
        self._results: dict[str, CategoryScores | None] = {
            name: result
            for name, result in (earlier._categories if earlier else {}).items()
            if result.sample.digest == self._digests.get(name)
        }
        self.pending = {
            name: control_pairs(model, plan) if controls else []
            for name, plan in self.plans.items()
            if name not in self._results
        }

    def new_sums(self, name: str) -> DifferenceSums:
        pairs = list(self.plans[name].pairs.values())
        return DifferenceSums(self._model, pairs, self.pending[name], self._loudness)

    def record(self, name: str, sums: DifferenceSums) -> None:
        """Keep a category's result, and move its pairs that overflowed to those left out."""
        rows, self._results[name] = self.plans[name].pairs, sums.result(self._digests[name])
        reason = f"its activations overflow in {self._model.info.dtype}; try float32"
        for row in [row for number, row in enumerate(rows) if number in sums.overflowed]:
            self._left_out.append(scored_pair(row, rows.pop(row), reason))

    def scores(self) -> Scores:
        rows = {row: pair for plan in self.plans.values() for row, pair in plan.pairs.items()}
        left_out = sorted(self._left_out, key=lambda pair: pair.row)
        if not rows:
            raise _nothing_to_score(left_out)
        return Scores(
            self._model.info,
            tuple(scored_pair(row, rows[row]) for row in sorted(rows)),
            tuple(left_out),
            self.settings,
            {name: result for name in self.plans if (result := self._results[name])},
            None if self._model.quantisation else importance(self._model).numpy(),
            self._loudness,
        )


def scoring_steps(
    model: Model, scorings: Sequence[Scoring]
) -> Generator[Progress, None, list[Scores]]:
    """Score the sets in shared batches, yielding after each. The model is free between steps."""
    work = [(scoring, name) for scoring in scorings for name in scoring.pending]
    sizes = [len(scoring.plans[name].pairs) for scoring, name in work]
    done, total = 0.0, sum(sizes) + sum(len(scoring.pending[name]) for scoring, name in work)
    noun = "pairs and controls" if any(each.settings.controls for each in scorings) else "pairs"
    most = categories_at_once(model, max(sizes, default=0))
    for chunk in (work[start : start + most] for start in range(0, len(work), most)):
        all_sums = [scoring.new_sums(name) for scoring, name in chunk]
        for count in accumulate(model, all_sums):
            done += count
            yield Progress(f"Scored {done:,.0f} of {total:,} {noun}", done / total)
        for (scoring, name), sums in zip(chunk, all_sums, strict=True):
            scoring.record(name, sums)
    return [scoring.scores() for scoring in scorings]


def _nothing_to_score(left_out: list[ScoredPair]) -> FairLensError:
    if not left_out:
        return FairLensError("There are no pairs to score. Add at least one.")
    if len(left_out) == 1:
        return FairLensError(f"The pair cannot be scored: {left_out[0].reason}.")
    reasons = [f"Row {pair.row}: {pair.reason}." for pair in left_out[:_REASONS_SHOWN]]
    return FairLensError("\n".join(["No pair can be scored.", *reasons]))
