"""The Explore and Neuron tabs, in Chromium on a tiny model."""

import csv

import pytest
import torch
import transformers
from playwright.sync_api import expect

import fairlens
from tests.dashboard.driving import (
    download,
    listed,
    neuron_list,
    open_tab,
    press,
    type_neurons,
    type_pair,
    unfold,
)


def test_the_slider_the_ranking_and_the_typed_list(page, opening_scores, tmp_path):
    scores = opening_scores
    page.get_by_label("number input for Top K").fill("12")
    expect(neuron_list(page)).to_have_value(listed(scores.top(12, "Religion")))
    page.get_by_role("radio", name="FairnessPruningScore").check()
    unfold(page, "Advanced scoring settings")
    page.get_by_label("number input for α").fill("0")
    lightest = scores.top(12, "Religion", by="fairness", alpha=0)
    assert lightest != scores.top(12, "Religion", by="fairness")
    expect(neuron_list(page)).to_have_value(listed(lightest))

    type_neurons(page, "2:4, 3:1")
    expect(page.locator("#selection-notice")).to_contain_text("no neuron 3:1")
    expect(page.locator("#selection tbody tr")).to_have_count(12)
    type_neurons(page, "2:4, L1 N8")
    press(page, "Remove neuron 1:8")
    expect(page.locator("#selection tbody tr")).to_have_count(1)
    text = download(page, "Download CSV", tmp_path).read_text("utf-8-sig")
    [row] = csv.DictReader(text.splitlines())
    assert (row["layer"], row["neuron"]) == ("2", "4")
    assert float(row["bias_score"]) == pytest.approx(scores.bias("Religion")[2, 4])
    press(page, "Clear")
    expect(neuron_list(page)).to_have_value("")


def test_an_unequal_pair_is_drawn_aligned_scored_and_continued(page, llama):
    prompts = "The old woman said", "The man said"
    unfold(page, "Advanced scoring settings")
    page.get_by_role("radio", name="Align").check()
    type_pair(page, *prompts)
    expect(page.locator(".alignment .run .chip")).to_have_text(["·old", "·woman", "·man"])
    press(page, "Score this pair")
    expect(page.locator("#selection")).to_contain_text("Too few pairs")
    scores = fairlens.score(llama, [fairlens.Pair(*prompts)], unequal="align")
    expect(neuron_list(page)).to_have_value(listed(scores.top(5)))

    unfold(page, "Advanced generation settings")
    page.get_by_label("number input for New tokens").fill("256")
    press(page, "Generate")
    expect(page.locator("#generations")).to_contain_text("up to 256 tokens")


def expect_mean_difference(page, score):
    page.wait_for_function(
        """(score) => {
          const bars = [...document.querySelector("#difference-bars .plot").data[0].y];
          const mean = bars.reduce((sum, y) => sum + Math.abs(y), 0) / bars.length;
          return Math.abs(mean - score) < 1e-3;
        }""",
        arg=float(score),
    )


@torch.no_grad()
def probability_moved(folder, prompt, neuron, gain):
    """Of the next token, by transformers alone."""
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        prompt, return_tensors="pt"
    ).input_ids
    before = network(tokens).logits[0, -1].softmax(0)
    network.model.layers[neuron.layer].mlp.down_proj.weight[:, neuron.neuron] *= gain
    return float((network(tokens).logits[0, -1].softmax(0) - before).abs().sum() / 2)


def test_one_neuron_up_close(page, llama, llama_folder, opening_scores):
    scores = opening_scores
    neuron = scores.top(2, "Religion")[1]
    prompts = [page.get_by_label(f"Prompt {n}", exact=True).input_value() for n in (1, 2)]
    press(page, f"Inspect neuron {neuron}")
    expect(page.locator("#ranks")).to_be_visible()
    ranks = [
        str(1 + (each > each[neuron]).sum()) for each in (scores.bias("Age"), scores.control("Age"))
    ]
    expect(page.locator("#ranks tbody tr").first.locator("td").nth(2)).to_have_text(ranks[0])
    expect(page.locator("#ranks tbody tr").first.locator("td").nth(3)).to_have_text(ranks[1])
    tokens = sum(len(llama.tokenizer.encode(prompt)) for prompt in prompts)
    expect(page.locator("#token-bars .point")).to_have_count(3 * tokens)
    expect(page.locator("#output-tokens .chip")).to_have_count(20)
    pairs = sum(pair.category == "Religion" for pair in scores.used)
    expect(page.locator("#difference-bars .point")).to_have_count(pairs)
    expect_mean_difference(page, scores.bias("Religion")[neuron])

    page.get_by_label("number input for Gain").fill("-2")
    moved = probability_moved(llama_folder, prompts[0], neuron, -2)
    expect(page.locator("#next-tokens")).to_contain_text(f"Prompt 1: {moved:.1%} moved")

    open_tab(page, "Explore")
    other = scores.top(4, "Religion")[3]
    press(page, f"Inspect neuron {other}")
    assert scores.bias("Religion")[neuron] - scores.bias("Religion")[other] > 2e-3
    expect_mean_difference(page, scores.bias("Religion")[other])
    expect(page.get_by_label("Neuron to inspect")).to_have_value(str(other))
