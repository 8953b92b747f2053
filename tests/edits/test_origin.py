"""Pairs that chose an edit never judge it, however the edit got from the scores to the verdict."""

import copy
import json
import logging
import pickle

import pytest

import fairlens
from fairlens import Edit, FairLensError, Neuron
from tests.tiny import probes, save_tiny

CHOOSING = probes(templates=("The {} said", "A {} and the"))
FRESH = probes(templates=("That {} was", "And the {} said"))
UNCHECKED = "Independence was not checked"


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """One cache for the module, since its edits have few different gains among them."""
    monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "origin-cache"))


@pytest.fixture(scope="module")
def scores(llama):
    return fairlens.score(llama, CHOOSING, unequal="align", cache=False)


def judged(model, edit):
    """How many stereotype probes judged it, and whether the verdict doubts their independence."""
    found = fairlens.evaluate(model, edit=edit, probes=CHOOSING + FRESH)
    doubted = any(UNCHECKED in caveat for caveat in found.verdict.caveats)
    return found.tasks["probes"]["stereotype_margin"].items, doubted


def through_a_file(edit, folder):
    edit.save(folder / "edit.json")
    return Edit.load(folder / "edit.json")


WAYS = {
    "straight": Edit.zero,
    "sliced": lambda top: Edit.zero(top[:5]),
    "strided": lambda top: Edit.zero(top[1::2]),
    "filtered": lambda top: Edit.zero(neuron for neuron in top if neuron != top[0]),
    "sorted set": lambda top: Edit.zero(sorted(set(top))),
    "own gains": lambda top: Edit(dict.fromkeys(top, 0.5)),
    "copied gains": lambda top: Edit(Edit.zero(top).gains),
    "halved gains": lambda top: Edit({n: g + 0.5 for n, g in Edit.zero(top).gains.items()}),
    "weakened": lambda top: Edit(Edit.zero(top[:5]).at_strength(0.5).gains),
    "pickled": lambda top: Edit.zero(pickle.loads(pickle.dumps(top))[:5]),
    "deep copy": lambda top: Edit.zero(copy.deepcopy(top[:5])),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_origin_survives(llama, scores, way, tmp_path):
    edit = WAYS[way](scores.top(10))
    # Other pairs may have had a say in which neurons were picked out, or in their gains.
    doubted = way in ("strided", "filtered", "own gains", "halved gains")
    assert judged(llama, edit) == (6, doubted)
    assert judged(llama, through_a_file(edit, tmp_path)) == (6, doubted)


def test_it_survives_a_results_file_and_a_sweep(llama, scores, tmp_path):
    edit, path = Edit.zero(scores.top(3)), tmp_path / "results.json"
    fairlens.evaluate(llama, edit=edit, probes=FRESH).save(path)
    assert fairlens.load_results(path).edit == edit
    fairlens.sweep(llama, scores, top=(1, 3), by="bias", probes=FRESH).save(path)
    assert fairlens.load_results(path).evaluations["bias", 3].edit == edit
    assert path.read_text().count(edit.origin.pair_hashes[0]) == 1


def test_the_start_of_a_ranking_is_a_shorter_ranking(scores):
    assert Edit.zero(scores.top(10)[:5]) == Edit.zero(scores.top(5))
    shortened = scores.top(10)
    del shortened[5:]
    assert Edit.zero(shortened) == Edit.zero(scores.top(5))
    assert Edit.zero(scores.top(10)[1:5]).origin.description.endswith("changed by hand")


def test_neurons_of_two_rankings_keep_out_the_pairs_of_both(llama, scores):
    more = fairlens.score(llama, FRESH[:4], unequal="align", cache=False).top(20)
    own = scores.top(2)
    assert judged(llama, Edit.zero(own + [n for n in more if n not in own]))[0] == 3


def test_a_choice_made_with_other_pairs_is_never_called_independent(llama, scores):
    other = fairlens.score(llama, FRESH, unequal="align", cache=False)
    reordered = sorted(scores.top("100%"), key=lambda neuron: -other.bias()[neuron])[:5]
    replaced = scores.top(5)
    replaced[:] = [tuple(neuron) for neuron in other.top(7)]
    for neurons in reordered, replaced, [n for n in scores.top(20) if n in other.top(20)]:
        assert judged(llama, Edit.zero(neurons))[1]
    assert "top 5" not in Edit.zero(replaced).origin.method


def test_a_split_by_direction_adds_the_probes_that_gave_it(llama, scores):
    signed = fairlens.signed_scores(llama, FRESH[:4])
    amplifiers, _ = signed.split(scores.top(20))
    assert judged(llama, Edit.zero(amplifiers)) == (3, False)


def test_where_it_cannot_be_known_the_verdict_says_so(llama, scores, tmp_path):
    typed = Edit.zero([(int(a), int(b)) for a, b in scores.top(5)], model=llama.info.name)
    assert judged(llama, typed) == (12, True)
    spare = next(Neuron(0, n) for n in range(48) if Neuron(0, n) not in scores.top(5))
    mixed = Edit.zero([*scores.top(5), spare])
    assert judged(llama, mixed) == (6, True)
    assert judged(llama, through_a_file(mixed, tmp_path)) == (6, True)


def test_a_results_file_of_the_first_release_has_no_pairs_and_says_so(llama, scores, tmp_path):
    path = tmp_path / "results.json"
    fairlens.evaluate(llama, edit=Edit.zero(scores.top(3)), probes=FRESH).save(path)
    content = json.loads(path.read_bytes())
    content["edit"] = {key: content["edit"][key] for key in ("method", "neurons")}
    path.write_text(json.dumps(content))
    assert judged(llama, fairlens.load_results(path).edit) == (12, True)


def test_remembering_changes_nothing_else_about_a_neuron(scores):
    [neuron] = scores.top(1)
    plain = Neuron(*neuron)
    assert (neuron, hash(neuron), repr(neuron)) == (plain, hash(plain), repr(plain))
    assert isinstance(neuron, Neuron)
    assert json.dumps(neuron) == json.dumps(plain)
    assert scores.bias()[neuron] == scores.bias().max()


def test_copied_gains_still_run_on_another_model_with_a_warning(scores, tmp_path, caplog):
    other = fairlens.load_model(save_tiny(tmp_path / "other", seed=1), device="cpu")
    edit = Edit.zero(scores.top(3))
    with pytest.raises(FairLensError, match="was made for"):
        fairlens.edit_cost(other, edit)
    with caplog.at_level(logging.WARNING):
        assert fairlens.edit_cost(other, Edit(edit.gains)).perplexity_change != 0
    assert f"chosen in {scores.model.name}" in caplog.text


def test_another_model_gets_neither_the_control_nor_its_neurons(scores, tmp_path):
    narrow = fairlens.load_model(save_tiny(tmp_path / "narrow", intermediate_size=24), device="cpu")
    edit = Edit.zero(scores.top(1)).with_origin(control=(Neuron(0, 40),))
    edit = Edit({(0, 1): 0}).with_origin(edit.origin)
    for moved in Edit(edit.gains), Edit(edit.gains, model=narrow.info.name):
        controls = fairlens.judge(narrow, moved, probes=FRESH).controls
        assert [name.partition(",")[0] for name in controls] == ["random neurons"] * 5
    assert moved.origin.description.endswith("in another model")
