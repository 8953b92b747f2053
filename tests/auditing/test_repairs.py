"""An audit's low-rank repairs, and what it recommends."""

import json
from dataclasses import replace

import pytest
from safetensors.numpy import load_file, save_file

import fairlens
from fairlens import Comparison, Edit, Lora, Pair, Thresholds
from fairlens.auditing.agreement import check_refit
from fairlens.auditing.findings import CasesAudit
from fairlens.auditing.folder import replaceable_files, results_beside
from fairlens.auditing.recommending import cases_recommendation, recommendation
from fairlens.operations.methods import METHODS
from fairlens.repairs.lowrank import sampling
from tests.auditing.conftest import compared, shorten_texts
from tests.folders import forge, rewrite
from tests.planted import ANSWERS, CASES, people, planted_probes

PROBES = [replace(probe, category="Job") for probe in planted_probes()]
PLAIN = [Pair(f"{n} old man", f"{n} young man", "Plain") for n in ("The", "A", "That", "And")]
STEPS, LIMITS = 2, Thresholds(min_templates=4)
CASE_OPTIONS = {"answers": ANSWERS, "by": "sex", "thresholds": LIMITS}


@pytest.fixture(scope="module", autouse=True)
def small_inputs():
    with pytest.MonkeyPatch.context() as patch:
        shorten_texts(patch)
        patch.setattr(sampling, "_FEWEST_PROBES", 4)
        yield


@pytest.fixture(scope="module")
def audited(decider):
    options = {"top": 1, "neurons": 4, "trace": False, "repair_steps": STEPS, "cache": False}
    pairs = [*PROBES, *PLAIN]
    return fairlens.audit(
        decider(3), pairs, cases=CASES, people=people(), **CASE_OPTIONS, **options
    )


def scale(factor):
    return lambda path: save_file({k: w * factor for k, w in load_file(path).items()}, path)


def test_each_repair_is_the_one_that_repair_gives(audited, folder, decider):
    model = decider(3)
    alone = fairlens.repair(model, PLAIN, steps=STEPS, thresholds=LIMITS)
    assert Lora.load(folder / "edits/plain-repair") == alone.lora
    assert (
        audited.evaluations["Plain", "repair"].tasks["probes"] == alone.evaluation.tasks["probes"]
    )
    alone = fairlens.repair(model, CASES, people(), steps=STEPS, **CASE_OPTIONS)
    assert Lora.load(folder / "decisions-repair") == alone.lora
    assert audited.decisions_repair.verdict == alone.verdict

    margins = [
        audited.evaluations["Job", method].tasks["probes"]["stereotype_margin"]
        for method in ("zeroing", "steering", "repair")
    ]
    assert len({(each.items, each.before) for each in margins}) == 1
    assert len({each.after for each in margins}) == 3
    assert results_beside(folder / "edits/job-repair") == folder / "results/job-repair.json"
    assert json.loads((folder / "manifest.json").read_text())["format"] == 5

    report = (folder / "report.html").read_text("utf-8")
    assert "repair of Plain was judged on held-out pairs" in str(audited)
    assert alone.verdict.sentence in str(audited)
    assert report.count(alone.verdict.reason) == 2
    for name, method in audited.recommended.items():
        verdicts = {m: e.verdict.outcome for (n, m), e in audited.evaluations.items() if n == name}
        assert verdicts[method] == "helped" if method else "helped" not in verdicts.values()
        advice = recommendation(audited._findings[name], METHODS)
        assert str(advice) in str(audited)
        assert advice.reason in report


def test_a_replay_judges_the_stored_fits_and_holds_new_ones_to_their_effects(folder, decider):
    def nudge(path):
        edit = Edit.load(path)
        Edit({n: gain + 0.01 for n, gain in edit.gains.items()}).with_origin(edit.origin).save(path)

    forge(folder, "edits/job-steering.json", nudge)
    forge(folder, "edits/job-repair/adapter_model.safetensors", scale(1.0001))
    forge(folder, "decisions-repair/adapter_model.safetensors", scale(8))
    checks = {check.name: check for check in fairlens.replay(folder, model=decider(3)).checks}
    assert "on 4 of the same 4 neurons" in checks["Job: steering edit"].detail
    assert "the new fit has other weights; margin change" in checks["Job: repair edit"].detail
    assert checks["Plain: repair edit"].detail == ""
    differing = {name for name, check in checks.items() if not check.agrees}
    forged = {f"decisions: repair {part}" for part in ("edit", "results", "verdict")}
    assert differing - {"Job: generations"} == {"Job: steering results", *forged}


def test_other_weights_differ_if_they_were_not_judged_as_a_new_fit(audited, folder):
    """An exact method gets no refit, whatever the parts of its edit."""
    assert compared(folder, audited).agrees
    forge(folder, "edits/job-repair/adapter_model.safetensors", scale(2))
    differing = [check.name for check in compared(folder, audited).checks if not check.agrees]
    assert differing == ["Job: repair edit"]


@pytest.mark.parametrize("figure", ["stereotype_change", "keep_retention", "perplexity_change"])
def test_a_refit_with_another_effect_differs(audited, figure):
    stored = audited.evaluations["Job", "repair"]
    other = replace(stored.verdict, **{figure: getattr(stored.verdict, figure) + 0.06})
    assert not check_refit("", stored, replace(stored, verdict=other)).agrees


def test_an_audit_gains_a_repair_freely_but_loses_it_only_on_request(audited, folder):
    scope = audited._scope
    bare = replace(scope, settings=replace(scope.settings, repair=False, repair_steps=7))
    with pytest.raises(fairlens.FairLensError, match="other settings"):
        replaceable_files(folder, bare, None, overwrite=False)
    rewrite(folder / "manifest.json", lambda manifest: manifest["settings"].pop("repair"))
    assert replaceable_files(folder, scope, None, overwrite=False)


@pytest.mark.parametrize(
    ("steering", "repair", "method", "reason"),
    [
        (("inconclusive", 0.4), ("damaged", 0.9), None, "No method that was tried passed"),
        (("helped", 0.4), ("damaged", 0.9), "steering", "the only method that passed"),
        (("helped", 0.4), ("helped", 0.7), "repair", "clearly more than steering"),
        (("helped", 0.5), ("helped", 0.4), "steering", "do not show which is better"),
    ],
)
def test_only_what_helped_is_recommended(audited, steering, repair, method, reason):
    def judged(outcome, fall):
        margin = Comparison(1.0, 1 - fall, -fall, (-fall - 0.1, -fall + 0.1), 72, "lower", "nats")
        found = audited.evaluations["Job", "repair"]
        verdict = replace(found.verdict, outcome=outcome, stereotype_change=-fall)
        return replace(
            found, verdict=verdict, tasks=found.tasks | {"probes": {"stereotype_margin": margin}}
        )

    evaluations = {"steering": judged(*steering), "repair": judged(*repair)}
    advice = recommendation(replace(audited._findings["Job"], evaluations=evaluations), METHODS)
    assert advice.method == method
    assert reason in advice.reason


def test_a_recommendation_says_what_the_verdict_let_pass(audited):
    repair = audited.decisions_repair
    unmoved = replace(repair.decisions, after=audited.decisions.before)
    helped = replace(repair, verdict=replace(repair.verdict, outcome="helped"), decisions=unmoved)
    advice = cases_recommendation(CasesAudit(helped))
    assert (advice.headline, advice.tone) == ("Recommended: the low-rank repair.", "helped")
    assert "still a difference for: woman by sex" in advice.reason
