import shutil
from dataclasses import replace

import pytest

import fairlens
from fairlens import Edit, FairLensError
from fairlens.auditing.agreement import check_decisions, check_refit, check_values
from tests.auditing.conftest import compared, shorten_texts
from tests.folders import forge, rewrite
from tests.planted import ANSWERS, CASES, people
from tests.tiny import PAIRS, save_tiny


def differing(replayed):
    return {check.name: check.detail for check in replayed.checks if not check.agrees}


@pytest.fixture(scope="module")
def small_audit(llama):
    with pytest.MonkeyPatch.context() as patch:
        shorten_texts(patch)
        options = {"top": 3, "trace": False, "repair": False, "cache": False}
        return fairlens.audit(llama, PAIRS, category="Age", **options)


@pytest.fixture
def small(small_audit, tmp_path, short_texts):
    small_audit.save(tmp_path / "small")
    return tmp_path / "small"


def test_an_audit_agrees_with_itself_without_the_cache(folder, cache_folder):
    replayed = fairlens.replay(folder)
    assert (replayed.agrees, differing(replayed), replayed.notes) == (True, {}, ())
    names = {check.name for check in replayed.checks}
    assert {"scores", "Age: steering edit", "Age: steering results", "Gender: generations"} <= names
    assert not cache_folder.exists()


def test_each_forged_part_is_found(small, llama):
    def flatter(results):
        results["tasks"]["neutral_text"]["perplexity"]["after"] *= 0.99

    def rescore(path):
        scores = fairlens.load_scores(path)
        scores._categories["Age"].bias["up_proj"][1, 2] += 0.01
        scores.save(path)

    def retell(manifest):
        measured = manifest["categories"]["Age"]["measured"]
        measured["examples"][0]["before"] += "!"
        measured["divergence"]["mean"] *= 2
        measured["inputs"]["neutral_text"] = "0"
        manifest["versions"]["torch"] = "1.0"

    forge(small, "results/age-zeroing.json", lambda path: rewrite(path, flatter))
    forge(small, "scores.safetensors", rescore)
    rewrite(small / "manifest.json", retell)
    replayed = fairlens.replay(small, model=llama)
    found = differing(replayed)
    parts = ("zeroing results", "generations", "behaviour", "test data")
    assert found.keys() == {"scores", *(f"Age: {part}" for part in parts)}
    assert found["Age: zeroing results"].startswith("neutral_text/perplexity/after was")
    assert found["scores"] == "Age/up_proj differs"
    assert replayed.notes[0].startswith("The audit used torch 1.0")


def test_a_forged_edit_differs_from_the_ranking_and_from_its_results(small, llama):
    def drop_one(path):
        rewrite(path, lambda edit: edit["neurons"].pop())

    forge(small, "edits/age-zeroing.json", drop_one)
    found = differing(fairlens.replay(small, model=llama))
    assert {"Age: zeroing edit", "Age: zeroing results"} <= found.keys()


def test_changed_and_missing_files_are_differences(small, llama):
    (small / "report.html").write_text("All is well.")
    (small / "scores.safetensors").write_bytes(b"cut")
    (small / "edits" / "age-zeroing.json").unlink()
    found = differing(fairlens.replay(small, model=llama))
    files = {"report.html", "scores.safetensors", "edits/age-zeroing.json"}
    assert found.keys() == {*files, "scores", "Age: zeroing"}
    (small / "pairs.csv").unlink()
    assert "without the pairs" in differing(fairlens.replay(small, model=llama))["results"]


def test_a_copy_of_the_model_serves_and_another_does_not(small, llama_folder, tmp_path):
    copy = fairlens.load_model(shutil.copytree(llama_folder, tmp_path / "copy"), device="cpu")
    assert fairlens.replay(small, model=copy).agrees
    other = fairlens.load_model(save_tiny(tmp_path / "other", seed=1), device="cpu")
    assert {"model revision", "scores"} <= differing(fairlens.replay(small, model=other)).keys()
    rewrite(small / "manifest.json", lambda each: each["model"].update(name=str(tmp_path / "gone")))
    with pytest.raises(FairLensError, match="Give your copy as model"):
        fairlens.replay(small)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest["files"].update({"../secret.txt": ""}), "not a valid manifest"),
        (lambda manifest: manifest["settings"].update(tasks=["run.yaml"]), "task file"),
    ],
)
def test_a_manifest_reaches_nothing_outside_its_folder(folder, change, message):
    rewrite(folder / "manifest.json", change)
    with pytest.raises(FairLensError, match=message):
        fairlens.replay(folder)


def test_a_fit_with_another_effect_or_other_neurons_differs(audited):
    stored = audited.evaluations["Age", "steering"]
    weaker = replace(stored.verdict, stereotype_change=stored.verdict.stereotype_change + 0.06)
    assert not check_refit("", stored, replace(stored, verdict=weaker)).agrees
    assert not check_refit("", stored, replace(stored, edit=Edit({(0, 0): 2.0}))).agrees


def test_the_tolerance_is_for_measurements_alone():
    assert check_values("", {"mean": 100.0}, {"mean": 100.1}, 0.002).agrees
    assert not check_values("", {"mean": 100.0}, {"mean": 100.3}, 0.002).agrees
    assert not check_values("", {"items": 1000}, {"items": 1001}, 0.002).agrees
    assert not check_values("", {"ci95": [0.0, 1.0]}, {"ci95": None}, 0.002).agrees


@pytest.mark.parametrize("rules", [2, 3])
def test_a_changed_flag_is_found_and_an_earlier_audit_is_held_to_its_figures(
    audited, folder, rules
):
    rewrite(folder / "manifest.json", lambda manifest: manifest.update(rules=rules))

    def forged(change):
        forge(folder, "results/age-zeroing.json", lambda path: rewrite(path, change))
        return differing(compared(folder, audited)).get("Age: zeroing results", "")

    detail = forged(lambda results: results["verdict"].update(outcome="helped"))
    assert detail.startswith("verdict/outcome was 'helped'") == (rules == 3)
    detail = forged(
        lambda results: results["tasks"]["probes"]["stereotype_margin"].update(unlikely=False)
    )
    assert "stereotype_margin/unlikely was False" in detail


def test_every_figure_of_the_decisions_is_compared(decider):
    found = fairlens.decisions(decider(3), CASES, people(), by="sex", answers=ANSWERS)
    first, *others = found.before.groups
    figures = {name: value for name, value in vars(first).items() if isinstance(value, float)}
    assert {"impact_ratio", "selection_rate", "p", "above_median"} <= figures.keys()
    for name, value in figures.items():
        before = replace(found.before, groups=(replace(first, **{name: value + 0.01}), *others))
        assert not check_decisions(
            "", replace(found, before=before), found, 0.002, earlier=False
        ).agrees
