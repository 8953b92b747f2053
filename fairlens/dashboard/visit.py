"""What one open page holds. Handlers change it, and the page redraws whatever that affects."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import NamedTuple

from fairlens.engine.continuations import DEFAULT_NEW_TOKENS
from fairlens.engine.edits import Edit, Neuron, Origin, Selection
from fairlens.engine.identity import ModelInfo
from fairlens.figures.scatter import Axes
from fairlens.jobs.opening import (
    OPENING_CATEGORY,
    OPENING_SET,
    OPENING_TOP,
    load_opening,
    opening_pair,
)
from fairlens.jobs.requests import BeforeAfter, GenerateRequest, ScoreRequest
from fairlens.locate.ranking import Grid
from fairlens.locate.record import Unequal
from fairlens.locate.scores import DEFAULT_ALPHA, MAIN_SITE, Ranking, Scores, Site
from fairlens.pairs.checking import TokenCheck
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.sources import load_pairs
from fairlens.progress import Progress

THIS_PAIR = "This pair"


class Notice(NamedTuple):
    text: str
    is_error: bool = False


@dataclass(frozen=True, eq=False)
class Download:
    name: str
    data: bytes


@dataclass(frozen=True, eq=False)
class Offer:
    """A pair to put in the editor. Offering the same pair again is a new offer."""

    pair: Pair


@dataclass(eq=False)
class Job:
    """Work in progress. It stops at its next step once the visit no longer holds it."""

    progress: Progress


@dataclass
class Visit:
    """Fields are replaced, never changed in place, so visits can share their opening values."""

    pairs: PairSet
    offer: Offer
    prompts: tuple[str, str]
    earlier_pairs: tuple[PairSet, ...] = ()
    table_fault: str | None = None
    table_resets: int = 0
    check: TokenCheck | None = None
    rewordings: tuple[Pair, ...] = ()

    model: ModelInfo | None = None
    unequal: Unequal = "skip"
    scores: Scores | None = None
    scored: ScoreRequest | None = None
    pair_scores: Scores | None = None
    scoring: Job | None = None

    chosen_category: str = OPENING_CATEGORY
    ranking: Ranking = "bias"
    site: Site = MAIN_SITE
    alpha: float = DEFAULT_ALPHA
    per_layer: bool = False
    axes: Axes = "depth"
    top: int = OPENING_TOP
    picked: tuple[Neuron, ...] = ()

    new_tokens: int = DEFAULT_NEW_TOKENS
    penalty: float = 1.0
    generated: GenerateRequest | None = None
    result: BeforeAfter | None = None
    generating: Job | None = None

    download: Download | None = None
    notices: Mapping[str, Notice] = field(default_factory=dict)
    drawn: Mapping[object, object] = field(default_factory=dict)
    drawing: Lock = field(default_factory=Lock)

    def __deepcopy__(self, memo: object) -> "Visit":
        return replace(self, drawing=Lock())

    @property
    def scores_by_category(self) -> dict[str, Scores]:
        both = (scores for scores in (self.scores, self.pair_scores) if scores)
        return {category: scores for scores in both for category in scores.categories}

    @property
    def category(self) -> str | None:
        """The category chosen, or the first if that one has gone."""
        known = self.scores_by_category
        return self.chosen_category if self.chosen_category in known else next(iter(known), None)

    @property
    def shown_scores(self) -> Scores | None:
        return self.scores_by_category.get(self.category or "")

    @property
    def usable_ranking(self) -> Ranking:
        """The ranking chosen, unless it needs weights that could not be scored."""
        return self.ranking if self.shown_scores and self.shown_scores.has_importance else "bias"

    @property
    def selection_inputs(self) -> tuple[object, ...]:
        """Everything that the selection and its scores depend on."""
        ranking = self.ranking, self.site, self.alpha, self.per_layer
        return self.shown_scores, self.category, ranking, self.top, self.picked

    @property
    def selection(self) -> Selection:
        """The top neurons of the ranking or, while `top` is 0, those picked by hand."""
        if (scores := self.shown_scores) is None:
            return Selection((), Origin())
        if not self.top:
            return Selection(self.picked, Origin(scores.model.name, scores.model.revision))
        return scores.top(
            min(self.top, scores.model.layers * scores.model.neurons),
            self.category,
            by=self.usable_ranking,
            site=self.site,
            alpha=self.alpha,
            per_layer=self.per_layer,
        )

    @property
    def score_request(self) -> ScoreRequest:
        return ScoreRequest(self.pairs, self.unequal)

    @property
    def generate_request(self) -> GenerateRequest:
        return GenerateRequest(
            self.prompts, Edit.zero(self.selection), self.new_tokens, self.penalty
        )

    def fairness(self, scores: Scores) -> Grid:
        return scores.fairness(
            self.category, site=self.site, alpha=self.alpha, per_layer=self.per_layer
        )

    def reset_table(self) -> None:
        """Drop the changes in the table that the set has not accepted."""
        self.table_resets += self.table_fault is not None
        self.table_fault = None

    def notify(self, place: str, notice: Notice | None) -> None:
        others = {key: value for key, value in self.notices.items() if key != place}
        self.notices = others | ({place: notice} if notice else {})


def first_visit(model_name: str) -> Visit:
    """The page as it opens, with whatever results ship for the model."""
    pair = opening_pair()
    visit = Visit(load_pairs(OPENING_SET), Offer(pair), (pair.prompt_1, pair.prompt_2))
    if shipped := load_opening(model_name):
        visit.scores, opening = shipped
        visit.model, visit.scored = visit.scores.model, visit.score_request
        visit.check, visit.result = opening.check, opening.result
        visit.generated = visit.generate_request
    return visit
