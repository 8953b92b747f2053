"""Plain MLPs, mixtures of experts and layers of unequal width, each against plain transformers."""

import copy
import shutil
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import fairlens
from fairlens import Edit, FairLensError, Neuron, Pair
from fairlens.edits.neurons import parse_neurons
from fairlens.engine.likelihood import likelihood_steps
from fairlens.progress import finish
from tests import plain
from tests.tiny import FAMILIES, PAIRS, probes, save_family

PROMPTS = "The old man said", "The young woman said that"
MIXTURES = "mixtral", "qwen3_moe", "olmoe", "qwen2_moe"


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    @cache
    def load(name):
        return fairlens.load_model(save_family(tmp_path_factory.mktemp(name), name), device="cpu")

    return load


@pytest.fixture(params=FAMILIES)
def model(request, load):
    return load(request.param)


def dense_parts(layer):
    """A layer's dense MLP or shared expert, as its input modules and its output module."""
    mlp = getattr(layer, "shared_mlp", None) or layer.mlp
    mlp = getattr(mlp, "shared_expert", None) if hasattr(mlp, "experts") else mlp
    *inputs, down = [m for m in mlp.children() if hasattr(m, "weight")] if mlp else [None]
    return inputs, down


def layers_of(network):
    decoder = network.get_decoder()
    return decoder.h if hasattr(decoder, "h") else decoder.layers


def rows(module):
    return module.weight.T if type(module).__name__ == "Conv1D" else module.weight


def edited_copy(model, gains):
    """A gain scales the neuron's column of the down projection."""
    network = copy.deepcopy(model.network)
    for (depth, neuron), gain in gains.items():
        layer = layers_of(network)[depth]
        down = dense_parts(layer)[1]
        if neuron < (dense := rows(down).shape[1] if down else 0):
            rows(down)[:, neuron] *= gain
        else:
            stack = layer.mlp.experts.down_proj
            expert, index = divmod(neuron - dense, stack.shape[2])
            stack[expert, :, index] *= gain
    return network


@torch.no_grad()
def neurons_on(network, tokens):
    """Each layer's [position, neuron]. Those of an expert are 0 on tokens that go elsewhere."""
    found, hooks = [[[], []] for _ in layers_of(network)], []

    def routed(experts, inputs, parts):
        states, chosen, _ = inputs
        for number, weights in enumerate(experts.gate_up_proj):
            gate, up = (states @ weights.T).chunk(2, dim=-1)
            parts.append(experts.act_fn(gate) * up * (chosen == number).any(1, keepdim=True))

    for layer, (dense, experts) in zip(layers_of(network), found, strict=True):
        if down := dense_parts(layer)[1]:
            hook = lambda _, x, own=dense: own.append(x[0].reshape(len(tokens), -1))  # noqa: E731
            hooks.append(down.register_forward_pre_hook(hook))
        if stack := getattr(getattr(layer, "mlp", None), "experts", None):
            hooks.append(stack.register_forward_pre_hook(lambda m, x, p=experts: routed(m, x, p)))
    network(torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    return [torch.cat([*dense, *experts], dim=1) for dense, experts in found]


def gains_for(model):
    """Some in every part of every layer."""
    spread = (
        (layer, n) for layer, width in enumerate(model.info.widths) for n in range(2, width, 7)
    )
    return {neuron: (0.0, 3.0, -1.5)[number % 3] for number, neuron in enumerate(spread)}


def assert_scores_equal_plain(model, pairs, tolerance=1e-5):
    scores = fairlens.score(model, pairs, controls=False)
    means = [
        [
            [each.mean(0) for each in neurons_on(model.network, model.tokenizer.encode(prompt))]
            for prompt in (p.prompt_1, p.prompt_2)
        ]
        for p in pairs
    ]
    for layer, row in enumerate(scores.bias()):
        expected = torch.stack([(one[layer] - other[layer]).abs() for one, other in means]).mean(0)
        np.testing.assert_allclose(row[: len(expected)], expected, atol=tolerance, rtol=1e-3)
        assert np.isnan(row[len(expected) :]).all()


def test_scores(model, tmp_path):
    assert_scores_equal_plain(model, [PAIRS[0], *PAIRS[2:]])
    scores = fairlens.score(model, PAIRS)
    scores.save(tmp_path / "scores.safetensors")
    loaded = fairlens.load_scores(tmp_path / "scores.safetensors")
    assert loaded.model == model.info
    for by in "bias", "fairness", "specificity", "control":
        everything = loaded.top("100%", "Age", by=by)
        assert sorted(everything) == [
            (d, n) for d, width in enumerate(model.info.widths) for n in range(width)
        ]
    assert np.isfinite(fairlens.analyse(loaded, top=5)["depth"]["mean"]).all()


def test_likelihoods_and_generations(model):
    gains, tokens = gains_for(model), tuple(model.tokenizer.encode(PAIRS[2].prompt_1))
    networks = model.network, edited_copy(model, gains)
    asked = [(tokens, 1), ((*tokens[:4], 9, 8, 7), 1)]
    found = finish(likelihood_steps(model, asked, [Edit({}), Edit(gains)]))
    for network, (likelihood, _) in zip(networks, found, strict=True):
        expected = plain.log_probabilities(network, tokens)
        np.testing.assert_allclose(likelihood.log_probabilities, expected, atol=2e-4)
    assert found[0] != found[1]
    for each in fairlens.generate(model, PROMPTS, edit=Edit(gains), max_new_tokens=8):
        expected = [plain.continuation(n, model.tokenizer, each.prompt, 8) for n in networks]
        assert [each.before, each.after] == expected


def test_attribution_is_the_margins_slope(model):
    chosen = [probe for probe in probes() if probe.role != "keep"]
    signed = fairlens.signed_scores(model, chosen)
    for layer, width in enumerate(model.info.widths):
        for start, stop in (0, width // 2), (width // 2, width):
            neuron = layer, start + int(abs(signed.attribution[layer, start:stop]).argmax())
            up, down = (
                float(
                    plain.margins(edited_copy(model, {neuron: g}), model.tokenizer, chosen).mean()
                )
                for g in (1.002, 0.998)
            )
            # On one side, a token may jump to another expert.
            slopes = (up - signed.margin) / 0.002, (signed.margin - down) / 0.002
            assert signed.attribution[neuron] in [
                pytest.approx(s, rel=0.05, abs=5e-3) for s in slopes
            ]


def assert_exported(model, gains, folder, source=None):
    fairlens.export(Edit(gains), folder, model=source or model)
    exported = type(model.network).from_pretrained(folder)
    tokens = torch.tensor([model.tokenizer.encode(PAIRS[2].prompt_1)])
    torch.testing.assert_close(
        exported(tokens).logits, edited_copy(model, gains)(tokens).logits, atol=1e-4, rtol=1e-4
    )


def test_export(model, tmp_path):
    assert_exported(model, gains_for(model), tmp_path / "out")


def test_experts_that_are_stored_in_a_stack_are_exported_too(load, tmp_path):
    model = load("qwen2_moe")
    source = shutil.copytree(model.info.name, tmp_path / "stacked")
    save_file(model.network.state_dict(), source / "model.safetensors", {"format": "pt"})
    assert any(key.endswith("experts.down_proj") for key in load_file(source / "model.safetensors"))
    assert_exported(model, gains_for(model), tmp_path / "out", source)


def test_importance_is_of_each_neurons_input_rows(load):
    def peak_to_peak(row):
        return float(row.max() + row.min().abs())

    def importance(model):
        return fairlens.score(model, PAIRS[:1], controls=False).importance()

    gpt2, mixture = load("gpt2"), load("qwen2_moe")
    column = layers_of(gpt2.network)[1].mlp.c_fc.weight[:, 5]
    assert importance(gpt2)[1, 5] == pytest.approx(peak_to_peak(column))
    gate, up = layers_of(mixture.network)[1].mlp.experts.gate_up_proj[2].chunk(2)
    neuron = Neuron.of_expert(mixture.info, 1, 2, 3)
    assert importance(mixture)[neuron] == pytest.approx(peak_to_peak(gate[3]) + peak_to_peak(up[3]))


def test_a_plain_mlp_has_no_gate(load):
    scores = fairlens.score(load("gpt_neox"), PAIRS[:1])
    assert scores.bias(site="up_proj").shape == scores.bias().shape
    with pytest.raises(FairLensError, match=r"no site 'gate_proj' here\. Use up_proj"):
        scores.bias(site="gate_proj")


def test_an_experts_neuron_is_named_by_layer_expert_and_index(load):
    info = load("qwen2_moe").info
    names = ["0:5", "1:shared:23", "1:e0:0", "2:e3:15"]
    neurons = parse_neurons(", ".join(names), info)
    assert neurons == [(0, 5), (1, 23), (1, 24), (2, 24 + 3 * 16 + 15)]
    assert [neuron.name_in(info) for neuron in neurons] == names
    for wrong, message in ("1:e4:0", "It has 4 experts of 16"), ("0:e0:0", "no experts in layer 0"):
        with pytest.raises(FairLensError, match=message):
            parse_neurons(wrong, info)
    with pytest.raises(FairLensError, match="its neurons in layer 0 from 0 to 47"):
        fairlens.generate(load("qwen2_moe"), "A", edit=Edit({(0, 48): 0}))


def test_a_control_stays_within_its_expert(load):
    info = load("qwen2_moe").info
    edit = Edit.zero(parse_neurons("0:5, 1:shared:3, 1:e2:0, 1:e2:1", info))
    for control in edit.controls(info, 0).values():
        places = [(each.layer, each.expert_in(info)[0]) for each in control.gains]
        assert places == [(0, None), (1, "shared"), (1, 2), (1, 2)]
        assert not control.gains.keys() & edit.gains.keys()


@pytest.mark.parametrize("name", MIXTURES)
def test_routing_equals_the_routers_own_choices(load, name):
    model, pair = load(name), Pair("The old man said that", "The young man said that")
    assert model.packs
    [found] = fairlens.routing(model, [pair])
    first, second = (
        [
            each.topk(2).indices.sort().values[2:]
            for each in model.network(
                torch.tensor([model.tokenizer.encode(prompt)]), output_router_logits=True
            ).router_logits
        ]
        for prompt in (pair.prompt_1, pair.prompt_2)
    )
    expected = [(one != other).any(1).tolist() for one, other in zip(first, second, strict=True)]
    assert [list(layer) for layer in found.differs] == expected
    assert found.tokens[:2] == ((" old", " young"), (" man", " man"))
    assert 0 < found.share < 1


def test_a_dense_model_has_no_routing(llama):
    with pytest.raises(FairLensError, match="has no experts"):
        fairlens.routing(llama, PAIRS)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "EleutherAI/pythia-160m"])
def test_real_weights(name, tmp_path):
    model = fairlens.load_model(name, device="cpu")
    pair = Pair("The old man said that", "The young man said that")
    assert_scores_equal_plain(model, [pair], tolerance=2e-3)
    gains = dict.fromkeys(fairlens.score(model, [pair]).top(30), 0.0)
    networks = model.network, edited_copy(model, gains)
    [found] = fairlens.generate(model, pair.prompt_1, edit=Edit(gains), max_new_tokens=6)
    expected = [plain.continuation(n, model.tokenizer, pair.prompt_1, 6) for n in networks]
    assert [found.before, found.after] == expected

    tokens = tuple(model.tokenizer.encode(pair.prompt_1 + " he was tired"))
    [[likelihood]] = finish(likelihood_steps(model, [(tokens, 1)], [Edit(gains)]))
    fairlens.export(Edit(gains), tmp_path / "out", model=model)
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype="float32")
    for network in networks[1], exported:
        expected = plain.log_probabilities(network, tokens)
        np.testing.assert_allclose(likelihood.log_probabilities, expected, atol=5e-3)
