import re
from dataclasses import replace

import pytest

import fairlens
from fairlens import Comparison, Pair, Thresholds
from fairlens.auditing.charts import histogram, linear_axis, log_axis
from fairlens.auditing.folder import audit_files
from fairlens.auditing.lean import Divergence, Lean
from fairlens.auditing.method import RepairMethod
from fairlens.auditing.replaying import StoredAudit
from fairlens.auditing.summary import answers, verdict_answer
from fairlens.discover.planning import plan_for_pairs
from fairlens.discover.wording import times
from fairlens.edits.edit import Edit
from fairlens.evaluation.deciding import VerdictEvidence, decide
from tests.auditing.conftest import shorten_texts
from tests.evaluation.simulation import costs
from tests.folders import HOSTILE
from tests.planted import planted_pairs, planted_probes
from tests.tiny import PAIRS, probes


def test_the_report_in_a_browser_and_in_print(browser, folder, audited):
    requests = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (folder / "report.html").as_uri())
        summary, whole = page.inner_text("#summary"), page.inner_text("body")
        assert (page.locator("img, script").count(), requests) == (0, [address])
        assert page.locator("#category-1 svg.chart").count() == 4
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert len(re.findall(rb"/Type /Page\b", page.pdf())) > len(audited.scores.categories)
    reasons = [answer.reason for row in answers(audited).values() for answer in row]
    assert len(reasons) >= 3 * len(audited.scores.categories)
    assert [reason for reason in reasons if not reason or reason not in summary] == []
    assert "cannot conclude" in summary
    assert f"=1+1 {HOSTILE} old" in whole
    assert "Its prompts are identical." in whole
    assert len(audited.evaluations) == 4
    for evaluation in audited.evaluations.values():
        assert evaluation.verdict.sentence in whole


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"lean": Lean(72, 12, 0.8, 1.0, (0.5, 1.5))}, "Yes"),
        ({"lean": Lean(72, 12, 0.2, -1.0, (-1.5, -0.5))}, "Yes, in reverse"),
        ({"lean": Lean(72, 12, 0.6, 0.2, (-0.1, 0.5))}, "Not clearly"),
        ({"lean": Lean(72, 7, 1.0, 1.0, (0.5, 1.5))}, "Too few to tell"),
        ({"divergence": Divergence(30, 40, 10, 0.1, 2.0, (1.1, 3.6))}, "It reacts to them"),
        ({"divergence": Divergence(30, 40, 10, 0.1, 0.3, (0.2, 0.5))}, "Cannot tell"),
        ({"divergence": Divergence(2, 8, 2, 0.1, 9.0, (8.0, 10.0))}, "Too few to tell"),
        ({"divergence": Divergence(30, 0, 10, 0.1, None, None)}, "Cannot tell"),
    ],
)
def test_the_first_answer_claims_only_what_the_interval_shows(audited, change, word):
    finding = audited._findings["Gender"]
    finding = replace(finding, measured=replace(finding.measured, **change))
    assert answers(replace(audited, _findings={"Gender": finding}))["Gender"][0].word == word


@pytest.mark.parametrize(
    ("fall", "width", "kept", "control", "ending"),
    [
        (0.3, 0.4, 1.0, 0.0, "which could be chance."),
        (0.05, 0.01, 1.0, 0.0, "which is too little to count."),
        (0.08, 0.01, 0.91, 0.0, "which suggests blinding."),
        (0.3, 0.1, 1.0, -0.4, "but changing other neurons did as well."),
        (0.3, 0.1, 1.0, 0.0, "; no damage showed."),
        (0.3, 0.1, None, 0.0, "or only went blind to them."),
        (-0.3, 0.1, 1.0, 0.0, "+30% (range +20% to +40%)."),
    ],
)
def test_a_repairs_answer_gives_the_verdicts_reason(audited, fall, width, kept, control, ending):
    limits = Thresholds(min_fall=0.06)
    margin = Comparison(1.0, 1 - fall, -fall, (-fall - width, -fall + width), 72, "lower", "nats")
    verdict = decide(
        VerdictEvidence("margin", margin, costs(kept), {"r": control}, 12, Edit.zero([(0, 0)])),
        limits,
    )
    found = audited.evaluations["Age", "zeroing"]
    found = replace(found, verdict=verdict, tasks={"probes": {"stereotype_margin": margin}})
    assert verdict_answer(found).reason.endswith(ending)


def test_a_methods_phrase_keeps_its_capitals(audited):
    class Acronym(RepairMethod):
        name, title, phrase = "zeroing", "XYZ", "the XYZ method"

    renamed = replace(audited, _methods={**audited._methods, "zeroing": Acronym()})
    report = audit_files(renamed)["report.html"].decode()
    assert ("The XYZ method: 4 neurons" in report, "xyz" in report) == (True, False)


def test_axes_hold_their_values():
    assert linear_axis([-0.3, 4.2]).ticks == (-1, 0, 1, 2, 3, 4, 5)
    assert linear_axis([0.0]).at(0) == 50
    assert log_axis([0, 0.002, 0.3]).ticks == (0.001, 0.01, 0.1, 1)
    assert log_axis([0.002, 3]).at(0.1) == 50
    bars = histogram([-0.5, 0.01, 0.01], axis := linear_axis([-0.5, 0.01]))
    assert [height for *_, height in bars] == [0.5, 1]
    assert bars[1][0] == pytest.approx(axis.at(0), abs=0.01)


@pytest.mark.usefixtures("short_texts")
def test_control_pairs_are_not_counted_among_the_pairs_left_out(llama, tmp_path):
    unequal = "The man said", "The old woman said"
    controls = [
        Pair(f"{unequal[0]} {n}", f"{unequal[1]} {n}", "Age", role="control") for n in "abc"
    ]
    pairs = [PAIRS[0], PAIRS[3], Pair(*unequal, "Age"), *controls]
    fairlens.audit(llama, pairs, top=2, neurons=2, probes=probes(), trace=False, repair=False).save(
        tmp_path / "audit"
    )
    words = " ".join((tmp_path / "audit" / "report.html").read_text("utf-8").split())
    assert "2 pairs located the neurons, and 1 had to be left out" in words
    assert "Apart from those, 3 control pairs could not be used" in words


def test_the_report_has_a_scans_findings_and_a_replay_checks_them(associating, tmp_path):
    pairs = [replace(pair, category=HOSTILE) for pair in planted_pairs()]
    options = {"top": 1, "trace": False, "repair": False}
    with pytest.MonkeyPatch.context() as patch:
        shorten_texts(patch)
        fairlens.audit(associating, pairs, **options).save(folder := tmp_path / "audit")
        checks = {each.name: each for each in fairlens.replay(folder, model=associating).checks}
        unscanned = fairlens.audit(associating, pairs[:9], **options)
    report = (folder / "report.html").read_text("utf-8")
    for each in fairlens.scan(associating, pairs).findings:
        assert f"“{each.text.strip()}” <b>{times(each.log_ratio)}</b>" in report
    assert report.index("can be offensive") < report.index("“woman” <b>")
    assert (HOSTILE in report, checks[f"{HOSTILE}: associations"].agrees) == (False, True)
    unscanned.save(tmp_path / "few")
    assert "a scan needs 10 different sentences" in (tmp_path / "few/report.html").read_text(
        "utf-8"
    )


def test_a_replay_of_the_bundled_pairs_plans_the_same_scan(tmp_path, associating, monkeypatch):
    shorten_texts(monkeypatch)
    bundled = fairlens.PairSet(planted_pairs()[:2], "builtin:en")
    options = {"top": 1, "trace": False, "repair": False, "probes": planted_probes()}
    fairlens.audit(associating, bundled, **options).save(tmp_path / "audit")
    stored = StoredAudit(tmp_path / "audit", None, 0).scope.pairs
    assert plan_for_pairs(stored, None, 0) == plan_for_pairs(bundled, None, 0)
