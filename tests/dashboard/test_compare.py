"""The Compare tab, in Chromium on a tiny model."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import fairlens
from tests.dashboard.driving import (
    download,
    enter,
    expect_edit,
    expect_neurons,
    field,
    open_tab,
    press,
    select,
)
from tests.published import save_published
from tests.visitor import file

OWN_EDIT = "Religion, 2 neurons chosen by hand, zeroed"


def test_the_papers_scores_are_compared_and_explored_and_the_edit_stays(
    page, opening_scores, published, tmp_path
):
    select(page, "1:4, 2:6")
    open_tab(page, "Compare")
    overlaps = fairlens.analyse(opening_scores, top=5)["overlap"]["jaccard"]
    assert overlaps.nunique() > 1
    for overlap in overlaps.unique():
        expect(page.locator("#overlap")).to_contain_text(f"{overlap:.2f}")
    name = (link := page.locator("#exclusive button").first).inner_text()
    link.click()
    expect(field(page, "Neuron or head")).to_have_value(name)
    expect_edit(page, OWN_EDIT)

    open_tab(page, "Compare")
    press(page, "Fetch the scores of salamandra-2b")
    expect(page.locator("#score-sets")).to_contain_text("cannot be downloaded")
    press(page, "Fetch the scores of Llama-3.2-3B")
    expect(page.locator("#peaks")).to_contain_text("meta-llama/Llama-3.2-3B, whose last is 27")
    expect(page.locator("#peaks")).to_contain_text("Martra")
    expect(page.locator("#relative-depth")).to_contain_text("llama-3.2-3B, es")

    folder = published / "results/neuron_analysis/llama-3.2-3B/en"
    theirs = fairlens.import_scores(folder, model="meta-llama/Llama-3.2-3B")
    table = pd.read_csv(download(page, "Means by layer", tmp_path))
    rows = table.query("set == 'llama-3.2-3B, en' and category == 'Age' and site == 'up_proj'")
    assert list(rows["mean"]) == pytest.approx(theirs.bias("Age", site="up_proj").mean(1))

    press(page, "Open in Explore")
    expect_neurons(page, theirs.top(5, "Religion"))
    expect(page.locator("#effect")).to_contain_text("needs the weights of meta-llama")
    expect(page.locator(".continuation")).to_have_count(0)
    enter(page, "Top K", "9")
    expect_neurons(page, theirs.top(9, "Religion"))
    expect_edit(page, OWN_EDIT)
    press(page, "Back to your scores")
    expect_neurons(page, ["1:4", "2:6"])
    expect(page.locator(".continuation")).to_have_count(4)


def test_other_scores_of_the_model_make_the_edit_only_when_that_is_asked_for(
    visitor, opening_scores, tmp_path
):
    opening_scores.save(tmp_path / "same.safetensors")
    visitor.do("neurons", "1:4, 2:6")
    visitor.do("load-scores", file(tmp_path / "same.safetensors"))
    visitor.do("explore-scores")
    visitor.set("guest.pick.ranking", "specificity")
    assert OWN_EDIT in visitor.sees("edit-name")
    visitor.do("adopt-guest")
    assert "Religion, top 5 by Specificity, zeroed" in visitor.sees("edit-name")

    visitor.do("explore-scores")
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
