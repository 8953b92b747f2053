"""What a way to repair a model tells the audit, the report, the page and the benchmarks."""

from collections.abc import Generator
from typing import ClassVar, NamedTuple

from fairlens.auditing.scope import AuditScope, AuditSettings
from fairlens.edits.edit import Edit
from fairlens.engine.model import Model
from fairlens.locate.scores import Scores
from fairlens.pairs.pair import PairSet
from fairlens.progress import Progress


class MethodInputs(NamedTuple):
    """What a method may learn from, for one `category` of the `scope`.

    `scores` has the category's trace too, if there is one. `cache` is to be passed on to any
    request that the method makes.
    """

    scope: AuditScope
    category: str
    scores: Scores
    cache: bool


class FittedEdit(NamedTuple):
    """A method's edit, with `notes` for the report.

    It brings `judges` of its own only where the category's probes cannot judge it.
    """

    edit: Edit
    notes: tuple[str, ...] = ()
    judges: PairSet | None = None


class RepairMethod:
    """A way to reduce a stereotype. `operations/methods.py` has the table of them.

    Attributes:
        name: Its key in results and in file names, in lower-case letters.
        title: Its heading, such as "Low-rank repair".
        phrase: Its name within a sentence, such as "the low-rank repair".
        gist: What it is, in a newcomer's words.
        colour: The colour of its mark in figures.
        marker: That mark's shape, as a Plotly symbol.
        is_exact: Whether a replay must make the very same edit. A fit is only held to the same
            effect, since rounding grows over its steps.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    phrase: ClassVar[str]
    gist: ClassVar[str] = ""
    colour: ClassVar[str] = "#8b5cf6"
    marker: ClassVar[str] = "circle"
    is_exact: ClassVar[bool] = False

    def is_audited(self, settings: AuditSettings) -> bool:
        """Whether an audit with these settings tries it."""
        return True

    def summary(self, scope: AuditScope) -> str:
        """A few plain words for the report's first table, such as "20 neurons switched off"."""
        return self.gist

    def explanation(self, settings: AuditSettings) -> str:
        """Its paragraph in the report's section on methods."""
        return ""

    def fit(self, model: Model, inputs: MethodInputs) -> Generator[Progress, None, FittedEdit]:
        """Make the edit, yielding progress after each short step.

        The edit's origin must list every pair that had a say in it, so that none of them judges it.

        Raises:
            FairLensError: If it cannot be tried on these inputs. The report gives the reason.
        """
        raise NotImplementedError


class GivenEdit(RepairMethod):
    """The edit that came with an audit, which is judged beside those that the audit makes."""

    name, title, phrase = "given", "Given edit", "the given edit"

    def summary(self, scope: AuditScope) -> str:
        return scope.given.description


GIVEN = GivenEdit()
