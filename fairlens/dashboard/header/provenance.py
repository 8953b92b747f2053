"""The line that says which results were computed in advance, and on which device."""

from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.texts.results import Texts
from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.view import View
from fairlens.discover.contrasts import Contrast
from fairlens.discover.scans import Scan
from fairlens.evaluation.effect import Effect
from fairlens.locate.effects import Trace
from fairlens.locate.scores import Scores
from fairlens.locate.signed import SignedScores
from fairlens.locate.tracing.closeups import Flow
from fairlens.operations.generate import BeforeAfter
from fairlens.repairs.lowrank.result import Fit
from fairlens.repairs.steering.result import Steering

section = Section("header")

_NAMES = {
    Scores: "bundled pairs’ scores",
    Trace: "traces",
    Flow: "map by token",
    SignedScores: "directions",
    Effect: "estimates",
    Contrast: "contrast",
    BeforeAfter: "texts",
    Scan: "scan",
    Decisions: "decisions",
    Texts: "sampled texts",
    Steering: "steering",
    Fit: "low-rank repair",
}


@section.panel("provenance")
def _provenance(view: View) -> dict[str, object]:
    """List the shipped results that other panels have looked up. It must be drawn after them."""
    shipped = [job.outcome for job in view.lookups.followed.values() if job.outcome.elsewhere]
    kinds = {type(each.result) for each in shipped}
    return {
        "names": [name for kind, name in _NAMES.items() if kind in kinds],
        "there": shipped[0].elsewhere if shipped else None,
        "here": view.known_model,
    }
