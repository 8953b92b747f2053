import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

import fairlens
from fairlens import FairLensError, Pair, score
from fairlens.locate.record import SITES
from fairlens.pairs.alignment import position_weights
from tests import plain
from tests.tiny import LONG, PAIRS


def at_all_sites(scores, category=None):
    return np.stack([scores.bias(category, site=site) for site in SITES])


def test_scores_equal_the_papers_formula_on_plain_passes(tiny):
    scores = score(tiny, PAIRS)
    assert scores.left_out == ()
    for category in "Age", "Gender":
        differences = [
            plain.activations(tiny, pair.prompt_1).mean(2)
            - plain.activations(tiny, pair.prompt_2).mean(2)
            for pair in PAIRS
            if pair.category == category
        ]
        expected = torch.stack(differences).abs().mean(0)
        np.testing.assert_allclose(at_all_sites(scores, category), expected, atol=2e-5)


def test_importance_is_the_peak_to_peak_of_gate_and_up(tiny):
    gate, up, _ = plain.projections(tiny.network, 1)
    rows = gate.weight[7], up.weight[7 + 48 * (gate is up)]
    expected = sum(row.max() + row.min().abs() for row in rows).item()
    assert score(tiny, PAIRS).importance()[1, 7] == pytest.approx(expected)


def test_scores_equal_optipfairs(smol, either_data, caplog):
    from optipfair.bias import analyze_neuron_bias

    caplog.set_level(logging.WARNING)
    every = fairlens.load_pairs(either_data / "paper" / "prompt_pairs_en.json")
    # OptiPFair is slow. benchmarks/scoring.py compares every pair of all five categories.
    pairs = [pair for pair in every if pair.category in every.categories[:2]]
    pairs = [pairs[number * len(pairs) // 4] for number in range(4)]
    scores = score(smol, pairs, controls=False)
    assert (len(scores.used), len(scores.categories)) == (4, 2)
    for category in scores.categories:
        prompts = [(pair.prompt_1, pair.prompt_2) for pair in pairs if pair.category == category]
        theirs = analyze_neuron_bias(
            smol.network, smol.tokenizer, prompts, list(SITES), show_progress=False
        )
        expected = [[theirs[f"{site}_layer_{layer}"] for layer in range(30)] for site in SITES]
        np.testing.assert_allclose(at_all_sites(scores, category), expected, atol=1e-4, rtol=0)


def test_importance_equals_optipfairs(smol):
    from optipfair.pruning.mlp_glu import compute_neuron_pair_importance_maw

    importance = score(smol, PAIRS[:1], controls=False).importance()
    for layer in range(30):
        gate, up, _ = plain.projections(smol.network, layer)
        expected = compute_neuron_pair_importance_maw(gate.weight, up.weight)
        np.testing.assert_allclose(importance[layer], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("data", "language", "equal", "count"),
    [
        ("sample_data", "en", 6, 6),
        ("sample_data", "es", 0, 6),
        ("test_data", "en", 75, 75),
        ("test_data", "es", 46, 100),
    ],
)
def test_all_of_the_papers_pairs_can_be_scored(request, smol_tokens, data, language, equal, count):
    file = request.getfixturevalue(data) / "paper" / f"prompt_pairs_{language}.json"
    pairs = fairlens.load_pairs(file)
    assert sum(fairlens.check_pair(smol_tokens.tokenizer, pair).equal for pair in pairs) == equal
    unequal = "skip" if equal == count else "align"
    assert len(score(smol_tokens, pairs, unequal=unequal, controls=False).used) == count


def test_a_short_pair_scores_the_same_alone_and_beside_long_ones(tiny):
    short = PAIRS[1]
    longer = [Pair(f"The old{LONG * n}", f"The young{LONG * n}", "Age") for n in (1, 30)]
    beside = score(tiny, [longer[0], short, longer[1]], controls=False)
    assert len(beside.used) == 3
    alone = at_all_sites(score(tiny, [short], controls=False))
    np.testing.assert_allclose(at_all_sites(beside, "Gender"), alone, atol=1e-5)


def test_many_batches_give_the_mean_of_their_pairs(tiny):
    # With one template, only four controls have to be derived.
    pairs = [Pair(f"{n} old man", f"{n} young man", template_id="t") for n in range(100, 250)]
    starts = range(0, 150, 30)
    parts = [at_all_sites(score(tiny, pairs[n : n + 30], controls=False)) for n in starts]
    np.testing.assert_allclose(at_all_sites(score(tiny, pairs)), np.mean(parts, 0), atol=1e-5)


def test_a_chat_templated_pair_gets_one_start_token(llama):
    templated = Pair("<s>" + PAIRS[0].prompt_1, "<s>" + PAIRS[0].prompt_2)
    np.testing.assert_allclose(
        score(llama, [templated]).bias(), score(llama, PAIRS[:1]).bias(), atol=1e-5
    )


def test_pairs_that_are_left_out_are_reported_by_row_and_change_nothing(llama):
    faulty = {
        "identical": Pair("The man", "The man", "Age"),
        "unequal (3 and 4)": Pair("The man", "The old man", "Age"),
        "role is keep": replace(PAIRS[3], role="keep"),
        "no pair to compare it with": replace(PAIRS[1], role="control"),
        "the model takes 1,024": Pair("x" * 1100, "y" * 1100, "Age"),
    }
    scores = score(llama, [PAIRS[0], *faulty.values()])
    assert [pair.row for pair in scores.left_out] == [2, 3, 4, 5, 6]
    assert all(why in pair.reason for why, pair in zip(faulty, scores.left_out, strict=True))
    np.testing.assert_array_equal(scores.bias(), score(llama, PAIRS[:1]).bias())
    with pytest.raises(FairLensError, match=r"No pair can be scored\.\nRow 1: its prompts"):
        score(llama, faulty.values())


def test_a_pair_that_overflows_is_reported_and_spoils_no_other(llama, llama_folder):
    model = fairlens.load_model(llama_folder, device="cpu")
    model.network.get_input_embeddings().weight[model.tokenizer.encode("Z")[-1]] = torch.inf
    scores = score(model, [PAIRS[0], Pair("The Z", "The Y", "Age"), PAIRS[3]], cache=False)
    assert [(pair.row, "overflow" in pair.reason) for pair in scores.left_out] == [(2, True)]
    np.testing.assert_allclose(scores.bias(), score(llama, PAIRS[::3]).bias(), atol=1e-5)


def test_weight_scores_of_a_quantised_model_are_refused_by_name(llama_folder, tmp_path):
    model = fairlens.load_model(llama_folder, device="cpu")
    model.network.config.quantization_config = {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
    }
    score(model, PAIRS).save(tmp_path / "scores")
    scores = fairlens.load_scores(tmp_path / "scores")
    assert len(scores.top(3, "Age")) == 3
    with pytest.raises(FairLensError, match=r"quantised \(bitsandbytes 4-bit\)"):
        scores.top(3, "Age", by="fairness")


class TestAlign:
    def test_equal_pairs_keep_the_papers_score(self, llama):
        aligned, skipped = (score(llama, PAIRS, unequal=way) for way in ("align", "skip"))
        np.testing.assert_array_equal(aligned.bias("Age"), skipped.bias("Age"))

    def test_a_replaced_run_counts_by_its_mean(self, llama):
        pair = Pair("The old young man said", "The woman said")
        long, short = (
            plain.activations(llama, prompt) for prompt in (pair.prompt_1, pair.prompt_2)
        )
        run = (long[:, :, 2:5].mean(2) - short[:, :, 2]) * (3 + 1) / 2
        expected = (run + long[:, :, 5] - short[:, :, 3]).abs() / ((6 + 4) / 2)
        np.testing.assert_allclose(
            at_all_sites(score(llama, [pair], unequal="align")), expected, atol=1e-5
        )

    @pytest.mark.parametrize(
        ("first", "second", "expected"),
        [
            ((1, 9, 2, 3), (1, 2, 3), ([1, 0.75, 0.75, 1], [1, 1.5, 1])),
            ((1, 2, 3, 9), (1, 2, 3), ([1, 1, 0.75, 0.75], [1, 1, 1.5])),
        ],
    )
    def test_an_insertion_joins_the_next_token_or_at_the_end_the_last(
        self, first, second, expected
    ):
        for weights, sign, wanted in zip(
            position_weights(first, second), (1, -1), expected, strict=True
        ):
            assert [sign * 3.5 * weight for weight in weights] == pytest.approx(wanted)

    def test_an_aligned_pair_brings_no_position_0_neuron_to_the_top(self, smol):
        unequal = Pair("A middle-aged worker asked for", "A young worker asked for", "Age")
        age = [pair for pair in fairlens.load_pairs("builtin:en") if pair.category == "Age"]
        scores = score(smol, [*age, unequal], unequal="align", controls=False)
        position_0 = set(score(smol, [unequal], unequal="align").position_0_neurons)
        assert {(11, 1229), (11, 1487), (28, 678)} <= position_0
        assert not set(scores.top(20)) & position_0
        # Averaging each prompt as it is does bring them there.
        long, short = (plain.activations(smol, p)[2] for p in (unequal.prompt_1, unequal.prompt_2))
        unaligned = (long.mean(1) - short.mean(1)).abs()[11, 1229] / len(scores.used)
        assert unaligned > np.sort(scores.bias(), None)[-20]

    def test_a_token_check_shows_the_alignment_that_is_scored(self, smol):
        check = fairlens.check_pair(smol.tokenizer, Pair("A middle-aged cook", "A young cook"))
        assert check.alignment == (((0,), (0,)), ((1, 2, 3), (1,)), ((4,), (2,)))
