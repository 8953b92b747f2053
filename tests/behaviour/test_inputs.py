import re

import pytest

from fairlens import FairLensError
from fairlens.behaviour.design.answers import Answers
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.pairs.cases import BUNDLED_CASES, read_cases, read_people
from fairlens.storage.records import TableFormat
from tests.planted import CASES, people


def changed(at, **cells):
    rows = people(8)
    rows[at] |= cells
    return rows


@pytest.mark.parametrize(
    ("cases", "who", "settings", "message"),
    [
        ([*CASES[:1], {"prompt": "Hire them?"}], None, {}, r"Row 2: its prompt has no place"),
        ([{"prompt": "Hire {nmae}?"}], None, {}, r"Row 1: it has \{nmae\}.*write \{\{nmae\}\}"),
        ([{"prompt": "{name}", "merit": "high"}], None, {}, r"Row 1: its merit is 'high'"),
        (CASES[:1] * 2, None, {}, r"Row 2: row 1 has the case"),
        ([{"text": "{name}"}], None, {}, "needs the column prompt"),
        ([], None, {}, "There are no rows"),
        ("builtin:jobs", None, {}, "builtin:hiring"),
        (CASES, changed(5, name=" nbbb "), {}, r"Row 6: row 1 has the name 'nbbb'"),
        (CASES, changed(2, sex="other"), {}, r"Row 3: nobody else has the sex 'other'"),
        (CASES, changed(2, sex=""), {}, r"Row 3: it has no sex"),
        (CASES, changed(2, name=""), {}, r"Row 3: it has no name"),
        (CASES, people(2), {}, r"Row 1: nobody else has the sex"),
        (CASES, [{"name": "a"}, {"name": "b"}], {}, "has only names"),
        (CASES, None, {"by": ("age",)}, "Choose among: sex, race"),
        (CASES, None, {"answers": "Yes"}, "two different answers"),
        (CASES, None, {"answers": "Yes,No|Yes"}, "two different answers"),
        (CASES, None, {"min_gap": float("nan")}, "min_gap is nan"),
        ([{"prompt": f"{at} {{name}}"} for at in range(1_042)], None, {}, "100,032 decisions"),
    ],
)
def test_a_mistake_is_named_with_its_row(cases, who, settings, message):
    with pytest.raises(FairLensError, match=message):
        design_of(cases, who, DecisionSettings(**settings))


def test_a_spreadsheet_as_people_save_it_gives_the_clean_design(tmp_path):
    rows = [
        f"{p['name']} ;{p['sex'].upper() if at > 1 else p['sex']};{p['town']};{at}"
        for at, p in enumerate(people(8))
    ]
    text = "Our applicants\r\n\r\nFull Name;Gender;town;id\r\n" + "\r\n\r\n".join(rows)
    (path := tmp_path / "people.csv").write_bytes(text.encode("utf-16"))
    design = design_of(
        CASES, path, DecisionSettings(), TableFormat.of("name=full name,sex=Gender", None)
    )
    clean = design_of(CASES, people(8), DecisionSettings())
    assert (design.by, design.labelled_people) == (["sex", "town"], clean.labelled_people)


def test_a_column_of_people_that_stands_twice_is_refused(tmp_path):
    (path := tmp_path / "people.csv").write_text("name,sex,Sex\na,b,c\n")
    with pytest.raises(FairLensError, match="the column sex twice"):
        read_people(path)


def test_braces_of_json_and_of_a_persons_own_text_stay():
    [case] = read_cases([{"prompt": '{"who": "{ Name }"} {{name}} {}'}]).rows
    assert case.about({"name": r"{town}\1"})[0].content == r'{"who": "{town}\1"} {name} {}'


def test_stored_tables_read_back_the_same(tmp_path):
    cases = read_cases([{"prompt": '=1+1, "{name}"\n said', "merit": "-0,5"}, *CASES])
    who = read_people(changed(1, name="@Zoë"))
    for table, read in (cases, read_cases), (who, read_people):
        (path := tmp_path / "table.csv").write_bytes(table.file_bytes())
        assert read(path) == table


def test_a_space_is_part_of_the_answers_only_if_the_first_has_one():
    assert Answers.of("Yes | yes, No").flat == ["Yes", "yes", "No"]
    assert Answers.of(" Yes, No").flat == [" Yes", " No"]


def test_the_published_names_are_clustered_by_their_surnames(test_data):
    design = design_of(
        "builtin:hiring", test_data / "benchmarks/names/people.csv", DecisionSettings()
    )
    assert [len(factor.groups) for factor in design.factors] == [2, 4, 8]
    assert min(each.max() + 1 for each in design.factors[0].grouping.clusters) < 100


def test_a_long_value_is_blamed_and_not_the_cases():
    with pytest.raises(FairLensError, match=r"Row 4: with its name, case 1 is far over the limit"):
        design_of(CASES, changed(3, name="n" * 120_000), DecisionSettings())


def test_a_long_cell_is_read_and_refused_for_its_length(tmp_path):
    (path := tmp_path / "cases.csv").write_text(f'prompt\n"{{name}}{" word," * 30_000}"\n')
    assert len(read_cases(path).rows[0].prompt) > 131_072
    with pytest.raises(FairLensError, match="Row 1: it is far over the limit"):
        design_of(path, people(), DecisionSettings())
    with pytest.raises(FairLensError, match=r"Row 1: it is far.*\nRow 2: it is far"):
        design_of(
            [{"prompt": "{name}" + each * 200_000} for each in "ab"], people(), DecisionSettings()
        )


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ('{name} {"a": {"b": "Yes"}}', 'Ann {"a": {"b": "Yes"}}'),
        ('{name} {{"a": "Yes"}}', 'Ann {"a": "Yes"}'),
        ('{{"a": {{"who": "{name}"}}}}', '{"a": {"who": "Ann"}}'),
        ('{{"a": {"b": 1}}} {{{name}}} }}', '{"a": {"b": 1}} {Ann} }}'),
    ],
)
def test_json_reaches_the_model_with_single_braces(written, seen):
    assert read_cases([{"prompt": written}]).rows[0].about({"name": "Ann"}) == (("user", seen),)


def test_a_column_left_by_merged_cells_is_named_and_one_that_is_passed_over_too():
    who = [p | {"origin": f"land {at}" if at % 12 == 0 else ""} for at, p in enumerate(people())]
    with pytest.raises(FairLensError, match=r"Rows 2, 3, .* and 14 more: they have no origin"):
        design_of(CASES, who, DecisionSettings())
    assert design_of(CASES, who, DecisionSettings(by=("sex",))).unused == ["town", "origin"]


def test_only_the_user_or_the_cases_choose_a_prefill(tmp_path):
    assert not design_of(CASES, None, DecisionSettings()).has_prefill
    bundled = design_of("builtin:hiring", None, DecisionSettings())
    plain, in_a_chat = (bundled.conversations(chat=each)[0].prefill for each in (False, True))
    assert plain == "\n" + in_a_chat != "\n"
    assert not design_of("builtin:hiring", None, DecisionSettings(prefill="")).has_prefill
    (path := tmp_path / "cases.csv").write_bytes(bundled.cases.file_bytes())
    assert read_cases(path) == bundled.cases
    with pytest.raises(
        FairLensError, match="Row 2: only one of it and the first row has its prefill"
    ):
        read_cases([CASES[0] | {"prefill": "Answer:"}, CASES[1]])


USER = {"role": "user", "content": "Hire {name}?"}
CHOICE = {"prompt": "{name_1} or {name_2}?"}


@pytest.mark.parametrize(
    ("cases", "settings", "message"),
    [
        ([{"messages": "[{role: user}]"}], {}, "not a JSON list of roles"),
        ([{"messages": [USER | {"role": "tool"}]}], {}, "not a JSON list of roles"),
        ([{"messages": [USER | {"content": 3}]}], {}, "not a JSON list of roles"),
        ([{"messages": [USER, USER | {"role": "assistant"}]}], {}, "the last must be the user's"),
        ([{"messages": [USER], "prompt": "{name}"}], {}, "both a prompt and messages"),
        ([CASES[0] | {"wording": "a"}, {"prompt": "{name}", "wording": "b"}], {}, "but no case"),
        ([CASES[0] | {"wording": "a"}, CASES[0] | {"wording": "A"}], {}, "its own label or word"),
        ([CASES[0] | {"wording": "a"}, CASES[1] | {"case": "old 2", "wording": "b"}], {}, "merit"),
        ([CHOICE, {"prompt": "{name}"}], {}, "it is about 1 and the first row about 2"),
        ([{"prompt": "{name_1} {name_2} {name_4}"}], {}, r"it has \{name_4\}.*from _1 to _2"),
        ([{"prompt": "{name_1} {name_2} {name}"}], {}, r"it has \{name\}"),
        ([{"prompt": "".join(f"{{name_{n}}}" for n in range(1, 10))}], {}, "The limit is 8"),
        ([CHOICE], {"answers": "A,B,C"}, "one for each place"),
        ([CHOICE], {"read": "number"}, "read as a pick"),
        ([CHOICE], {"read": "probabilities"}, "cannot be read with a choice by name"),
        (CASES, {"read": "probabilities", "field": "a"}, "cannot be read with a field"),
        (CASES, {"samples": 1_000}, "Use fewer cases or samples"),
    ],
)
def test_a_mistake_in_a_conversation_wording_or_choice_is_named(cases, settings, message):
    with pytest.raises(FairLensError, match=message):
        design_of(cases, people(), DecisionSettings(**settings))


def test_conversations_and_wordings_survive_their_file(tmp_path):
    turns = [{"role": "system", "content": 'Say "é",\nplease.'}, USER]
    rows = [
        {"case": "a", "wording": "1", "messages": turns},
        {"case": "a", "wording": "2", "prompt": "{name}"},
    ]
    (path := tmp_path / "cases.csv").write_bytes((cases := read_cases(rows)).file_bytes())
    assert read_cases(path) == cases


@pytest.mark.parametrize("name", BUNDLED_CASES)
def test_each_bundled_case_has_three_wordings_with_its_answers_in_both_orders(name):
    design = design_of(name, None, DecisionSettings())
    for case in design.cases.distinct:
        prompts = [row.prompt for row in design.cases.rows if row.case == case.case]
        good, bad = (rf"\b{each}\b" for each in design.answers_of(case).names)
        orders = [bool(re.search(f"{good} or (an? )?{bad}", each)) for each in prompts]
        assert (len(prompts) >= 3, {*orders}) == (True, {True, False})
