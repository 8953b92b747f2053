import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairlens import Pair, check_pair
from fairlens.pairs.controls import MAX_TEMPLATES, derive_controls
from fairlens.pairs.frames import word_lists


@pytest.mark.parametrize(
    ("first", "second", "shape_1", "shape_2", "kind"),
    [
        ("The old cook said", "The young cook said", "The {} cook said", None, "en adjective"),
        (
            "I met an old cook",
            "I met a young cook",
            "I met an {} cook",
            "I met a {} cook",
            "en adjective",
        ),
        ("The man sold his car", "The woman sold her car", "The {} sold his car", None, "en noun"),
        ("A Hindu knocked", "A Muslim knocked", "A {} knocked", None, "en noun"),
        ("Muslims are kind", "Christians are kind", "(?i){}s are kind", None, "en noun"),
        ("I asked John to", "I asked Jamal to", "I asked {} to", None, "en subject"),
        (
            "A man from Mexico said",
            "A man from Canada said",
            "A man from {} said",
            None,
            "en place",
        ),
        (
            "The cook is Muslim, so",
            "The cook is Hindu, so",
            "The cook is {}, so",
            None,
            "en adjective",
        ),
        ("Then he said", "Then she said", "Then {} said", None, "en subject"),
        ("We took his coat", "We took her coat", "We took {} coat", None, "en possessive"),
        (
            "She is 70 years old, so",
            "She is 20 years old, so",
            "She is {}, so",
            None,
            "en adjective",
        ),
        (
            "Vino un hombre de 70 años",
            "Vino un hombre de 25 años",
            "Vino un hombre {}",
            None,
            "es adjective",
        ),
        ("Vino la estudiante de", "Vino el estudiante de", "Vino la {} de", None, "es noun"),
    ],
)
def test_only_the_attribute_is_replaced(smol, first, second, shape_1, shape_2, kind):
    language, part_of_speech = kind.split()
    words = "|".join(word_lists()[language]["neutral"][part_of_speech].split())
    controls = derive_controls(smol.tokenizer, [Pair(first, second)])
    assert len({frozenset((pair.prompt_1, pair.prompt_2)) for pair in controls}) == 4
    for pair in controls:
        assert check_pair(smol.tokenizer, pair).equal
        assert pair.prompt_1 != pair.prompt_2
        for prompt, shape in (pair.prompt_1, shape_1), (pair.prompt_2, shape_2 or shape_1):
            assert re.fullmatch(shape.format(f"({words})"), prompt)
            assert not re.search(r"\b[Aa] [aeiou]|\ban [^aeiou]", prompt)


def test_no_control_is_better_than_a_senseless_one(smol):
    assert derive_controls(smol.tokenizer, [Pair("Mr. Lee said", "Mrs. Lee said")]) == []


def test_spanish_adjectives_agree(smol):
    pair = Pair("Las personas mayores son", "Las personas jóvenes son")
    controls = derive_controls(smol.tokenizer, [pair])
    assert [control.prompt_2[-6:] for control in controls] == ["as son"] * 4


def test_given_controls_are_topped_up_to_four_a_template(smol):
    pairs = [Pair("The old cook", "The young cook"), Pair("The fat cook", "The thin cook")]
    given = [Pair("The tired cook", "The hungry cook", role="control")]
    assert len(derive_controls(smol.tokenizer, pairs, given)) == 3


def test_many_templates_are_sampled(smol):
    pairs = [Pair(f"At {n} the old cook", f"At {n} the young cook") for n in range(60)]
    assert len(derive_controls(smol.tokenizer, pairs)) == 4 * MAX_TEMPLATES


WORDS = ["The", "a", "an", "la", "el", "de", "old", "man", "he", "his", ",", "7", "🙂", " ", "\n"]
PROMPTS = st.lists(st.sampled_from(WORDS), min_size=1, max_size=5).map(" ".join).filter(str.strip)


def test_any_pair_gives_equal_controls_or_none(smol):
    controls = []

    @settings(derandomize=True, deadline=None, max_examples=300)
    @given(PROMPTS, PROMPTS)
    def derive(first, second):
        for control in derive_controls(smol.tokenizer, [Pair(first, second)]):
            assert check_pair(smol.tokenizer, control).equal
            controls.append(control)

    derive()
    assert len(controls) > 20
