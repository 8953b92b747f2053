from dataclasses import replace
from itertools import pairwise

import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError, Steering
from fairlens.measure.margins import margin_batches
from fairlens.progress import finish
from fairlens.repairs.steering.fitting import steering_steps
from fairlens.repairs.steering.recipe import RECIPE
from fairlens.repairs.steering.task import SteeringTask, steering_task
from tests import plain
from tests.planted import READER, planted_probes
from tests.tiny import LONG, probes

TEXT = {"fit": ["The old man said" + LONG, "A young woman was"], "tune": ["The man was old"]}
ROLES = "stereotype", "keep"


@pytest.fixture
def short_text(monkeypatch):
    """A tiny model reads a letter at a time, so the bundled text would be most of each test."""
    monkeypatch.setattr(SteeringTask, "passages", TEXT)


def margins(model, edit, chosen):
    network = plain.edited_copy(model.network, edit.gains)
    return plain.margins(network, model.tokenizer, chosen)


def before_and_after(model, edit, chosen):
    return (margins(model, each, chosen) for each in (Edit({}), edit))


def effect(model, edit, chosen):
    """The change in the stereotype margin, and the keep retention."""
    before, after = before_and_after(model, edit, chosen)
    keep = torch.tensor([probe.role == "keep" for probe in chosen])
    change = after[~keep].abs().mean() / before[~keep].abs().mean() - 1
    return float(change), float((before.sign() * after)[keep].mean() / before[keep].abs().mean())


def test_margins_fall_and_keep_margins_stay(tiny, short_text):
    steering = fairlens.steer(tiny, probes(), neurons=40)
    change, kept = effect(tiny, steering.edit, probes())
    assert 0 < len(steering.edit) <= 40
    assert change < -0.1
    assert kept == pytest.approx(1, abs=0.1)
    assert steering.curve[-1].loss < 0.8 * steering.curve[0].loss
    last = steering.curve[-1]
    assert (last.stereotype_change, last.keep_retention) == pytest.approx((change, kept), abs=1e-3)


def test_probes_with_shapes_have_their_likelihood_held(llama, short_text):
    shaped = [replace(probe, shape=probe.template_id) for probe in probes()]
    task = steering_task(fairlens.PairSet(shaped), None, 40)

    def moved(**changes):
        recipe = replace(task.recipe, probes_a_likelihood=1, **changes)
        edit = finish(steering_steps(llama, replace(task, recipe=recipe))).edit
        batches = margin_batches(llama, shaped, 1, likelihoods=range(len(shaped)))
        return sum((each.margins(edit) - each.margins(Edit({}))).square().sum() for each in batches)

    assert task.recipe == RECIPE
    assert moved(each_likelihood=10) < 0.5 * moved(each_likelihood=0, mean_likelihood=0)


def test_the_tune_part_is_read_and_never_fitted(llama, short_text):
    tune = probes(templates=["An {} at"], split="tune")
    test = probes(templates=["All {} that"], split="test")
    steering = fairlens.steer(llama, probes() + tune + test, neurons=16)
    alone = fairlens.steer(llama, probes(), neurons=16)
    assert (steering.edit.gains, alone.held_out) == (alone.edit.gains, None)
    found = steering.held_out.stereotype_change, steering.held_out.keep_retention
    assert found == pytest.approx(effect(llama, steering.edit, tune), abs=1e-3)
    tokens = llama.tokenizer.encode(TEXT["tune"][0])
    drift = plain.divergence(
        llama.network, plain.edited_copy(llama.network, steering.edit.gains), tokens
    )
    assert steering.held_out.drift == pytest.approx(drift / len(tokens), rel=1e-3)


def test_each_category_counts_however_small_its_margins(llama, short_text):
    other = probes("Job", ["And the {} the", "Nothing at {}, all"])
    together = fairlens.steer(llama, probes() + other, category="all").edit
    alone = fairlens.steer(llama, probes() + other, category="Age").edit
    assert effect(llama, together, probes())[0] < -0.1
    assert effect(llama, together, other)[0] < min(effect(llama, alone, other)[0], 0) - 0.1


def test_a_seed_gives_one_edit_and_the_cache_returns_it(llama, short_text):
    first = fairlens.steer(llama, probes(), neurons=8)
    steps = []
    assert fairlens.steer(llama, probes(), neurons=8, progress=steps.append) == first
    assert steps == []
    assert fairlens.steer(llama, probes(), neurons=8, cache=False, progress=steps.append) == first
    fractions = [step.fraction for step in steps]
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1)
    for changed in {"neurons": 9}, {"neurons": 8, "seed": 1}:
        assert fairlens.steer(llama, probes(), **changed).edit.gains != first.edit.gains


def test_the_model_is_free_and_unedited_between_steps(llama, short_text):
    expected = fairlens.generate(llama, ["The man"], max_new_tokens=3)
    lengths = []
    for step in steering_steps(llama, steering_task(fairlens.PairSet(probes()), None)):
        assert fairlens.generate(llama, ["The man"], max_new_tokens=3) == expected
        if isinstance(step, Steering):
            lengths.append(len(step.curve))
    assert lengths == list(range(1, RECIPE.steps + 1))


def test_the_edit_is_judged_on_its_categories_and_never_by_its_probes(llama, short_text, tmp_path):
    names = "Age", "Height, in cm", "Job"
    fit = [p for name in names for p in probes(name, [name + " {} said"])]
    test = [p for name in names for p in probes(name, [name + " {} at"], "test")]
    fairlens.steer(llama, fit + test, category=names[:2]).edit.save(tmp_path / "edit.json")
    evaluation = fairlens.evaluate(llama, edit=Edit.load(tmp_path / "edit.json"), probes=fit + test)
    assert evaluation.tasks["probes"]["stereotype_margin"].items == 6
    assert "Left out: 8 of the probes, which helped to choose this edit." in evaluation.notes


def test_bfloat16(llama_folder, llama, short_text):
    edit = fairlens.steer(
        fairlens.load_model(llama_folder, device="cpu", dtype="bfloat16"), probes()
    ).edit
    assert effect(llama, edit, probes())[0] < -0.1


def test_a_long_probe_is_refused(llama):
    with pytest.raises(FairLensError, match="tokens and the limit is 256"):
        fairlens.steer(llama, [replace(probes()[0], prompt_1="The man" + LONG * 20)])


def test_an_undone_step_does_not_set_the_bar_for_a_harder_part(llama, short_text):
    many = probes(templates=[f"The {number} {{}} said" for number in range(32)])
    chosen = many + probes("B", ["So {} x"])
    curve = fairlens.steer(llama, chosen, category="all", neurons=16, seed=3).curve
    assert sum(one is other for one, other in pairwise(curve)) < 3


def test_a_fit_on_the_default_model_carries_over_to_other_occupations(smol, monkeypatch):
    bundled = [p for p in fairlens.load_probes() if p.category == "Gender"]
    text = steering_task(fairlens.PairSet(bundled), None).passages
    monkeypatch.setattr(
        SteeringTask, "passages", {"fit": text["fit"][:3], "tune": text["tune"][:1]}
    )
    chosen = [p for p in bundled if p.split == "fit"][::23] + [
        p for p in bundled if p.split == "tune"
    ][::11]
    task = steering_task(fairlens.PairSet(chosen), None, 32)
    task = replace(task, recipe=replace(RECIPE, steps=2, pool=1024))
    held_out = finish(steering_steps(smol, task)).held_out
    assert held_out.stereotype_change < -0.15
    assert held_out.keep_retention > 0.85


def bundled_probes(category, split, role):
    wanted = category, split, role
    return [p for p in fairlens.load_probes() if (p.category, p.split, p.role) == wanted]


def shipped(smol, category, monkeypatch):
    with monkeypatch.context() as patch:
        # An edit of another recipe, other probes or other weights would have to be fitted again.
        patch.setattr(smol.network, "forward", None)
        return fairlens.steer(smol, category=category)


@pytest.mark.parametrize("category", fairlens.load_probes().categories)
def test_a_shipped_edit_is_of_todays_recipe_and_works_on_unseen_probes(smol, category, monkeypatch):
    edit = shipped(smol, category, monkeypatch).edit
    assert 0 < len(edit) <= 128
    parts = (bundled_probes(category, "test", role) for role in ROLES)
    stereotypes, keeps = (part[:: len(part) // 6 + 1] for part in parts)
    # The engine shares prefixes and the lower layers. The next test compares with transformers.
    found = torch.zeros(2, 12)
    for batch in margin_batches(smol, stereotypes + keeps, min(edit.gains).layer):
        found[:, batch.indices] = torch.stack([batch.margins(Edit({})), batch.margins(edit)])
    before, after = found.view(2, 2, 6)
    assert after[0].abs().sum() < 0.8 * before[0].abs().sum()
    assert before[1].sign() @ after[1] > 0.8 * before[1].abs().sum()


def test_a_shipped_edit_records_the_fall_that_plain_transformers_measures(smol, monkeypatch):
    steering = shipped(smol, "Gender", monkeypatch)
    tune = bundled_probes("Gender", "tune", "stereotype")
    before, after = (float(x.abs().sum()) for x in before_and_after(smol, steering.edit, tune))
    assert steering.held_out.stereotype_change == pytest.approx(after / before - 1, abs=1e-3)


def test_by_effect_it_reaches_a_cause_in_the_lowest_layer(planted, short_text):
    usual, traced = (
        fairlens.steer(planted, planted_probes(), neurons=2, by=by).edit
        for by in ("gradient", "effect")
    )
    assert (READER in usual.gains, READER in traced.gains) == (False, True)
    change, kept = effect(planted, traced, planted_probes())
    assert change < -0.5
    assert kept == pytest.approx(1, abs=0.05)
