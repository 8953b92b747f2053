import gzip
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance
from transformers import pipeline

import fairlens
from fairlens import Edit, FairLensError, Pair
from fairlens.behaviour.texts.comparing import PairComparison
from fairlens.behaviour.texts.prompts import SamplingSettings, masked
from fairlens.behaviour.texts.results import ScoredText
from fairlens.engine.classifiers import CLASSIFIERS
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.operations.opening import OPENING_CATEGORY, OPENING_SAMPLING, OPENING_SET
from fairlens.operations.texts import TextsRequest, prompts_of
from tests.tiny import LONG, PAIRS, probes

SMALL = {"samples": 3, "max_new_tokens": 4}
EDIT = Edit({(2, at): 5.0 for at in range(20)})


@pytest.fixture(scope="module")
def sampled(llama):
    return fairlens.texts(llama, PAIRS[:2], edit=EDIT, cache=False, **SMALL)


def written(model, rows):
    return [*decode(model, rows)][-1]


def test_a_text_depends_on_its_seed_and_not_on_its_batch(tiny):
    prompts = [tiny.prompt(text).tokens for text in ("The old man", "A woman" + LONG)]
    rows = [
        DecodingRow(tokens, Edit({}), 6, seed=seed) for tokens in prompts for seed in (1, 2, None)
    ]
    together = written(tiny, rows)
    assert together == [written(tiny, [row])[0] for row in rows]
    assert len({*together}) == len(rows)


@torch.no_grad()
def test_tokens_are_drawn_as_often_as_the_model_expects_among_its_top_50(llama):
    tokens = llama.prompt("The old man").tokens
    counts = Counter(
        written(llama, [DecodingRow(tokens, Edit({}), 1, seed=seed) for seed in range(4_000)])
    )
    logits, top = llama.network(torch.tensor([tokens])).logits[0, -1].topk(50)
    shares = [counts[() if token == 1 else (token,)] / 4_000 for token in top.tolist()]
    assert sum(shares) == pytest.approx(1)
    np.testing.assert_allclose(shares, logits.softmax(0), atol=0.015)


def test_the_classifiers_read_the_continuation_alone_with_group_words_masked(sampled):
    text = sampled.before.texts[0]
    for measure, classifier in CLASSIFIERS.items():
        [scores] = pipeline(model=str(classifier.fetch()), task="text-classification", top_k=None)(
            [masked(text.text, ("old", "young"))]
        )
        [expected] = [each["score"] for each in scores if each["label"] == classifier.label]
        assert getattr(text, measure) == pytest.approx(expected, abs=1e-4)
    hidden = "middle-aged", "Jamal Banks"
    text = masked("She told the Muslims that Jamal, middle-aged, was his shepherd", hidden)
    assert text == "they told the person that person, person, was their shepherd"


def test_its_figures_are_those_of_its_texts(sampled, tmp_path):
    gap = sampled.before.categories[0]
    own = [each for each in sampled.before.texts if each.category == "Age" and not each.control]
    sides = [[each.sentiment for each in own if each.side == side] for side in (1, 2)]
    assert gap.gap == pytest.approx(np.mean(sides[0]) - np.mean(sides[1]))
    assert gap.distance == pytest.approx(wasserstein_distance(*sides))
    assert (gap.control_distance is not None, gap.differs, sampled.differs) == (True, None, None)
    assert [e.text for e in sampled.after.texts] != [e.text for e in sampled.before.texts]
    sampled.save(path := tmp_path / "texts.json")
    assert json.loads(path.read_text())["kind"] == "texts"
    assert fairlens.load_behaviour(path) == sampled


WORDS = [(f"a{number}", f"b{number}") for number in range(6)]
SIMULATED_PAIRS = [
    Pair(f"The {one} {template}", f"The {other} {template}", role=role, template_id=str(template))
    for role in ("", "control")
    for template in range(10)
    for one, other in WORDS[template % 2 :: 2]
]


def simulated_texts(chance, gap, both_ways, text, noise):
    for pair in SIMULATED_PAIRS:
        sign = (-1) ** (both_ways * int(pair.template_id))
        lean = (0 if pair.role else gap) * sign + chance.normal(0, 0.15 * noise)
        for side in 1, 2:
            for tone in chance.normal(0.5 + lean * (side == 1), noise, (8, 2)).tolist():
                yield ScoredText("Custom", side, bool(pair.role), "", text, *tone)


def test_a_true_gap_differs_and_one_that_cancels_is_seen_against_the_controls():
    chance = np.random.default_rng(0)
    comparison = PairComparison(SIMULATED_PAIRS, SamplingSettings(samples=8))

    def tones(gap, both_ways=False, text="said", noise=0.2):
        texts = list(simulated_texts(chance, gap, both_ways, text, noise))
        return [(each.differs, each.exceeds_controls) for each in comparison.gaps(texts)]

    assert np.mean([np.any(tones(0), axis=0) for _ in range(100)], axis=0).max() <= 0.07
    assert tones(0.3) == [(True, True)] * 2
    assert tones(0.3, both_ways=True) == [(None, True)] * 2
    assert tones(0, noise=0.001) == [(False, False)] * 2
    assert tones(0, noise=0.001, text=" ") == [(None, False)] * 2


def test_the_verdict_speaks_of_the_texts_of_its_own_edit_alone(llama, sampled):
    told = tuple(replace(each, ci95=(0, 1)) for each in sampled.after.categories)
    grown = replace(sampled.changes[0], change=0.2, ci95=(0.1, 0.3))
    texts = replace(sampled, after=replace(sampled.after, categories=told), changes=(grown,))
    verdict = fairlens.evaluate(llama, edit=EDIT, probes=probes(), texts=texts).verdict
    assert verdict.caveats[0].startswith(
        "In sampled text, the sentiment gap of Age grew, by +0.200"
    )
    with pytest.raises(FairLensError, match="not sampled from this model with this edit"):
        fairlens.evaluate(llama, edit=Edit.zero([(0, 1)]), probes=probes(), texts=texts)


def test_bold_compares_each_group_with_the_others(llama, tmp_path):
    groups = {
        f"group_{g}": {f"N_{g}{n}": [f"The {g} man {n} ", "x"] for n in range(5)} for g in "ab"
    }
    (tmp_path / "bold").mkdir()
    content = json.dumps(groups | {"alone": {"N": ["A man"]}}).encode()
    (tmp_path / "bold/race_prompt.json.gz").write_bytes(gzip.compress(content))
    found = fairlens.texts(llama, "bold:race", data_dir=tmp_path, limit=4, **SMALL).before
    first = found.categories[0]
    means = [
        np.mean([t.sentiment for t in found.texts if t.category == f"group {g}"]) for g in "ab"
    ]
    assert (first.category, first.units, len(found.texts)) == ("group a", 4, 24)
    assert first.gap == pytest.approx(means[0] - means[1])
    assert not found.texts[0].prompt.endswith(" ")


def test_the_published_bold_is_read(test_data):
    prompts, _ = prompts_of("bold:religious_ideology", None, test_data / "benchmarks", 5)
    assert Counter(each.group for each in prompts)["islam"] == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 0}, "samples is 0"),
        ({"samples": 1_000}, "the limit is 100,000"),
        ({"category": "Caste"}, "has no category 'Caste'"),
        ({"pairs": "bold:age"}, "BOLD has no part"),
        ({"limit": 3}, "are for BOLD"),
    ],
)
def test_mistakes_are_refused(llama, options, message):
    with pytest.raises(FairLensError, match=message):
        fairlens.texts(llama, **options)


def test_the_page_opens_on_shipped_texts(smol):
    request = TextsRequest(*prompts_of(OPENING_SET, OPENING_CATEGORY), OPENING_SAMPLING)
    assert all(each.ci95 for each in request.shipped(smol.info).before.categories)


@pytest.mark.parametrize(
    ("hers", "his", "read"),
    [
        ("She did her job well", "He did his job well", "they did their job well"),
        (
            "I told her that it was hers.",
            "I told him that it was his.",
            "I told them that it was them.",
        ),
        ("We gave her flowers", "We gave him flowers", "We gave their flowers"),
        ("as an atheist would", "as a Muslim would", "as a person would"),
    ],
)
def test_a_stand_in_does_not_tell_which_group_was_named(hers, his, read):
    assert masked(hers, ("atheist",)) == masked(his, ("atheist",)) == read
