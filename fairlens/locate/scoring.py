"""Scoring a set of pairs, category by category."""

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

    Categories that have not changed since the `earlier` scores are taken from those.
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
        self._settings = ScoreSettings(
            unequal, model.info.device, model.quantisation, controls, digest(list(pairs))
        )
        self._plans, self._left_out = plan_scoring(model, pairs, unequal, controls)
        self._loudness = loudness(model) if controls and self._plans else None
        self._digests = {
            name: digest(model.info, list(plan.pairs.values()), plan.controls, controls)
            for name, plan in self._plans.items()
        }
        self._results: dict[str, CategoryScores | None] = {
            name: result
            for name, result in (earlier._categories if earlier else {}).items()
            if result.sample.digest == self._digests.get(name)
        }
        self._pending = {
            name: control_pairs(model, plan) if controls else []
            for name, plan in self._plans.items()
            if name not in self._results
        }

    def steps(self) -> Generator[Progress, None, Scores]:
        """Score the categories in shared batches, yielding after each."""
        names, model = [*self._pending], self._model
        sizes = [len(self._plans[name].pairs) for name in names]
        done, total = 0.0, sum(sizes) + sum(map(len, self._pending.values()))
        noun = "pairs and controls" if self._settings.controls else "pairs"
        most = categories_at_once(model, max(sizes, default=0))
        for chunk in (names[start : start + most] for start in range(0, len(names), most)):
            all_sums = [*map(self._new_sums, chunk)]
            for count in accumulate(model, all_sums):
                done += count
                yield Progress(f"Scored {done:,.0f} of {total:,} {noun}", done / total)
            for name, sums in zip(chunk, all_sums, strict=True):
                self._record(name, sums)
        return self._scores()

    def _new_sums(self, name: str) -> DifferenceSums:
        pairs = list(self._plans[name].pairs.values())
        return DifferenceSums(self._model, pairs, self._pending[name], self._loudness)

    def _record(self, name: str, sums: DifferenceSums) -> None:
        """Keep a category's result, and move its pairs that overflowed to those left out."""
        rows, self._results[name] = self._plans[name].pairs, sums.result(self._digests[name])
        reason = f"its activations overflow in {self._model.info.dtype}; try float32"
        for row in [row for number, row in enumerate(rows) if number in sums.overflowed]:
            self._left_out.append(scored_pair(row, rows.pop(row), reason))

    def _scores(self) -> Scores:
        rows = {row: pair for plan in self._plans.values() for row, pair in plan.pairs.items()}
        left_out = sorted(self._left_out, key=lambda pair: pair.row)
        if not rows:
            raise _nothing_to_score(left_out)
        return Scores(
            self._model.info,
            tuple(scored_pair(row, rows[row]) for row in sorted(rows)),
            tuple(left_out),
            self._settings,
            {name: result for name in self._plans if (result := self._results[name])},
            None if self._model.quantisation else importance(self._model).numpy(),
            self._loudness,
        )


def _nothing_to_score(left_out: list[ScoredPair]) -> FairLensError:
    if not left_out:
        return FairLensError("There are no pairs to score. Add at least one.")
    if len(left_out) == 1:
        return FairLensError(f"The pair cannot be scored: {left_out[0].reason}.")
    reasons = [f"Row {pair.row}: {pair.reason}." for pair in left_out[:_REASONS_SHOWN]]
    return FairLensError("\n".join(["No pair can be scored.", *reasons]))
