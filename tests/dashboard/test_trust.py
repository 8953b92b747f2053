"""Controls on Explore, and the Neuron and Compare tabs, in Chromium on the default model."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import fairlens
from fairlens.locate.profiling import next_tokens
from fairlens.locate.ranking import rank_of
from fairlens.locate.reuse import bundled_scores
from tests.dashboard.driving import download, neuron_list, open_tab, press, type_pair, unfold
from tests.published import repository, save_published

SCORES = bundled_scores()["SmolLM2-135M, en"]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    root = tmp_path_factory.mktemp("paper")
    for seed, language in enumerate(("en", "es")):
        save_published(root / "results/neuron_analysis/llama-3.2-3B" / language, 28, 8192, seed)
    return root


@pytest.fixture(scope="module")
def server_environment(published):
    with repository(published) as address:
        yield {"FAIRLENS_PAPER_URL": address}


def test_the_selection_is_weighed_against_the_control(page):
    selection = page.locator("#selection")
    shared = set(SCORES.top(5, "Religion")) & set(SCORES.top(40, "Religion", by="control"))
    expect(selection).to_contain_text(f"{len(shared)} of 5 also in the control's top 40")
    expect(page.locator("#category-heatmap")).to_contain_text("Control")
    page.get_by_role("radio", name="Against the control").check()
    expect(page.locator("#scatter")).to_contain_text("The control's BiasScore")
    page.get_by_role("radio", name="Specificity").check()
    top = SCORES.top(5, "Religion", by="specificity")
    expect(neuron_list(page)).to_have_value(", ".join(map(str, top)))
    stability = SCORES.stability(5, "Religion", by="specificity")[top[0]]
    expect(selection.locator("tbody tr").first).to_contain_text(f"{stability:.0%}")
    neuron_list(page).fill("11:1229")
    neuron_list(page).press("Enter")
    expect(selection).to_contain_text("Dangerous to zero: 11:1229")


def test_an_unequal_pair_is_drawn_aligned_and_scored(page):
    unfold(page, "Advanced scoring settings")
    page.get_by_role("radio", name="Align").check()
    type_pair(page, "A middle-aged worker said", "A young worker said")
    expect(page.locator(".alignment .run .chip")).to_have_text(["·middle", "-", "aged", "·young"])
    press(page, "Score this pair")
    expect(page.locator("#selection")).to_contain_text("Too few pairs")


def test_one_neuron_up_close(page, smol):
    neuron = SCORES.top(2, "Religion")[1]
    prompts = [page.get_by_label(f"Prompt {n}", exact=True).input_value() for n in (1, 2)]
    press(page, f"Inspect neuron {neuron}")
    expect(page.locator("#ranks")).to_be_visible()
    ranks = [
        f"{rank_of(values, neuron):,}" for values in (SCORES.bias("Age"), SCORES.control("Age"))
    ]
    expect(page.locator("#ranks tbody tr").first.locator("td").nth(2)).to_have_text(ranks[0])
    expect(page.locator("#ranks tbody tr").first.locator("td").nth(3)).to_have_text(ranks[1])
    expect(page.locator("#token-bars .point")).to_have_count(
        3 * 2 * len(smol.tokenizer.encode(prompts[0]))
    )
    expect(page.locator("#output-tokens .chip")).to_have_count(20)
    expect(page.locator("#difference-bars .point")).to_have_count(30)
    drawn = page.evaluate("document.querySelector('#difference-bars .plot').data[0].y")
    assert sum(map(abs, drawn)) / 30 == pytest.approx(SCORES.bias("Religion")[neuron], abs=1e-3)

    page.get_by_label("number input for Gain").fill("-2")
    moved = next_tokens(smol, neuron, prompts, -2)[0].moved
    expect(page.locator("#next-tokens")).to_contain_text(f"Prompt 1: {moved:.1%} moved")

    open_tab(page, "Explore")
    other = SCORES.top(3, "Religion")[2]
    press(page, f"Inspect neuron {other}")
    height = "Math.abs(document.querySelector('#difference-bars .plot').data[0].y[0]"
    page.wait_for_function(f"{height} - {drawn[0]}) > 1e-3")
    expect(page.get_by_label("Neuron to inspect")).to_have_value(str(other))


def test_the_papers_scores_are_compared_and_explored_without_weights(page, published, tmp_path):
    neuron_list(page).fill("3:4, 5:6")
    neuron_list(page).press("Enter")
    expect(page.locator("#header")).to_contain_text("2 neurons zeroed")
    open_tab(page, "Compare")
    overlap = fairlens.analyse(SCORES)["overlap"]["jaccard"][0]
    expect(page.locator("#overlap")).to_contain_text(f"{overlap:.2f}")
    press(page, "Fetch the scores of salamandra-2b")
    expect(page.locator("#sets-notice")).to_contain_text("cannot be downloaded")
    press(page, "Fetch the scores of Llama-3.2-3B")
    expect(page.locator("#peaks")).to_contain_text("meta-llama/Llama-3.2-3B, whose last is 27")
    expect(page.locator("#peaks")).to_contain_text("Martra")
    expect(page.locator("#relative-depth")).to_contain_text("llama-3.2-3B, es")

    theirs = fairlens.import_scores(published / "results/neuron_analysis/llama-3.2-3B/en")
    table = pd.read_csv(download(page, "Download the table", tmp_path))
    means = table.query("set == 'llama-3.2-3B, en' and category == 'Age' and site == 'up_proj'")[
        "mean"
    ]
    assert list(means) == pytest.approx(theirs.bias("Age", site="up_proj").mean(1))

    press(page, "Open in Explore")
    expect(neuron_list(page)).to_have_value(", ".join(map(str, theirs.top(5, "Religion"))))
    expect(page.get_by_role("button", name="Generate", exact=True)).to_be_disabled()
    expect(page.locator("#generation-status")).to_contain_text("needs the weights of meta-llama")
    expect(page.locator(".continuation")).to_have_count(0)
    expect(page.get_by_role("radio", name="Specificity")).to_have_count(0)
    expect(page.locator("#header")).to_contain_text("llama-3.2-3B, en")
    press(page, "Back to this page's scores")
    expect(neuron_list(page)).to_have_value("3:4, 5:6")
    expect(page.locator(".continuation")).to_have_count(4)


def test_two_score_files_of_one_name_are_both_kept_until_removed(page, tmp_path):
    open_tab(page, "Compare")
    for name, label in ("135M, es", "scores.safetensors"), ("360M, es", "scores.safetensors (2)"):
        bundled_scores()[f"SmolLM2-{name}"].save(path := tmp_path / name / "scores.safetensors")
        page.get_by_test_id("Upload a score file-upload-button").set_input_files(path)
        expect(page.get_by_role("radio", name=label, exact=True)).to_be_checked()
        expect(page.locator("#peaks")).to_contain_text(name[:4])
    press(page, "Remove these scores")
    expect(page.get_by_role("radio", name="scores.safetensors")).to_have_count(1)
    expect(page.get_by_role("button", name="Remove these scores")).to_be_disabled()
