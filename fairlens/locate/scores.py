"""Scores for every neuron of a model, and rankings by them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from fairlens.engine.edits import Origin, Selection
from fairlens.engine.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.locate.ranking import Grid, count_of, fairness_pruning_score, top_neurons
from fairlens.locate.record import ScoredPair, Settings
from fairlens.pairs.pair import pair_hash
from fairlens.pairs.records import CategorySpellings
from fairlens.storage.files import PathName, write_atomically

Site = Literal["gate_proj", "up_proj", "down_proj_input"]
Ranking = Literal["bias", "fairness"]

SITES: tuple[Site, ...] = get_args(Site)
MAIN_SITE: Site = "down_proj_input"
DEFAULT_ALPHA = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """The result of `score` or `load_scores`. Arrays are float32, of shape [layer, neuron].

    Wherever there is only one category, it need not be named.
    """

    model: ModelInfo
    used: tuple[ScoredPair, ...]
    left_out: tuple[ScoredPair, ...]
    _settings: Settings
    _bias: Mapping[str, Mapping[Site, Grid]]
    _importance: Grid | None

    def __repr__(self) -> str:
        return (
            f"Scores({self.model.name!r}, categories={self.categories}, {len(self.used)} pairs "
            f"used, {len(self.left_out)} left out)"
        )

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(self._bias)

    @property
    def has_importance(self) -> bool:
        """False for a quantised model, whose weights cannot be scored."""
        return self._importance is not None

    def bias(self, category: str | None = None, *, site: Site = MAIN_SITE) -> Grid:
        """BiasScore: how far a neuron's mean activation moves between the prompts of a pair."""
        if site not in SITES:
            raise FairLensError(f"There is no site {site!r}. Use {', '.join(SITES)}.")
        return self._bias[self._category(category)][site].copy()

    def importance(self) -> Grid:
        """The peak-to-peak magnitude of each neuron's gate and up weights."""
        if self._importance is not None:
            return self._importance.copy()
        if scheme := self._settings.quantisation:
            raise FairLensError(
                f"{self.model.name} is quantised ({scheme}), so scores of its weights cannot be "
                "computed. Rank by BiasScore, or score the unquantised model."
            )
        raise FairLensError("These scores hold no importance. Rank by BiasScore, or score again.")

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
        category = self._category(category)
        if by == "bias":
            values, name = self.bias(category, site=site), "BiasScore"
        elif by == "fairness":
            values = self.fairness(category, site=site, alpha=alpha, per_layer=per_layer)
            scope = "per layer" if per_layer else "globally"
            name = f"FairnessPruningScore (alpha {alpha:g}, normalised {scope})"
        else:
            raise FairLensError(f"There is no ranking {by!r}. Use bias or fairness.")
        count = count_of(count, values.size)
        origin = Origin(
            model=self.model.name,
            revision=self.model.revision or None,
            method=f"top {count} of {category} by {name} at {site}",
            pair_hashes=tuple(self._pair_hashes.get(category, ())),
        )
        return Selection(top_neurons(values, count), origin)

    def save(self, path: PathName) -> None:
        from fairlens.locate.score_files import score_file_bytes

        write_atomically(path, score_file_bytes(self))

    @cached_property
    def _pair_hashes(self) -> dict[str, list[str]]:
        hashes: dict[str, list[str]] = {}
        for pair in self.used:
            hashes.setdefault(pair.category, []).append(pair_hash(pair.prompt_1, pair.prompt_2))
        return hashes

    def _category(self, name: str | None) -> str:
        if name is None and len(self._bias) == 1:
            return self.categories[0]
        if name is not None:
            if name in self._bias:
                return name
            spell = CategorySpellings(self._bias)
            for category in self._bias:
                if spell(category) == spell(name):
                    return category
        problem = "No category is named" if name is None else f"There are no scores for {name!r}"
        raise FairLensError(f"{problem}. Choose one of: {', '.join(self._bias)}.")
