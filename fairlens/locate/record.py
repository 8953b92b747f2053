"""The data inside a set of scores: its arrays, its settings and the pairs that it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from fairlens.edits.identity import ModelInfo
from fairlens.locate.effects import Trace
from fairlens.locate.ranking import Grid
from fairlens.options import Option

Unequal = Literal["skip", "align"]
UnequalOption = Annotated[
    Unequal, Option("Whether to skip or align pairs whose prompts have unequal token counts.")
]
# Where a neuron is read: at the output of either projection, or at their gated product.
Site = Literal["gate_proj", "up_proj", "down_proj_input"]

SITES: tuple[Site, ...] = get_args(Site)
MAIN_SITE: Site = "down_proj_input"

# Each category costs several numbers a neuron, so ids taken for categories would fill memory.
MAX_CATEGORIES = 100

# With fewer, resampling mostly redraws the same pairs, and any neuron looks stable.
_ENOUGH_PAIRS, _ENOUGH_KINDS = 8, 3


def sites_of(model: ModelInfo) -> tuple[Site, ...]:
    """The model's sites. A plain MLP has no gate, and its one input projection counts as up."""
    return SITES if model.gated else SITES[1:]


def masked(values: Grid, model: ModelInfo) -> Grid:
    """Copy values as float32, with NaN past the end of each layer narrower than the widest."""
    if min(model.widths) == model.neurons:
        return values.astype(np.float32)
    present = np.arange(model.neurons) < np.array(model.widths)[:, None]
    return np.where(present, values, np.float32("nan"))


@dataclass(frozen=True)
class ScoredPair:
    """A pair by its row in the set, counted from 1, and the reason if it was left out."""

    row: int
    category: str
    prompt_1: str
    prompt_2: str
    reason: str = ""


@dataclass(frozen=True)
class ScoreSettings:
    """How scores were made.

    `quantisation` names a scheme that kept the weights from being scored, and `credit` the authors
    of imported scores.
    """

    unequal: Unequal = "skip"
    device: str = "cpu"
    quantisation: str | None = None
    controls: bool = False
    pairs_digest: str = ""
    credit: str = ""


@dataclass(frozen=True)
class PairSample:
    """How many pairs, attribute pairs and templates a category has, and its control pairs.

    Scores with the same `digest` can be reused.
    """

    pairs: int = 0
    attributes: int = 0
    templates: int = 0
    controls: tuple[tuple[str, str], ...] = ()
    digest: str = ""

    @property
    def too_small(self) -> bool:
        return self.pairs < _ENOUGH_PAIRS or min(self.attributes, self.templates) < _ENOUGH_KINDS


@dataclass(frozen=True)
class Loudness:
    """Neurons with very large activations on neutral text, by flat index.

    `loudest` has each layer's top 1%, and `position_0` those that are huge on a text's first token.
    """

    loudest: tuple[int, ...]
    position_0: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class CategoryScores:
    """One category's BiasScore by site, its control's, and its trace if it has one.

    `resampled` has, by ranking, each resample's top neurons as flat indices: [resample, rank].
    """

    bias: Mapping[Site, Grid]
    sample: PairSample = field(default_factory=PairSample)
    control: Grid | None = None
    resampled: Mapping[str, NDArray[np.int32]] = field(default_factory=dict)
    trace: Trace | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ScoreRecord:
    """The fields of `Scores`, as a file holds them: with 0 where a layer has no such neuron."""

    model: ModelInfo
    used: tuple[ScoredPair, ...]
    left_out: tuple[ScoredPair, ...]
    _settings: ScoreSettings
    _categories: Mapping[str, CategoryScores]
    _importance: Grid | None = None
    _loudness: Loudness | None = None
