"""`score`: how strongly every neuron reacts to the difference within pairs of prompts."""

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Annotated

from fairlens.edits.identity import ModelInfo
from fairlens.engine.model import Model
from fairlens.locate.record import ScoreSettings, Unequal, UnequalOption
from fairlens.locate.score_files import score_file_bytes
from fairlens.locate.scores import Scores, scores_from_bytes
from fairlens.locate.shipped import bundled_scores
from fairlens.operations.demands import (
    Demand,
    Size,
    Workload,
    note_control_tokens,
    prompt_sizes,
    tokens_in,
)
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform
from fairlens.operations.options import CacheOptions, PairsOption, TableOptions
from fairlens.options import Option
from fairlens.pairs.controls import CONTROLS_A_TEMPLATE
from fairlens.pairs.pair import PairSet
from fairlens.pairs.records import CategorySpellings
from fairlens.pairs.sources import as_pairs
from fairlens.progress import Progress
from fairlens.storage.bundled import read_asset
from fairlens.storage.formats import digest


@dataclass(frozen=True)
class ScoreOptions(TableOptions, CacheOptions):
    pairs: PairsOption
    _: KW_ONLY
    unequal: UnequalOption = "skip"
    controls: Annotated[
        bool,
        Option(
            "Also score pairs of neutral words, and resample. Without that there is no control, "
            "specificity or stability, and it is quicker."
        ),
    ] = True

    def request(self) -> "ScoreRequest":
        pairs, spell = as_pairs(self.pairs, self.table_format), CategorySpellings()
        spelt = PairSet((replace(p, category=spell(p.category)) for p in pairs), pairs.name)
        return ScoreRequest(spelt, self.unequal, self.controls, cache=self.cache)


@with_options(ScoreOptions)
def score(model: Model, options: ScoreOptions) -> Scores:
    """Score how strongly every neuron reacts to the words that differ within each pair.

    Returns:
        The scores of each category. Their `left_out` lists each pair that could not be used.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class ScoreRequest(Operation[Scores]):
    """Scores the pairs, reusing each category of the `earlier` scores that has not changed."""

    pairs: PairSet
    unequal: Unequal = "skip"
    controls: bool = True
    earlier: Scores | None = field(default=None, compare=False)

    shipped_by = ("pairs", "unequal", "controls")
    # The figures, the edit, its texts and its effect all wait for the scores.
    is_urgent = True

    def validate(self, model: Model) -> None:
        model.processes.require_same(self.key, "pairs and options")
        note_control_tokens(model, self.pairs)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Size("pairs", len(self.pairs), "pairs")
        yield Size("categories", len(self.pairs.categories), "categories")
        for row, pair in enumerate(self.pairs, start=1):
            where = f"a prompt of row {row}" if len(self.pairs) > 1 else "a prompt"
            yield from prompt_sizes(model, (pair.prompt_1, pair.prompt_2), where)

    def workload(self, model: Model) -> Workload:
        readings = 1 + CONTROLS_A_TEMPLATE * self.controls
        # Each category has its pairs and its controls, and the layers' loudness is read once.
        return Workload(readings * tokens_in(self.cost(model)), 2 * len(self.pairs.categories) + 2)

    def steps(self, model: Model) -> Generator[Progress, None, Scores]:
        from fairlens.locate.scoring import Scoring

        return Scoring(model, self.pairs, self.unequal, self.controls, self.earlier).steps()

    @property
    def key(self) -> object:
        texts = read_asset("controls.json"), read_asset("neutral/quick.json")
        return self._pairs_digest, self.unequal, self.controls, texts

    def encode(self, result: Scores, model: ModelInfo) -> bytes:
        return score_file_bytes(result)

    def decode(self, data: bytes) -> Scores:
        return scores_from_bytes(data)

    def shipped(self, model: ModelInfo) -> Scores | None:
        wanted = ScoreSettings(self.unequal, model.device, None, self.controls, self._pairs_digest)
        for found in bundled_scores().values():
            # The bundled sets have only equal pairs, which `unequal` has no bearing on.
            if found.model == model and replace(found._settings, unequal=self.unequal) == wanted:
                return replace(found, _settings=wanted)
        return None

    @cached_property
    def _pairs_digest(self) -> str:
        return digest(list(self.pairs))
