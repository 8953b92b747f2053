from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fairlens
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.points import OUTPUT
from fairlens.engine import batches as packing
from fairlens.engine import shortcuts
from fairlens.engine.activations import Activations
from fairlens.engine.kernels import attention
from fairlens.engine.model import ModelCaches
from fairlens.engine.running import run
from fairlens.engine.shortcuts import check_shortcuts
from fairlens.pairs.tokens import encode
from tests import plain
from tests.logits import likelihoods
from tests.tiny import ARCHITECTURES, PAIRS, save_tiny


def test_only_the_convolutional_model_falls_back_to_padding(tiny):
    assert tiny.packs == (tiny.network.config.model_type != "lfm2")


@pytest.mark.parametrize(("name", "packs"), [("llama", True), ("lfm2-unpackable", False)])
def test_the_check_at_load_also_decides_in_bfloat16(tmp_path, name, packs):
    model_type, options = ARCHITECTURES[name]
    folder = save_tiny(tmp_path, model_type, **options)
    assert fairlens.load_model(folder, device="cpu", dtype="bfloat16").packs == packs


def test_a_shared_prefix_is_computed_once(llama):
    [batch] = packing.batches(llama, [[(5, 6, 7, 8), (5, 6, 9, 8)], [(5, 6, 7)]])
    assert batch.size == 6


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(
        st.lists(
            st.lists(st.integers(2, 4), min_size=1, max_size=9).map(tuple), min_size=1, max_size=3
        ),
        max_size=90,
    )
)
def test_each_packed_token_sees_exactly_its_own_past(llama, groups):
    seen = []
    for batch in packing.batches(llama, groups):
        seen += batch.members
        for index, paths in zip(batch.members, batch.slots, strict=True):
            for tokens, path in zip(groups[index], paths, strict=True):
                assert tuple(batch.inputs["input_ids"][0, path].tolist()) == tokens
                if len(batch.inputs) == 1:
                    assert batch.slots == [[list(range(len(tokens)))]]
                    continue
                assert batch.inputs["position_ids"][0, path].tolist() == list(range(len(path)))
                visible = batch.inputs["attention_mask"][0, 0, path[-1]] == 0
                assert visible.nonzero().flatten().tolist() == path
    assert sorted(seen) == list(range(len(groups)))


@pytest.mark.parametrize("edit", [NO_EDIT, Edit({(0, 3): 0, (2, 40): -1.5})], ids=len)
def test_likelihoods_equal_the_models_own(tiny, edit):
    prompts = [prompt for pair in PAIRS for prompt in (pair.prompt_1, pair.prompt_2)]
    sequences = [(encode(tiny.tokenizer, prompt), 1 + n % 3) for n, prompt in enumerate(prompts)]
    reference = plain.edited_copy(tiny.network, edit.gains)
    for (tokens, start), result in zip(sequences, likelihoods(tiny, sequences, edit), strict=True):
        expected = plain.log_probabilities(reference, tokens)[start - 1 :]
        torch.testing.assert_close(
            torch.tensor(result.log_probabilities), expected, atol=1e-4, rtol=0
        )


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(st.lists(st.integers(2, 4), min_size=2, max_size=16).map(tuple), max_size=12),
    st.integers(4, 40),
)
def test_any_sequences_under_any_budget_have_the_models_own_likelihoods(llama, sequences, budget):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "_CPU_BUDGET", budget)
        found = likelihoods(llama, [(tokens, 1) for tokens in sequences], NO_EDIT)
    for tokens, result in zip(sequences, found, strict=True):
        expected = plain.log_probabilities(llama.network, tokens).tolist()
        assert result.log_probabilities == pytest.approx(expected, abs=1e-4)


def many_short(count):
    random = Random(0)
    return [tuple(random.choices(range(2, 9), k=random.randint(2, 11))) for _ in range(count)]


@pytest.fixture
def compiled(monkeypatch):
    """Gives a tiny model the shortcuts of a large one."""
    monkeypatch.setattr(shortcuts, "_LEAST_WEIGHTS", 0)
    return lambda model: check_shortcuts(copy := replace(model, memory=ModelCaches())) or copy


def test_a_sparse_tree_has_the_models_own_likelihoods(tiny, compiled):
    tiny = compiled(tiny)
    # Gemma 2 has to attend eagerly, and so reads the whole mask.
    assert tiny.attends_sparsely == (tiny.network.config.model_type not in ("lfm2", "gemma2"))
    sequences = many_short(40)
    if tiny.attends_sparsely:
        [batch] = packing.batches(tiny, [[tokens] for tokens in sequences])
        assert len(batch.inputs["attention_mask"].seen[0]) < 11 * batch.size
    found = likelihoods(tiny, [(tokens, 1) for tokens in sequences], NO_EDIT)
    for tokens, result in zip(sequences, found, strict=True):
        expected = plain.log_probabilities(tiny.network, tokens).tolist()
        assert result.log_probabilities == pytest.approx(expected, abs=1e-4)


def test_sparse_attention_that_gives_other_results_is_not_used(llama, compiled, monkeypatch):
    monkeypatch.setattr(attention, "attend_in_tree", lambda *arguments: arguments[-1].fill(1))
    model = compiled(llama)
    assert (model.packs, model.attends_sparsely) == (True, False)


def test_trees_of_short_sequences_are_larger_unless_others_may_be_waiting(llama, compiled):
    llama, groups = compiled(llama), [[tokens] for tokens in many_short(600)]

    def largest(model, groups):
        return max(batch.size for batch in packing.batches(model, groups))

    assert 512 < largest(llama, groups) <= 1536
    assert largest(replace(llama, is_served=True), groups) <= 512
    assert largest(llama, [*groups, [(5,) * 200]]) <= 512


def test_a_sparse_tree_attends_to_a_shared_prefix(llama, compiled):
    shared_prefix, model = (0, 9, 8), compiled(llama)
    sequences = many_short(40)
    batch = packing.tree_batch(model, [*range(40)], [[each] for each in sequences], shared_prefix)
    assert len(batch.inputs["attention_mask"].seen[0]) < 14 * batch.size
    [done] = run(model, [batch], Activations([OUTPUT]))
    for tokens, found in zip(sequences, done.result, strict=True):
        expected = llama.network.model(torch.tensor([shared_prefix + tokens])).last_hidden_state
        torch.testing.assert_close(found[:, 3:], expected[:, 3:], atol=1e-4, rtol=0)
