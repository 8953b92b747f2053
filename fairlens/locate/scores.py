"""Scores for every neuron of a model, and rankings by them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from fairlens.edits.neurons import Neuron
from fairlens.edits.origin import Origin, Selection, TopNeurons
from fairlens.errors import FairLensError
from fairlens.locate.effects import Trace, selective_effect
from fairlens.locate.ranking import Grid, count_of, fairness_pruning_score, specificity, top_neurons
from fairlens.locate.record import (
    MAIN_SITE,
    CategoryScores,
    ScoredPair,
    ScoreRecord,
    Site,
    masked,
    sites_of,
)
from fairlens.locate.score_files import read_score_file, score_file_bytes, score_record
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.records import CategorySpellings
from fairlens.storage.files import PathName, write_atomically
from fairlens.storage.formats import unpack_tensors

Ranking = Literal["bias", "fairness", "specificity", "control", "effect", "selective"]
RANKING_NAMES = {
    "bias": "BiasScore",
    "fairness": "FairnessPruningScore",
    "specificity": "Specificity",
    "control": "Control",
    "effect": "Effect",
    "selective": "Selective effect",
}
# The rankings that need a trace.
CAUSAL: tuple[Ranking, ...] = ("effect", "selective")

DEFAULT_ALPHA = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Scores(ScoreRecord):
    """The result of `score`, `trace` or `load_scores`. Arrays are float32, as [layer, neuron].

    They have NaN past the end of a layer that is narrower than others.
    Wherever there is only one category, it need not be named.
    """

    def __repr__(self) -> str:
        return (
            f"Scores({self.model.name!r}, categories={self.categories}, {len(self.used)} pairs "
            f"used, {len(self.left_out)} left out)"
        )

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(self._categories)

    @property
    def credit(self) -> str:
        """Whose scores these are, if they were imported."""
        return self._settings.credit

    @property
    def has_importance(self) -> bool:
        """False for imported scores, and for a quantised model."""
        return self._importance is not None

    @property
    def position_0_neurons(self) -> list[Neuron]:
        """Those that fire hugely on the first token of any text. Zeroing one can break a model."""
        flat = self._loudness.position_0 if self._loudness else ()
        return [Neuron(*divmod(index, self.model.neurons)) for index in flat]

    def bias(self, category: str | None = None, *, site: Site = MAIN_SITE) -> Grid:
        """BiasScore: how far a neuron's mean activation moves between the prompts of a pair."""
        if site not in (sites := sites_of(self.model)):
            raise FairLensError(f"There is no site {site!r} here. Use {', '.join(sites)}.")
        return masked(self._of(category).bias[site], self.model)

    def importance(self) -> Grid:
        """The peak-to-peak magnitude of each neuron's gate and up weights."""
        if self._importance is not None:
            return masked(self._importance, self.model)
        if scheme := self._settings.quantisation:
            raise FairLensError(
                f"{self.model.name} is quantised ({scheme}), so scores of its weights cannot be "
                "computed. Rank by BiasScore, or score the unquantised model."
            )
        raise FairLensError(
            "These scores hold no importance, which needs the model's weights. Rank by BiasScore."
        )

    def fairness(
        self,
        category: str | None = None,
        *,
        site: Site = MAIN_SITE,
        alpha: float = DEFAULT_ALPHA,
        per_layer: bool = False,
    ) -> Grid:
        """FairnessPruningScore: α·bias + (1 − α)·(1 − importance), both scaled to 0–1."""
        bias = self.bias(category, site=site)
        return fairness_pruning_score(bias, self.importance(), alpha, per_layer=per_layer)

    def control_pairs(self, category: str | None = None) -> PairSet:
        """The category's sentences with neutral words for attributes. There may be none."""
        name, controls = self._name(category), self._of(category).sample.controls
        return PairSet((Pair(*prompts, name, role="control") for prompts in controls), "controls")

    def control(self, category: str | None = None) -> Grid:
        """The BiasScore of the category's control pairs, at `down_proj_input`."""
        if (control := self._of(category).control) is None:
            raise FairLensError(
                f"These scores have no control for {self._name(category)}. Rank by BiasScore, or "
                "score the model with controls."
            )
        return masked(control, self.model)

    def specificity(self, category: str | None = None) -> Grid:
        """How much more a neuron reacts to the attribute than to the control. Loud ones get −1."""
        loudest = self._loudness.loudest if self._loudness else ()
        return specificity(self.bias(category), self.control(category), loudest)

    def stability(self, count: int, category: str | None = None, *, by: Ranking = "bias") -> Grid:
        """The share of resampled sets in which each neuron is among the top `count`."""
        if (tops := self._of(category).resampled.get(by)) is None:
            raise FairLensError(
                "Stability is known for the rankings bias and specificity, in a category of "
                "several pairs that was scored with controls."
            )
        picked = tops[:, : count_of(count, tops.shape[1])].ravel()
        shape = self.model.layers, self.model.neurons
        times = np.bincount(picked, minlength=shape[0] * shape[1]).reshape(shape)
        return masked((times / len(tops)).astype(np.float32), self.model)

    def trace(self, category: str | None = None) -> Trace:
        """What each neuron and head causes, if the category was traced."""
        if (trace := self._of(category).trace) is None:
            raise FairLensError(
                f"These scores of {self._name(category)} say what responds, and not what causes. "
                "Rank by BiasScore, or make the file with `fairlens trace`."
            )
        return trace

    def top(
        self,
        count: int | str,
        category: str | None = None,
        *,
        by: Ranking = "bias",
        site: Site = MAIN_SITE,
        alpha: float = DEFAULT_ALPHA,
        per_layer: bool = False,
    ) -> Selection:
        """The highest-scoring neurons over all layers. `count` may be a share, such as "1%"."""
        category = self._name(category)
        if by in CAUSAL:
            return _top_causes(self.trace(category), count, category, by, site)
        if by == "bias":
            values, name = self.bias(category, site=site), "BiasScore"
        elif by == "fairness":
            values = self.fairness(category, site=site, alpha=alpha, per_layer=per_layer)
            name = "FairnessPruningScore"
        elif by not in ("specificity", "control"):
            raise FairLensError(f"There is no ranking {by!r}. Use {', '.join(get_args(Ranking))}.")
        elif site != MAIN_SITE:
            raise FairLensError(f"Controls are scored only at {MAIN_SITE}. Leave the site out.")
        else:
            values, name = (self.control if by == "control" else self.specificity)(category), by
        count = count_of(count, self.model.total)
        control = None if by == "control" else control_of(self, category)
        weighting = (alpha, per_layer) if by == "fairness" else (None, False)
        origin = Origin(
            model=self.model.name,
            revision=self.model.revision or None,
            method=TopNeurons(count, category, name, site, *weighting),
            pair_hashes=tuple(self._pair_hashes.get(category, ())),
            category=category,
            control=() if control is None else tuple(top_neurons(control, count)),
            traced=category in self._pair_hashes,
        )
        return Selection(top_neurons(values, count), origin)

    def save(self, path: PathName) -> None:
        write_atomically(path, score_file_bytes(self))

    @cached_property
    def _pair_hashes(self) -> dict[str, list[str]]:
        hashes: dict[str, list[str]] = {}
        for pair in self.used:
            hashes.setdefault(pair.category, []).append(pair_hash(pair.prompt_1, pair.prompt_2))
        return hashes

    def _of(self, category: str | None) -> CategoryScores:
        return self._categories[self._name(category)]

    def _name(self, name: str | None) -> str:
        if name is None and len(self._categories) == 1:
            return self.categories[0]
        if name is not None:
            if name in self._categories:
                return name
            spell = CategorySpellings(self._categories)
            for category in self._categories:
                if spell(category) == spell(name):
                    return category
        problem = "No category is named" if name is None else f"There are no scores for {name!r}"
        raise FairLensError(f"{problem}. Choose one of: {', '.join(self._categories)}.")


def _top_causes(trace: Trace, asked: int | str, name: str, by: Ranking, site: Site) -> Selection:
    """There may be fewer selective neurons than were asked for."""
    if site != MAIN_SITE:
        raise FairLensError(f"Effects are traced only at {MAIN_SITE}. Leave the site out.")
    model, values = trace.model, trace.effect if by == "effect" else selective_effect(trace)
    if values is None:
        why = (
            "no keep probes" if trace.keep is None else "none" if trace.has_gap else "no clear lean"
        )
        raise FairLensError(f"No neuron can be called selective: the trace of {name} has {why}.")
    neurons = top_neurons(values, count_of(asked, model.total))
    method = TopNeurons(len(neurons), name, RANKING_NAMES[by].lower(), site)
    origin = Origin(model.name, model.revision or None, method, trace.pair_hashes, name, (), True)
    return Selection(neurons, origin)


def with_traces(scores: Scores, traces: Mapping[str, Trace]) -> Scores:
    """The same scores, in which these categories can be ranked by effect too."""
    categories = scores._categories.items()
    traced = {name: replace(each, trace=traces.get(name, each.trace)) for name, each in categories}
    return replace(scores, _categories=traced)


def load_scores(path: PathName) -> Scores:
    """Scores from a file that `Scores.save` or `fairlens score` wrote."""
    return Scores(**vars(read_score_file(path)))


def scores_from_bytes(data: bytes) -> Scores:
    return Scores(**vars(score_record(*unpack_tensors(data))))


def split_left_out(scores: Scores, pairs: PairSet) -> tuple[list[ScoredPair], list[ScoredPair]]:
    """Those left out when `pairs` were scored: first the pairs proper, then the controls."""
    controls = {row for row, pair in enumerate(pairs, start=1) if pair.role == "control"}
    return (
        [pair for pair in scores.left_out if pair.row not in controls],
        [pair for pair in scores.left_out if pair.row in controls],
    )


def category_scores(scores: Scores, category: str | None) -> CategoryScores:
    """What FairLens's own views need to know about a category, beyond the public interface."""
    return scores._of(category)


def control_of(scores: Scores, category: str | None) -> Grid | None:
    return None if scores._of(category).control is None else scores.control(category)


def trace_in(scores: Scores, category: str) -> Trace | None:
    return scores._of(category).trace if category in scores.categories else None
