"""The page on a GPU, and on one that is charged by the call."""

from contextlib import closing
from dataclasses import replace

import pytest

from fairlens.dashboard.page import Page
from fairlens.dashboard.view.host import Host
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.choice import ModelChoice
from fairlens.jobs import turns
from fairlens.jobs.limits import PUBLIC
from fairlens.jobs.local import LocalRunner
from fairlens.jobs.runner import ModelState
from fairlens.operations.opening import load_opening
from tests.jobs.space import NO_QUOTA, Space
from tests.visitor import Visitor, at_work, in_process


def on_device(**differences):
    """The default model is said to be loaded. It has no weights, so any work on it fails."""
    runner, (scores, _) = LocalRunner(ModelChoice(), PUBLIC), load_opening(DEFAULT_MODEL)
    runner.state = ModelState(DEFAULT_MODEL, replace(scores.model, **differences))
    visitor = Visitor(in_process(Page(Host(runner))))
    visitor.do("switch-off")
    return closing(visitor)


@pytest.mark.parametrize(("device", "dtype"), [("cuda", "bfloat16"), ("mps", "float32")])
def test_what_ships_is_shown_on_any_gpu_and_says_where_it_is_from(device, dtype):
    with on_device() as cpu, on_device(device=device, dtype=dtype) as gpu:
        assert len(gpu.continuations) == 4
        for panel in "texts", "effect", "selection":
            assert gpu.sees(panel) == cpu.sees(panel)
        assert (cpu.sees("provenance"), gpu.sees("provenance")) == (
            "",
            "Computed in advance on a CPU in float32: the bundled pairs’ scores, traces, "
            f"estimates, contrast and texts. What you compute here runs on {device.upper()} in "
            f"{dtype}, and can differ slightly.",
        )
        gpu.do("top", "6")
        assert "scores, traces and contrast." in gpu.sees("provenance")
        gpu.set("tab", "behaviour")
        assert "Answer mass" in gpu.sees("decisions-checks")
        assert "decisions and sampled texts." in gpu.sees("provenance")


@pytest.mark.parametrize("other", [{"device": "cuda", "revision": "other"}, {"dtype": "bfloat16"}])
def test_it_stands_in_for_no_other_revision_and_no_other_precision_on_a_cpu(other):
    with on_device(**other) as visitor:
        assert (visitor.continuations, visitor.sees("provenance")) == ([], "")


@pytest.fixture
def space():
    return Space()


@pytest.fixture
def charged(space, visitor, llama_folder, monkeypatch, tmp_path):
    """The other visitor has put the opening scores in the cache. Nothing later is found there."""
    with closing(
        Visitor(in_process(Page(Host(space.runner(llama_folder, monkeypatch)))), at_work())
    ) as own:
        own.do("new-tokens", "4")
        own.wait()
        space.asked.clear()
        monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(tmp_path))
        yield own


def in_one_turn(visitor, monkeypatch, orders, *event):
    """However slow the machine, the GPU's turn begins only once so many orders have come."""
    begin = turns.Turns._begin_calls

    def when_all_have_come(self):
        if any(len(turn.queued_orders) >= orders for turn in self._waiting.values()):
            begin(self)

    with monkeypatch.context() as patch:
        patch.setattr(turns.Turns, "_begin_calls", when_all_have_come)
        visitor.do(*event)
        visitor.wait(patience=60)


def test_a_selection_takes_one_call(charged, space, monkeypatch):
    in_one_turn(charged, monkeypatch, 3, "top", "17")
    assert (len(space.asked), len(charged.continuations)) == (1, 4)
    assert "practice sentences" in charged.sees("effect")


def test_the_neuron_tab_takes_one_call_and_its_slider_none(charged, space, visitor, monkeypatch):
    in_one_turn(charged, monkeypatch, 5, "set", "tab", "neuron")
    drawn = set()
    for gain in "-2", "0.3", "2.9":
        charged.do("try-gain", gain)
        drawn.add(charged.panels["next-tokens"])
    assert (len(space.asked), len(drawn)) == (1, 3)

    visitor.set("tab", "neuron")
    visitor.do("try-gain", "2.9")
    visitor.wait()
    assert charged.panels["next-tokens"] == visitor.panels["next-tokens"]


def test_a_refusal_says_when_to_come_back_and_the_work_can_be_tried_again(charged, space):
    space.errors += [NO_QUOTA] * 9
    charged.do("top", "17")
    charged.wait()
    for panel in "effect", "texts":
        assert "this needs 8 s, and you have 3 s. Come back in 23 h 5 min." in charged.sees(panel)
    space.errors.clear()
    charged.do("retry")
    charged.wait()
    assert len(charged.continuations) == 4
