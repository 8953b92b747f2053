"""What a study of one model found. Each mapping is by the adapter's variant."""

from dataclasses import dataclass

from fairlens.edits.identity import ModelInfo
from fairlens.evaluation.tasks import ComparisonTable
from fairlens.evaluation.verdict import Verdict
from fairlens.repairs.mqar.recipe import MqarRecipe, Variant
from fairlens.repairs.mqar.recovered import Recovery

STUDY_FORMAT = 1


@dataclass(frozen=True)
class Overhead:
    """Milliseconds without and with the adapter: to read a text, and to write one token."""

    parameters: int
    added_parameters: int
    reading: tuple[float, float]
    writing: tuple[float, float] | None


@dataclass(frozen=True)
class Study:
    """`recovery` is by the text that the probes read, then by variant."""

    model: ModelInfo
    kind: str
    recipe: MqarRecipe
    limit: int
    tasks: dict[Variant, ComparisonTable]
    recovery: dict[str, dict[Variant, list[Recovery]]]
    verdict: Verdict | None
    overhead: Overhead
    notes: tuple[str, ...]
    versions: dict[str, str]
