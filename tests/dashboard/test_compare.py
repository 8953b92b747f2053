"""The Compare tab, in Chromium on a tiny model."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import fairlens
from tests.dashboard.driving import (
    download,
    listed,
    neuron_list,
    open_tab,
    press,
    select,
)
from tests.published import save_published


def test_the_papers_scores_are_compared_and_explored_without_weights(
    page, opening_scores, published, tmp_path
):
    select(page, "1:4, 2:6")
    press(page, "Generate")
    expect(page.locator("#cost")).to_contain_text("perplexity")
    open_tab(page, "Compare")
    expect(page.locator("#overlap .hm")).to_be_attached()
    overlaps = fairlens.analyse(opening_scores, top=5)["overlap"]["jaccard"]
    assert overlaps.nunique() > 1
    for overlap in overlaps.unique():
        expect(page.locator("#overlap")).to_contain_text(f"{overlap:.2f}")
    press(page, "Fetch the scores of salamandra-2b")
    expect(page.locator("#sets-notice")).to_contain_text("cannot be downloaded")
    press(page, "Fetch the scores of Llama-3.2-3B")
    expect(page.locator("#peaks")).to_contain_text("meta-llama/Llama-3.2-3B, whose last is 27")
    expect(page.locator("#peaks")).to_contain_text("Martra")
    expect(page.locator("#relative-depth")).to_contain_text("llama-3.2-3B, es")

    folder = published / "results/neuron_analysis/llama-3.2-3B/en"
    theirs = fairlens.import_scores(folder, model="meta-llama/Llama-3.2-3B")
    table = pd.read_csv(download(page, "Download the table", tmp_path))
    means = table.query("set == 'llama-3.2-3B, en' and category == 'Age' and site == 'up_proj'")[
        "mean"
    ]
    assert list(means) == pytest.approx(theirs.bias("Age", site="up_proj").mean(1))

    press(page, "Open in Explore")
    expect(neuron_list(page)).to_have_value(listed(theirs.top(5, "Religion")))
    expect(page.get_by_role("button", name="Generate", exact=True)).to_be_disabled()
    expect(page.locator("#generation-status")).to_contain_text("needs the weights of meta-llama")
    expect(page.locator(".continuation")).to_have_count(0)
    expect(page.get_by_role("radio", name="Specificity")).to_have_count(0)
    expect(page.locator("#header")).to_contain_text("llama-3.2-3B, en")
    press(page, "Back to this page's scores")
    expect(neuron_list(page)).to_have_value("1:4, 2:6")
    expect(page.locator(".continuation")).to_have_count(4)


def test_two_score_files_of_one_name_are_both_kept_until_removed(page, tmp_path):
    folder = save_published(tmp_path / "published", 4, 60)
    open_tab(page, "Compare")
    for name, label in ("first", "scores.safetensors"), ("second", "scores.safetensors (2)"):
        scores = fairlens.import_scores(folder, model=f"someone/{name}")
        scores.save(path := tmp_path / name / "scores.safetensors")
        page.get_by_test_id("Upload a score file-upload-button").set_input_files(path)
        expect(page.get_by_role("radio", name=label, exact=True)).to_be_checked()
        expect(page.locator("#peaks")).to_contain_text(f"of someone/{name}")
    press(page, "Remove these scores")
    expect(page.get_by_role("radio", name="scores.safetensors")).to_have_count(1)
    expect(page.get_by_role("button", name="Remove these scores")).to_be_disabled()
