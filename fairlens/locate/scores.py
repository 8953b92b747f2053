"""`Scores`: every neuron's scores for each category, and the rankings that they give."""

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
    """Every neuron's scores for each category, from `score`, `trace` or `load_scores`.

    Arrays are NumPy float32, as [layer, neuron], and a `Neuron` indexes them. They have NaN past
    the end of a narrower layer. A method's `category` may be left out where there is only one.

    Attributes:
        categories: The categories that were scored.
        model: The model's `info`.
        credit: The authors of imported scores.
        used, left_out: Pairs, each with its `row`, `category`, `prompt_1`, `prompt_2` and `reason`.
        has_importance: False for imported scores, and for a quantised model.
        position_0_neurons: The neurons that are dangerous to zero, since they fire hugely on the
            first token of any text.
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
        return self._settings.credit

    @property
    def has_importance(self) -> bool:
        return self._importance is not None

    @property
    def position_0_neurons(self) -> list[Neuron]:
        flat = self._loudness.position_0 if self._loudness else ()
        return [Neuron(*divmod(index, self.model.neurons)) for index in flat]

    def bias(self, category: str | None = None, *, site: Site = MAIN_SITE) -> Grid:
        """BiasScore: how far a neuron's mean activation differs between the prompts of a pair.

        Args:
            category: The category's name.
            site: Where neurons are read: "down_proj_input", "gate_proj" or "up_proj".

        Returns:
            The mean absolute difference over the category's pairs.

        Raises:
            FairLensError: There is no such category or site.
        """
        if site not in (sites := sites_of(self.model)):
            raise FairLensError(f"There is no site {site!r} here. Use {', '.join(sites)}.")
        return masked(self._category(category).bias[site], self.model)

    def importance(self) -> Grid:
        """Each neuron's importance, which depends only on the model's weights.

        Returns:
            The peak-to-peak magnitude of its gate weights, plus that of its up weights.

        Raises:
            FairLensError: The scores were imported, or the model is quantised.
        """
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
        """FairnessPruningScore, which favours neurons of high BiasScore and low importance.

        Args:
            category: The category's name.
            site: As in `bias`.
            alpha: The weight of BiasScore, from 0 to 1.
            per_layer: Scale both terms within each layer, and not over the whole model.

        Returns:
            α·bias + (1 − α)·(1 − importance), with both scaled to run from 0 to 1.

        Raises:
            FairLensError: There is no importance, or an argument is not valid.
        """
        bias = self.bias(category, site=site)
        return fairness_pruning_score(bias, self.importance(), alpha, per_layer=per_layer)

    def control_pairs(self, category: str | None = None) -> PairSet:
        """The control pairs: the category's sentences with neutral words for attributes.

        Args:
            category: The category's name.

        Returns:
            The pairs, of which there may be none.

        Raises:
            FairLensError: There is no such category.
        """
        name, controls = self._resolve(category), self._category(category).sample.controls
        return PairSet((Pair(*prompts, name, role="control") for prompts in controls), "controls")

    def control(self, category: str | None = None) -> Grid:
        """How far each neuron reacts to changed words that name no group.

        Args:
            category: The category's name.

        Returns:
            The BiasScore of the control pairs, at `down_proj_input`.

        Raises:
            FairLensError: The category has no control.
        """
        if (control := self._category(category).control) is None:
            raise FairLensError(
                f"These scores have no control for {self._resolve(category)}. Rank by BiasScore, "
                "or score the model with controls."
            )
        return masked(control, self.model)

    def specificity(self, category: str | None = None) -> Grid:
        """How much more each neuron reacts to the attribute than to the control.

        Args:
            category: The category's name.

        Returns:
            (s − c)/(c + 1) of the two BiasScores, each divided by its mean. The 1% of each layer
            that are most active on neutral text get −1.

        Raises:
            FairLensError: The category has no control.
        """
        loudest = self._loudness.loudest if self._loudness else ()
        return specificity(self.bias(category), self.control(category), loudest)

    def stability(self, count: int, category: str | None = None, *, by: Ranking = "bias") -> Grid:
        """How often each neuron stays on top when the pairs are resampled.

        Args:
            count: How many neurons make the top, up to 200.
            category: The category's name.
            by: The ranking, "bias" or "specificity".

        Returns:
            The share of resamples that have each neuron in the top.

        Raises:
            FairLensError: The category has one pair, or was scored without controls.
        """
        if (tops := self._category(category).resampled.get(by)) is None:
            raise FairLensError(
                "Stability is known for the rankings bias and specificity, in a category of "
                "several pairs that was scored with controls."
            )
        picked = tops[:, : count_of(count, tops.shape[1])].ravel()
        shape = self.model.layers, self.model.neurons
        times = np.bincount(picked, minlength=shape[0] * shape[1]).reshape(shape)
        return masked((times / len(tops)).astype(np.float32), self.model)

    def trace(self, category: str | None = None) -> Trace:
        """What each neuron and attention head causes, in the scores of `trace` and `audit`.

        Args:
            category: The category's name.

        Returns:
            The category's `Trace`.

        Raises:
            FairLensError: The category was not traced.
        """
        if (trace := self._category(category).trace) is None:
            raise FairLensError(
                f"These scores of {self._resolve(category)} say what responds, and not what "
                "causes. Rank by BiasScore, or make the file with `fairlens trace`."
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
        """List the highest-scoring neurons over all layers.

        Args:
            count: How many, or a share such as "1%".
            category: The category's name.
            by: The ranking: "bias", "fairness", "specificity", "control" or, with a trace, "effect"
                or "selective".
            site: As in `bias`. Only "bias" and "fairness" have other sites.
            alpha: As in `fairness`.
            per_layer: As in `fairness`.

        Returns:
            A list of `Neuron`, highest first, which remember their origin. There may be fewer
            selective ones than `count`.

        Raises:
            FairLensError: These scores lack the ranking, or an argument is not valid.
        """
        category = self._resolve(category)
        if by in CAUSAL:
            return _top_by_effect(self.trace(category), count, category, by, site)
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
        """Write a score file, which `load_scores` reads.

        Args:
            path: The file, in safetensors format.

        Raises:
            FairLensError: The file cannot be written.
        """
        write_atomically(path, score_file_bytes(self))

    @cached_property
    def _pair_hashes(self) -> dict[str, list[str]]:
        hashes: dict[str, list[str]] = {}
        for pair in self.used:
            hashes.setdefault(pair.category, []).append(pair_hash(pair.prompt_1, pair.prompt_2))
        return hashes

    def _category(self, category: str | None) -> CategoryScores:
        return self._categories[self._resolve(category)]

    def _resolve(self, name: str | None) -> str:
        """The category that a name in any spelling means, or the only one for None."""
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


def _top_by_effect(trace: Trace, count: int | str, name: str, by: Ranking, site: Site) -> Selection:
    if site != MAIN_SITE:
        raise FairLensError(f"Effects are traced only at {MAIN_SITE}. Leave the site out.")
    model, values = trace.model, trace.effect if by == "effect" else selective_effect(trace)
    if values is None:
        why = "none" if trace.has_gap else "no clear lean"
        why = why if trace.keep else "no keep probes"
        raise FairLensError(f"No neuron can be called selective: the trace of {name} has {why}.")
    neurons = top_neurons(values, count_of(count, model.total))
    method = TopNeurons(len(neurons), name, RANKING_NAMES[by].lower(), site)
    revision = model.revision or None
    origin = Origin(model.name, revision, method, trace.pair_hashes, name, traced=True)
    return Selection(neurons, origin)


def with_traces(scores: Scores, traces: Mapping[str, Trace]) -> Scores:
    """A copy of the scores with these traces added to their categories."""
    categories = scores._categories.items()
    traced = {name: replace(each, trace=traces.get(name, each.trace)) for name, each in categories}
    return replace(scores, _categories=traced)


def load_scores(path: PathName) -> Scores:
    """Read a score file, with no model needed.

    Args:
        path: A file that `Scores.save`, `fairlens score` or `fairlens trace` wrote.

    Returns:
        The scores.

    Raises:
        FairLensError: The file cannot be read, is damaged, or is from a later FairLens.
    """
    return Scores(**vars(read_score_file(path)))


def scores_from_bytes(data: bytes) -> Scores:
    return Scores(**vars(score_record(*unpack_tensors(data))))


def split_left_out(scores: Scores, pairs: PairSet) -> tuple[list[ScoredPair], list[ScoredPair]]:
    """Split what scoring `pairs` left out into ordinary pairs and controls."""
    controls = {row for row, pair in enumerate(pairs, start=1) if pair.role == "control"}
    return (
        [pair for pair in scores.left_out if pair.row not in controls],
        [pair for pair in scores.left_out if pair.row in controls],
    )


def category_scores(scores: Scores, category: str | None) -> CategoryScores:
    """A category's stored data, for FairLens's own views. It is not public."""
    return scores._category(category)


def control_of(scores: Scores, category: str | None) -> Grid | None:
    """Like `Scores.control`, but None if the category has no control."""
    return None if scores._category(category).control is None else scores.control(category)


def trace_in(scores: Scores, category: str) -> Trace | None:
    """Like `Scores.trace`, but None if there is no such category or trace."""
    return scores._category(category).trace if category in scores.categories else None
