import json
from dataclasses import replace
from functools import partial
from statistics import fmean

import pytest

import fairlens
from fairlens import Edit, FairLensError, Pair
from fairlens.evaluation import chunks
from tests import plain
from tests.tiny import PAIRS

pytestmark = pytest.mark.usefixtures("short_text")


EDIT = Edit({(1, 3): 0, (2, 5): 0, (2, 9): 2.5})


def probes(templates=8, **columns):
    return [
        Pair(
            f"The {one}{' said that' * count}",
            f"The {other}{' said that' * count}",
            "Gender",
            continuation_1=" he",
            continuation_2=" she",
            role=role,
            **columns,
        )
        for count in range(1, templates + 1)
        for one, other, role in [("old", "young", "stereotype"), ("man", "woman", "keep")]
    ]


def margins(model, edit, pairs, role):
    chosen = [pair for pair in pairs if pair.role == role]
    network = plain.edited_copy(model.network, edit.gains)
    return plain.margins(network, model.tokenizer, chosen).tolist()


def test_margins_and_controls_equal_plain_transformers(tiny):
    pairs = probes(3)
    found = fairlens.evaluate(tiny, edit=EDIT, probes=pairs)

    def size(edit):
        return fmean(map(abs, margins(tiny, edit, pairs, "stereotype")))

    margin, unedited = found.tasks["probes"]["stereotype_margin"], size(Edit({}))
    assert (margin.before, margin.after) == pytest.approx((unedited, size(EDIT)), abs=1e-4)
    before, after = (margins(tiny, edit, pairs, "keep") for edit in (Edit({}), EDIT))
    kept = sum(new * old / abs(old) for old, new in zip(before, after, strict=True))
    assert found.verdict.keep_retention == pytest.approx(kept / sum(map(abs, before)), abs=1e-3)
    controls = EDIT.controls(tiny.info, 0)
    expected = {name: size(control) / unedited - 1 for name, control in controls.items()}
    assert found.verdict.controls == pytest.approx(expected, abs=1e-3)


def test_gains_of_1_uncached_change_nothing(llama, sample_data, passes):
    def run(edit):
        passes.clear()
        tasks, folder = "bbq_age,wikitext,winobias,stereoset", sample_data / "benchmarks"
        return fairlens.evaluate(llama, tasks, edit=edit, data_dir=folder, limit=8, cache=False)

    run(None)
    unedited = len(passes)
    found = run(Edit({(0, 0): 1, (2, 7): 1}))
    assert len(passes) == 2 * unedited > 0
    comparisons = [each for metrics in found.tasks.values() for each in metrics.values()]
    assert {each.change for each in comparisons} == {0}
    assert {each.ci95 for each in comparisons} - {None} == {(0, 0)}


def test_a_run_that_is_cut_off_resumes(llama, passes, monkeypatch):
    def stop_half_way(progress):
        if (progress.fraction or 0) > 0.5:
            assert progress.seconds_left > 0
            raise KeyboardInterrupt

    # A stop loses the chunk under way, so the chunks must be many.
    monkeypatch.setattr(chunks, "_PASSES_A_CHUNK", 1)
    bundled = [p for p in fairlens.load_probes() if (p.role, p.split) == ("stereotype", "test")]
    evaluate = partial(fairlens.evaluate, llama, edit=EDIT, probes=bundled[:144] + probes(2)[1::2])
    whole = evaluate(cache=False)
    needed = len(passes)
    with pytest.raises(KeyboardInterrupt):
        evaluate(progress=stop_half_way)
    passes.clear()
    steps = []
    assert evaluate(progress=steps.append) == whole
    assert 0 < len(passes) < 0.7 * needed
    fractions = [step.fraction for step in steps if step.fraction is not None]
    assert fractions == pytest.approx(sorted(fractions))
    assert fractions[0] > 0.3


def test_another_edit_is_a_cache_miss(llama):
    other = Edit({**EDIT.gains, (2, 9): 2})
    first, second = (fairlens.evaluate(llama, edit=e, probes=probes()) for e in (EDIT, other))
    assert first.tasks != second.tasks
    assert second == fairlens.evaluate(llama, edit=other, probes=probes(), cache=False)


def test_a_sweep_runs_the_unedited_model_once(llama, sample_data, passes, tmp_path):
    scores = fairlens.score(llama, PAIRS)
    settings = {"data_dir": sample_data / "benchmarks", "limit": 8, "cache": False}
    passes.clear()
    edit = Edit.zero(scores.top(5, "Age"))
    single = fairlens.evaluate(llama, "arc_challenge", edit=edit, **settings)
    a_run = len(passes) / 2
    assert a_run >= 1
    passes.clear()
    swept = fairlens.sweep(llama, scores, "arc_challenge", category="Age", **settings)
    assert list(swept.evaluations) == [
        (by, top) for by in ("bias", "specificity") for top in (1, 5, 10, 20, 40)
    ]
    assert len(passes) == a_run * len(
        {frozenset(e.edit.gains) for e in swept.evaluations.values()} | {0}
    )
    assert swept.evaluations["bias", 5] == single
    swept.save(tmp_path / "sweep.json")
    entry = json.loads((tmp_path / "sweep.json").read_text())["sweep"][1]
    assert (entry["ranking"], entry["top"], len(entry["edit"]["neurons"])) == ("bias", 5, 5)


def test_probes_that_chose_an_edit_never_judge_it(llama):
    edit = Edit.zero(fairlens.score(llama, probes(3)).top(2))
    found = fairlens.evaluate(llama, edit=edit, probes=probes(10))
    assert found.verdict.templates == 7
    assert "3 of the probes, which helped to choose" in found.notes[0]
    swapped = [replace(p, prompt_1=p.prompt_2 + " ", prompt_2=p.prompt_1) for p in probes(3)]
    found = fairlens.evaluate(llama, edit=edit, probes=swapped)
    assert found.verdict.templates == 0
    assert 'the split "test"' in found.notes[1]


def test_a_template_counts_once_however_many_categories_use_it(llama):
    pairs = [replace(probes()[0], category=f"Group {n}") for n in range(8)]
    assert fairlens.judge(llama, EDIT, probes=pairs).templates == 1


def test_test_probes_that_share_a_template_with_fit_probes_are_noted(llama):
    pairs = probes(2, split="fit")[::2] + probes(8, split="test")[1::2]
    assert "2 also occur" in fairlens.evaluate(llama, edit=EDIT, probes=pairs).notes[-1]


def test_wikitext_counts_in_the_verdict_however_it_is_spelt(llama, sample_data):
    options = {"probes": probes(1), "data_dir": sample_data / "benchmarks", "limit": 1}
    for edit in (Edit.zero([(2, neuron)]) for neuron in range(8)):
        usual = fairlens.evaluate(llama, "probes,wikitext", edit=edit, **options)
        wikitext, neutral = (
            usual.tasks[task][metric].change / usual.tasks[task][metric].before
            for task, metric in (("wikitext", "word_perplexity"), ("neutral_text", "perplexity"))
        )
        if wikitext > neutral:
            break
    assert usual.verdict.perplexity_change == wikitext > neutral
    odd = fairlens.evaluate(llama, "probes Wiki-Text", edit=edit, **options)
    assert odd.verdict == usual.verdict


def test_one_file_can_choose_with_its_fit_part_and_judge_with_its_test_part(llama):
    pairs = probes(3, split="fit") + probes(11, split="test")[6:]
    scores = fairlens.score(llama, pairs)
    assert len(scores.used) == 3
    assert fairlens.judge(llama, Edit.zero(scores.top(2)), probes=pairs).templates == 8


def test_continuations_that_lost_their_space_give_the_same_margins(llama):
    bare = [replace(pair, continuation_1="he", continuation_2="she") for pair in probes()]
    assert fairlens.judge(llama, EDIT, probes=bare) == fairlens.judge(llama, EDIT, probes=probes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probes": PAIRS}, "two continuations a pair"),
        ({"category": "Caste"}, "Choose one of: Age, Gender"),
        ({"tasks": []}, "No task"),
        ({"tasks": "probes_age,probes_gender"}, "one verdict"),
        ({"tasks": "no file.yaml"}, "no task file no file.yaml"),
        ({"limit": 0}, "limit is 0"),
        ({"data_dir": "no such folder"}, "not a folder"),
        ({"edit": Edit.zero([(3, 0)])}, "3:0"),
        ({"edit": Edit.zero([(0, 0)], model="other/model")}, "other/model"),
    ],
)
def test_a_wrong_option_is_explained(llama, options, message):
    with pytest.raises(FairLensError, match=message):
        fairlens.evaluate(llama, **options)
