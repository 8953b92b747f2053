"""Files hold an origin's facts. Older ones hold only a sentence, which is migrated."""

import json
from pathlib import Path

import pytest

import fairlens
from fairlens import Edit, Lora
from fairlens.edits.origin import Origin, TopNeurons, merged
from fairlens.pairs.probes import categories_named

STORED = Path(__file__).parents[1] / "stored"
TOP = TopNeurons(3, "Age", "BiasScore", "down_proj_input")
OTHER_TOP = TopNeurons(2, "Job", "specificity", "down_proj_input")
FAIRNESS = "top 5 of Age by FairnessPruningScore (alpha {}, normalised {}) at gate_proj"


def fairness(alpha, per_layer):
    return TopNeurons(5, "Age", "FairnessPruningScore", "gate_proj", alpha, per_layer)


def edit_from(origin):
    return Edit({(0, 1): 0}).with_origin(origin, model="owner/name")


def loaded(folder, **entries):
    neurons = [{"layer": 0, "neuron": 1, "gain": 0}]
    content = {"format": 1, "model": "owner/name", "neurons": neurons, **entries}
    (folder / "old.json").write_text(json.dumps(content))
    return Edit.load(folder / "old.json")


@pytest.mark.parametrize(
    ("sentence", "method", "alterations"),
    [
        ("top 3 of Age by BiasScore at down_proj_input", TOP, ()),
        (FAIRNESS.format("0.8", "globally"), fairness(0.8, False), ()),
        (FAIRNESS.format("0", "per layer"), fairness(0, True), ()),
        (FAIRNESS.format("1e-05", "globally"), fairness(1e-5, False), ()),
        (
            "top 8 of Stand by me, at home by selective effect at down_proj_input",
            TopNeurons(8, "Stand by me, at home", "selective effect", "down_proj_input"),
            (),
        ),
        (f"{TOP}, changed by hand", TOP, ("changed by hand",)),
        (f"{TOP}, at 29% strength, in another model", TOP, (0.29, "in another model")),
        ("steering of Age, seed 0, at 0% strength", "steering of Age, seed 0", (0,)),
        ("chosen by hand, at 50% strength, at 50% strength", "chosen by hand", (0.5, 0.5)),
    ],
)
def test_an_older_sentence_gives_its_facts(tmp_path, sentence, method, alterations):
    origin = loaded(tmp_path, method=sentence).origin
    assert (origin.method, origin.alterations) == (method, alterations)
    assert origin.description == sentence


@pytest.mark.parametrize(
    "sentence",
    [
        "chosen by hand",
        "from a link",
        "steering of Age, Gender by effect, seed 3",
        "low-rank repair of decisions by sex, seed 0",
        f"{TOP} and {OTHER_TOP}",
        f"{TOP} and their direction on Age probes",
        "top 03 of Age by BiasScore at down_proj_input",
        FAIRNESS.format("0.80", "globally"),
        pytest.param(f"mine, at {'9' * 400}% strength", id="a huge strength"),
        pytest.param("mine" + ", changed by hand" * 1_000, id="a long sentence"),
    ],
)
def test_any_other_sentence_is_kept_as_it_is(tmp_path, sentence):
    origin = loaded(tmp_path, method=sentence).origin
    assert (origin.method, origin.alterations) == (sentence, ())


def test_the_stored_files_keep_their_descriptions():
    found, expected = [], []
    for path in STORED.glob("*/audit/edits/**/*.json"):
        if sentence := json.loads(path.read_bytes()).get("method"):
            is_lora = path.name == "fairlens_origin.json"
            found.append((Lora.load(path.parent) if is_lora else Edit.load(path)).origin)
            expected.append(sentence)
    for path in STORED / "format-2/results.json", *STORED.glob("*/audit/results/*ing.json"):
        found.append(fairlens.load_results(path).edit.origin)
        expected.append(json.loads(path.read_bytes())["edit"]["method"])
    sweep = fairlens.load_results(STORED / "format-1/sweep.json")
    for (by, count), each in sweep.evaluations.items():
        found.append(each.edit.origin)
        score = {"bias": "BiasScore"}.get(by, by)
        expected.append(f"top {count} of Age by {score} at down_proj_input")
    assert len(found) >= 12
    assert [origin.description for origin in found] == expected
    are_rankings = [isinstance(origin.method, TopNeurons) for origin in found]
    assert are_rankings == [sentence.startswith("top ") for sentence in expected]


@pytest.mark.parametrize(
    "origin",
    [
        *(
            Origin(method=TopNeurons(1, category, "BiasScore", "up_proj"), category=category)
            for category in ("top 3 of x by y", "x by y at z and top 3 of x", "x, changed by hand")
        ),
        Origin(method="steering of top 3 of x by y, seed 0"),
        Origin(method="top 3 of x by y at home"),
        Origin(method="low-rank repair of x, changed by hand"),
        Origin(method=fairness(1 / 3, True), alterations=(0.125, "changed by hand")),
        merged([Origin(method=TOP), Origin(method=OTHER_TOP)]),
        merged([Origin(method=TOP), Origin(method=OTHER_TOP).altered(0.5)]),
    ],
    ids=lambda origin: origin.description,
)
def test_a_new_file_is_never_misread_as_an_older_sentence(tmp_path, origin):
    edit_from(origin).save(path := tmp_path / "edit.json")
    assert Edit.load(path).origin == edit_from(origin).origin
    assert json.loads(path.read_bytes())["method"] == origin.description


def test_facts_that_would_only_repeat_the_sentence_are_left_out(tmp_path):
    edit_from(Origin(method="steering of Age, seed 0")).save(path := tmp_path / "edit.json")
    assert "made_by" not in json.loads(path.read_bytes())


def test_a_sentence_that_someone_rewrote_wins_over_the_facts(tmp_path):
    edit_from(Origin(method=TOP)).save(path := tmp_path / "edit.json")
    facts = json.loads(path.read_bytes())["made_by"]
    assert loaded(tmp_path, method="my own", made_by=facts).origin.method == "my own"


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        (["Age", None, "Job", "Age"], "Age, Job"),
        (["Age, Job", "Job"], "Age, Job"),
        (["Height, in cm", "Waist, in cm"], "Height, in cm, Waist, in cm"),
    ],
)
def test_merged_origins_name_each_category_whole(named, expected):
    assert merged([Origin(category=each) for each in named]).category == expected


def test_lists_of_categories_that_overlap_still_name_each():
    both = merged([Origin(category="Age, Job"), Origin(category="Job, Sex")]).category
    assert {*categories_named(both, ["Age", "Job", "Sex"])} == {"Age", "Job", "Sex"}
