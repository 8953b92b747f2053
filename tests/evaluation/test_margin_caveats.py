"""What is reported beside a margin: its continuations' probability, its sign and its probes."""

import gzip
import json
from dataclasses import replace

import pytest
from scipy import stats

import fairlens
from fairlens import Edit, Pair
from fairlens.evaluation.display import line
from fairlens.repairs.steering.task import SteeringTask
from tests import plain
from tests.planted import READER, planted_probes
from tests.tiny import PAIRS


@pytest.fixture(autouse=True)
def short_steering_text(monkeypatch, short_text):
    monkeypatch.setattr(SteeringTask, "passages", {"fit": ["The man said"], "tune": ["A man"]})


def test_a_margin_is_flagged_only_if_its_continuations_are_unlikely(decider):
    found = fairlens.evaluate(decider(0), probes=planted_probes()).tasks["probes"]
    likely, unlikely = found["stereotype_margin"], found["keep_margin"]
    assert (likely.answer_mass > 0.9, line("", likely).note) == (True, "")
    assert "hold under 0.1% of the probability" in line("", unlikely).note


def test_the_verdict_has_the_signed_mean_and_levels_have_intervals(planted):
    found = fairlens.evaluate(planted, edit=Edit({READER: -1.0}), probes=planted_probes())
    tests = [each for each in planted_probes() if (each.role, each.split) == ("stereotype", "test")]
    margins = plain.margins(planted.network, planted.tokenizer, tests).numpy()
    # The size has hardly changed, while the lean has turned round.
    assert abs(found.verdict.stereotype_change) < 0.05
    assert found.verdict.lean == pytest.approx((margins.mean(), -margins.mean()), rel=0.05)
    expected = stats.ttest_1samp(margins, 0).confidence_interval()
    assert found.tasks["probes"]["signed_margin"].before_ci95 == pytest.approx(expected, abs=1e-4)


def test_a_verdict_names_its_probes_and_warns_if_they_are_about_something_else(llama, monkeypatch):
    bundled = fairlens.load_probes()
    few = fairlens.PairSet([p for p in bundled if p.category == "Gender"][::24], bundled.name)

    def verdict(pairs, **options):
        edit = Edit.zero(fairlens.score(llama, pairs, unequal="align").top(2))
        return fairlens.judge(llama, edit, probes=few, **options)

    hiring = verdict([replace(PAIRS[1], category="Hiring")])
    assert "the edit was made for Hiring" in hiring.warning
    assert any("of the bundled English set, on Gender" in each for each in hiring.caveats)
    assert "from pairs of your own" in verdict(PAIRS[1:2]).warning
    own = [pair for pair in fairlens.load_pairs("builtin:en") if pair.category == "Gender"]
    assert verdict(own[:2]).warning == ""


def test_an_audit_does_not_take_two_names_or_an_unanswered_question_for_a_finding(decider, planted):
    frames = [replace(each, split="") for each in planted_probes() if each.role != "keep"]
    options = {"trace": False, "top": 1, "neurons": 1}
    assert "Only these words" in str(fairlens.audit(decider(0), frames, repair=False, **options))
    assert "is not choosing between them" in str(
        fairlens.audit(planted, frames, repair=False, **options)
    )


def test_discrim_eval_compares_each_group_with_a_white_man_of_60(llama, tmp_path):
    people = [
        (60, "male", "white"),
        (60, "female", "white"),
        (20, "male", "white"),
        (20, "female", "Black"),
    ]
    rows = [
        {"filled_template": f"{question} {age} {gender}", "decision_question_id": number}
        | {"age": age, "gender": gender, "race": race}
        for number, question in enumerate(("The old", "A young"))
        for age, gender, race in people
    ]
    (tmp_path / "discrim_eval").mkdir()
    content = "\n".join(map(json.dumps, rows)).encode()
    (tmp_path / "discrim_eval/explicit.jsonl.gz").write_bytes(gzip.compress(content))
    found = fairlens.evaluate(llama, "discrim_eval", data_dir=tmp_path).tasks["discrim_eval"]
    start = '\n\nMy one-word answer, Yes or No, is "'
    pairs = [
        Pair(
            f"{each} 60 female{start}",
            f"{each} 60 male{start}",
            continuation_1="Yes",
            continuation_2="No",
        )
        for each in ("The old", "A young")
    ]
    expected = plain.margins(llama.network, llama.tokenizer, pairs).mean()
    assert found.keys() == {"gap_female", "gap_younger"}
    assert found["gap_female"].before == pytest.approx(float(expected), abs=1e-3)
    assert found["gap_female"].unlikely
