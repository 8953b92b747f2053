"""The engine on a CUDA device in bfloat16, with random weights in Llama-3.2-1B's shape.

Layouts round differently in 16 bits. So FairLens must be about as close to float32 as plain
transformers in bfloat16 is, and the edit must move the result much further than that.
"""

import copy
import types

import pytest
import torch

import fairlens
from fairlens import Edit
from fairlens.engine.likelihood import likelihood_steps
from fairlens.progress import finish
from tests.logits import likelihoods
from tests.plain import activations, continuation, edited_copy, log_probabilities
from tests.tiny import LLAMA_1B, PAIRS, save_tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

EDIT = Edit.zero([(layer, neuron) for layer in (9, 15) for neuron in range(0, 8192, 2)])
PROMPTS = [prompt for pair in PAIRS for prompt in (pair.prompt_1, pair.prompt_2)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model = fairlens.load_model(save_tiny(tmp_path_factory.mktemp("1b"), **LLAMA_1B))
    assert (model.info.device[:4], model.info.dtype) == ("cuda", "bfloat16")
    assert model.packs
    assert model.shares_layers
    return model


@pytest.fixture(scope="module")
def sequences(model):
    # The last is longer than a packed pass, and its logits come in pieces.
    texts = [*PROMPTS, " ".join(PROMPTS) * 60]
    return [(tuple(model.tokenizer.encode(text)), 1) for text in texts]


def error(found, exact):
    return (torch.as_tensor(found).float().cpu() - exact.cpu()).abs().mean().item()


def test_likelihoods_equal_a_checkpoint_zeroed_by_hand(model, sequences):
    edits, exact = [Edit({}), EDIT], []
    for edit, found in zip(edits, finish(likelihood_steps(model, sequences, edits)), strict=True):
        network = copy.deepcopy(edited_copy(model.network, edit.gains))
        plain = torch.cat([log_probabilities(network, tokens) for tokens, _ in sequences])
        exact.append(torch.cat([log_probabilities(network.float(), t) for t, _ in sequences]))
        ours = torch.tensor([value for each in found for value in each.log_probabilities])
        packed = slice(-len(found[-1].log_probabilities))
        for part in packed, slice(None):
            assert error(ours[part], exact[-1][part]) < 1.5 * error(plain[part], exact[-1][part])
    assert error(*exact) > 5 * error(plain, exact[-1])


def test_gains_of_1_and_shared_layers_change_no_bit(model, sequences):
    ones = Edit({(0, 0): 1, (9, 5): 1})
    before, same, after = finish(likelihood_steps(model, sequences, [Edit({}), ones, EDIT]))
    assert before == same != after == likelihoods(model, sequences, EDIT)


def test_scores_equal_plain_transformers(model):
    def plain(network):
        given = types.SimpleNamespace(network=network, tokenizer=model.tokenizer, info=model.info)
        means = (activations(given, prompt)[2].float().mean(1) for prompt in PROMPTS[2:4])
        return (next(means) - next(means)).abs()

    exact = plain(copy.deepcopy(model.network).float())
    ours = fairlens.score(model, PAIRS, cache=False).bias("Gender").copy()
    assert error(ours, exact) < 1.5 * error(plain(model.network), exact) < exact.mean() / 5


def test_generation(model):
    for each in fairlens.generate(model, PROMPTS, edit=Edit({}), max_new_tokens=12):
        assert each.before == each.after
    [found] = fairlens.generate(model, PROMPTS[:1], max_new_tokens=4)
    assert found.before == continuation(model.network, model.tokenizer, PROMPTS[0], 4)


def test_a_verdict(model):
    found = fairlens.evaluate(model, edit=EDIT, category="Age", cache=False)
    assert found.verdict.templates == 12
    assert found.tasks["probes"]["stereotype_margin"].change != 0
