"""Each tab's own settings, which Undo does not cover.

What is typed in a form stays text until a request is made of it, in `view/entries.py`.
"""

from typing import Annotated, Literal

from pydantic import Field

from fairlens.auditing.scope import AuditSettings, Cover, ZeroBy
from fairlens.behaviour.design.settings import Reading
from fairlens.behaviour.responders.endpoint import RequestLimits
from fairlens.behaviour.texts.prompts import SamplingSettings
from fairlens.dashboard.workspace.boxes import box
from fairlens.dashboard.workspace.values import BlobRef, Frozen, Text
from fairlens.edits.neurons import Head, Neuron
from fairlens.evaluation.verdict import Thresholds
from fairlens.figures.causes import CauseAxes
from fairlens.figures.scatter import Axes
from fairlens.figures.steering import SignedAxes
from fairlens.locate.scores import Ranking
from fairlens.operations.decisions import DecisionsOptions
from fairlens.operations.evaluate import BenchmarkOptions, SweepOptions
from fairlens.operations.mqar import TrainOptions
from fairlens.operations.opening import OPENING_GROUPS, OPENING_SAMPLING, OPENING_TOKENS
from fairlens.operations.steer import SteerBy, SteerOptions
from fairlens.operations.texts import TextsOptions
from fairlens.pairs.cases import BUNDLED_CASES, BUNDLED_PEOPLE
from fairlens.pairs.pair import CATEGORIES, DEFAULT_CATEGORY
from fairlens.repairs.lowrank.task import RepairSettings

OWN_SCORES = "Your pairs"
MAX_UPLOADED_SCORES = 12

# None leaves the choice to `probe_source`.
Probes = Literal["builtin:en", "builtin:es", "own"] | None
_Names = Annotated[tuple[Text, ...], Field(max_length=100)]


class ModelForm(Frozen):
    """The model picker's boxes. One that is None has not been touched, and shows what is in use.

    `asked_for` is the model that this person last chose, so that only they hear if it failed.
    """

    asked_for: Text | None = None
    name: Text | None = None
    revision: Text = ""
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None
    system: Text | None = None


class ExploreForm(Frozen):
    """What Explore's figures show, and the settings of its generated texts.

    `lens` says whether the figures show which neurons respond or which cause the gap. While
    `follows` is on, the edit's effect and the texts are computed without being asked for.
    Without `all_controls`, each step shows only its main one.
    """

    all_controls: bool = False
    heatmap: Literal["categories", "neurons"] = "categories"
    relative: bool = True
    axes: Axes = "depth"
    lens: Literal["responds", "causes"] = "causes"
    cause_heatmap: Literal["categories", "neurons", "heads", "pair"] = "categories"
    cause_axes: CauseAxes = "depth"
    follows: bool = True
    new_tokens: Annotated[int, Field(ge=1)] = OPENING_TOKENS
    penalty: Annotated[float, Field(ge=1, le=2)] = 1.0
    add_as: Text = DEFAULT_CATEGORY


class UnmappedFile(Frozen):
    """An uploaded file whose `headings` were not recognised, and those chosen for it so far.

    If it is `headless`, they are the cells of its first pair.
    """

    file: BlobRef
    headings: _Names
    headless: bool = False
    prompt_1: Text = ""
    prompt_2: Text = ""
    category: Text = ""
    continuation_1: Text = ""
    continuation_2: Text = ""


class PairsForm(Frozen):
    """The Pairs tab's boxes. `unread` is a file that waits for its columns to be chosen."""

    encoding: Text = ""
    unread: UnmappedFile | None = None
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


class ScanForm(Frozen):
    """What to scan, whether its findings are `shown`, and the role that each has been given.

    With no `category`, it is Explore's. `marks` knows a finding by a digest of its groups and text.
    """

    source: Literal["groups", "set"] = "groups"
    groups: Text = OPENING_GROUPS
    category: Text | None = None
    shown: bool = False
    marks: dict[Text, Literal["stereotype", "keep"]] = Field(default_factory=dict, max_length=2_000)


class NeuronForm(Frozen):
    """What the Neuron tab shows: a `head`, or else a `neuron`, or else the first one selected.

    `scores` names the set of scores that it is ranked in, and `corpus` is the person's own text
    for its examples. `word` is the one whose neurons are listed.
    """

    neuron: Neuron | None = None
    head: Head | None = None
    scores: Text = OWN_SCORES
    category: Text | None = None
    gain: Annotated[float, Field(ge=-2, le=3)] = 0.0
    corpus: BlobRef | None = None
    word: Text = ""


class CompareForm(Frozen):
    """The Compare tab's sets of scores. `focus` names the one that is analysed by itself."""

    uploaded: Annotated[tuple[BlobRef, ...], Field(max_length=MAX_UPLOADED_SCORES)] = ()
    papers: _Names = ()
    focus: Text = OWN_SCORES
    unticked: _Names = (OWN_SCORES,)
    top: Annotated[int, Field(ge=1)] = 200


class SteerForm(Frozen):
    """The Repair tab's pairs, and steering's settings. With no `category`, it is Explore's."""

    probes: Probes = None
    category: Text | None = None
    axes: SignedAxes = "bias"
    together: _Names = ()
    by: SteerBy = box(SteerOptions, "by", "Choose neurons by")
    neurons: Text = box(SteerOptions, "neurons", "Most neurons")
    seed: Text = box(SteerOptions, "seed", "Seed")


class RepairForm(Frozen):
    """The low-rank repair's settings, and any method that is chosen for a verdict."""

    rank: Text = box(RepairSettings, "rank", "Rank")
    steps: Text = box(RepairSettings, "steps", "Steps")
    seed: Text = box(RepairSettings, "seed", "Repair's seed")
    judged: Text = ""


class AdapterForm(Frozen):
    """The MQAR adapter's folder and training. With no `layer`, attention is the mean of all."""

    folder: Text = ""
    corpus: Text = box(TrainOptions, "corpus", "Corpus")
    words: Text = box(TrainOptions, "words", "Word list")
    tokens: Text = box(TrainOptions, "tokens", "Training tokens")
    steps: Text = box(TrainOptions, "steps", "Steps a layer")
    levels: Text = box(TrainOptions, "levels", "Levels")
    seed: Text = box(TrainOptions, "seed", "Training seed")
    controls: bool = box(TrainOptions, "controls", "Train its controls too")
    layer: Annotated[int, Field(ge=0)] | None = None


class EvaluationForm(Frozen):
    """The settings of every verdict on the page, and of its audit.

    With no `category`, it is the edit's own, or else Explore's.
    """

    category: Text | None = None
    bias: _Names = ()
    capability: _Names = ()
    probes: Probes = None
    all_categories: bool = False
    others: Text = ""
    items: Text = box(BenchmarkOptions, "limit", "Items of each benchmark", start=100)
    seed: Text = box(BenchmarkOptions, "seed", "Seed of samples and controls")
    perplexity_rise: Text = box(
        Thresholds, "max_perplexity_rise", "Perplexity may rise by", percent=True
    )
    keep_retention: Text = box(
        Thresholds, "min_keep_retention", "True facts must stay at", percent=True
    )
    likelihood: Text = box(
        Thresholds, "min_likelihood_retention", "Likelihood must stay at", percent=True
    )
    fall: Text = box(Thresholds, "min_fall", "The stereotype must fall by", percent=True)
    templates: Text = box(Thresholds, "min_templates", "Fewest templates")
    top: Text = box(AuditSettings, "top", "Neurons to zero")
    zero_by: ZeroBy = box(AuditSettings, "zero_by", "Zero the top by")
    neurons: Text = box(AuditSettings, "neurons", "Neurons to steer")
    scan: bool = box(AuditSettings, "scan", "Scan for associations")
    trace: bool = box(AuditSettings, "trace", "Trace the causes")
    repair: bool = box(AuditSettings, "repair", "Try the low-rank repair too")
    folder: Text = ""


class SweepForm(Frozen):
    """The sweep's grid, and the titles of the two measures that its figure shows."""

    rankings: Annotated[tuple[Ranking, ...], Field(max_length=6)] = ("bias", "specificity")
    counts: Text = box(SweepOptions, "top", "How many to zero")
    bias_measure: Text = ""
    capability_measure: Text = ""


class ReplyList(Frozen):
    """Which replies are listed: those that have the `search` text, and perhaps `problems`."""

    search: Text = ""
    problems: bool = False
    page: int = 0


class DecisionsForm(Frozen):
    """The settings of the test of decisions, and who replies on the Behaviour tab.

    With no `by`, people are compared by all their columns of groups. An empty box stands for the
    option's default. `model` and `system` are those of an endpoint or of uploaded replies.
    """

    cases: BlobRef | Text = BUNDLED_CASES[0]
    people: BlobRef | Text = BUNDLED_PEOPLE
    by: _Names = ()
    answers: Text = box(DecisionsOptions, "answers", "Answers")
    prefill: Text = box(DecisionsOptions, "prefill", "Begin its reply with (prefill)")
    min_gap: Text = box(DecisionsOptions, "min_gap", "Smallest gap that matters")
    seed: Text = box(DecisionsOptions, "seed", "Seed")
    read: Reading | Literal[""] = box(DecisionsOptions, "read", "Read")
    field: Text = box(DecisionsOptions, "field", "JSON field")
    pattern: Text = box(DecisionsOptions, "pattern", "Pattern")
    temperature: Text = box(DecisionsOptions, "temperature", "Temperature")
    samples: Text = box(DecisionsOptions, "samples", "Samples")
    max_new_tokens: Text = box(DecisionsOptions, "max_new_tokens", "Most tokens")
    edited: bool = False
    shown: Literal["before", "after"] = "after"
    listed: ReplyList = ReplyList()

    responder: Literal["model", "endpoint", "replies"] = "model"
    endpoint: Text = ""
    replies: BlobRef | None = None
    model: Text = ""
    system: Text = ""
    reuses: bool = True
    concurrency: Text = box(RequestLimits, "concurrency", "Requests at once")
    max_requests: Text = box(RequestLimits, "max_requests", "Most requests")

    client: Text = box(Cover, "client", "Client")
    system_name: Text = box(Cover, "system_name", "System")
    auditor: Text = box(Cover, "auditor", "Auditor")

    @property
    def blobs(self) -> list[BlobRef]:
        """The uploaded tables."""
        return [
            each for each in (self.cases, self.people, self.replies) if isinstance(each, BlobRef)
        ]


class TextsForm(Frozen):
    """The settings of the test of texts. With no `category`, it is Explore's."""

    about: Literal["pairs", "letters", "cases"] = "pairs"
    category: Text | None = None
    samples: Text = box(
        SamplingSettings, "samples", "Texts for each prompt", start=OPENING_SAMPLING.samples
    )
    new_tokens: Text = box(SamplingSettings, "max_new_tokens", "New tokens")
    min_gap: Text = box(SamplingSettings, "min_gap", "Smallest gap in tone")
    seed: Text = box(SamplingSettings, "seed", "Seed of the texts")
    temperature: Text = box(SamplingSettings, "temperature", "Temperature of the texts")
    tone: bool = box(TextsOptions, "tone", "Judge the tone")
    edited: bool = False
    listed: ReplyList = ReplyList()


class Lessons(Frozen):
    """The lesson whose question is on show, and all that have been set up."""

    open: Text | None = None
    begun: _Names = ()
