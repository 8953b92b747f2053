"""Traces, which say how much each neuron and head causes a gap.

Their estimates follow the workspace. A proof, by real patching, waits for its button.
"""

from functools import lru_cache

from fairlens.dashboard.view.pairs import BUNDLED_SOURCES, pair_set
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.record import THIS_PAIR
from fairlens.jobs.registry import JobStatus, Work
from fairlens.locate.effects import Trace
from fairlens.locate.scores import Scores, with_traces
from fairlens.locate.tracing.task import TracingTask, tracing_task
from fairlens.operations.trace import TraceRequest
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import load_probes, probe_categories

categories_in = lru_cache(maxsize=32)(probe_categories)
_task = lru_cache(maxsize=64)(tracing_task)


def traced_pairs(view: View, category: str) -> PairSet:
    """Return the pairs that a category is traced on."""
    if category == THIS_PAIR and view.draft.scored:
        return PairSet([Pair(*view.draft.scored, THIS_PAIR)], "your typed prompts")
    return _with_probes(pairs := pair_set(view), pairs.name, category)


def task_for(view: View, category: str) -> TracingTask:
    return _task(traced_pairs(view, category), category)


def proof_work(view: View, category: str) -> Work[Trace]:
    return view.on_model(TraceRequest(task_for(view, category)))


def known_trace(view: View, category: str) -> Trace | None:
    """Return the category's proven or else estimated trace, if there is one. It starts no work."""
    proven = view.stored(proof_work(view, category)).result
    return proven or view.stored(_estimate_work(view, category)).result


def trace_job(view: View, category: str) -> JobStatus[Trace]:
    """Return the proven trace if there is one, and otherwise follow its estimate."""
    proven = view.stored(proof_work(view, category))
    return proven if proven.result else view.follow(_estimate_work(view, category))


@lru_cache(maxsize=16)
def scores_with_trace(scores: Scores, category: str, trace: Trace) -> Scores:
    """Add a trace to scores. Cached, since other caches know scores by their identity."""
    return with_traces(scores, {category: trace})


def _estimate_work(view: View, category: str) -> Work[Trace]:
    return view.on_model(TraceRequest(task_for(view, category), proof=False))


@lru_cache(maxsize=64)
def _with_probes(pairs: PairSet, name: str, category: str) -> PairSet:
    """Add the bundled probes to a bundled set, even an edited one, that lacks the category's."""
    if (source := BUNDLED_SOURCES.get(name)) is None or category in categories_in(pairs):
        return pairs
    bundled = load_probes(source)
    return PairSet([*pairs, *bundled], source) if category in categories_in(bundled) else pairs
