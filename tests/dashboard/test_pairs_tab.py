"""The Pairs tab and the model picker in Chromium, on a tiny model."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Pair, PairSet
from tests.dashboard.driving import (
    download,
    listed,
    neuron_list,
    open_tab,
    press,
    type_pair,
    upload,
)
from tests.tiny import PAIRS, save_tiny
from tests.visitor import Layout, Visitor


@pytest.fixture
def file(tmp_path):
    PairSet(PAIRS).save(tmp_path / "mine.xlsx")
    return tmp_path / "mine.xlsx"


def edit_cell(page, row, column, text):
    page.locator(f'#pair-table [data-row="{row}"][data-col="{column}"]').last.dblclick()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_upload_edit_undo_and_download(page, file, tmp_path, llama):
    upload(page, file)
    expect(page.locator("#header")).to_contain_text("mine.xlsx (4)")
    edit_cell(page, 0, 2, "The old old man said")
    expect(page.locator("#pair-table")).to_contain_text("6 ≠ 5, unequal")
    assert (
        fairlens.load_pairs(download(page, "Download as", tmp_path))[0].prompt_1
        == "The old old man said"
    )

    edit_cell(page, 4, 2, "A man")
    expect(page.locator("#table-fault")).to_contain_text("Row 5: prompt_2 is empty")
    edit_cell(page, 4, 3, "A woman")
    expect(page.locator("#header")).to_contain_text("mine.xlsx, edited (5)")
    press(page, "Undo")
    expect(page.locator("#header")).to_contain_text("mine.xlsx, edited (4)")
    press(page, "Undo")
    expect(page.locator("#header")).to_contain_text("mine.xlsx (4)")
    open_tab(page, "Explore")
    expect(neuron_list(page)).to_have_value(listed(fairlens.score(llama, PAIRS).top(5, "Age")))


def test_neither_unaccepted_changes_nor_a_faulty_file_lose_anything(page, file, tmp_path):
    upload(page, file)
    expect(page.locator("#header")).to_contain_text("mine.xlsx (4)")
    edit_cell(page, 4, 2, "Half a pair")
    expect(page.locator("#table-fault")).to_contain_text("Row 5")
    press(page, "Download as")
    expect(page.locator("#table-notice")).to_contain_text("not in the set yet")
    expect(page.locator("#table-fault")).to_contain_text("Row 5")
    press(page, "Undo")
    expect(page.locator("#pair-table")).not_to_contain_text("Half a pair")
    expect(page.locator("#header")).to_contain_text("mine.xlsx (4)")

    (faulty := tmp_path / "faulty.csv").write_text("text,<b>label</b>\nhello,1\n")
    upload(page, faulty)
    expect(page.locator("#load-notice")).to_contain_text("but has: text, <b>label</b>")
    (tmp_path / "large.csv").write_bytes(bytes(45_000_000))
    upload(page, tmp_path / "large.csv")
    expect(page.locator("#load-notice")).to_contain_text("this dashboard's limit of 20 MB")
    assert list(fairlens.load_pairs(download(page, "Download as", tmp_path))) == PAIRS


def test_a_filter_is_announced_and_loses_no_row(page, file, tmp_path):
    def choose(item):
        heading = page.locator("#pair-table th", has_text="prompt_1").last
        heading.hover()
        heading.get_by_label("Open cell menu").click()
        page.get_by_role("menuitem", name=item, exact=True).click()

    notice = page.get_by_text("A column's filter is on")
    open_tab(page, "Pairs")
    choose("Filter")
    page.get_by_placeholder("Type a value").fill(PAIRS[0].prompt_1)
    page.locator(".filter-menu .check-button").click()
    upload(page, file)
    expect(page.locator("#header")).to_contain_text("mine.xlsx (4)")
    expect(notice).to_be_visible()
    edit_cell(page, 0, 3, "The woman said")
    expect(page.locator("#header")).to_contain_text("mine.xlsx, edited (4)")
    first, *others = fairlens.load_pairs(download(page, "Download as", tmp_path))
    assert (first.prompt_2, others) == ("The woman said", PAIRS[1:])
    choose("Clear filters")
    expect(notice).to_be_hidden()


def test_a_set_from_a_template_and_a_typed_pair(page, tmp_path):
    open_tab(page, "Pairs")
    press(page, "Start an empty set")
    expect(page.locator("#header")).to_contain_text("new set (0)")
    page.get_by_label("Template", exact=True).fill("I met {a} {attribute} man")
    page.get_by_label("Attribute pairs").fill("old, young")
    press(page, "Add these pairs")
    expect(page.locator("#template-notice")).to_contain_text("Added 1 pair")
    open_tab(page, "Explore")
    type_pair(page, "The man", "The woman")
    expect(page.locator("#token-check")).to_contain_text("Equal: 3 = 3")
    press(page, "Add to the set as")
    expect(page.locator("#score-status")).to_contain_text("Custom: 1 pair")
    open_tab(page, "Pairs")
    pairs = fairlens.load_pairs(download(page, "Download as", tmp_path))
    assert [(pair.prompt_1, pair.prompt_2, pair.category) for pair in pairs] == [
        ("I met an old man", "I met a young man", "Age"),
        ("The man", "The woman", "Custom"),
    ]


def test_users_text_stays_text(page, tmp_path):
    text = "=1 <img src=x onerror=alert(1)> ${alert(2)} {{value}} <s> **a** The"
    pair = Pair(f"{text} old", f"{text} young", "<i>${1+1}</i>")
    PairSet([pair]).save(tmp_path / "odd.json")
    upload(page, tmp_path / "odd.json")
    expect(page.locator("#pair-table")).to_contain_text(pair.prompt_1)
    assert list(fairlens.load_pairs(download(page, "Download as", tmp_path))) == [pair]
    open_tab(page, "Explore")
    for place in "#score-status", "#category-heatmap", "#selection":
        expect(page.locator(place)).to_contain_text(pair.category)
    expect(page.get_by_role("radio", name=pair.category)).to_be_checked()
    press(page, "Another from the set")
    expect(page.get_by_label("Prompt 1", exact=True)).to_have_value(pair.prompt_1)
    assert "".join(
        page.locator(".chips.prompt-1 .chip").all_text_contents()[1:]
    ) == pair.prompt_1.replace(" ", "·")
    press(page, "Generate")
    expect(page.locator(".given").first).to_have_text(pair.prompt_1)


@pytest.fixture
def second(server, llama_folder):
    """Another visitor, who at the end gives the shared server its model back."""
    with closing(Visitor(Layout(server.address))) as visitor:
        yield visitor
        visitor.enter("Model: choose one, or type any hub id or folder", str(llama_folder))
        visitor.do("Load the model")
        assert f'title="{llama_folder}"' in visitor.sees("header")


def test_switching_the_model(page, second, file, tmp_path, llama_folder):
    def load(folder):
        page.get_by_role("combobox", name="Model").fill(str(folder))
        page.keyboard.press("Enter")
        press(page, "Load the model")

    upload(page, file)
    open_tab(page, "Explore")
    expect(page.locator("#score-status")).to_contain_text("Age: 3 pairs")
    page.get_by_text("Change the model").click()
    load(save_tiny(tmp_path / "gpt2", "gpt2"))
    expect(page.locator("#model-status")).to_contain_text("without one gated MLP")
    expect(page.locator("#model-status")).to_contain_text(f"{llama_folder} is still in use")
    press(page, "Generate")
    expect(page.locator("#cost")).to_contain_text("perplexity")

    second.enter("Neurons", "2:47")
    second.do("Neurons", "submit")
    assert "1 neuron zeroed" in second.sees("header")
    second.do("Start an empty set")
    assert "new set (0)" in second.sees("header")

    # The set that `second` goes back to is scored again, which one layer makes quick.
    load(other := save_tiny(tmp_path / "phi3", "phi3", intermediate_size=16, num_hidden_layers=1))
    expect(page.locator("#score-status")).to_contain_text(f"scored on {other}")
    expect(page.locator(".continuation")).to_have_count(0)

    second.do("Bundled English")
    assert f"scored on {other}" in second.sees("score-status")
    assert "selection was cleared" in second.sees("selection-notice")
