"""What an evaluation found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.measure.comparison import Comparison
from fairlens.storage.files import PathName, write_atomically

Outcome = Literal["damaged", "worse", "helped", "inconclusive"]


Table = dict[str, dict[str, Comparison]]


@dataclass(frozen=True)
class Verdict:
    """Whether an edit helped, in a word and in a sentence, and the figures behind that.

    The changes are relative: −0.2 is a fall of 20%. `controls` has the change in the stereotype
    margin under each control.
    """

    outcome: Outcome
    sentence: str
    stereotype_change: float | None
    keep_retention: float | None
    perplexity_change: float
    controls: Mapping[str, float]
    templates: int
    caveats: tuple[str, ...]

    def __str__(self) -> str:
        return self.sentence


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`: `tasks[task][metric]`, and the verdict if probes were run."""

    tasks: Table
    verdict: Verdict | None
    notes: tuple[str, ...]
    model: ModelInfo
    edit: Edit = field(repr=False)
    _provenance: Mapping[str, object] = field(repr=False)

    def save(self, path: PathName) -> None:
        _save(self, path)


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`: `evaluations[ranking, count]`, zeroing a category's top neurons."""

    category: str
    evaluations: Mapping[tuple[str, int], Evaluation]

    def save(self, path: PathName) -> None:
        _save(self, path)


def _save(results: Evaluation | Sweep, path: PathName) -> None:
    from fairlens.evaluation.results_files import results_file_bytes

    write_atomically(path, results_file_bytes(results))
