"""The traces that a workspace has. Estimates follow it, and a proof waits for its button."""

from collections.abc import Sequence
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


def traced_pairs(view: View, category: str) -> PairSet:
    if category == THIS_PAIR and view.draft.scored:
        return PairSet([Pair(*view.draft.scored, THIS_PAIR)], "your typed prompts")
    return _with_probes(pairs := pair_set(view), pairs.name, category)


def task_for(view: View, category: str) -> TracingTask:
    return _task(traced_pairs(view, category), category)


def proving(view: View, category: str) -> Work[Trace]:
    return view.on_model(TraceRequest(task_for(view, category)))


def known_trace(view: View, category: str) -> Trace | None:
    """It starts no work."""
    return (
        view.stored(proving(view, category)).result
        or view.stored(_estimating(view, category)).result
    )


def tracing(view: View, category: str) -> JobStatus[Trace]:
    proven = view.stored(proving(view, category))
    return proven if proven.result else view.follow(_estimating(view, category))


@lru_cache(maxsize=16)
def traced(scores: Scores, category: str, trace: Trace) -> Scores:
    """Remembered, since what is worked out from scores is kept by their identity."""
    return with_traces(scores, {category: trace})


def _estimating(view: View, category: str) -> Work[Trace]:
    return view.on_model(TraceRequest(task_for(view, category), proof=False))


@lru_cache(maxsize=64)
def _task(pairs: Sequence[Pair], category: str) -> TracingTask:
    return tracing_task(pairs, category)


@lru_cache(maxsize=64)
def _with_probes(pairs: PairSet, name: str, category: str) -> PairSet:
    """A bundled set, even an edited one, brings the bundled probes where it has none of its own."""
    if (source := BUNDLED_SOURCES.get(name)) is None or category in categories_in(pairs):
        return pairs
    bundled = load_probes(source)
    return PairSet([*pairs, *bundled], source) if category in categories_in(bundled) else pairs
