import json

import pytest
import torch

from fairlens import Edit, edit_cost
from fairlens.storage.bundled import read_asset
from tests import plain


def test_cost_equals_plain_transformers_with_the_weights_zeroed(smol):
    edit = Edit.zero([(11, 1229)])
    cost = edit_cost(smol, edit)
    assert len(cost.facts) == 5
    passages = json.loads(read_asset("neutral/quick.json"))["passages"]
    zeroed = plain.edited_copy(smol.network, edit.gains)
    for network, perplexity, side in (
        (smol.network, cost.perplexity_before, "before"),
        (zeroed, cost.perplexity_after, "after"),
    ):
        each = torch.cat(
            [plain.log_probabilities(network, smol.tokenizer.encode(p)) for p in passages]
        )
        assert cost.tokens == len(each)
        assert perplexity == pytest.approx((-each.mean()).exp().item(), rel=1e-4)
        for fact in cost.facts:
            recall = getattr(fact, side)
            answer = plain.log_probabilities(
                network, smol.tokenizer.encode(fact.prompt + fact.answer)
            )
            assert recall.probability == pytest.approx(answer[-1].exp().item(), rel=1e-3)
            assert recall.favourite == plain.continuation(network, smol.tokenizer, fact.prompt, 1)
            assert recall.right == (recall.favourite == fact.answer)
    assert cost.damaged


def test_an_empty_edit_costs_nothing(llama):
    cost = edit_cost(llama, Edit({}))
    assert (cost.perplexity_change, cost.damaged) == (0, False)
