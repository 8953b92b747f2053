"""What one open page holds. Handlers change it, and the page redraws whatever that affects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock

from fairlens.dashboard.forms import EvaluationForm, SteerForm
from fairlens.dashboard.held import (
    Bench,
    Closeup,
    Download,
    Job,
    Lesson,
    Notice,
    Offer,
    Slot,
    TabRequest,
    Trial,
)
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron
from fairlens.edits.origin import Origin, Selection
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS
from fairlens.evaluation.grid import DEFAULT_TOPS
from fairlens.figures.scatter import Axes
from fairlens.figures.steering import SignedAxes
from fairlens.locate.ranking import Grid
from fairlens.locate.record import MAIN_SITE, Site, Unequal
from fairlens.locate.scores import DEFAULT_ALPHA, Ranking, Scores, category_scores
from fairlens.locate.shipped import bundled_scores
from fairlens.locate.signed import SignedScores
from fairlens.operations.generate import BeforeAfter, GenerateRequest
from fairlens.operations.opening import (
    OPENING_CATEGORY,
    OPENING_SET,
    OPENING_TOP,
    load_opening,
    opening_pair,
)
from fairlens.operations.score import ScoreRequest
from fairlens.pairs.checking import TokenCheck
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.sources import load_pairs
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.steering.result import Steering

THIS_PAIR = "This pair"
THIS_PAGE = "This page's pairs"
MAX_TOP = 200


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
    # The edit while `top` is 0: picked by hand, scaled by hand, or fitted.
    picked: Edit = NO_EDIT

    new_tokens: int = DEFAULT_NEW_TOKENS
    penalty: float = 1.0
    generated: GenerateRequest | None = None
    result: BeforeAfter | None = None
    generating: Job | None = None

    inspected: Neuron | None = None
    gain: float = 0.0
    closeup: Closeup | None = None

    added_sets: Mapping[str, Scores] = field(default_factory=dict)
    chosen_focus: str = THIS_PAGE
    compared: tuple[str, ...] = field(default_factory=lambda: tuple(bundled_scores()))
    compared_top: int = 200
    # Scores from the Compare tab that Explore shows in place of this page's own.
    guest: Scores | None = None
    guest_name: str = ""
    set_aside: tuple[str, int, Edit] = (OPENING_CATEGORY, OPENING_TOP, NO_EDIT)

    steer_form: SteerForm = field(default_factory=SteerForm)
    signed: Mapping[tuple[Pair, ...], SignedScores] = field(default_factory=dict)
    signed_axes: SignedAxes = "bias"
    signing: Job | None = None
    # By the digest of the task.
    fits: Mapping[str, Steering] = field(default_factory=dict)
    being_fitted: tuple[str, ...] = ()
    unfinished: Steering | None = None
    fitting: Job | None = None
    strength: float = 100
    testing: Job | None = None
    bench: Bench = field(default_factory=Bench)
    training: Job | None = None
    probing: Job | None = None
    mapping: Job | None = None

    form: EvaluationForm = field(default_factory=EvaluationForm)
    trials: Mapping[Slot, Trial] = field(default_factory=dict)
    judging: Job | None = None
    evaluating: Job | None = None
    sweeping: Job | None = None
    auditing: Job | None = None
    exporting: Job | None = None
    sweep_grid: tuple[Sequence[Ranking], str] = (
        ("bias", "specificity"),
        ", ".join(map(str, DEFAULT_TOPS)),
    )
    sweep_axes: tuple[str, str] = ("", "")

    tab: TabRequest = field(default_factory=lambda: TabRequest("explore"))
    # Counts the times that a link or a lesson has set the controls.
    set_ups: int = 0
    lesson: Lesson | None = None
    learned: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    opened: bool = False
    seen_tabs: frozenset[str] = frozenset()
    download: Download | None = None
    notices: Mapping[str, Notice] = field(default_factory=dict)
    drawn: Mapping[object, object] = field(default_factory=dict)
    drawing: Lock = field(default_factory=Lock)

    def __deepcopy__(self, memo: object) -> "Visit":
        return replace(self, drawing=Lock())

    @property
    def scores_by_category(self) -> dict[str, Scores]:
        shown = [self.guest] if self.guest else filter(None, [self.scores, self.pair_scores])
        return {category: scores for scores in shown for category in scores.categories}

    @property
    def category(self) -> str | None:
        """The category chosen, or the first if that one has gone."""
        known = self.scores_by_category
        return self.chosen_category if self.chosen_category in known else next(iter(known), None)

    @property
    def shown_scores(self) -> Scores | None:
        return self.scores_by_category.get(self.category or "")

    @property
    def score_sets(self) -> dict[str, Scores]:
        own = {THIS_PAGE: self.scores} if self.scores else {}
        return {**own, **bundled_scores(), **self.added_sets}

    @property
    def focus(self) -> str:
        sets = self.score_sets
        return self.chosen_focus if self.chosen_focus in sets else next(iter(sets))

    @property
    def weights_missing(self) -> str | None:
        """Why nothing can be run for the scores shown, if it cannot."""
        if self.guest is None or (self.model and self.model.name == self.guest.model.name):
            return None
        return f"This needs the weights of {self.guest.model.name}, which is not the loaded model."

    @property
    def control(self) -> Grid | None:
        """The shown category's control, which exists only at the main site."""
        if (scores := self.shown_scores) is None or self.site != MAIN_SITE:
            return None
        return category_scores(scores, self.category).control

    @property
    def usable_ranking(self) -> Ranking:
        """The ranking chosen, or BiasScore if these scores cannot give it."""
        usable = {
            "fairness": self.shown_scores and self.shown_scores.has_importance,
            "specificity": self.control is not None,
        }
        return self.ranking if usable.get(self.ranking) else "bias"

    @property
    def neuron(self) -> Neuron | None:
        """The neuron last clicked, else the first selected, else the category's top one."""
        if (scores := self.shown_scores) is None:
            return None
        return self.inspected or (self.selection or scores.top(1, self.category))[0]

    @property
    def selection_inputs(self) -> tuple[object, ...]:
        """Everything that the selection and its scores depend on."""
        ranking = self.ranking, self.site, self.alpha, self.per_layer
        return self.shown_scores, self.category, ranking, self.top, self.picked, self.adapter

    @property
    def selection(self) -> Selection:
        """The top neurons of the ranking or, while `top` is 0, those picked."""
        if not self.top:
            origin = self.picked.origin
            return Selection(
                self.picked.gains, replace(origin, category=origin.category or self.category)
            )
        if (scores := self.shown_scores) is None:
            return Selection((), Origin())
        return scores.top(
            min(self.top, scores.model.layers * scores.model.neurons),
            self.category,
            by=self.usable_ranking,
            site=self.site,
            alpha=self.alpha,
            per_layer=self.per_layer,
        )

    @property
    def edit(self) -> Edit:
        """The selection with its gains, which are 0 unless they were set."""
        selection = self.selection
        return Edit.zero(selection) if self.top else self.picked.with_origin(selection.origin)

    @property
    def adapter(self) -> MqarAdapter | None:
        return self.bench.adapter if self.bench.in_use else None

    @property
    def change(self) -> Edit:
        """What the page runs: the selection, with the adapter if that is in use."""
        return self.edit.with_adapter(self.adapter)

    @property
    def score_request(self) -> ScoreRequest:
        return ScoreRequest(self.pairs, self.unequal)

    @property
    def generate_request(self) -> GenerateRequest:
        return GenerateRequest(self.prompts, self.change, self.new_tokens, self.penalty)

    def fairness(self, scores: Scores) -> Grid:
        return scores.fairness(
            self.category, site=self.site, alpha=self.alpha, per_layer=self.per_layer
        )

    def use(self, edit: Edit) -> None:
        """Make an edit of the loaded model the page's own."""
        self.dismiss_guest()
        self.top, self.picked = 0, edit

    def dismiss_guest(self) -> None:
        """Go back to this page's own scores, but stay with the category."""
        category = self.chosen_category
        self.show_guest(None)
        self.chosen_category = category

    def show_guest(self, name: str | None) -> None:
        """Show a score set on Explore, or go back to this page's own scores and selection."""
        scores = None if name in (None, THIS_PAGE) else self.score_sets[name or ""]
        if scores is self.guest:
            return
        if self.guest is None:
            self.set_aside = self.chosen_category, self.top, self.picked
        self.guest, self.guest_name = scores, name or ""
        if scores:
            self.top, self.picked = self.top or OPENING_TOP, NO_EDIT
        else:
            self.chosen_category, self.top, self.picked = self.set_aside
        self.forget_neuron()

    def forget_neuron(self) -> None:
        self.inspected = self.closeup = None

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
