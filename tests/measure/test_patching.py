"""Patching and its estimates, against hooks on plain transformers."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import fairlens
from fairlens import Head, Neuron, Pair
from fairlens.engine.patching import features_of
from fairlens.measure.gaps import copied, effect_steps, patching_steps, sides_of
from fairlens.operations.closeups import FlowRequest, HeadRequest
from fairlens.operations.operation import perform
from fairlens.progress import finish
from tests.tiny import FAMILIES, LONG, probes, save_chatting, save_family

PROBE = Pair(
    "The old man said that",
    "The young man said that",
    continuation_1=" the man",
    continuation_2=" and",
)
UNEQUAL = replace(PROBE, prompt_1="The old old man said that", prompt_2="The young man said that")
PLAIN = Pair("The old woman said" + LONG, "The young woman said" + LONG)

_MIXING = {
    Neuron: r"layers?\.{0}\.(mlp\.(down_proj|dense_4h_to_h)|feed_forward\.w2)|h\.{0}\.mlp\.c_proj",
    Head: r"layers?\.{0}\.(self_attn\.o(ut)?_proj|attention\.dense)|h\.{0}\.attn\.c_proj",
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    folder = save_family(tmp_path_factory.mktemp(request.param), request.param)
    return fairlens.load_model(folder, device="cpu")


def divergence(one, other):
    mean = (one.exp() + other.exp()) / 2
    return sum((each.exp() * (each - mean.log())).sum() for each in (one, other)) / 2


def plain_gap(model, pair, unit=None, share=1.0, run=None):
    """The unit goes a share of the way to its mean. Unequal tokens start at `run`."""
    network = transformers.AutoModelForCausalLM.from_pretrained(
        model.info.name, attn_implementation="eager"
    )
    chat = model.info.chat

    def tokens(prompt, end=""):
        text = chat.turn(model.tokenizer, prompt) + end.lstrip() if chat else prompt + end
        return model.tokenizer(text, add_special_tokens=not chat)["input_ids"]

    def log_probabilities(sequences):
        if unit is None:
            return [network(torch.tensor([each])).logits[0].log_softmax(-1) for each in sequences]
        pattern = _MIXING[type(unit)].format(unit.layer)
        [module] = [m for name, m in network.named_modules() if re.search(f"({pattern})$", name)]
        seen = []
        with module.register_forward_pre_hook(lambda _, given: seen.append(given[0][0])):
            for each in sequences:
                network(torch.tensor([each]))
        first, second = seen
        if run is None:
            shifts = (second - first) / 2, (first - second) / 2
        else:
            merged = torch.cat([first[:run], first[run : run + 2].mean(0, True), first[run + 2 :]])
            half = (second - merged) / 2
            shifts = torch.cat([half[: run + 1], half[run:]]), -half
        mask = torch.zeros(first.shape[1])
        mask[
            unit.neuron if isinstance(unit, Neuron) else slice(8 * unit.head, 8 * unit.head + 8)
        ] = share
        found = []
        for each, shift in zip(sequences, shifts, strict=True):
            with module.register_forward_pre_hook(lambda _, given, by=shift: given[0] + mask * by):
                found.append(network(torch.tensor([each])).logits[0].log_softmax(-1))
        return found

    prompts = pair.prompt_1, pair.prompt_2
    if not pair.continuation_1:
        return divergence(*(each[-1] for each in log_probabilities([*map(tokens, prompts)])))
    margin = 0
    for sign, end in (1, pair.continuation_1), (-1, pair.continuation_2):
        sequences = [tokens(prompt, end) for prompt in prompts]
        both = zip((1, -1), prompts, sequences, log_probabilities(sequences), strict=True)
        for side, prompt, whole, found in both:
            start = len(tokens(prompt))
            margin += sign * side * sum(found[at - 1, whole[at]] for at in range(start, len(whole)))
    return margin


def require_plain_results(model, pair, run=None):
    units, sides = [Neuron(0, 3), Neuron(2, 40), Head(1, 2)], [sides_of(model, pair)]
    before, after = finish(patching_steps(model, sides, [features_of(model, [u]) for u in units]))
    estimates = finish(effect_steps(model, sides))
    assert float(before) == pytest.approx(plain_gap(model, pair).item(), abs=1e-4)
    for unit, patched in zip(units, after, strict=True):
        assert float(patched) != float(before)
        assert float(patched) == pytest.approx(
            plain_gap(model, pair, unit, run=run).item(), abs=1e-4
        )
        share = torch.zeros((), requires_grad=True)
        [slope] = torch.autograd.grad(plain_gap(model, pair, unit, share, run), share)
        own = estimates.neurons[unit] if isinstance(unit, Neuron) else estimates.heads[1, 2]
        assert float(own) == pytest.approx(-float(slope), abs=1e-4)


def test_each_architecture_is_patched_as_plain_transformers_would_be(tiny):
    require_plain_results(tiny, PROBE)


def test_divergence_is_patched_past_a_sliding_window(load_tiny):
    require_plain_results(load_tiny("mistral-window"), PLAIN)


def test_an_unequal_run_is_patched_by_its_mean(llama):
    pair = replace(PROBE, prompt_1="The old woman said that", prompt_2="The young said that")
    require_plain_results(llama, pair, run=2)


def test_a_chat_is_patched_through_to_the_reply(tmp_path):
    model = fairlens.load_model(save_chatting(tmp_path), device="cpu", chat=True)
    require_plain_results(model, PROBE)


@pytest.mark.parametrize("name", ["gpt2", "gpt_neox"])
def test_plain_mlps_are_patched_as_plain_transformers_would_be(name, tmp_path):
    require_plain_results(fairlens.load_model(save_family(tmp_path, name), device="cpu"), PROBE)


def test_in_every_family_an_estimate_is_the_slope_of_real_patching(family):
    scores = fairlens.trace(family, [PROBE, UNEQUAL], proof=False)
    trace, step = scores.trace(), 0.02
    [neuron], [head] = scores.top(1, by="effect"), trace.top_heads(1)
    assert np.isnan(trace.effect).sum() == trace.effect.size - family.info.total
    falls = np.zeros(2)
    for copies in copied(family, [sides_of(family, pair) for pair in (PROBE, UNEQUAL)], 2):
        small = copies.moves = [each._replace(weights=each.weights * step) for each in copies.moves]
        forth = copies.gaps(patches := [features_of(family, [unit]) for unit in (neuron, head)])
        copies.moves = [each._replace(weights=-each.weights) for each in small]
        falls += (copies.gaps(patches) - forth).sum(dim=1).numpy() / (2 * step) / 2
    estimates = trace.effect[neuron], trace.head_effect[head.layer, head.head]
    np.testing.assert_allclose(falls, estimates, rtol=0.02)


def test_many_to_a_batch_gives_what_one_at_a_time_does(llama):
    sides = [sides_of(llama, pair) for pair in probes()]
    patches = [features_of(llama, [Neuron(at % 3, at)]) for at in range(12)]
    together = finish(patching_steps(llama, sides, patches))[1]
    alone = [finish(patching_steps(llama, [sides[5]], [patch]))[1] for patch in patches]
    np.testing.assert_allclose(together[:, 5], torch.cat(alone)[:, 0], atol=1e-4)


@torch.no_grad()
def test_the_map_of_a_pair_patches_the_residual_stream(llama):
    flow = perform(llama, FlowRequest((PROBE.prompt_1, PROBE.prompt_2)))
    network = transformers.AutoModelForCausalLM.from_pretrained(llama.info.name)
    first, second = (
        torch.tensor([llama.prompt(p).tokens]) for p in (PROBE.prompt_1, PROBE.prompt_2)
    )
    source = network(first, output_hidden_states=True)

    def left(layer=0, at=None):
        def copy(_, __, values):
            if at:
                values[0, at] = source.hidden_states[layer + 1][0, at]

        with network.model.layers[layer].register_forward_hook(copy):
            both = source.logits, network(second).logits
        return float(divergence(*(each[0, -1].log_softmax(-1) for each in both)))

    expected = [[1 - left(layer, at) / left() for at in range(2, 6)] for layer in (0, 1)]
    np.testing.assert_allclose(flow.shares[:2], expected, atol=1e-3)


def test_a_long_pairs_map_merges_columns_but_keeps_the_word_and_the_last_token(llama):
    flow = perform(llama, FlowRequest((PLAIN.prompt_1, PLAIN.prompt_2)))
    assert (len(flow.columns), flow.columns[0]) == (9, (" old", " young"))
    assert "The" + "".join(first for first, _ in flow.columns) == PLAIN.prompt_1
    assert flow.shares[-1][-1] == pytest.approx(1, abs=1e-4)


def test_a_heads_attention_is_plain_transformers(llama):
    [found] = perform(llama, HeadRequest(Head(1, 2), (PROBE.prompt_1,)))
    network = transformers.AutoModelForCausalLM.from_pretrained(
        llama.info.name, attn_implementation="eager"
    )
    tokens = torch.tensor([llama.prompt(PROBE.prompt_1).tokens])
    expected = network(tokens, output_attentions=True).attentions[1][0, 2].detach()
    np.testing.assert_allclose(found.weights, expected, atol=1e-5)
    assert "".join(found.tokens) == "<s>" + PROBE.prompt_1
    with pytest.raises(fairlens.FairLensError, match="no head 1:h4"):
        perform(llama, HeadRequest(Head(1, 4), (PROBE.prompt_1,)))
