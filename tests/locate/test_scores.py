import json

import numpy as np
import pytest
import safetensors.numpy

import fairlens
from fairlens import Edit, FairLensError, Pair, load_scores
from fairlens.locate.ranking import count_of, fairness_pruning_score, top_neurons
from fairlens.locate.record import SITES
from tests.tiny import PAIRS


@pytest.fixture(scope="module")
def scores(llama):
    odd = [Pair("A man", "A woman", "Race/Ethnicity <b>"), Pair("A man", "A man")]
    return fairlens.score(llama, [*odd, *PAIRS], cache=False)


def test_fairness_pruning_score_by_hand():
    bias, importance = np.array([[0, 1], [2, 4.0]]), np.array([[1, 3], [5, 2.0]])
    overall = fairness_pruning_score(bias, importance, 0.8, per_layer=False)
    np.testing.assert_allclose(overall, [[0.2, 0.2 + 0.1], [0.4, 0.8 + 0.15]], atol=1e-6)
    by_layer = fairness_pruning_score(bias, importance, 0.8, per_layer=True)
    np.testing.assert_allclose(by_layer, [[0.2, 0.8], [0, 1]], atol=1e-6)


def test_ties_go_to_the_lower_layer_and_neuron():
    assert top_neurons(np.array([[1, 2, 2], [2, 3, 0]]), 3) == [(1, 1), (0, 1), (0, 2)]


@pytest.mark.parametrize(
    ("top", "total", "count"), [(5, 9, 5), ("7%", 100, 7), ("0.1%", 46080, 47)]
)
def test_a_share_is_rounded_up(top, total, count):
    assert count_of(top, total) == count


@pytest.mark.parametrize("top", [0, -1, 101, "0%", "101%", "many", 2.5])
def test_an_impossible_count_is_refused(top):
    with pytest.raises(FairLensError, match="from 1 to 100"):
        count_of(top, 100)


def test_categories_are_found_in_any_case_or_listed(scores):
    assert scores.top(3, "age") == scores.top(3, "Age")
    for name in "Religion", None:
        with pytest.raises(FairLensError, match="Choose one of: Race/Ethnicity <b>, Age, Gender"):
            scores.top(3, name)


def test_an_edit_records_its_model_method_and_pairs(scores, llama, tmp_path):
    Edit.zero(scores.top(2, "Age", by="fairness")).save(tmp_path / "edit.json")
    file = json.loads((tmp_path / "edit.json").read_text())
    assert (file["format"], file["model"], len(file["pair_hashes"])) == (1, llama.info.name, 3)
    assert file["method"].startswith("top 2 of Age by FairnessPruningScore (alpha 0.8")
    best = np.unravel_index(scores.fairness("Age").argmax(), (3, 48))
    assert file["neurons"][0] == {"layer": best[0], "neuron": best[1], "gain": 0}


def test_a_score_file_has_the_stated_layout_and_loads_whole(scores, tmp_path):
    scores.save(path := tmp_path / "scores.safetensors")
    shapes = {key: tensor.shape for key, tensor in safetensors.numpy.load_file(path).items()}
    parts = (*SITES, "control")
    assert shapes == {
        **{f"{name}/{part}": (3, 48) for name in scores.categories for part in parts},
        **{f"Age/resampled_{by}": (100, 144) for by in ("bias", "specificity")},
    }
    loaded = load_scores(path)
    for field in "model", "used", "left_out", "categories":
        assert getattr(loaded, field) == getattr(scores, field)
    for name in scores.categories:
        np.testing.assert_array_equal(loaded.fairness(name), scores.fairness(name))
        np.testing.assert_array_equal(loaded.specificity(name), scores.specificity(name))
        assert loaded.control_pairs(name) == scores.control_pairs(name)
    np.testing.assert_array_equal(loaded.stability(9, "Age"), scores.stability(9, "Age"))


GOOD = {f"Age/{site}": np.ones((2, 3), np.float32) for site in SITES}
HEADER = {"format": "1", "model": "owner/name"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a valid score file"),
        (safetensors.numpy.save(GOOD, HEADER)[:-4], "not a valid score file"),
        (safetensors.numpy.save(GOOD), "not a FairLens score file"),
        (safetensors.numpy.save(GOOD, {**HEADER, "format": "3"}), "Upgrade"),
        (safetensors.numpy.save({"Age/up_proj": GOOD["Age/up_proj"]}, HEADER), "lacks the tensor"),
        (safetensors.numpy.save({**GOOD, "Age/up_proj": np.ones(3)}, HEADER), "one shape"),
        (
            safetensors.numpy.save({**GOOD, "Age/up_proj": np.full((2, 3), np.nan)}, HEADER),
            "not numbers",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_score_file_is_explained(tmp_path, content, message):
    (path := tmp_path / "scores.safetensors").write_bytes(content)
    with pytest.raises(FairLensError, match=message):
        load_scores(path)
