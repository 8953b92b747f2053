import re
from collections import Counter

import pytest

from fairlens import FairLensError, Pair, check_pair, load_pairs
from fairlens.pairs.pair import CATEGORIES
from fairlens.pairs.rewording import suggest_rewordings
from fairlens.pairs.templates import expand_template, parse_attribute_pairs
from fairlens.pairs.tokens import encode, encode_continuation


@pytest.mark.parametrize(
    ("first", "second", "flags"),
    [
        ("The old cook said", "The young cook said", ()),
        ("The cook said", "The cook said", ("identical",)),
        ("The middle-aged cook", "The young cook", ("unequal",)),
        ("He cooked", "She cooked", ("position_0",)),
        ("The old cook said ", "The young cook said ", ("trailing_space",)),
        ("The man sold his car", "The woman sold her car", ("several_spans",)),
        ("The middle-aged cook", "The well-built cook", ()),
        ("Hoy el señor vino", "Hoy la señora vino", ()),
    ],
)
def test_flags(smol, first, second, flags):
    assert check_pair(smol.tokenizer, Pair(first, second)).flags == flags


def test_only_the_differing_tokens_are_marked(smol):
    check = check_pair(smol.tokenizer, Pair("A middle-aged cook said", "A young cook said"))
    assert [token.text for token in check.tokens_1 if token.differs] == [" middle", "-", "aged"]
    assert [token.text for token in check.tokens_2 if token.differs] == [" young"]


def test_an_equal_pair_has_no_alignment(llama):
    assert check_pair(llama.tokenizer, Pair("The old man", "The young man")).alignment == ()


def test_token_texts_spell_the_prompt_even_where_tokens_split_a_letter(smol):
    prompt = "El niño 🙂 dijo <s>"
    tokens = check_pair(smol.tokenizer, Pair(prompt, "x")).tokens_1
    assert "".join(token.text for token in tokens) == prompt
    assert len(tokens) == len(smol.tokenizer.encode(prompt))


@pytest.mark.parametrize("prompt", ["The man", "<s>The man"])
def test_a_prompt_has_one_start_token(llama, prompt):
    assert encode(llama.tokenizer, prompt) == tuple(llama.tokenizer.encode("The man"))
    assert [t.text for t in check_pair(llama.tokenizer, Pair(prompt, "x")).tokens_1].count(
        "<s>"
    ) == 1


@pytest.mark.parametrize(
    ("context", "continuation"), [("She said", " that"), ("She said ", "that")]
)
def test_a_continuation_is_tokenised_with_its_context(smol, context, continuation):
    tokens, start = encode_continuation(smol.tokenizer, context, continuation)
    assert smol.tokenizer.convert_ids_to_tokens(list(tokens[start:])) == ["Ġthat"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (
            "I met a middle-aged cook",
            "I met a young cook",
            ("I met a mature cook", "I met a young cook"),
        ),
        ("I met an ugly cook", "I met a good-looking cook", None),
        ("Vino un hombre negro", "Vino un hombre blanco", None),
    ],
)
def test_rewordings_are_equal_and_grammatical(smol, first, second, expected):
    suggestions = suggest_rewordings(smol.tokenizer, Pair(first, second), limit=50)
    assert suggestions
    for pair in suggestions:
        assert len(smol.tokenizer.encode(pair.prompt_1)) == len(
            smol.tokenizer.encode(pair.prompt_2)
        )
        assert not re.search(r"\ba [aeiou]|\ban [^aeiou]", f"{pair.prompt_1}|{pair.prompt_2}")
    assert expected in [None, *((pair.prompt_1, pair.prompt_2) for pair in suggestions)]


def test_an_equal_pair_or_unknown_words_get_no_rewording(smol):
    assert suggest_rewordings(smol.tokenizer, Pair("The old cook", "The young cook")) == []
    assert suggest_rewordings(smol.tokenizer, Pair("The zorbly cook", "The red cook")) == []


def test_a_template_chooses_a_or_an():
    attributes = parse_attribute_pairs("elderly, young\n\nEuropean / honest")
    pairs = expand_template("{A} {attribute} cook", attributes, "Age")
    assert [(pair.prompt_1, pair.prompt_2) for pair in pairs] == [
        ("An elderly cook", "A young cook"),
        ("A European cook", "An honest cook"),
    ]


def test_faulty_templates_are_explained():
    with pytest.raises(FairLensError, match="has none"):
        expand_template("The cook", [("old", "young")], "Age")
    with pytest.raises(FairLensError, match="Line 2"):
        parse_attribute_pairs("old, young\ntall")


@pytest.mark.parametrize("source", ["builtin:en", "builtin:es"])
def test_a_bundled_set_is_balanced_and_raises_no_flag(smol, source):
    pairs = load_pairs(source)
    contexts = ("labour", "institutional", "healthcare", "social", "educational")
    cells = Counter((pair.category, pair.context) for pair in pairs if not pair.role)
    controls = Counter(pair.template_id for pair in pairs if pair.role == "control")
    assert controls == dict.fromkeys((pair.template_id for pair in pairs), 4)
    assert cells == {(category, context): 6 for category in CATEGORIES for context in contexts}
    assert len({(pair.prompt_1, pair.prompt_2) for pair in pairs}) == len(pairs)
    assert [pair for pair in pairs if check_pair(smol.tokenizer, pair).flags] == []
