import pytest

from fairlens import Edit
from fairlens.engine import likelihood, running
from fairlens.progress import finish
from tests.plain import edited_copy, log_probabilities
from tests.tiny import PAIRS, SIZE

# Each agrees with an earlier one up to a different layer.
EDITS = [{}, {(2, 1): 0}, {(1, 4): 3}, {(1, 4): 3, (2, 1): 0}, {(0, 2): -1}]


def test_shared_layers_and_logits_in_pieces_equal_plain_passes(tiny, monkeypatch):
    monkeypatch.setattr(running, "_CPU_LOGITS", 7 * SIZE["vocab_size"])
    sequences = [(tuple(tiny.tokenizer.encode(pair.prompt_1)), 2) for pair in PAIRS]
    by_edit = finish(likelihood.likelihood_steps(tiny, sequences, [Edit(each) for each in EDITS]))
    for gains, found in zip(EDITS, by_edit, strict=True):
        network = edited_copy(tiny.network, gains)
        for (tokens, _), each in zip(sequences, found, strict=True):
            expected = log_probabilities(network, tokens)[1:].tolist()
            assert each.log_probabilities == pytest.approx(expected, abs=1e-4)


def test_an_edit_of_the_last_layer_reruns_only_that_layer(llama):
    ran = []
    with llama.anatomy.layers[0].mlp.register_forward_hook(lambda *_: ran.append(1)):
        finish(likelihood.likelihood_steps(llama, [((0, 5, 6), 1)], [Edit({}), Edit(EDITS[1])]))
    assert len(ran) == 1
