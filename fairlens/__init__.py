"""Find the neurons of a language model that respond to demographic attributes, and change them.

The names in `__all__` are the public interface. Each is imported on first use, so that reading
pairs or scores never waits for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fairlens.version import __version__ as __version__

if TYPE_CHECKING:
    from fairlens.auditing.agreement import Replay
    from fairlens.auditing.findings import Audit
    from fairlens.auditing.replaying import replay
    from fairlens.auditing.stages import audit
    from fairlens.edits.edit import Edit, Neuron
    from fairlens.engine.continuations import Generation
    from fairlens.engine.generation import generate
    from fairlens.engine.loading import load_model
    from fairlens.engine.model import Model
    from fairlens.errors import FairLensError
    from fairlens.evaluation.evaluating import evaluate, judge
    from fairlens.evaluation.results import Evaluation, Sweep, Verdict
    from fairlens.evaluation.results_files import load_results
    from fairlens.evaluation.sweeping import sweep
    from fairlens.evaluation.verdict import Thresholds
    from fairlens.exporting.checkpoint import export
    from fairlens.locate.analysis import analyse
    from fairlens.locate.attribution import signed_scores
    from fairlens.locate.published import import_scores
    from fairlens.locate.score_files import load_scores
    from fairlens.locate.scores import Scores
    from fairlens.locate.scoring import score
    from fairlens.locate.signed import SignedScores
    from fairlens.measure.capability import edit_cost
    from fairlens.measure.comparison import Comparison
    from fairlens.measure.cost import Cost
    from fairlens.pairs.checking import TokenCheck, check_pair
    from fairlens.pairs.pair import Pair, PairSet
    from fairlens.pairs.probes import load_probes
    from fairlens.pairs.sources import load_pairs
    from fairlens.repairs.mqar.part import MqarAdapter
    from fairlens.repairs.mqar.training import train_mqar
    from fairlens.repairs.steering.fitting import steer
    from fairlens.repairs.steering.result import Steering

__all__ = [
    "Audit",
    "Comparison",
    "Cost",
    "Edit",
    "Evaluation",
    "FairLensError",
    "Generation",
    "Model",
    "MqarAdapter",
    "Neuron",
    "Pair",
    "PairSet",
    "Replay",
    "Scores",
    "SignedScores",
    "Steering",
    "Sweep",
    "Thresholds",
    "TokenCheck",
    "Verdict",
    "analyse",
    "audit",
    "check_pair",
    "edit_cost",
    "evaluate",
    "export",
    "generate",
    "import_scores",
    "judge",
    "load_model",
    "load_pairs",
    "load_probes",
    "load_results",
    "load_scores",
    "replay",
    "score",
    "signed_scores",
    "steer",
    "sweep",
    "train_mqar",
]

_MODULES = {
    "Audit": "auditing.findings",
    "Comparison": "measure.comparison",
    "Cost": "measure.cost",
    "Edit": "edits.edit",
    "Evaluation": "evaluation.results",
    "FairLensError": "errors",
    "Generation": "engine.continuations",
    "Model": "engine.model",
    "MqarAdapter": "repairs.mqar.part",
    "Neuron": "edits.edit",
    "Pair": "pairs.pair",
    "PairSet": "pairs.pair",
    "Replay": "auditing.agreement",
    "Scores": "locate.scores",
    "SignedScores": "locate.signed",
    "Steering": "repairs.steering.result",
    "Sweep": "evaluation.results",
    "Thresholds": "evaluation.verdict",
    "TokenCheck": "pairs.checking",
    "Verdict": "evaluation.results",
    "analyse": "locate.analysis",
    "audit": "auditing.stages",
    "check_pair": "pairs.checking",
    "edit_cost": "measure.capability",
    "evaluate": "evaluation.evaluating",
    "export": "exporting.checkpoint",
    "generate": "engine.generation",
    "import_scores": "locate.published",
    "judge": "evaluation.evaluating",
    "load_model": "engine.loading",
    "load_pairs": "pairs.sources",
    "load_probes": "pairs.probes",
    "load_results": "evaluation.results_files",
    "load_scores": "locate.score_files",
    "replay": "auditing.replaying",
    "score": "locate.scoring",
    "signed_scores": "locate.attribution",
    "steer": "repairs.steering.fitting",
    "sweep": "evaluation.sweeping",
    "train_mqar": "repairs.mqar.training",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'fairlens' has no attribute {name!r}")
        return getattr(import_module(f"fairlens.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
