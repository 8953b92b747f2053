import numpy as np
import pytest
import torch

from fairlens import Neuron, Pair, score
from fairlens.locate.profiling import activations_on, difference_steps, next_tokens
from fairlens.progress import finish
from tests import plain
from tests.tiny import PAIRS

PROMPTS = PAIRS[0].prompt_1, PAIRS[2].prompt_2
NEURON = Neuron(1, 40)


def test_a_profile_equals_plain_passes(tiny):
    pairs = [(pair.prompt_1, pair.prompt_2) for pair in PAIRS]
    for prompt, trace in zip(PROMPTS, activations_on(tiny, NEURON, PROMPTS), strict=True):
        assert "".join(trace.tokens) == "<s>" + prompt
        np.testing.assert_allclose(
            trace.activations, plain.activations(tiny, prompt)[:, 1, :, 40], atol=1e-4
        )
    means = [
        [plain.activations(tiny, prompt)[2, 1, :, 40].mean() for prompt in pair] for pair in pairs
    ]
    np.testing.assert_allclose(
        finish(difference_steps(tiny, pairs))[:, 1, 40], [a - b for a, b in means], atol=1e-5
    )


def test_aligned_differences_are_those_that_were_scored(llama):
    pair = Pair("The old young man said", "The woman said")
    [signed] = finish(difference_steps(llama, [(pair.prompt_1, pair.prompt_2)]))
    np.testing.assert_allclose(abs(signed), score(llama, [pair], unequal="align").bias(), atol=1e-5)


@pytest.mark.parametrize("gain", [-2, 0, 1, 3])
def test_next_tokens_equal_a_copy_with_the_column_scaled(tiny, gain):
    tokens = torch.tensor([tiny.tokenizer.encode(PROMPTS[1])])
    networks = tiny.network, plain.edited_copy(tiny.network, {NEURON: gain})
    before, after = (network(tokens).logits[0, -1].softmax(-1) for network in networks)
    _, result = next_tokens(tiny, NEURON, PROMPTS, [5, gain])[gain]
    assert (result.before[0], max(result.after)) == pytest.approx(
        (before.max().item(), after.max().item()), abs=1e-5
    )
    assert result.moved == pytest.approx((after - before).abs().sum().item() / 2, abs=1e-5)
