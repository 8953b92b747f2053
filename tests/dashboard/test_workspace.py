"""What a browser tab stores, and what becomes of it when it is old or damaged."""

import json
from pathlib import Path

import pytest

from fairlens import Pair
from fairlens.dashboard.page import Page
from fairlens.dashboard.workspace.blobs import BlobStore, pack, unpack
from fairlens.dashboard.workspace.record import UNDO_STEPS, Workspace
from tests.visitor import Visitor, in_process

STORED = Path(__file__).parents[1] / "stored" / "workspace-1" / "tab.json"


def is_within(stored, opened):
    """Later releases may add fields."""
    if isinstance(stored, dict):
        return all(is_within(stored[name], opened[name]) for name in stored)
    if isinstance(stored, list):
        return len(stored) == len(opened) and all(map(is_within, stored, opened))
    return stored == opened


def test_a_stored_workspace_opens_whole():
    tab, blobs = json.loads(STORED.read_text()), BlobStore(10**6)
    stored = unpack(tab["workspace"], 10**6)
    workspace = Workspace.model_validate_json(stored)
    old = json.loads(stored)
    assert (old.pop("format"), old["draft"].pop("strength")) == (1, 60)
    assert workspace.draft.strengths == {"steering": 60}
    old["draft"]["guest"] = old.pop("guest")
    assert is_within(old, workspace.model_dump(mode="json"))
    assert [blobs.put(value) for value in tab["kept"].values()] == list(tab["kept"])
    assert list(blobs.pairs(workspace.draft.pairs)) == [Pair("The old man", "The young man", "Age")]
    assert blobs.edit(workspace.draft.pick.edit).gains == {(29, 347): 0, (3, 5): -1.5}


def test_the_sliders_of_format_1_are_kept_in_every_step_of_undo():
    old = {"strength": 40, "sliders": {"zeroing": 100, "repair": 70, "adapter": 5, "top": 9}}
    stored = {"format": 1, "draft": old, "past": [old], "future": [old]}
    workspace = Workspace.model_validate_json(json.dumps(stored))
    for draft in workspace.draft, *workspace.past, *workspace.future:
        assert draft.strengths == {"steering": 40, "repair": 70, "adapter": 5}
        assert draft.repair_top == 9


def test_format_2_keeps_its_open_scores_and_all_its_controls():
    guest = {"scores": "theirs", "pick": {"ranking": "bias", "top": 7}}
    stored = {"format": 2, "draft": {"repair_top": 9}, "guest": guest}
    workspace = Workspace.model_validate_json(json.dumps(stored))
    assert (workspace.draft.guest.pick.top, workspace.draft.repair_top) == (7, 9)
    assert workspace.explore.all_controls


@pytest.mark.parametrize("packed", ["not packed", pack(b"{}")[:-4], pack(b'{"format": 99}')])
def test_one_that_cannot_be_read_is_named_and_the_page_opens(host, packed):
    visitor = Visitor(in_process(Page(host)), packed)
    assert "cannot be read" in visitor.reply["refusal"]
    assert visitor.workspace.draft == Workspace().draft


def test_typing_is_one_step_and_undo_keeps_the_latest_steps(visitor):
    first = visitor.workspace.draft.prompts
    for prompt in "T", "Th", "The":
        visitor.type_pair(prompt, "A")
    assert [draft.prompts for draft in visitor.workspace.past] == [first]
    visitor.look(*({"action": "top", "values": [str(top)]} for top in range(10, 70)))
    visitor.look(*[{"action": "undo"}] * UNDO_STEPS)
    assert visitor.workspace.draft.pick.top == 69 - UNDO_STEPS
    assert visitor.attempt("undo") == "There is nothing to undo."
    visitor.do("reset")
    assert visitor.attempt("redo") == "There is nothing to redo."
