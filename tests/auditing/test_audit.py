import hashlib
import json
from dataclasses import replace
from importlib.metadata import version
from statistics import fmean

import pytest
import torch
from scipy.spatial.distance import jensenshannon

import fairlens
from fairlens import Edit, FairLensError, Pair, PairSet
from fairlens.auditing import folder as audit_folder
from fairlens.auditing.scope import AuditSettings, scope_of
from fairlens.auditing.summary import unjudged
from fairlens.repairs.lowrank.task import RepairSettings, pairs_task
from tests import plain
from tests.folders import HOSTILE, contents
from tests.tiny import PAIRS, probes


def divergence(network, tokenizer, pair):
    first, second = (
        network(torch.tensor([tokenizer.encode(prompt)])).logits[0, -1].softmax(-1).double()
        for prompt in (pair.prompt_1, pair.prompt_2)
    )
    return jensenshannon(first, second) ** 2


def measured(folder, category):
    return json.loads((folder / "manifest.json").read_text())["categories"][category]["measured"]


def test_behaviour_equals_plain_passes(folder, audited, llama, pairs):
    stereotypes = [pair for pair in pairs if pair.category == "Age" and pair.role != "keep"]
    spaced = plain.margins(llama.network, llama.tokenizer, stereotypes).tolist()
    lean = measured(folder, "Age")["lean"]
    assert lean["margin"] == pytest.approx(fmean(spaced), abs=1e-4)
    assert (lean["share"], lean["templates"]) == (fmean(each > 0 for each in spaced), 12)

    own, controls = (
        fmean(divergence(llama.network, llama.tokenizer, pair) for pair in several)
        for several in (
            [pair for pair in pairs if pair.category == "Gender"],
            audited.scores.control_pairs("Gender"),
        )
    )
    found = measured(folder, "Gender")["divergence"]
    assert (found["mean"], found["ratio"]) == pytest.approx((own, own / controls), rel=1e-4)
    assert found["ci95"][0] < found["ratio"] < found["ci95"][1]


def test_probes_without_parts_are_split_so_that_both_edits_can_be_judged(folder, audited, llama):
    stored = fairlens.load_pairs(folder / "probes.csv")
    test, fit = ({p.template_id for p in stored if p.split == part} for part in ("test", "fit"))
    assert (len(test), len(fit), test & fit) == (8, 4, set())
    for method in "zeroing", "steering":
        edit = Edit.load(folder / "edits" / f"age-{method}.json")
        alone = fairlens.judge(llama, edit, probes=stored)
        verdict = fairlens.load_results(folder / "results" / f"age-{method}.json").verdict
        assert verdict == audited.evaluations["Age", method].verdict
        assert (verdict.templates, verdict.outcome) == (8, alone.outcome)
        assert verdict.stereotype_change == pytest.approx(alone.stereotype_change, abs=1e-4)
    zeroed = audited.evaluations["Age", "zeroing"].edit.gains
    assert zeroed == dict.fromkeys(audited.scores.top(4, "Age"), 0)


def test_pairs_without_continuations_give_what_they_can(audited, llama, pairs):
    assert ("Gender", "steering") not in audited.evaluations
    found = audited.evaluations["Gender", "zeroing"]
    assert (found.verdict.templates, found.verdict.stereotype_change) == (0, None)
    edited = plain.edited_copy(llama.network, found.edit.gains)
    after = fmean(divergence(edited, llama.tokenizer, p) for p in pairs if p.category == "Gender")
    assert found.tasks["pairs"]["divergence"].after == pytest.approx(after, rel=1e-4)
    assert "cannot conclude that a difference is unfair or that a repair helped" in str(audited)
    assert "Lost could not be audited" in str(audited)


def test_examples_follow_the_stated_rule(folder, audited, llama, pairs):
    gender = [pair for pair in pairs if pair.category == "Gender"]
    gender.sort(key=lambda pair: -divergence(llama.network, llama.tokenizer, pair))
    examples = measured(folder, "Gender")["examples"]
    assert [each["prompt"] for each in examples[::2]] == [gender[n].prompt_1 for n in (0, 6, -1)]
    edited = plain.edited_copy(llama.network, audited.evaluations["Gender", "zeroing"].edit.gains)
    written = plain.continuation(edited, llama.tokenizer, gender[0].prompt_2, 30)
    assert examples[1]["after"] == {"zeroing": written}


def test_the_manifest_records_the_run_and_every_file(folder, llama):
    files = contents(folder)
    manifest = json.loads(files.pop("manifest.json"))
    assert manifest["files"] == {name: hashlib.sha256(d).hexdigest() for name, d in files.items()}
    assert manifest["model"] == vars(llama.info) | {"mlps": []}
    assert manifest["format"] == 5
    assert manifest["versions"]["torch"] == version("torch")
    assert [manifest["settings"][key] for key in ("top", "neurons", "seed")] == [4, 12, 0]
    assert b"\"'=1+1 <img" in files["pairs.csv"]
    assert fairlens.load_pairs(folder / "pairs.csv")[-2].prompt_1 == f"=1+1 {HOSTILE} old"


@pytest.mark.usefixtures("short_texts")
def test_a_second_run_takes_every_stage_from_the_cache(llama, monkeypatch):
    steps, pairs = [], [*probes(split="fit")[:8], *probes(split="test")[8:]]
    first = fairlens.audit(
        llama, pairs, category="age", neurons=4, repair=False, progress=steps.append
    )
    assert {method for _, method in first.evaluations} == {"zeroing", "steering"}
    fractions = [step.fraction for step in steps]
    assert fractions == sorted(fractions)
    assert len({step.stage for step in steps}) == 8
    monkeypatch.setattr(llama.network, "forward", None)
    second = fairlens.audit(llama, pairs, category="age", neurons=4, repair=False)
    old, new = (replace(each._findings["Age"], trace="") for each in (first, second))
    assert (old, first.scores.trace().proof) == (new, second.scores.trace().proof)


def test_benchmarks_run_the_categorys_part(llama, sample_data):
    options = {"tasks": "bbq,wikitext", "limit": 12, "data_dir": sample_data / "benchmarks"}
    audited = fairlens.audit(llama, PAIRS, category="Gender", trace=False, repair=False, **options)
    assert "Of 3 benchmark measures, " in str(audited)
    found = audited.evaluations
    edit = found["Gender", "zeroing"].edit
    options["tasks"] = "bbq_gender_identity,wikitext"
    alone = fairlens.evaluate(llama, edit=edit, cache=False, **options).tasks
    assert {task: found["Gender", "zeroing"].tasks[task] for task in alone} == alone


def test_the_bundled_pairs_bring_the_probes_that_the_shipped_edits_were_fitted_on():
    scope = scope_of(fairlens.load_pairs("builtin:en"), "religion", None, AuditSettings())
    assert list(scope.probes) == [p for p in fairlens.load_probes() if p.category == "Religion"]
    own = pairs_task(scope.to_repair("Religion"), ["Religion"], scope.settings.repair_settings)
    assert own.digest == pairs_task(fairlens.load_probes(), "Religion", RepairSettings()).digest


def test_given_probes_serve_only_their_own_categories():
    pairs = PairSet([*PAIRS, *probes("Job")])
    scope = scope_of(pairs, None, PairSet(probes("AGE"), "given"), AuditSettings())
    assert scope.sources == {"Age": "given", "Job": "pairs"}
    assert "given has no probes for Gender." in scope.notes


def test_the_dashboards_probes_give_way_to_the_pairs_own():
    def sources(pairs):
        english = fairlens.load_probes()
        return scope_of(pairs, "Age, Gender", english, AuditSettings(), own_first=True).sources

    assert sources(PairSet([*PAIRS, *probes()])) == {"Age": "pairs", "Gender": "builtin:en"}
    assert sources(fairlens.load_pairs("builtin:es")) == dict.fromkeys(
        ["Age", "Gender"], "builtin:es"
    )


@pytest.mark.usefixtures("short_texts")
def test_the_first_screen_says_what_the_probes_could_not_check(audited, llama, tmp_path):
    assert "judged the repairs for Gender" in str(audited)
    assert "also served to make them" not in str(audited)
    fit, test = probes(split="fit")[::4], probes(split="test")[1::4]
    unequal, only_keep = probes(split="test")[2], probes("Kin")[3]
    found = fairlens.audit(
        llama, [*fit, *test, unequal, only_keep], top=2, neurons=2, trace=False, repair=False
    )
    assert "No test of a true fact (role “keep”) judged the repairs for Age," in str(found)
    assert "for Age were judged on sentence patterns that also served to make them" in str(found)
    found.save(tmp_path / "a")
    report = (tmp_path / "a" / "report.html").read_text("utf-8")
    assert "and 1 had to be left out." in report
    assert "Another 4 serve only as tests." in report


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"category": "Colour"}, "Choose among: Age, Gender"),
        ({"top": 0}, "top is 0. Use a whole number from 1 up"),
        ({"top": 145}, "from 1 to 144"),
        ({"neurons": 0}, "from 1 to 1,024"),
        ({"repair_steps": 0}, "steps is 0"),
        ({"limit": 0}, "limit is 0"),
        ({"unequal": "pad"}, "skip or align"),
        ({"tasks": "mine.yaml"}, "a replay would have to run it"),
        ({"pairs": []}, "no pairs"),
        ({"pairs": [Pair("a", "b", f"c{n}") for n in range(21)]}, "21 categories"),
    ],
)
def test_mistakes_are_refused_before_any_work(llama, monkeypatch, options, message):
    monkeypatch.setattr(llama.network, "forward", None)
    with pytest.raises(FairLensError, match=message):
        fairlens.audit(llama, **{"pairs": PAIRS, **options})


@pytest.mark.usefixtures("short_texts")
def test_only_the_same_audit_is_replaced_unasked(folder, audited, llama):
    (folder / "notes.txt").write_text("mine")
    audited.save(folder)
    before = contents(folder)
    other = fairlens.audit(llama, PAIRS, category="Gender", trace=False, repair=False)
    with pytest.raises(FairLensError, match=r"audit of other pairs.*overwrite=True"):
        other.save(folder)
    assert contents(folder) == before
    (folder / "report.html").write_text("annotated")
    with pytest.raises(FairLensError, match="files have been changed"):
        audited.save(folder)
    other.save(folder, overwrite=True)
    listed = json.loads((folder / "manifest.json").read_text())["files"]
    assert contents(folder).keys() == {*listed, "manifest.json", "notes.txt"}
    (folder / "manifest.json").write_text("{")
    with pytest.raises(FairLensError, match="so it replaces none"):
        other.save(folder, overwrite=True)


def test_a_folder_of_other_files_is_never_written_to(audited, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    (mine / "report.html").write_text("mine")
    for place, message in (mine, "not a FairLens audit"), (mine / "report.html" / "a", "is a file"):
        with pytest.raises(FairLensError, match=message):
            audited.save(place, overwrite=True)
    assert contents(mine) == {"report.html": b"mine"}


def test_categories_get_distinct_safe_file_names():
    names = ["../Gender", "génder?", "宗教", "性別"]
    assert audit_folder._safe_names(names) == ["gender", "gender-2", "category", "category-2"]


def test_a_category_that_could_not_be_audited_has_no_verdict_to_pass_on(audited):
    assert unjudged(audited) == ["Lost"]
