"""Find the neurons of a language model that respond to demographic attributes, and change them.

The names in `__all__` are the public interface. Each is imported on first use, so that reading
pairs or scores never waits for torch.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from fairlens.version import __version__ as __version__

if TYPE_CHECKING:
    from fairlens.auditing.agreement import Replay as Replay
    from fairlens.auditing.audit import Audit as Audit
    from fairlens.auditing.gate import Gate as Gate
    from fairlens.behaviour.decisions.results import Decisions as Decisions
    from fairlens.behaviour.files import load_behaviour as load_behaviour
    from fairlens.behaviour.responders.endpoint import Endpoint as Endpoint
    from fairlens.behaviour.responders.reply_file import ReplyFile as ReplyFile
    from fairlens.behaviour.texts.results import Texts as Texts
    from fairlens.discover.cards import NeuronCard as NeuronCard
    from fairlens.discover.cards import WordNeurons as WordNeurons
    from fairlens.discover.confirming import Finding as Finding
    from fairlens.discover.contrasts import Continuation as Continuation
    from fairlens.discover.contrasts import Contrast as Contrast
    from fairlens.discover.scans import Scan as Scan
    from fairlens.discover.scans import load_scan as load_scan
    from fairlens.edits.edit import Edit as Edit
    from fairlens.edits.lora import Lora as Lora
    from fairlens.edits.neurons import Head as Head
    from fairlens.edits.neurons import Neuron as Neuron
    from fairlens.engine.continuations import Generation as Generation
    from fairlens.engine.diagnosis import Diagnosis as Diagnosis
    from fairlens.engine.diagnosis import doctor as doctor
    from fairlens.engine.loading import load_model as load_model
    from fairlens.engine.model import Model as Model
    from fairlens.errors import FairLensError as FairLensError
    from fairlens.evaluation.gate.limits import GateLimits as GateLimits
    from fairlens.evaluation.repaired import Repair as Repair
    from fairlens.evaluation.results import Evaluation as Evaluation
    from fairlens.evaluation.results import Sweep as Sweep
    from fairlens.evaluation.results import load_results as load_results
    from fairlens.evaluation.verdict import Thresholds as Thresholds
    from fairlens.evaluation.verdict import Verdict as Verdict
    from fairlens.locate.analysis import analyse as analyse
    from fairlens.locate.effects import Trace as Trace
    from fairlens.locate.published import import_scores as import_scores
    from fairlens.locate.routing import Routing as Routing
    from fairlens.locate.scores import Scores as Scores
    from fairlens.locate.scores import load_scores as load_scores
    from fairlens.locate.signed import SignedScores as SignedScores
    from fairlens.measure.comparison import Comparison as Comparison
    from fairlens.measure.cost import Cost as Cost
    from fairlens.operations.audit import audit as audit
    from fairlens.operations.audit import replay as replay
    from fairlens.operations.contrast import contrast as contrast
    from fairlens.operations.decisions import decisions as decisions
    from fairlens.operations.decisions import write_requests as write_requests
    from fairlens.operations.evaluate import evaluate as evaluate
    from fairlens.operations.evaluate import judge as judge
    from fairlens.operations.evaluate import sweep as sweep
    from fairlens.operations.export import export as export
    from fairlens.operations.gate import gate as gate
    from fairlens.operations.generate import edit_cost as edit_cost
    from fairlens.operations.generate import generate as generate
    from fairlens.operations.mqar import train_mqar as train_mqar
    from fairlens.operations.neuron import neuron as neuron
    from fairlens.operations.neuron import neurons_for as neurons_for
    from fairlens.operations.repair import repair as repair
    from fairlens.operations.routing import routing as routing
    from fairlens.operations.scan import scan as scan
    from fairlens.operations.score import score as score
    from fairlens.operations.signed import signed_scores as signed_scores
    from fairlens.operations.steer import steer as steer
    from fairlens.operations.texts import texts as texts
    from fairlens.operations.trace import trace as trace
    from fairlens.pairs.checking import TokenCheck as TokenCheck
    from fairlens.pairs.checking import check_pair as check_pair
    from fairlens.pairs.pair import Pair as Pair
    from fairlens.pairs.pair import PairSet as PairSet
    from fairlens.pairs.probes import load_probes as load_probes
    from fairlens.pairs.sources import load_pairs as load_pairs
    from fairlens.repairs.mqar.part import MqarAdapter as MqarAdapter
    from fairlens.repairs.steering.result import Steering as Steering
else:
    # The imports above are the one list of public names, for type checkers and for this lookup.
    _MODULES = {
        node.names[0].name: node.module
        for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.col_offset
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'fairlens' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
