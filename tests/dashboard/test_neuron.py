"""The Neuron tab, on a tiny model."""

import re

import pytest
import torch
import transformers
from playwright.sync_api import expect

import fairlens
from fairlens import PairSet
from tests.dashboard.driving import drawn, enter, field, press, settle
from tests.jobs.holding import held
from tests.tiny import PAIRS
from tests.visitor import file


def mean_height(bars):
    return pytest.approx(sum(map(abs, bars)) / len(bars), abs=1e-3)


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
    prompts = [field(page, f"Prompt {n}").input_value() for n in (1, 2)]
    press(page, f"Inspect neuron {neuron}")
    ranks = [
        1 + (each > each[neuron]).sum() for each in (scores.bias("Age"), scores.control("Age"))
    ]
    cells = page.locator("#ranks tbody tr").first.locator("td:nth-child(n+3)")
    expect(cells).to_have_text([*map(str, ranks), re.compile(r"–|\d+")])
    tokens = sum(len(llama.tokenizer.encode(prompt)) for prompt in prompts)
    expect(page.locator("#token-bars .point")).to_have_count(3 * tokens)
    expect(page.locator("#output-tokens .token")).to_have_count(20)
    bars = drawn(settle(page), "difference-bars").evaluate("plot => [...plot._fullData[0].y]")
    assert scores.bias("Religion")[neuron] == mean_height(bars)

    enter(page, "Gain", "-2")
    moved = probability_moved(llama_folder, prompts[0], neuron, -2)
    expect(page.locator("#next-tokens")).to_contain_text(f"Prompt 1: {moved:.1%} moved")


def test_its_figures_are_of_the_neuron_that_it_names(
    visitor, host, llama, opening_scores, tmp_path
):
    def expect_named(neuron, scores, category):
        visitor.wait()
        assert visitor.control("Neuron or head")["value"] == str(neuron)
        title = f"Neuron {neuron.neuron} of layer {neuron.layer}"
        assert visitor.elements("ranks", "h3") == [title]
        assert scores.bias(category)[neuron] == mean_height(
            visitor.traces("difference-bars")[0]["y"]
        )

    visitor.enter("Neurons", "0:1")
    visitor.set("tab", "neuron")
    expect_named(fairlens.Neuron(0, 1), opening_scores, "Religion")
    visitor.press("Reset")
    expect_named(opening_scores.top(1, "Religion")[0], opening_scores, "Religion")

    PairSet(pairs := PAIRS[2:]).save(tmp_path / "two.csv")
    with held(host.runner._scheduler):
        visitor.do("load-pairs", file(tmp_path / "two.csv"))
        assert visitor.sees("ranks") == "Waiting for the scores."
        assert visitor.traces("difference-bars") == []
    scores = fairlens.score(llama, pairs, cache=False)
    expect_named(scores.top(1)[0], scores, "Age")
