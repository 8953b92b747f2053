"""The Compare tab, on a tiny model."""

import io

import pandas as pd
import pytest
from playwright.sync_api import expect

import fairlens
from tests.dashboard.driving import expect_edit, listed, open_tab, press, select
from tests.published import save_published
from tests.visitor import file

OWN_EDIT = "Religion, 2 neurons chosen by hand, zeroed"


def test_the_papers_scores_are_compared_and_explored_and_the_edit_stays(visitor, published):
    visitor.enter("Neurons", "1:4, 2:6")
    visitor.set("tab", "compare")
    visitor.press(name := visitor.elements("exclusive", "button")[0])
    assert visitor.control("Neuron or head")["value"] == name
    assert visitor.elements("edit-name", "b") == [OWN_EDIT]

    visitor.set("tab", "compare")
    visitor.press("Fetch the scores of salamandra-2b")
    visitor.wait()
    assert "cannot be downloaded" in visitor.sees("score-sets")
    visitor.press("Fetch the scores of Llama-3.2-3B")
    visitor.wait()
    assert "meta-llama/Llama-3.2-3B, whose last is 27" in visitor.sees("peaks")
    assert "Martra" in visitor.sees("peaks")
    assert "llama-3.2-3B, es" in [trace["name"] for trace in visitor.traces("relative-depth")]

    folder = published / "results/neuron_analysis/llama-3.2-3B/en"
    theirs = fairlens.import_scores(folder, model="meta-llama/Llama-3.2-3B")
    visitor.press("Means by layer")
    table = pd.read_csv(io.BytesIO(visitor.downloaded))
    rows = table.query("set == 'llama-3.2-3B, en' and category == 'Age' and site == 'up_proj'")
    assert list(rows["mean"]) == pytest.approx(theirs.bias("Age", site="up_proj").mean(1))

    visitor.press("Open in Explore")
    visitor.press("Resume")
    visitor.wait()
    assert visitor.value("neurons") == listed(theirs.top(10, "Religion"))
    assert "needs the weights of meta-llama" in visitor.sees("effect")
    assert visitor.continuations == []
    visitor.enter("Top K", "9")
    assert visitor.value("neurons") == listed(theirs.top(9, "Religion"))
    assert visitor.elements("edit-name", "b") == [OWN_EDIT]
    visitor.press("Back to your scores")
    assert visitor.value("neurons") == "1:4, 2:6"
    visitor.wait(lambda: len(visitor.continuations) == 4)


def test_other_scores_of_the_model_make_the_edit_only_when_that_is_asked_for(
    visitor, opening_scores, tmp_path
):
    opening_scores.save(tmp_path / "same.safetensors")
    visitor.do("neurons", "1:4, 2:6")
    visitor.do("load-scores", file(tmp_path / "same.safetensors"))
    visitor.do("explore-scores")
    visitor.set("draft.guest.pick.ranking", "specificity")
    assert OWN_EDIT in visitor.sees("edit-name")
    visitor.do("adopt-guest")
    assert "Religion, top 10 by Specificity, zeroed" in visitor.sees("edit-name")

    visitor.do("explore-scores")
    for _ in "the opening", "the adoption", "the ranking", "the first opening":
        visitor.do("undo")
    assert visitor.value("neurons") == "1:4, 2:6"
    visitor.do("start-over")
    assert len(visitor.workspace.compare.uploaded) == 1


def test_two_score_files_of_one_name_are_both_kept_until_removed(visitor, tmp_path):
    folder = save_published(tmp_path / "published", 4, 60)
    visitor.set("tab", "compare")
    for name in "first", "second":
        scores = fairlens.import_scores(folder, model=f"someone/{name}")
        scores.save(path := tmp_path / name / "scores.safetensors")
        visitor.do("load-scores", file(path))
        assert f"of someone/{name}" in visitor.sees("peaks")
    assert "scores.safetensors scores.safetensors (2)" in visitor.sees("score-sets")
    visitor.do("remove-scores")
    assert visitor.sees("score-sets").count("scores.safetensors") == 1


def test_undo_closes_other_scores_and_leaves_the_edit(page, opening_scores, tmp_path):
    opening_scores.save(tmp_path / "same.safetensors")
    press(page, "Pause")
    select(page, "1:4, 2:6")
    open_tab(page, "Compare")
    page.locator("[data-action=load-scores]").set_input_files(tmp_path / "same.safetensors")
    expect(page.locator("#score-sets")).to_contain_text("same.safetensors")
    press(page, "Open in Explore")
    expect(page.locator("#score-status")).to_contain_text("same.safetensors")
    press(page, "Undo")
    expect(page.locator("#score-status")).not_to_contain_text("same.safetensors")
    expect_edit(page, OWN_EDIT)
