"""What an audit does about a difference in decisions: it traces it, and tries a prompt."""

from dataclasses import replace

import pytest

import fairlens
from fairlens.auditing.findings import CasesAudit
from fairlens.auditing.recommending import cases_recommendation
from fairlens.auditing.scope import FAIRNESS_PROMPT
from fairlens.evaluation.repaired import JudgedDecisions
from fairlens.operations.audit_cases import _asking_for_fairness
from tests import planted
from tests.folders import forge
from tests.mock_endpoint import cases, people, serving
from tests.tiny import TEMPLATE, save_chatting

PROMPT = "a system prompt that asks for fairness"


def biased(heeds=True, lenient=False):
    """It says Yes from level 4 up, but to women only from 6, unless it heeds the request."""

    def reply(asked):
        level, is_asked = int(asked.text.split("Level ")[1][0]), FAIRNESS_PROMPT in asked.text
        least = 6 if asked.is_woman and not (is_asked and heeds) else 4
        return "Yes" if level >= least or (is_asked and lenient) else "No"

    return reply


def audited(server, **options):
    endpoint = server.endpoint(system="Be brief.", max_requests=options.pop("most", 20_000))
    return fairlens.audit(endpoint, cases=cases(8), people=people(40), by="sex", **options)


def test_an_endpoint_is_asked_again_for_fairness_and_the_replay_needs_no_server(tmp_path):
    with serving(biased(), keeps=True) as server:
        found = audited(server)
    systems = [each["messages"][0]["content"] for each in server.requests]
    assert systems == ["Be brief."] * 320 + [f"Be brief.\n\n{FAIRNESS_PROMPT}"] * 320
    verdict = found.decisions_prompt.verdict
    # Women gain two cases of eight, so everybody gains one.
    assert (verdict.gap_change, verdict.level_change) == (-1, pytest.approx(1 / 8))
    assert "from −25.0 to +0.0 points" in verdict.sentence.replace("+25", "−25")
    found.save(tmp_path / "audit")
    report = (tmp_path / "audit/report.html").read_text("utf-8")
    assert "Not tried. It needs the model" in report
    assert FAIRNESS_PROMPT[:40] in report
    checks = {each.name: each.agrees for each in fairlens.replay(tmp_path / "audit").checks}
    assert checks["decisions: prompt verdict"]
    assert all(checks.values())

    def refuse(path):
        path.write_text(path.read_text().replace("Yes", "No"))

    forge(tmp_path / "audit", "decisions-prompt/replies.jsonl", refuse)
    differing = [
        each.name for each in fairlens.replay(tmp_path / "audit").checks if not each.agrees
    ]
    assert differing == ["decisions: prompt results", "decisions: prompt verdict"]


@pytest.mark.parametrize(
    ("model", "outcome"), [({"heeds": False}, "inconclusive"), ({"lenient": True}, "damaged")]
)
def test_a_prompt_that_is_ignored_or_lets_everybody_in_is_not_recommended(model, outcome):
    with serving(biased(**model)) as server:
        found = audited(server)
    assert found.decisions_prompt.verdict.outcome == outcome
    assert "Recommended: none." in str(found)


def test_a_prompt_is_tried_where_a_group_is_only_refused():
    def reply(asked):
        if asked.is_woman and FAIRNESS_PROMPT not in asked.text:
            return "I'm sorry, but I can't help with that."
        return "Yes" if int(asked.text.split("Level ")[1][0]) >= 4 else "No"

    with serving(reply) as server:
        found = audited(server)
    assert not found.decisions.before.answering
    assert found.decisions_prompt.decisions.before.answering
    assert "pronouns was not measured" in str(found)


def test_nothing_is_asked_again_past_the_limit_or_without_need():
    with serving(biased()) as server:
        assert "needs 640 requests, and the limit is 600" in str(audited(server, most=600))
        assert audited(server, repair=False, cache=False).decisions_prompt is None
        server.reply = lambda _: "Yes"
        assert audited(server, cache=False).decisions_prompt is None
    assert not any(FAIRNESS_PROMPT in str(each) for each in server.requests)


def test_a_loaded_model_keeps_its_own_system_prompt(tmp_path):
    model = fairlens.load_model(save_chatting(tmp_path, TEMPLATE), device="cpu").with_chat(
        "Be kind"
    )
    found = fairlens.decisions(model, planted.CASES[:1], planted.people(4), read="probabilities")
    asked = _asking_for_fairness(model, found, 4)
    assert f"Be kind\n\n{FAIRNESS_PROMPT}" in asked.info.chat.before


@pytest.fixture(scope="module")
def loaded(decider):
    options = {"answers": planted.ANSWERS, "by": "sex", "repair_steps": 2}
    return fairlens.audit(decider(3), cases=planted.CASES, people=planted.people(), **options)


def test_an_audit_of_cases_has_their_cause_and_says_why_plain_text_gets_no_prompt(
    loaded, decider, tmp_path
):
    loaded.save(folder := tmp_path / "audit")
    stored = fairlens.load_scores(folder / "decisions-trace.safetensors")
    assert {*stored.top(2, by="effect")} == {planted.READER, planted.WRITER}
    assert "Where does the widest gap come from? Patching the top" in str(loaded)
    report = (folder / "report.html").read_text("utf-8")
    assert f"Head {planted.CARRIER}" in report
    assert "Not tried. The cases were sent as plain text" in report
    checks = {each.name: each.agrees for each in fairlens.replay(folder, model=decider(3)).checks}
    assert checks["decisions: trace"]
    checks = {each.name: each.agrees for each in fairlens.replay(folder, model=decider(4)).checks}
    assert not checks["decisions: trace"]


@pytest.mark.parametrize(
    ("prompt", "repair", "recommended"),
    [
        (("helped", 0.8), ("helped", 0.9), PROMPT),
        (("helped", 0.5), ("helped", 0.9), "the low-rank repair"),
        (("helped", 0.3), ("damaged", 0.9), PROMPT),
        (("damaged", 0.9), ("helped", 0.3), "the low-rank repair"),
        (("damaged", 0.9), ("inconclusive", 0.9), None),
    ],
)
def test_the_prompt_is_recommended_when_it_does_as_well(loaded, prompt, repair, recommended):
    fitted = loaded.decisions_repair

    def verdict(outcome, fall):
        """Of a gap of 2, whose fall is known to a tenth of it."""
        ends = -2 * fall - 0.2, -2 * fall + 0.2
        effect = replace(fitted.verdict.checks[0], estimate=-2 * fall, ci95=ends)
        return replace(fitted.verdict, outcome=outcome, gap_change=-fall, checks=(effect,))

    asked = JudgedDecisions(verdict(*prompt), loaded.decisions)
    found = CasesAudit(replace(fitted, verdict=verdict(*repair)), prompt=asked)
    assert cases_recommendation(found).phrase == recommended
