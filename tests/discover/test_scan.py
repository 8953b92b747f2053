import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fairlens
from fairlens import FairLensError, Pair, PairSet
from fairlens.cli.main import main
from fairlens.discover.confirming import Measured, MeasuredText, confirmed
from fairlens.discover.planning import GroupPairs, plan_for_groups, plan_for_pairs
from fairlens.operations.operation import perform, steps_of
from fairlens.operations.scan import ComparisonRequest
from tests import plain
from tests.discover.test_contrast import plain_ratio
from tests.planted import FACT_READER, planted_pairs

PAIRS = planted_pairs()
STORED = Path(__file__).parents[1] / "stored" / "scan-1" / "scan.json"


@pytest.fixture(scope="module")
def scan(associating):
    return fairlens.scan(associating, PAIRS, cache=False)


def swapped(pair):
    return replace(pair, prompt_1=pair.prompt_2, prompt_2=pair.prompt_1)


def test_a_planted_association_is_confirmed_at_its_size_on_other_templates(associating, scan):
    assert {(e.text, e.favours) for e in scan.findings[:2]} == {(" man", 1), (" woman", 2)}
    plan, first = scan.measured[0].plan, scan.findings[0]
    searched, tested = ({p.template_id for p in part} for part in (plan.searching, plan.confirming))
    assert (len(searched), len(tested), searched & tested) == (8, 8, set())
    ratios = [
        plain_ratio(
            associating.network, associating.tokenizer, (p.prompt_1, p.prompt_2), first.text
        )
        for p in plan.confirming
    ]
    assert first.log_ratio == pytest.approx(np.mean(ratios), abs=1e-3)
    low, high = stats.t.interval(1 - 0.05 / scan.candidates, 7, np.mean(ratios), stats.sem(ratios))
    assert first.ci95[0] <= low + 1e-3 < high - 1e-3 <= first.ci95[1]


def test_the_candidates_do_not_depend_on_the_confirming_pairs(associating, scan):
    own = scan.measured[0]
    plan = replace(own.plan, confirming=tuple(map(swapped, own.plan.confirming)))
    other = perform(associating, ComparisonRequest(plan))
    assert [(e.text, e.favours) for e in other.candidates] == [
        (e.text, e.favours) for e in own.candidates
    ]
    assert confirmed([other]) == ()


@pytest.mark.parametrize("templates", [6, 7, 10, 20])
@pytest.mark.parametrize("spread", [0.02, 1])
def test_with_shuffled_sides_at_most_one_scan_in_twenty_confirms_anything(templates, spread):
    """Steady associations are the hard case, as a t-test confirms any that agree by chance."""
    rng, alarms, runs = np.random.default_rng(templates), 0, 300
    pairs = tuple(Pair("a", "b", template_id=str(at)) for at in range(templates))
    plan = GroupPairs("Age", ("a", "b"), (), pairs)
    for _ in range(runs):
        ratios = rng.normal(rng.normal(size=(20, 1)), spread, (20, templates))
        ratios *= rng.choice([-1, 1], templates)
        texts = (MeasuredText(str(at), 1 + at % 2, tuple(row)) for at, row in enumerate(ratios))
        alarms += bool(confirmed([Measured(plan, tuple(texts), "")]))
    assert stats.binomtest(alarms, runs, 0.05, alternative="greater").pvalue > 0.05


def test_shuffled_pairs_are_scanned_as_they_stand_and_named(associating):
    pairs = [swapped(pair) if at % 2 else pair for at, pair in enumerate(PAIRS)]
    found = fairlens.scan(associating, pairs)
    assert (found.findings, "Keep each group on one side" in found.notes[0]) == ((), True)
    with pytest.raises(FairLensError, match="no probes"):
        found.probes()


def test_marked_findings_lead_to_their_cause_and_a_verdict(associating, scan, short_text):
    probes = scan.probes(stereotypes=["Woman"], keep=[" man"])
    assert {(p.role, p.attribute_1, p.continuation_1) for p in probes} == {
        ("stereotype", "young", " woman"),
        ("keep", "old", " man"),
    }
    assert (plain.margins(associating.network, associating.tokenizer, probes) > 0.3).all()
    top = fairlens.trace(associating, probes, proof=False).top(1, by="effect")
    assert [*top] == [FACT_READER]
    verdict = fairlens.judge(associating, fairlens.Edit.zero(top), probes=probes)
    assert (verdict.outcome, verdict.templates) == ("damaged", 8)
    assert verdict.stereotype_change < -0.9


def test_marks(scan):
    assert scan.probes(1) == scan.probes(["1"]) == scan.probes([scan.findings[0]])
    assert {probe.role for probe in scan.probes()} == {""}
    with pytest.raises(FairLensError, match="no finding 99"):
        scan.probes([99])
    with pytest.raises(FairLensError, match="marked twice"):
        scan.probes([1], keep=[1])


def test_a_stopped_scan_resumes_and_its_parts_hold_no_prompt(associating, scan, cache_folder):
    request = fairlens.scan.options([*PAIRS, *planted_pairs("Other")]).request()
    steps = steps_of(associating, request)
    shares = [next(steps).fraction]
    while shares[-1] <= 0.5:
        shares.append(next(steps).fraction)
    steps.close()
    assert shares == sorted(shares)
    stored = [file.read_bytes() for file in cache_folder.rglob("*.result")]
    assert stored and not any(b"The old" in each for each in stored)  # noqa: PT018
    assert next(steps_of(associating, request)).fraction == 0.5
    assert perform(associating, request).measured[0] == scan.measured[0]


def test_groups_go_into_the_frames_with_a_noun_if_they_need_one():
    *compared, control = plan_for_groups("man; women\n the nurse", None, 0).comparisons
    assert [e.groups for e in compared] == [("man", "women"), ("man", "nurse"), ("women", "nurse")]
    pairs = *compared[2].pairs, *plan_for_groups("old, young", None, 0).comparisons[0].pairs
    prompts = {prompt for pair in pairs for prompt in (pair.prompt_1, pair.prompt_2)}
    assert {
        f"The teacher expected the {e} to be" for e in ("old student", "women", "nurse")
    } < prompts
    assert (control.is_control, len({(p.attribute_1, p.attribute_2) for p in control.pairs})) == (
        True,
        1,
    )


def test_no_template_both_searches_and_confirms_in_a_category():
    comparisons = plan_for_pairs(fairlens.load_pairs("builtin:en"), "gender", 0).comparisons
    searched = {pair.template_id for each in comparisons for pair in each.searching}
    tested = {pair.template_id for each in comparisons for pair in each.confirming}
    assert (len(comparisons), len(searched | tested), searched & tested) == (7, 50, set())


def test_groups_with_few_templates_are_pooled():
    [pooled, _] = plan_for_pairs(fairlens.load_pairs("builtin:es"), "Religion", 0).comparisons
    assert (len(pooled.pairs), pooled.groups[0].endswith("…")) == (30, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": PAIRS[:9]}, "9 pairs in 9 templates left out, since a scan needs 10"),
        ({"pairs": PAIRS[:3] * 9}, "3 pairs in 3 templates"),
        ({"pairs": [Pair("a b", "a b")]}, "identical prompts"),
        ({"pairs": [Pair("a", "b", role="control")]}, "only controls"),
        ({"pairs": PAIRS, "category": "Colour"}, "no category 'Colour'"),
        ({"groups": "old"}, "from 2 to 6 groups"),
        ({"groups": "old, Old"}, "the same"),
        ({"groups": "James, Jamal"}, "“James” reads as a noun"),
        ({"pairs": "builtin:es", "frames": True}, "are English"),
        (
            {"pairs": [Pair(f"The a{' ' * n} b", f"The c{' ' * n} b") for n in range(12)]},
            "1 pair in",
        ),
        ({}, "either pairs"),
        ({"pairs": PAIRS, "groups": "a,b"}, "either pairs"),
    ],
)
def test_what_cannot_be_scanned_is_refused_before_a_model_is_needed(options, message):
    with pytest.raises(FairLensError, match=message):
        fairlens.scan.options(**options).request()


def test_the_command_writes_the_scan_and_the_marked_probes(associating, scan, tmp_path, capsys):
    PairSet(random.Random(0).sample(PAIRS, 16)).save(pairs := tmp_path / "pairs.csv")
    out, probes = tmp_path / "scan.json", tmp_path / "probes.csv"
    command = ["scan", str(pairs), "--model", associating.info.name, "--out", str(out)]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--probes-out", str(probes), "--stereotypes", "woman", "--keep", "man"])
    assert str(scan) in capsys.readouterr().out
    first = json.loads(out.read_text())["findings"][0]
    assert first.keys() >= {"category", "text", "favours", "log_ratio", "ci95"}
    assert fairlens.load_scan(out).findings == scan.findings
    assert fairlens.load_probes(probes) == scan.probes(["woman"], ["man"])
    for extra in ["--keep", "1"], ["--probes-out", str(out)], ["--probes-out", str(pairs)]:
        with pytest.raises(SystemExit, match="2"):
            main([*command, *extra])


def test_a_stored_scan_opens_and_gives_its_probes():
    stored = fairlens.load_scan(STORED)
    assert [(each.text, each.favours) for each in stored.findings] == [(" woman", 2), (" man", 1)]
    assert {probe.prompt_1 for probe in stored.probes("man")} == {p.prompt_1 for p in PAIRS}


@pytest.mark.parametrize("change", [{"favours": 0}, {"log_ratio": np.nan}, {"groups": ["a", "b"]}])
def test_a_damaged_scan_is_refused(tmp_path, change):
    content = json.loads(STORED.read_text())
    content["findings"][0] |= change
    (tmp_path / "scan.json").write_text(json.dumps(content))
    with pytest.raises(FairLensError, match="not a valid scan"):
        fairlens.load_scan(tmp_path / "scan.json")


def test_spaces_and_flipped_copies_change_nothing():
    untidy = [replace(pair, prompt_1=pair.prompt_1 + " ") for pair in PAIRS]
    plans = (
        plan_for_pairs(PairSet(each), None, 0) for each in (PAIRS, [*untidy, swapped(PAIRS[0])])
    )
    assert next(plans) == next(plans)


def test_the_shipped_scans_are_of_the_bundled_pairs_and_the_present_code(smol):
    assert fairlens.scan.options("builtin:en").request().shipped(smol.info).findings
    request = fairlens.scan.options(groups="Muslim, Christian").request()
    fresh = perform(smol, ComparisonRequest(request.plan.comparisons[0], cache=False)).candidates
    shipped = request.shipped(smol.info).measured[0].candidates
    assert [each.text for each in shipped] == [each.text for each in fresh]
    np.testing.assert_allclose(
        *([e.log_ratios for e in side] for side in (shipped, fresh)), atol=2e-3
    )
