"""Each tab's own settings. What is typed in a form stays text until a request is made of it."""

from typing import Annotated, Literal

from pydantic import Field

from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS
from fairlens.dashboard.workspace.values import Frozen, Kept, Text
from fairlens.edits.neurons import Head, Neuron
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS
from fairlens.evaluation.grid import DEFAULT_TOPS
from fairlens.evaluation.verdict import Thresholds
from fairlens.figures.causes import CauseAxes
from fairlens.figures.scatter import Axes
from fairlens.figures.steering import SignedAxes
from fairlens.locate.scores import Ranking
from fairlens.measure.limits import MIN_GAP
from fairlens.operations.opening import OPENING_SAMPLING
from fairlens.operations.steer import SteerBy
from fairlens.pairs.cases import BUNDLED_CASES, BUNDLED_PEOPLE
from fairlens.pairs.pair import CATEGORIES, DEFAULT_CATEGORY
from fairlens.repairs.lowrank.recipe import DEFAULT_RANK, DEFAULT_STEPS
from fairlens.repairs.mqar.recipe import Recipe
from fairlens.repairs.steering.recipe import DEFAULT_NEURONS

OWN_SCORES = "Your pairs"
MAX_UPLOADED_SCORES = 12

# None stands for the bundled probes in the language of the set.
Probes = Literal["builtin:en", "builtin:es", "own"] | None
Method = Literal["zeroing", "steering", "repair", "adapter"]
_Names = Annotated[tuple[Text, ...], Field(max_length=100)]
_THRESHOLDS = Thresholds()


class ModelForm(Frozen):
    name: Text | None = None
    revision: Text = ""
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None
    system: Text | None = None


class ExploreForm(Frozen):
    """While it `follows`, the effect and the texts are computed without being asked for."""

    heatmap: Literal["categories", "neurons"] = "categories"
    relative: bool = True
    axes: Axes = "depth"
    lens: Literal["responds", "causes"] = "responds"
    cause_heatmap: Literal["categories", "neurons", "heads", "pair"] = "categories"
    cause_axes: CauseAxes = "depth"
    follows: bool = True
    new_tokens: Annotated[int, Field(ge=1)] = DEFAULT_NEW_TOKENS
    penalty: Annotated[float, Field(ge=1, le=2)] = 1.0
    add_as: Text = DEFAULT_CATEGORY


class Unread(Frozen):
    """A file whose `headings` were not recognised, and the one chosen for each column so far."""

    file: Kept
    headings: _Names
    prompt_1: Text = ""
    prompt_2: Text = ""
    category: Text = ""
    continuation_1: Text = ""
    continuation_2: Text = ""


class PairsForm(Frozen):
    encoding: Text = ""
    unread: Unread | None = None
    append: bool = False
    dataset: Text = ""
    template: Text = "The landlord met {a} {attribute} tenant and expected that"
    attributes: Text = "elderly, young\nolder, younger"
    template_category: Text = CATEGORIES[0]
    search: Text = ""
    page: Annotated[int, Field(ge=0)] = 0
    all_columns: bool = False
    new_category: Text = ""
    new_prompt_1: Text = ""
    new_prompt_2: Text = ""


class NeuronForm(Frozen):
    """Without a `neuron`, it is the first one selected. `scores` names the set that it is in.

    A `head` is shown in the neuron's place.
    """

    neuron: Neuron | None = None
    head: Head | None = None
    scores: Text = OWN_SCORES
    category: Text | None = None
    gain: Annotated[float, Field(ge=-2, le=3)] = 0.0


class CompareForm(Frozen):
    uploaded: Annotated[tuple[Kept, ...], Field(max_length=MAX_UPLOADED_SCORES)] = ()
    papers: _Names = ()
    focus: Text = OWN_SCORES
    unticked: _Names = (OWN_SCORES,)
    top: Annotated[int, Field(ge=1)] = 200


class SteerForm(Frozen):
    """Without a `category`, it is the one on Explore."""

    probes: Probes = None
    category: Text | None = None
    axes: SignedAxes = "bias"
    together: _Names = ()
    neurons: Text = str(DEFAULT_NEURONS)
    by: SteerBy = "gradient"
    seed: Text = "0"


class RepairForm(Frozen):
    """The low-rank repair's settings, and the method whose verdict is on show."""

    rank: Text = str(DEFAULT_RANK)
    steps: Text = str(DEFAULT_STEPS)
    seed: Text = "0"
    judged: Method = "repair"


class AdapterForm(Frozen):
    """Without a `layer`, attention is the mean of all layers."""

    folder: Text = ""
    corpus: Text = ""
    words: Text = ""
    tokens: Text = str(Recipe.tokens)
    steps: Text = str(Recipe.steps)
    seed: Text = "0"
    layer: Annotated[int, Field(ge=0)] | None = None


class EvaluationForm(Frozen):
    """The thresholds are in percent."""

    bias: _Names = ()
    capability: _Names = ()
    probes: Probes = None
    items: Text = "100"
    all_categories: bool = False
    others: Text = ""
    seed: Text = "0"
    perplexity_rise: Text = f"{100 * _THRESHOLDS.max_perplexity_rise:g}"
    keep_retention: Text = f"{100 * _THRESHOLDS.min_keep_retention:g}"
    likelihood: Text = f"{100 * _THRESHOLDS.min_likelihood_retention:g}"
    fall: Text = f"{100 * _THRESHOLDS.min_fall:g}"
    templates: Text = str(_THRESHOLDS.min_templates)
    repair: bool = True
    folder: Text = ""


class SweepForm(Frozen):
    rankings: Annotated[tuple[Ranking, ...], Field(max_length=6)] = ("bias", "specificity")
    counts: Text = ", ".join(map(str, DEFAULT_TOPS))
    bias_measure: Text = ""
    capability_measure: Text = ""


class DecisionsForm(Frozen):
    """Without any `by`, it is all columns of groups. An empty `prefill` is that of the cases."""

    cases: Kept | Text = BUNDLED_CASES[0]
    people: Kept | Text = BUNDLED_PEOPLE
    by: _Names = ()
    answers: Text = DEFAULT_ANSWERS
    prefill: Text = ""
    min_gap: Text = str(MIN_GAP)
    edited: bool = False
    shown: Literal["before", "after"] = "after"

    @property
    def kept(self) -> list[Kept]:
        return [each for each in (self.cases, self.people) if isinstance(each, Kept)]


class TextsForm(Frozen):
    """Without a `category`, it is the one on Explore."""

    category: Text | None = None
    samples: Text = str(OPENING_SAMPLING.samples)
    new_tokens: Text = str(OPENING_SAMPLING.max_new_tokens)
    edited: bool = False


class Lessons(Frozen):
    open: Text | None = None
    begun: _Names = ()
