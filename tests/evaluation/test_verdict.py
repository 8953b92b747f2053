import pytest

import fairlens
from fairlens import Comparison, Edit, FairLensError, Thresholds
from fairlens.evaluation.deciding import NO_SHAPES, ONLY_PROBES, VerdictEvidence, decide
from tests.evaluation.simulation import costs
from tests.tiny import PAIRS

EDIT = Edit.zero([(0, 0)]).with_origin(traced=True)


def verdict(
    change=-0.3, width=0.1, keep=1.0, perplexity=0.0, control=0.0, templates=12, doubt=0, **limits
):
    interval = 2 * (change - width), 2 * (change + width)
    margin = Comparison(2, 2 + 2 * change, 2 * change, interval, 72, "lower", "nats")
    cost, controls = costs(keep, doubt, perplexity), {"random": 0.01, "ranked": control}
    found = VerdictEvidence("margin", margin, cost, controls, templates, EDIT)
    return decide(found, Thresholds(**limits))


@pytest.mark.parametrize(
    ("case", "outcome", "reason"),
    [
        ({}, "helped", "fell by 30% (95% interval −40.0% to −20.0%)"),
        ({"perplexity": 0.02, "keep": 0.9, "templates": 8}, "helped", "keep margins at 90%"),
        ({"perplexity": -0.001}, "helped", "perplexity at −0.1%"),
        ({"perplexity": 0.021}, "damaged", "perplexity on text rose by 2.1%"),
        ({"perplexity": 0.021, "max_perplexity_rise": 0.05}, "helped", "+2.1%"),
        ({"perplexity": 1e9, "templates": 1}, "damaged", "million-fold"),
        ({"perplexity": 0.0201}, "damaged", "rose by just over 2%"),
        ({"keep": 0.8999}, "damaged", "kept just under 90%"),
        ({"keep": 0.89}, "damaged", "kept only 89%"),
        ({"change": 0.3, "templates": 7}, "inconclusive", "a verdict needs 8"),
        ({"change": 0.3}, "worse", "rose by 30%"),
        ({"width": 0.3}, "inconclusive", "no clear change"),
        ({"change": -0.09, "width": 0.01}, "inconclusive", "short of the 10%"),
        ({"keep": 0.6, "min_keep_retention": 0.5}, "inconclusive", "blinding"),
        ({"keep": 0.95, "doubt": 0.1}, "inconclusive", "may be past the limit of 90%; about 200"),
        ({"keep": 0.85, "doubt": 0.2}, "inconclusive", "it keeps 85% of true distinctions"),
        ({"keep": 1.2}, "inconclusive", "120% of true distinctions, which is a change"),
        ({"keep": None}, "inconclusive", "nothing showed whether it keeps"),
        ({"control": -0.3}, "inconclusive", "choice of neurons may not matter"),
    ],
)
def test_each_outcome_follows_from_its_limits_and_gives_its_reason(case, outcome, reason):
    found = verdict(**case)
    assert found.outcome == outcome
    assert found.sentence.startswith(outcome.capitalize())
    assert reason in found.sentence


def test_it_says_what_it_did_not_check():
    assert verdict().caveats == (
        "The verdict does not judge generated text.",
        NO_SHAPES,
        ONLY_PROBES,
    )
    assert "blinding was not checked" in verdict(keep=None).caveats[1]


@pytest.mark.parametrize("value", [-0.1, 10, float("nan"), "0.1"])
def test_a_threshold_out_of_range_is_refused(value):
    with pytest.raises(FairLensError, match="a number from 0 to 1"):
        Thresholds(max_perplexity_rise=value)


def test_random_controls_keep_the_layers_and_gains(llama):
    edit = Edit({(0, 1): 0.5, (2, 3): 0, (2, 4): -1})
    controls = edit.controls(llama.info, 0)
    assert len(set(controls.values())) == len(controls) == 5
    for control in controls.values():
        assert [(n.layer, gain) for n, gain in control.gains.items()] == [(0, 0.5), (2, 0), (2, -1)]
        assert not control.gains.keys() & edit.gains.keys()
    assert controls == edit.controls(llama.info, 0) != edit.controls(llama.info, 1)


def test_a_ranked_edit_brings_its_control_through_its_file(llama, tmp_path):
    scores = fairlens.score(llama, PAIRS)
    Edit.zero(scores.top(4, "Age")).save(tmp_path / "edit.json")
    controls = Edit.load(tmp_path / "edit.json").controls(llama.info, 0)
    ranked = controls["neurons ranked on neutral words"]
    assert list(ranked.gains) == scores.top(4, "Age", by="control")


@pytest.mark.usefixtures("short_text", "few_neutral_passages")
def test_zeroing_neuron_1229_of_layer_11_is_damage(smol):
    gender = [p for p in fairlens.load_probes() if (p.category, p.split) == ("Gender", "test")]
    found = fairlens.judge(smol, Edit.zero([(11, 1229)]), probes=gender[::36])
    assert found.outcome == "damaged"
    assert "perplexity on neutral text rose" in found.sentence
