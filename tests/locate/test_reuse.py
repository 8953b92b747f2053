import zlib
from dataclasses import replace

import numpy as np
import pytest

import fairlens
from fairlens.locate import differences
from fairlens.locate.record import SITES
from fairlens.locate.scoring import Scoring
from fairlens.locate.shipped import bundled_folder
from fairlens.operations.score import ScoreRequest
from fairlens.progress import finish
from fairlens.storage.bundled import CACHED_SCORES
from tests.tiny import PAIRS


def known_scores(info, pairs, unequal, controls=True):
    return ScoreRequest(fairlens.PairSet(pairs), unequal, controls).known(info)


def test_a_change_to_anything_that_matters_is_a_cache_miss(llama):
    info, first = llama.info, PAIRS[0]
    assert known_scores(info, PAIRS, "skip") is None
    scores = fairlens.score(llama, PAIRS)
    np.testing.assert_array_equal(known_scores(info, PAIRS, "skip").bias("Age"), scores.bias("Age"))

    assert known_scores(info, PAIRS, "align") is None
    assert known_scores(info, PAIRS, "skip", controls=False) is None
    assert known_scores(info, PAIRS[1:], "skip") is None
    for field in "name", "revision", "dtype", "device":
        assert known_scores(replace(info, **{field: "other"}), PAIRS, "skip") is None
    for field, value in ("prompt_1", "A"), ("prompt_2", "A"), ("category", "A"), ("role", "keep"):
        assert known_scores(info, [replace(first, **{field: value}), *PAIRS[1:]], "skip") is None


@pytest.mark.parametrize("language", ["en", "es"])
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M"])
def test_shipped_scores_cover_the_bundled_set_and_serve_only_their_own_model(name, language):
    info = fairlens.load_scores(bundled_folder(name) / f"{language}.safetensors").model
    pairs = fairlens.load_pairs(f"builtin:{language}")
    assert info.name == name
    assert len(known_scores(info, pairs, "skip").used) == 150
    assert known_scores(info, pairs[1:], "skip") is None
    assert known_scores(replace(info, revision="other"), pairs, "skip") is None
    assert known_scores(replace(info, dtype="bfloat16"), pairs, "skip") is None


@pytest.mark.parametrize(("language", "category"), [("en", "Religion"), ("es", "Gender")])
def test_a_shipped_category_equals_a_fresh_computation(smol, language, category):
    shipped = fairlens.load_scores(bundled_folder(smol.info.name) / f"{language}.safetensors")
    pairs = [
        pair for pair in fairlens.load_pairs(f"builtin:{language}") if pair.category == category
    ]
    fresh = fairlens.score(smol, pairs, cache=False)
    for site in SITES:
        np.testing.assert_allclose(
            shipped.bias(category, site=site), fresh.bias(site=site), atol=1e-4
        )
    assert shipped.control_pairs(category) == fresh.control_pairs()
    assert shipped.position_0_neurons == fresh.position_0_neurons
    np.testing.assert_allclose(
        shipped.specificity(category), fresh.specificity(), atol=0.01, rtol=0.01
    )
    np.testing.assert_allclose(shipped.stability(40, category), fresh.stability(40), atol=0.021)
    np.testing.assert_array_equal(shipped.importance(), fresh.importance())


def test_the_wheel_stays_under_30_megabytes():
    folders = (CACHED_SCORES.with_name(name) for name in ("cached_scores", "assets", "fairlens"))
    files = [path for folder in folders for path in folder.rglob("*.*") if path.suffix != ".pyc"]
    assert 20e6 < sum(len(zlib.compress(path.read_bytes(), 1)) for path in files) < 30e6


def test_only_the_category_that_changed_is_scored_again(llama):
    earlier = fairlens.score(llama, PAIRS)
    changed = [
        replace(PAIRS[1], prompt_1="A man said that", prompt_2="A woman said that"),
        PAIRS[0],
        *PAIRS[2:],
    ]
    progress = []
    scoring = Scoring(llama, changed, "skip", earlier=earlier)
    scores = finish(scoring.steps(), progress.append)
    assert progress[-1].label == "Scored 5 of 5 pairs and controls"
    fresh = fairlens.score(llama, changed)
    assert (scores.used, scores.categories) == (fresh.used, fresh.categories)
    for category in fresh.categories:
        found, expected = (each.specificity(category) for each in (scores, fresh))
        np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("most_sums", [1, 2**25])
def test_categories_that_share_pairs_and_controls_score_as_each_does_alone(
    llama, monkeypatch, most_sums
):
    monkeypatch.setattr(differences, "_MOST_SUMS", most_sums)
    words = {"Age": ["old young", "aged young"], "Size": ["big small", "old young", "old young"]}
    pairs = [
        fairlens.Pair(*(f"The {word} man {verb}" for word in both.split()), category)
        for category, own in words.items()
        for both in own
        for verb in ("said", "went")
    ]
    together = fairlens.score(llama, pairs, unequal="align", cache=False)
    assert together.control_pairs("Age")[0].prompt_1 == together.control_pairs("Size")[0].prompt_1
    for name in words:
        own = [pair for pair in pairs if pair.category == name]
        alone = fairlens.score(llama, own, unequal="align", cache=False)
        np.testing.assert_allclose(together.bias(name), alone.bias(), atol=1e-5)
        np.testing.assert_allclose(together.control(name), alone.control(), rtol=2e-3)
        np.testing.assert_array_equal(together.stability(5, name), alone.stability(5))
