"""A seeded random walk over the page's own controls, without a browser."""

import json
import random
import re
from contextlib import closing

import pytest

from fairlens import Edit, PairSet
from fairlens.dashboard.page import Page
from fairlens.dashboard.view.host import Host
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.blobs import unpack
from fairlens.dashboard.workspace.record import Workspace
from fairlens.jobs.registry import JobRegistry, ModelWork
from tests.tiny import PAIRS, probes
from tests.visitor import Markup, Visitor, at_work, file, in_process

STEPS = 64
TYPED = "", "0", "2", "7", "0.5", "-3", "9999", "1:3", "2:5, 0:1", "The man text", "A woman", "<b>"
# These take long, write to the disk or the hub, or change the model for other tests.
AVOIDED = re.compile(
    r"(auditing|sweeping|fitting|repairing|training|exporting|fetching)\.|switch-model|fit-method"
)
OF_THE_COMMAND_LINE = re.compile(r"(?<![\w-])--[a-z]|[-−]0\.0+%|_proj|builtin:|max_|min_")


def random_event(visitor, frame, files, chance):
    shown = (visitor.panels[name] for name in visitor.on_show)
    controls = [each for html in (*frame(visitor.workspace.tab), *shown) for each in _usable(html)]
    # Each action is as likely as the next, however many controls have it.
    kinds = {_kind(each): each for each in chance.sample(controls, len(controls))}
    control = kinds[chance.choice(sorted(kinds))]
    action, values = control["data-action"], json.loads(control.get("data-values", "[]"))
    if control["tag"] == "button":
        return action, *values
    if control.get("type") == "file":
        return action, *values, file(chance.choice(files))
    if control.get("type") == "checkbox":
        ticked = "checked" not in control
        return action, *values, [control["value"]] * ticked if "name" in control else ticked
    own = [control["value"]] if control.get("type") == "radio" else control["options"] or TYPED
    return action, *values, chance.choice(own)


def _usable(html):
    controls = Markup(html).controls if not html.startswith("{") else []
    return [c for c in controls if "disabled" not in c and not AVOIDED.match(c["data-action"])]


def _kind(control):
    first = json.loads(control.get("data-values", "[0]"))[0]
    return f"set {first}" if control["data-action"] == "set" else control["data-action"]


@pytest.fixture
def files(llama, opening_scores, tmp_path):
    PairSet(PAIRS).save(tmp_path / "pairs.csv")
    PairSet(probes(split="tune")).save(tmp_path / "probes.json")
    Edit({(1, 3): 0.0, (2, 5): 2.0}, model=llama.info.name).save(tmp_path / "edit.json")
    opening_scores.save(tmp_path / "scores.safetensors")
    return sorted(tmp_path.glob("*.*"))


@pytest.fixture
def keys_are_checked(monkeypatch):
    """Each result that a panel is given must have been made by a request equal to the panel's."""
    makers, checked = {}, []
    steps, post, stored = ModelWork.steps, JobRegistry.post, View.stored

    def noting_steps(work, runner):
        for step in steps(work, runner):
            makers.setdefault(id(step), (step, []))[1].append(work)
            yield step

    def noting_post(registry, work, result):
        makers.setdefault(id(result), (result, []))[1].append(work)
        return post(registry, work, result)

    def checking(view, work):
        outcome = stored(view, work)
        if isinstance(work, ModelWork) and outcome.latest is not None:
            assert work.request.key in [each.request.key for each in makers[id(outcome.latest)][1]]
            checked.append(work)
        return outcome

    monkeypatch.setattr(ModelWork, "steps", noting_steps)
    monkeypatch.setattr(JobRegistry, "post", noting_post)
    monkeypatch.setattr(View, "stored", checking)
    yield
    assert len({type(work.request) for work in checked}) >= 4


@pytest.mark.usefixtures("keys_are_checked")
def test_the_page_depends_on_nothing_but_its_workspace(host, files):
    def new_page():
        return Page(Host(host.runner, host.data_dir))

    def frame(tab):
        header, *views = page.frame().split('<div role="tabpanel" ')
        return header, *(each for each in views if each.startswith(f'id="{tab}-view"'))

    chance, page = random.Random(0), new_page()
    with closing(Visitor(in_process(page), at_work())) as visitor:
        visitor.wait()
        for step in range(STEPS):
            if step % 10 == 9:
                visitor.set("tab", chance.choice(["explore", "explore", "pairs", "neuron"]))
            before, event = visitor.workspace, random_event(visitor, frame, files, chance)
            refusal, after = visitor.attempt(*event), visitor.workspace
            assert not refusal or after == before, event
            assert after.model_dump_json().encode() == unpack(visitor.packed, 10**8)
            assert Workspace.model_validate_json(after.model_dump_json()) == after
            if after.draft.work != before.draft.work and event[0] not in ("undo", "redo"):
                assert after.past[-1] == before.draft, event
            words = (visitor.sees(name) for name in visitor.on_show if name not in visitor.figures)
            text = " ".join([refusal, *words])
            found = OF_THE_COMMAND_LINE.search(text)
            assert not found, (event, text[max(0, found.start() - 100) : found.end() + 50])
            if step % 8 == 7:
                expect_the_same_from_a_new_server(visitor, new_page())


def expect_the_same_from_a_new_server(visitor, page):
    """That one has seen none of the walk, so it cannot show anything left over from it."""
    visitor.wait()
    with closing(Visitor(in_process(page), visitor.packed, visitor.kept)) as fresh:
        fresh.wait()
        for action in _buttons(fresh) - _buttons(visitor):
            fresh.finish(action.removesuffix(".start"))
        assert fresh.workspace == visitor.workspace
        for name in fresh.on_show:
            # Only the first server knows what its buttons last began.
            shown, expected = (_without_status(each.panels[name]) for each in (visitor, fresh))
            assert shown == expected, name


def _buttons(visitor):
    """Those that begin a job. One whose result is on show is not."""
    controls = (each for name in visitor.on_show for each in _usable(visitor.panels[name]))
    return {each["data-action"] for each in controls if each["data-action"].endswith(".start")}


def _without_status(html):
    return re.sub(r'<div class="launch".*?</div>', "", html, flags=re.DOTALL)
