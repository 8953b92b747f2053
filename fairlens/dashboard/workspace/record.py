"""The workspace's fields: all that a person has chosen, and nothing that was computed."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from fairlens.dashboard.workspace import forms
from fairlens.dashboard.workspace.values import BlobRef, Frozen, Text
from fairlens.edits.identity import ModelInfo
from fairlens.locate.record import MAIN_SITE, Site, Unequal
from fairlens.locate.scores import DEFAULT_ALPHA
from fairlens.operations.opening import OPENING_CATEGORY, OPENING_PROMPTS, OPENING_SET, OPENING_TOP
from fairlens.repairs.lowrank.task import RepairSettings

THIS_PAIR = "This pair"
MAX_TOP = 200
UNDO_STEPS = 50

PickBy = Literal["bias", "fairness", "specificity", "effect", "selective"]
TabName = Literal[
    "explore", "pairs", "neuron", "compare", "behaviour", "repair", "evaluate", "learn"
]
_Percent = Annotated[int, Field(ge=1, le=100)]


def tab_named(name: object) -> object:
    """Translate a tab's name from a stored workspace or a link, where Repair may be "steer"."""
    return "repair" if name == "steer" else name


class NeuronPick(Frozen):
    """Which neurons are selected: the `top` of a ranking, zeroed, or else those of an `edit`."""

    category: Text = OPENING_CATEGORY
    ranking: PickBy = "effect"
    site: Site = MAIN_SITE
    alpha: Annotated[float, Field(ge=0, le=1)] = DEFAULT_ALPHA
    per_layer: bool = False
    top: Annotated[int, Field(ge=0, le=MAX_TOP)] = 0
    edit: BlobRef | None = None


class ComparedScores(Frozen):
    """The guest: scores from Compare that Explore shows, with a selection that is not the edit."""

    scores: Text
    pick: NeuronPick = NeuronPick()


class Adapter(Frozen):
    """An MQAR adapter on the server's disk. With no `folder`, it is the one that `Host` has."""

    folder: Text = ""
    digest: Text = ""
    in_use: bool = False
    strength: _Percent = 100


class LowRank(Frozen):
    """The low-rank repair in use, as the key under which its fitted weights are looked up.

    A bundled name in `pairs` stands for the bundled probes in that language.
    """

    model: ModelInfo
    pairs: BlobRef | Literal["builtin:en", "builtin:es"]
    category: Text
    rank: int
    steps: int
    seed: int
    strength: _Percent = 100

    @property
    def settings(self) -> RepairSettings:
        return RepairSettings(rank=self.rank, steps=self.steps, seed=self.seed)


class Prompting(Frozen):
    """Whether prompts go through the model's chat template, and with which system prompt."""

    chat: bool = False
    system: Text = ""


class Draft(Frozen):
    """The pairs and the edit, which are what Undo and Redo cover.

    Attributes:
        pairs: The set of pairs.
        numbering: Changes whenever a row's number comes to mean another pair.
        unequal: What is done with the set's pairs whose prompts differ in length.
        prompt_1, prompt_2: The pair that is typed on Explore.
        scored: The typed pair as it was when it was scored, as the category "This pair".
        prompting: With None, prompts reach the model as the server was started to send them.
        pick, adapter, repair: The parts of the edit.
        guest: Other scores that are open on Explore.
        strengths: The Repair tab's sliders, in percent, by method.
        repair_top: How many neurons the Repair tab zeroes, unless Explore has a Top K.
    """

    pairs: BlobRef | Literal["builtin:en", "builtin:es"] = OPENING_SET
    numbering: int = 0
    unequal: Unequal = "skip"
    prompt_1: Text = OPENING_PROMPTS[0]
    prompt_2: Text = OPENING_PROMPTS[1]
    scored: tuple[Text, Text] | None = None
    prompting: Prompting | None = None
    pick: NeuronPick = NeuronPick()
    adapter: Adapter = Adapter()
    repair: LowRank | None = None
    guest: ComparedScores | None = None
    strengths: dict[Text, _Percent] = Field(default_factory=dict, max_length=100)
    repair_top: Annotated[int, Field(ge=1, le=MAX_TOP)] = OPENING_TOP

    @property
    def edited(self) -> bool:
        """Whether any part of an edit is in use."""
        return self != self.unedited

    @property
    def unedited(self) -> "Draft":
        """This draft with no edit. The Repair tab goes on offering to zero as many neurons."""
        return self.but(
            pick=self.pick.but(top=0, edit=None),
            adapter=self.adapter.but(in_use=False),
            repair=None,
            repair_top=self.pick.top or self.repair_top,
        )

    @property
    def work(self) -> "Draft":
        """This draft without the settings that only change what is being looked at."""
        pick = self.pick if self.pick.top else NeuronPick(edit=self.pick.edit)
        return self.but(pick=pick, strengths={}, repair_top=OPENING_TOP)

    @property
    def prompts(self) -> tuple[str, str]:
        return self.prompt_1, self.prompt_2

    @property
    def blobs(self) -> list[BlobRef]:
        picks = self.pick.edit, self.guest and self.guest.pick.edit
        named = self.pairs, *picks, self.repair and self.repair.pairs
        return [each for each in named if isinstance(each, BlobRef)]


_Drafts = Annotated[tuple[Draft, ...], Field(max_length=UNDO_STEPS)]


class Workspace(Frozen):
    """All that a person has chosen. The fields from `picker` on are the tabs' forms.

    Attributes:
        past, future: The drafts that Undo and Redo bring back, the nearest last.
        gesture: The typing or dragging that made the last step, which stays a single step.
        model: The model that the person knows to be in use, to tell them if it changes.
        stopped: The set of pairs whose scoring the person has stopped.
    """

    format: Literal[3] = 3
    draft: Draft = Field(default_factory=Draft)
    past: _Drafts = ()
    future: _Drafts = ()
    gesture: Text = ""

    tab: TabName = "explore"
    model: ModelInfo | None = None
    stopped: BlobRef | Text | None = None

    picker: forms.ModelForm = forms.ModelForm()
    explore: forms.ExploreForm = forms.ExploreForm()
    pairs: forms.PairsForm = forms.PairsForm()
    scan: forms.ScanForm = forms.ScanForm()
    neuron: forms.NeuronForm = forms.NeuronForm()
    compare: forms.CompareForm = forms.CompareForm()
    decisions: forms.DecisionsForm = forms.DecisionsForm()
    texts: forms.TextsForm = forms.TextsForm()
    steer: forms.SteerForm = forms.SteerForm()
    repair: forms.RepairForm = forms.RepairForm()
    adapter: forms.AdapterForm = forms.AdapterForm()
    evaluation: forms.EvaluationForm = forms.EvaluationForm()
    sweep: forms.SweepForm = forms.SweepForm()
    lessons: forms.Lessons = forms.Lessons()

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_formats(cls, stored: Any) -> Any:
        """Migrate a stored workspace.

        Formats 1 and 2 had the guest outside the draft, and showed all of Explore's controls.
        In format 1, the sliders were two fields, `strength` and `sliders`.
        """
        if not (isinstance(stored, dict) and stored.get("format") in (1, 2)):
            return stored

        def draft(old: dict[str, Any]) -> dict[str, Any]:
            if stored["format"] == 2:
                return old
            sliders = {"steering": old.get("strength", 100), **old.get("sliders", {})}
            top = sliders.pop("top", OPENING_TOP)
            moved = {method: percent for method, percent in sliders.items() if percent != 100}
            return old | {"strengths": moved, "repair_top": top}

        try:
            drafts = {key: [*map(draft, stored.get(key, ()))] for key in ("past", "future")}
            own = {
                "draft": draft(stored.get("draft", {})) | {"guest": stored.get("guest")},
                "explore": {"lens": "responds", **stored.get("explore", {}), "all_controls": True},
                "tab": tab_named(stored.get("tab", "explore")),
            }
        except (TypeError, AttributeError) as error:
            raise ValueError(error) from error
        return stored | drafts | own | {"format": 3}

    @property
    def blobs(self) -> list[BlobRef]:
        """The blobs in use, apart from those that only Undo or Redo would bring back."""
        unread = [self.pairs.unread.file] if self.pairs.unread else []
        corpus = [self.neuron.corpus] if self.neuron.corpus else []
        uploaded = *self.compare.uploaded, *unread, *corpus, *self.decisions.blobs
        return [*self.draft.blobs, *uploaded]

    @property
    def all_blobs(self) -> dict[str, BlobRef]:
        """Every blob that it refers to, by digest, the most needed first."""
        earlier = (each for draft in (*self.past[::-1], *self.future[::-1]) for each in draft.blobs)
        return {each.digest: each for each in (*self.blobs, *earlier)}

    def with_draft(self, **changes: object) -> "Workspace":
        """Return a copy with changes to its draft."""
        return self.but(draft=self.draft.but(**changes))

    def exploring(self, **settings: object) -> "Workspace":
        """Return a copy that is on Explore with all its controls, and with any of its settings."""
        return self.but(tab="explore", explore=self.explore.but(all_controls=True).but(**settings))
