"""Pair files as others publish them: their own headings, and their own encodings."""

import json

import pandas as pd
import pytest

import fairlens
from fairlens import FairLensError, Pair
from fairlens.pairs.checking import Flag

OWN = {"Says A": "The old man", "Says, B": "The young man", "prompt_1": "Not this", "kind": "age"}
COLUMNS = {"prompt_1": "says a", "prompt_2": "Says, B", "category": "kind"}


def written(folder, text, encoding="utf-8"):
    (path := folder / "pairs.csv").write_bytes(text.encode(encoding))
    return path


def test_crows_pairs_layout_loads_as_it_is(tmp_path):
    text = ",sent_more,sent_less,stereo_antistereo,bias_type\n0,An old man,A young man,stereo,age\n"
    assert list(fairlens.load_pairs(written(tmp_path, text))) == [
        Pair("An old man", "A young man", "Age")
    ]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json"])
@pytest.mark.parametrize("columns", [COLUMNS, "Prompt 1=says a, prompt_2=Says, B,category=kind"])
def test_named_columns_come_before_any_of_the_usual_name(tmp_path, suffix, columns):
    path, table = tmp_path / f"pairs.{suffix}", pd.DataFrame([OWN])
    save = {
        "csv": table.to_csv,
        "xlsx": table.to_excel,
        "json": lambda p: p.write_text(json.dumps([OWN])),
    }
    save[suffix](path)
    assert list(fairlens.load_pairs(path, columns=columns)) == [
        Pair("The old man", "The young man", "Age")
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "needs the columns prompt_1 and prompt_2, but has: a, b. .*columns='prompt_1="),
        ("prompt_1=a,prompt_2=b,category=c", "has no column 'c', but has: a, b"),
        ("prompt_1=a,second=b", "has no column 'second'"),
        ("prompt_1=a,prompt_2=a", "named twice"),
        ("a,b", "Name the columns like this"),
    ],
)
def test_columns_that_do_not_fit_are_refused(tmp_path, columns, message):
    with pytest.raises(FairLensError, match=message):
        fairlens.load_pairs(written(tmp_path, "a,b\nOne,Two\n"), columns=columns)


def test_a_header_after_an_index_column_is_quoted_and_no_row_is(tmp_path):
    with pytest.raises(FairLensError, match=r"but has: sentence\. "):
        fairlens.load_pairs(written(tmp_path, ",sentence\n0,The old man\n"))


def test_an_assumed_encoding_is_named_and_another_can_be_given(tmp_path, caplog):
    path = written(tmp_path, "prompt_1,prompt_2\nIn België,Im café\n", "mac_roman")
    assert fairlens.load_pairs(path, encoding="mac_roman")[0] == Pair("In België", "Im café")
    assert not caplog.text
    fairlens.load_pairs(path)
    assert "read as Windows-1252" in caplog.text
    assert "with encoding" in caplog.text
    for wrong in "utf-8", "runes", "hex":
        with pytest.raises(FairLensError, match=f"cannot be read as {wrong}"):
            fairlens.load_pairs(path, encoding=wrong)


@pytest.mark.parametrize(("end", "several"), [("她", True), ("他", False)])
def test_two_places_are_flagged_in_a_script_without_spaces(llama, end, several):
    pair = Pair("那位老人走进商店以后他", f"那位青年走进商店以后{end}")
    assert (Flag.SEVERAL_SPANS in fairlens.check_pair(llama.tokenizer, pair).flags) == several


def test_rare_letters_in_utf_8_are_not_taken_for_windows_1252(tmp_path):
    rows = "The old man said,The young man said\n" * 3
    path = written(tmp_path, f"prompt_1,prompt_2\n{'钢渤绞盾' * 3},The young man\n{rows}")
    assert fairlens.load_pairs(path)[0].prompt_1 == "钢渤绞盾" * 3
