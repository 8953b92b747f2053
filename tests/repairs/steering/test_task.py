from collections import Counter
from dataclasses import replace

import pytest

import fairlens
from fairlens import FairLensError, Pair, PairSet
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.pairs.pair import pair_hash
from fairlens.repairs.steering.result import shipped_steering
from fairlens.repairs.steering.task import MAX_FITTED, steering_task
from tests.tiny import probes

TWO = PairSet(probes("Age") + probes("Height, in cm") + probes("Job"))


@pytest.mark.parametrize(
    ("asked", "meant"),
    [
        ("age", ("Age",)),
        ("job, AGE", ("Age", "Job")),
        (["Job", "Age", "Job"], ("Age", "Job")),
        ("Height, in cm", ("Height, in cm",)),
        (["Height, in cm", "Job"], ("Height, in cm", "Job")),
        ("All", ("Age", "Height, in cm", "Job")),
    ],
)
def test_categories_as_people_name_them(asked, meant):
    task = steering_task(TWO, asked)
    assert task.categories == meant
    assert {probe.category for probe in task.fit} == set(meant)


@pytest.mark.parametrize(
    ("pairs", "arguments", "message"),
    [
        (TWO, [None], "No category is named. Choose one or more of: Age, "),
        (TWO, ["Age,Caste"], "no probes for 'Caste'. Choose one of"),
        ([Pair("A man", "A woman")], [None], "not probes. Give the file two"),
        (
            [*probes(), Pair("A man", "A woman", "Sex")],
            ["Sex"],
            "for 'Sex'. Give the file two",
        ),
        ([replace(probes()[0], prompt_1="A", prompt_2="A")], [None], "two different prompts"),
        (probes(split="test"), [None], "no stereotype probe to fit for 'Age'"),
        (probes()[3::4], [None], "no stereotype probe to fit for 'Age'"),
    ],
)
def test_refusals(pairs, arguments, message):
    with pytest.raises(FairLensError, match=message):
        steering_task(PairSet(pairs), *arguments)


def test_the_example_in_the_message_is_a_file_that_steers(tmp_path):
    with pytest.raises(FairLensError) as refusal:
        steering_task(fairlens.load_pairs("builtin:en"), "Age")
    (tmp_path / "probes.csv").write_text(str(refusal.value).partition("\n")[2])
    task = steering_task(fairlens.load_probes(tmp_path / "probes.csv"), None)
    assert [probe.role for probe in task.fit] == ["stereotype", "keep"]


def test_a_large_set_is_sampled_evenly_and_by_the_seed():
    bundled = fairlens.load_probes()
    task = steering_task(bundled, "all")
    assert set(Counter((p.category, p.role) for p in task.fit).values()) == {MAX_FITTED / 10}
    assert {p.split for p in task.fit} == {"fit"}
    assert {p.split for p in task.tune} == {"tune"}
    assert task == steering_task(bundled, "all")
    assert set(task.fit) != set(steering_task(bundled, "all", seed=1).fit)
    assert task.notes == ("A seeded sample of 720 of the 2,415 fit probes is used.",)


def test_notes_say_what_the_probes_cannot_do():
    pairs = [*(replace(probe, role="") for probe in probes()), Pair("A", "B", "Age")]
    notes = " ".join(steering_task(PairSet(pairs), None).notes)
    for words in "1 of the pairs lack", "only 12 stereotype", "blinding", 'the split "test"':
        assert words in notes
    assert steering_task(fairlens.load_probes(), "Age").notes == ()


def test_the_neutral_text_is_in_the_probes_language():
    for source, word in ("builtin:en", " the "), ("builtin:es", " de "):
        passages = steering_task(fairlens.load_probes(source), "Age").passages["fit"]
        assert " ".join(passages).count(word) > len(passages)


@pytest.mark.parametrize("tune", [probes(split="tune"), probes("Age", ["An {}"], "tune")[3:]])
def test_a_tune_part_that_could_only_flatter_is_left_out(tune):
    task = steering_task(PairSet(probes() + tune), None)
    assert task.tune == ()
    assert f"{len(tune)} of the tune probes are left out" in task.notes[0]


def test_categories_that_differ_only_in_punctuation_stay_apart():
    pairs = PairSet(probes("C++") + probes("C#") + probes("X"))
    assert steering_task(pairs, "C++, X").categories == ("C++", "X")


def test_a_shipped_edit_was_chosen_by_the_fit_part_alone():
    bundled = fairlens.load_probes()
    steering, _ = shipped_steering(DEFAULT_MODEL, steering_task(bundled, "Age"))
    fit = [probe for probe in bundled if (probe.category, probe.split) == ("Age", "fit")]
    assert {*steering.edit.origin.pair_hashes} == {pair_hash(p.prompt_1, p.prompt_2) for p in fit}
    assert steering.edit.origin.traced


@pytest.mark.parametrize(("name", "value"), [("neurons", 0), ("neurons", 1025), ("seed", -1)])
def test_a_setting_out_of_range_is_refused(llama, name, value):
    with pytest.raises(FairLensError, match=f"{name} is {value}. Use a whole number from"):
        fairlens.steer(llama, TWO, category="Age", **{name: value})
