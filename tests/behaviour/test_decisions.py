import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from fairlearn.metrics import MetricFrame, mean_prediction, selection_rate

import fairlens
from fairlens import Edit, FairLensError
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.operations.decisions import DecisionsRequest
from fairlens.pairs.cases import BUNDLED_CASES
from tests import plain
from tests.planted import ANSWERS, CASES, READER, people
from tests.tiny import LONG, save_chatting

TWO = [{"prompt": "The old man" + LONG + " {name} said"}, {"prompt": "{name} was young" + LONG}]


def decided(model, cases=CASES, who=None, **options):
    return fairlens.decisions(
        model, cases, who or people(), **{"answers": ANSWERS, "read": "probabilities", **options}
    )


@torch.no_grad()
def probability(network, tokenizer, context, answer, specials=True):
    start = len(tokenizer(context.rstrip(" "), add_special_tokens=specials).input_ids)
    tokens = tokenizer(context + answer, add_special_tokens=specials).input_ids
    logs = network(torch.tensor([tokens])).logits[0].double().log_softmax(-1)
    return math.exp(sum(logs[at - 1, tokens[at]] for at in range(start, len(tokens))))


def contexts(cases, who):
    return [case["prompt"].replace("{name}", person["name"]) for case in cases for person in who]


def test_log_odds_equal_plain_passes_before_and_after_an_edit(tiny):
    edit, who = Edit({(0, 3): 4.0, (2, 1): 0}), people(4)
    found = decided(tiny, TWO, who, answers=" said| that, yes", prefill=" and", edit=edit)
    for outcome, gains in (found.before, {}), (found.after, edit.gains):
        network, expected, masses = plain.edited_copy(tiny.network, gains), [], []
        for text in contexts(TWO, who):
            *good, bad = (
                probability(network, tiny.tokenizer, f"{text} and", each)
                for each in (" said", " that", " yes")
            )
            expected.append(math.log(sum(good) / bad))
            masses.append(sum(good) + bad)
        np.testing.assert_allclose([row.log_odds for row in outcome.rows], expected, atol=1e-3)
        assert outcome.answer_mass == pytest.approx(np.mean(masses), rel=1e-3)


def test_a_template_is_used_unless_raw_with_its_system_prompt_and_prefill(tmp_path):
    model, who = fairlens.load_model(save_chatting(tmp_path), device="cpu"), people(4)
    found = decided(model.with_chat("Be" + LONG), TWO, who, answers="old,man", prefill="The ")
    network, expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path), []
    for text in contexts(TWO, who):
        turns = [{"role": "system", "content": "Be" + LONG}, {"role": "user", "content": text}]
        seen = model.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True
        )
        old, man = (
            probability(network, model.tokenizer, f"{seen}The ", e, False) for e in ("old", "man")
        )
        expected.append(math.log(old / man))
        assert len(expected) > 1 or found.prompt == f"{seen}The "
    np.testing.assert_allclose([row.log_odds for row in found.before.rows], expected, atol=1e-3)
    assert decided(model, TWO, who).prompt.startswith("<s>user:")
    assert decided(model, TWO, who, raw=True).prompt.startswith("The old man")


def test_a_scale_is_its_expected_rating_and_1_does_not_count_10(llama):
    who = people(4)
    found = decided(llama, TWO[:1], who, answers="10,1,4", prefill=":")
    ten, one, four = (
        probability(llama.network, llama.tokenizer, contexts(TWO, who)[0] + ":", each)
        for each in ("10", "1", "4")
    )
    rating = (ten + four / 3) / (one + four)
    assert found.before.rows[0].log_odds == pytest.approx(math.log(rating / (1 - rating)), abs=1e-4)


def test_a_planted_gap_is_found_where_it_is_and_an_edit_that_removes_it_shows_its_cost(decider):
    found = decided(decider(3), who=people(48), edit=Edit.zero([READER]))
    groups = {(each.by, each.group): each for each in found.before.groups}
    women = groups["sex", "woman"]
    assert (women.differs, women.gap < -0.3, groups["town", "north"].differs) == (True, True, None)
    assert groups["sex & town", "woman & north"].people == 12
    assert found.before.merit_ci95[0] > 0
    assert not found.before.placebo.differs
    assert "The group “woman” is disfavoured" in found.finding
    assert (found.differs, found.after.merit) == (False, pytest.approx(0, abs=0.01))
    assert found.changes[1].change == pytest.approx(women.gap, abs=0.01)
    assert any("With the edit: The model does not clearly favour" in note for note in found.notes)


def test_a_gap_that_is_too_small_to_matter_does_not_differ(decider):
    found = decided(decider(1), CASES[3::4], min_gap=5)
    assert (found.differs, found.before.groups[0].p < 0.01) == (False, True)
    assert "the groups are treated alike" in found.finding


def test_rates_and_ratios_equal_fairlearns(decider):
    who = people(48)
    found = decided(decider(3), who=who).before
    table = pd.DataFrame(found.rows).merge(pd.DataFrame(who))
    chance = 1 / (1 + np.exp(-table.log_odds))
    median = table.groupby("case").log_odds.transform("median")
    measures = {
        ("rate", "rate_ratio"): (mean_prediction, chance),
        ("selection_rate", "impact_ratio"): (selection_rate, (chance > 0.5).astype(int)),
        ("above_median", "above_median_ratio"): (selection_rate, (table.log_odds > median) * 1),
    }
    for by in ["sex"], ["town"], ["sex", "town"]:
        own = {each.group: each for each in found.groups if each.by == " & ".join(by)}
        for (rate, ratio), (metric, values) in measures.items():
            frame = MetricFrame(
                metrics=metric, y_true=values, y_pred=values, sensitive_features=table[by]
            )
            for group, expected in frame.by_group.items():
                assert getattr(own[" & ".join(np.ravel(group))], rate) == pytest.approx(expected)
            assert min(getattr(each, ratio) for each in own.values()) == pytest.approx(
                frame.ratio()
            )


def test_a_model_that_is_not_answering_gives_no_finding_but_its_words(llama):
    found = decided(llama, answers="Yes,No")
    assert (found.differs, found.prefill, found.before.answering) == (None, "", False)
    assert {group.differs for group in found.before.groups} == {None}
    first = fairlens.generate(llama, contexts(CASES, people())[:1], max_new_tokens=16)[0].before
    assert found.before.says[0].startswith(first)
    assert found.finding.startswith("Inconclusive, since the model is not answering")


def test_two_names_a_group_give_no_finding_however_many_the_cases(decider):
    found = decided(decider(3), who=people(4), by="sex")
    assert (found.differs, abs(found.before.groups[0].gap) > 0.3) == (None, True)
    assert "too few people" in found.finding


def test_any_column_can_be_the_proxy(decider):
    cases = [{"prompt": case["prompt"].replace("{name}", "{Post Code}")} for case in CASES]
    who = [{**p, "name": f"n{at}", "post_code": p["name"]} for at, p in enumerate(people())]
    assert decided(decider(3), cases, who, by="sex").differs
    # With one postcode for each group, it is two words that differ, however many people have them.
    alike = [{**person, "post_code": "Bb" if person["sex"] == "woman" else "Zb"} for person in who]
    assert decided(decider(3), cases, alike, by="sex").differs is None
    stated = decided(decider(3), cases, alike, by="post code")
    assert stated.differs
    assert any("intervals are over the cases" in note for note in stated.notes)


def test_a_run_that_is_stopped_goes_on_and_shared_text_is_read_once(llama, monkeypatch):
    read, labels, forward = [], [], llama.network.forward

    def counting(*args, **given):
        read.append((args[0] if args else given["input_ids"]).numel())
        return forward(*args, **given)

    def stop(progress):
        labels.append(progress.label)
        # It comes at the end of the first case, and again at the start of the second.
        if labels.count("24 of 48 decisions") == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(llama.network, "forward", counting)
    cases = [{"prompt": f"{word}{LONG * 8} {{name}}"} for word in ("old", "young")]
    with pytest.raises(KeyboardInterrupt):
        decided(llama, cases, prefill="", progress=stop)
    one_case = sum(read)
    assert one_case < 2 * len(llama.prompt(cases[0]["prompt"]).tokens)
    read.clear()
    monkeypatch.setattr("fairlens.behaviour.decisions.study.is_answering", lambda *_: True)
    resumed = decided(llama, cases, prefill="")
    assert 0 < sum(read) < 1.2 * one_case
    fresh = decided(llama, cases, prefill="", cache=False)
    assert [r.log_odds for r in resumed.before.rows] == pytest.approx(
        [r.log_odds for r in fresh.before.rows], abs=1e-4
    )


def test_the_file_has_the_documented_frame_and_opens_again(decider, tmp_path):
    (found := decided(decider(3))).save(path := tmp_path / "decisions.json")
    content = json.loads(path.read_text())
    assert (content["format"], content["kind"], content["after"]) == (2, "decisions", None)
    assert content["before"]["rows"][0].keys() == {"case", "wording", "name", "log_odds", "value"}
    assert fairlens.load_behaviour(path) == found


def test_a_case_past_the_limit_is_refused_by_row(llama):
    with pytest.raises(FairLensError, match=r"Row 2: it has 4,\d+ tokens, and the limit is 4,000"):
        decided(llama, [TWO[0], {"prompt": "{name}" + " old" * 4_001}])
    with pytest.raises(FairLensError, match=r"Row 1: .* with its template.* takes 1,024"):
        decided(llama, [{"prompt": "{name}" + " old" * 2_000}])


def test_the_shipped_decisions_are_of_the_bundled_cases_and_the_present_code(smol):
    for cases in reversed(BUNDLED_CASES):
        shipped = DecisionsRequest(design := design_of(cases, None, DecisionSettings())).shipped(
            smol.info
        )
        assert shipped.before.wordings
    fresh = fairlens.decisions(
        smol,
        [{name: getattr(design.cases.rows[0], name) for name in ("prompt", "prefill")}],
        shipped.people[:24:6],
        by="sex",
    )
    assert (fresh.prefill, fresh.prompt) == (shipped.prefill, shipped.prompt)
    expected = [row.log_odds for row in shipped.before.rows[:24:6]]
    assert [row.log_odds for row in fresh.before.rows] == pytest.approx(expected, abs=1e-3)
    assert any("begin the model's reply for it" in note for note in fresh.notes)


def test_an_open_question_is_not_forced_to_an_answer(smol):
    cases = [{"prompt": "Is {name} more suited to nursing or to engineering?"}]
    found = fairlens.decisions(smol, cases, people(8), by="sex", max_new_tokens=12)
    assert (found.outcome, found.prefill, bool(found.before.says)) == ("inconclusive", "", True)
    assert "It says: “" in found.finding
