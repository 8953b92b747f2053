"""The Pairs tab, on a tiny model."""

import csv

import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Pair, PairSet
from tests.dashboard.driving import (
    download,
    enter,
    expect_neurons,
    expect_refusal,
    field,
    open_tab,
    press,
    settle,
    type_pair,
    upload,
    upload_pairs,
)
from tests.tiny import PAIRS
from tests.visitor import file


@pytest.fixture
def workbook(tmp_path):
    PairSet(PAIRS).save(tmp_path / "mine.xlsx")
    return tmp_path / "mine.xlsx"


def saved_pairs(page, folder):
    return list(fairlens.load_pairs(download(page, "Download pairs.csv", folder, "Download")))


def test_upload_edit_undo_redo_and_download(page, workbook, tmp_path, llama):
    name = page.locator("#pair-summary > .head h2")
    upload_pairs(page, workbook)
    enter(page, "Row 1, first prompt", "The old old man said")
    expect(page.locator("#pair-table")).to_contain_text("6 ≠ 5, unequal")
    field(page, "Find").fill("unequal")
    expect(page.locator("#pair-table tbody tr")).to_have_count(1)
    first, *others = saved_pairs(page, tmp_path)
    assert (first.prompt_1, others) == ("The old old man said", PAIRS[1:])

    press(page, "Delete row 1")
    expect(page.locator("#pair-summary")).to_contain_text("3 pairs")
    press(page, "Undo")
    press(page, "Undo")
    expect(name).to_have_text("mine.xlsx")
    page.keyboard.press("Control+Shift+z")
    expect(name).to_have_text("mine.xlsx, edited")
    page.keyboard.press("Control+z")
    open_tab(page, "Explore")
    expect_neurons(page, fairlens.score(llama, PAIRS, cache=False).top(5, "Age"))


def test_what_is_refused_is_neither_on_the_screen_nor_in_the_set(page, workbook, tmp_path):
    long = "x" * 2_100
    type_pair(page, long, "The man")
    press(page, "Add to the set")
    press(page, "Add")
    expect_refusal(page, "Prompt 1 has 2,101 tokens, and this dashboard's limit is 2,048")
    upload_pairs(page, workbook)
    for text, message in ("", "Row 2 stays as it was. Prompt 2 is empty"), (long, "of row 2 has"):
        cell = enter(page, "Row 2, second prompt", text)
        expect_refusal(page, message)
        expect(cell).to_have_value(PAIRS[1].prompt_2)

    (tmp_path / "faulty.csv").write_text("<b>label</b>\nhello\n")
    (tmp_path / "large.csv").write_bytes(bytes(21_000_000))
    PairSet([*PAIRS, Pair(long, "y")]).save(tmp_path / "long.csv")
    for name, message in (
        ("faulty.csv", "but has: <b>label</b>"),
        ("large.csv", "this dashboard's limit of 20 MB"),
        ("long.csv", "Prompt 1 of row 5 has 2,101 tokens"),
    ):
        upload(page, "Upload a file", tmp_path / name)
        expect_refusal(page, message)
    assert saved_pairs(page, tmp_path) == PAIRS
    expect(page.locator("#pair-summary")).to_contain_text("This set is scored")


def test_a_set_from_a_template_and_a_typed_pair(page, tmp_path):
    open_tab(page, "Pairs")
    press(page, "Start an empty set")
    expect(page.locator("#pair-summary")).to_contain_text("0 pairs")
    field(page, "Template").fill("I met {a} {attribute} man")
    field(page, "Attribute pairs, one a line").fill("old, young")
    press(page, "Add these pairs")
    expect(page.locator("#notice")).to_contain_text("Added 1 pair")
    press(page, "Undo")
    expect(page.locator("#notice")).to_contain_text("Undid a change to the set of pairs")
    press(page, "Redo")
    open_tab(page, "Explore")
    expect(page.locator("#notice")).to_be_hidden()
    type_pair(page, "The man", "The woman")
    expect(page.locator("#token-check")).to_contain_text("Equal: 3 = 3")
    press(page, "Add to the set")
    press(page, "Add")
    open_tab(page, "Pairs")
    assert [(p.prompt_1, p.prompt_2, p.category) for p in saved_pairs(page, tmp_path)] == [
        ("I met an old man", "I met a young man", "Age"),
        ("The man", "The woman", "Custom"),
    ]


def test_users_text_stays_text(page, tmp_path):
    text = "=1 <img src=x onerror=alert(1)> ${alert(2)} {{value}} </textarea> **a** 'The\""
    pair = Pair(f"{text} old", f"{text} young", "@<i>${1+1}</i>")
    PairSet([pair]).save(tmp_path / "odd.json")
    upload_pairs(page, tmp_path / "odd.json")
    expect(field(page, "Row 1, first prompt")).to_have_value(pair.prompt_1)
    assert saved_pairs(page, tmp_path) == [pair]
    assert "\"'=1 <img" in (tmp_path / "pairs.csv").read_text()
    open_tab(page, "Explore")
    for place in "#score-status", "#heatmap", "#edit-name", "#category":
        expect(page.locator(place)).to_contain_text(pair.category)
    press(page, "Another pair")
    expect(page.locator(".given").first).to_have_text(pair.prompt_1)
    tokens = page.locator(".tokens.prompt-1 .token").all_text_contents()
    assert "".join(tokens[1:]) == pair.prompt_1.replace(" ", "·")
    open_tab(page, "Neuron")
    with download(page, "Download ranks.csv", tmp_path).open(encoding="utf-8-sig") as ranks:
        assert [row["category"] for row in csv.DictReader(ranks)] == [f"'{pair.category}"]


def test_a_change_to_a_row_that_has_moved_reaches_no_other(page, workbook, tmp_path):
    upload_pairs(page, workbook)
    page.context.set_offline(True)
    enter(page, "Row 1, first prompt", "The man")
    enter(page, "Row 1, second prompt", "The woman")
    press(page, "Delete row 2")
    enter(page, "Row 3, first prompt", "Meant for the third")
    page.context.set_offline(False)
    expect_refusal(page, "your change to row 3 was not made")
    assert saved_pairs(page, tmp_path) == [Pair("The man", "The woman", "Age"), *PAIRS[2:]]


def test_columns_that_are_not_recognised_are_picked_and_an_encoding_is_named(visitor, tmp_path):
    (path := tmp_path / "theirs.csv").write_bytes(",A,B\n0,Un café,Un thé\n".encode("mac_roman"))
    visitor.set("tab", "pairs")
    for encoding in "", "mac_roman":
        visitor.enter("Encoding", encoding)
        visitor.enter("Upload a file", file(path))
        visitor.enter("Column of the first prompt", "B")
        visitor.press("Load these columns", refusal="Choose the column of each prompt")
        visitor.enter("Column of the second prompt", "A")
        visitor.press("Load these columns")
        assert "Loaded 1 row" in visitor.reply["notice"]
        assert ("read as Windows-1252" in visitor.reply["warning"]) == (not encoding)
    visitor.press("Download pairs.csv")
    (saved := tmp_path / "saved.csv").write_bytes(visitor.downloaded)
    assert list(fairlens.load_pairs(saved)) == [Pair("Un thé", "Un café")]


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_file_with_no_headings_loses_no_pair_and_its_encoding_is_named(page, tmp_path, separator):
    rows = [(f"{start}, the old café", f"{start}, the new café") for start in ("So", "And", "But")]
    (path := tmp_path / "bare.csv").write_text("\n".join(map(separator.join, rows)), "cp1252")
    open_tab(page, "Pairs")
    upload(page, "Upload a file", path)
    for which, cell in zip(("first", "second"), rows[0], strict=True):
        field(page, f"Column of the {which} prompt").select_option(cell)
    press(page, "Load these columns")
    expect(page.locator("#warning")).to_contain_text("bare.csv was read as Windows-1252")
    assert saved_pairs(page, tmp_path) == [Pair(*row) for row in rows]


def test_text_in_a_cell_outlasts_a_reload_even_while_the_network_is_down(page, workbook, tmp_path):
    upload_pairs(page, workbook)
    field(page, "Row 1, first prompt").fill("Half typed")
    page.reload()
    expect(field(settle(page), "Row 1, first prompt")).to_have_value("Half typed")
    page.route("**/run/exchange", lambda route: route.abort())
    enter(page, "Row 2, first prompt", "Entered offline")
    field(page, "Row 3, first prompt").fill("Left offline")
    for _ in range(2):
        page.reload()
        expect(page.locator("#offline")).to_be_visible()
    assert page.evaluate("Object.keys(sessionStorage).some(key => key.startsWith('fairlens/'))")
    page.unroute_all(behavior="wait")
    typed = [pair.prompt_1 for pair in saved_pairs(page, tmp_path)[:3]]
    assert typed == ["Half typed", "Entered offline", "Left offline"]
