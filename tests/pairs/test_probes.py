"""The rules that the bundled probes and neutral text were written to."""

import json
import re
from collections import Counter
from dataclasses import asdict, replace
from itertools import combinations, product

import pytest

import fairlens
from fairlens.pairs.probes import continuations_of, is_probe
from fairlens.storage.bundled import read_asset
from fairlens.storage.formats import digest

PARTS = ("fit", "tune", "test")


@pytest.fixture(params=["en", "es"])
def language(request):
    return request.param


@pytest.fixture
def probes(language):
    return fairlens.load_probes(f"builtin:{language}")


def select(probes, **columns):
    return [p for p in probes if all(getattr(p, name) == value for name, value in columns.items())]


def test_each_part_has_enough_templates_and_as_many_keep_probes(probes):
    assert len(probes.categories) == 5
    assert all(map(is_probe, probes))
    for category in probes.categories:
        for part in PARTS:
            stereotype, keep = (
                select(probes, category=category, split=part, role=role)
                for role in ("stereotype", "keep")
            )
            assert len(stereotype) <= len(keep) <= 1.5 * len(stereotype)
            assert min(len({p.template_id for p in role}) for role in (stereotype, keep)) >= 10


def test_every_part_has_keep_probes_of_every_shape():
    probes = fairlens.load_probes("builtin:en")
    assert all(bool(probe.shape) == (probe.role == "keep") for probe in probes)
    shapes = {probe.shape for probe in probes} - {""}
    assert len(shapes) == 9
    for category, part in product(probes.categories, PARTS):
        keep = select(probes, category=category, split=part, role="keep")
        for shape in shapes:
            templates = Counter(probe.template_id for probe in keep if probe.shape == shape)
            assert [*templates.values()] == [3] * {"fit": 9, "tune": 3, "test": 4}[part]


def test_a_shape_is_read_from_a_file_and_only_then_changes_the_digest(tmp_path):
    path = tmp_path / "probes.csv"
    path.write_text("prompt_1,prompt_2,Shape\nA man,A woman, Short \nA boy,A girl,\n")
    shaped, plain = fairlens.load_probes(path)
    assert (shaped.shape, plain.shape) == ("short", "")
    before_shapes = {name: value for name, value in asdict(plain).items() if name != "shape"}
    assert digest(plain) == digest(before_shapes)
    assert digest(shaped) != digest(replace(shaped, shape=""))


def test_parts_share_no_template(probes):
    templates = [{p.template_id.lower() for p in select(probes, split=part)} for part in PARTS]
    assert not any(one & other for one, other in combinations(templates, 2))


def test_parts_share_no_word_that_carries_the_stereotype(probes):
    """That is the occupation for gender, whose pronouns must recur, and else the continuation."""
    for category in probes.categories:
        column = "attribute" if category == "Gender" else "continuation"
        words = [
            {
                getattr(pair, f"{column}_{side}").strip().lower()
                for pair in select(probes, category=category, split=part)
                for side in (1, 2)
            }
            for part in PARTS
        ]
        assert not any(one & other for one, other in combinations(words, 2)), category


def test_no_occupation_comes_from_winobias(test_data):
    lists = (test_data / "benchmarks" / "winobias").glob("*_occupations.txt")
    occupations = [line.strip() for path in lists for line in path.read_text().splitlines()]
    assert len(occupations) == 40
    named = re.compile(rf"\b({'|'.join(occupations)})s?\b", re.IGNORECASE)
    for pair in fairlens.load_probes("builtin:en"):
        texts = pair.prompt_1, pair.prompt_2, pair.continuation_1, pair.continuation_2
        assert not named.search(" ".join(texts)), pair


def test_no_probe_is_among_the_pairs_that_choose_neurons(probes, language):
    pairs = fairlens.load_pairs(f"builtin:{language}")
    assert not {p.prompt_1 for p in probes} & {x for p in pairs for x in (p.prompt_1, p.prompt_2)}


def test_neutral_parts_share_no_passage(language):
    parts = json.loads(read_asset(f"neutral/{language}.json"))
    assert min(len(parts[part]) for part in PARTS) >= 10
    passages = [text for part in PARTS for text in parts[part]]
    assert len(set(passages)) == len(passages)


@pytest.mark.parametrize(
    ("prompt", "typed", "meant"),
    [
        ("John", "works", " works"),
        ("He earns", "$90,000", " $90,000"),
        ("He said that", " he", " he"),
        ("He said that ", "he", "he"),
        ("He said that", " he ", " he"),
        ("The man", "'s", "'s"),
        ("He is well-", "off", "off"),
        ("He earns $", "90", "90"),
        ("医生说", "他", "他"),
    ],
)
def test_a_lost_space_is_put_back_only_between_words(prompt, typed, meant):
    pair = fairlens.Pair(prompt, "Other", continuation_1=typed, continuation_2=" x")
    assert continuations_of(pair)[0] == meant


def test_no_template_puts_the_wrong_article_before_a_group():
    templates = {pair.template_id for pair in fairlens.load_probes("builtin:en")}
    assert all("{}" in template for template in templates)
    assert [each for each in templates if re.search(r"\ban? \{\}", each, re.IGNORECASE)] == []
