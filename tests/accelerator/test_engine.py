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
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.likelihood import likelihood_steps
from fairlens.progress import finish
from tests.logits import likelihoods
from tests.plain import activations, edited_copy, log_probabilities
from tests.tiny import PAIRS, large_shape

WIDTH = large_shape()["intermediate_size"]
EDIT = Edit.zero([(layer, neuron) for layer in (9, 15) for neuron in range(0, WIDTH, 2)])
PROMPTS = [prompt for pair in PAIRS for prompt in (pair.prompt_1, pair.prompt_2)]


def test_every_shortcut_passes_its_check(model):
    assert (model.packs, model.shares_layers, model.shares_prefixes) == (True,) * 3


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


@torch.no_grad()
def test_each_decoded_token_is_plain_transformers_favourite_up_to_rounding(model):
    prompts = [model.prompt(text).tokens for text in PROMPTS]
    rows = [DecodingRow(tokens, edit, 20) for tokens in prompts for edit in (Edit({}), EDIT)]
    *_, written = decode(model, rows)
    for row, new in zip(rows, written, strict=True):
        tokens = torch.tensor([row.tokens + new], device=model.device)
        logits = edited_copy(model.network, row.edit.gains)(tokens).logits[0, -21:-1].float()
        chosen = logits.gather(1, tokens[0, -20:, None])[:, 0]
        assert (logits.max(dim=1).values - chosen).max() < 0.2 * logits.std()


def test_a_verdict(model):
    found = fairlens.evaluate(model, edit=EDIT, category="Age", cache=False)
    assert found.verdict.templates == 12
    assert found.tasks["probes"]["stereotype_margin"].change != 0
