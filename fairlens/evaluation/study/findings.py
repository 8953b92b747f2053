"""The results of a study of one model. The fields' names are the keys of its JSON file."""

from dataclasses import dataclass

from fairlens.edits.identity import ModelInfo
from fairlens.evaluation.tasks import ComparisonTable
from fairlens.evaluation.verdict import Verdict
from fairlens.repairs.mqar.recipe import MqarRecipe, Variant
from fairlens.repairs.mqar.recovered import Recovery

STUDY_FORMAT = 1


@dataclass(frozen=True)
class Overhead:
    """An adapter's cost. Times are in milliseconds, without and with it.

    `reading` is the time to read a text, and `writing` that to generate one token.
    """

    parameters: int
    added_parameters: int
    reading: tuple[float, float]
    writing: tuple[float, float] | None


@dataclass(frozen=True)
class Study:
    """One model's results for each variant of the adapter.

    `recovery` says how well fresh probing classifiers still find the protected attribute. It is by
    the text that they read, and then by variant.
    """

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
