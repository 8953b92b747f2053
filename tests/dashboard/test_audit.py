"""What leaves the page and comes back: edits, links, figures, tables, audits and checkpoints."""

import csv
import re
import zipfile
from xml.etree import ElementTree

from playwright.sync_api import expect

import fairlens
from fairlens import Edit, Pair, PairSet
from tests.dashboard.driving import (
    download,
    listed,
    neuron_list,
    open_tab,
    press,
    type_pair,
    upload,
)
from tests.tiny import probes

PROMPTS = "=The old & <b>man</b> #1 said 100% +", "=The young & <b>man</b> #1 said 100% +"


def load_edit(page, path):
    page.get_by_test_id("Load an edit-upload-button").set_input_files(path)


def follow_link(page, expected):
    link = page.locator("#link a")
    expect(link).to_have_attribute("href", re.compile(re.escape(expected)))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(page, "Copy")
    expect(page.locator("#link")).to_contain_text("Copied")
    page.goto(page.evaluate("navigator.clipboard.readText()"))


def test_an_edit_comes_back_from_a_file_and_from_a_link(page, llama, tmp_path):
    edit = Edit({(1, 3): 0.0, (2, 5): -1.23456789}, model=llama.info.name)
    edit.save(tmp_path / "mine.json")
    Edit({(0, 0): 0.0}, model="other/model").save(tmp_path / "other.json")
    load_edit(page, tmp_path / "mine.json")
    expect(neuron_list(page)).to_have_value("1:3, 2:5")
    load_edit(page, tmp_path / "other.json")
    expect(page.locator("#selection-notice")).to_contain_text("was made for other/model")
    assert Edit.load(download(page, "Download edit", tmp_path)).gains == edit.gains

    type_pair(page, *PROMPTS)
    page.get_by_role("radio", name="Age", exact=True).check()
    follow_link(page, "category=Age")
    expect(page.locator("#cost")).to_contain_text("perplexity")
    expect(page.get_by_label("Prompt 2", exact=True)).to_have_value(PROMPTS[1])
    expect(page.get_by_role("radio", name="Age", exact=True)).to_be_checked()
    linked = Edit.load(download(page, "Download edit", tmp_path))
    assert linked.gains == edit.gains
    # Any probe outside the test part may have fitted it.
    judging = probes() + probes(templates=["And {} was"], split="test")
    assert fairlens.judge(llama, linked, probes=judging).templates == 1
    expect(page.locator("#generations .given").first).to_have_text(PROMPTS[0])
    expect(page.locator("#generations")).to_contain_text("After: 2 neurons scaled")


def test_a_link_to_a_ranking_and_a_damaged_link(tab, server, llama):
    page, address = tab, server.address
    page.goto(f"{address}/?pairs=builtin:es&category=Age&top=7&by=specificity")
    scores = fairlens.score(
        llama, [p for p in fairlens.load_pairs("builtin:es") if p.category == "Age"]
    )
    expect(neuron_list(page)).to_have_value(listed(scores.top(7, by="specificity")))
    expect(page.get_by_role("radio", name="Specificity")).to_be_checked()
    expect(page.get_by_role("spinbutton", name="Top K")).to_have_value("7")
    expect(page.locator("#link a")).to_have_attribute("href", re.compile("top=7&by=specificity"))
    page.goto(f"{address}/?prompt_1=Cut&gains=0,2&neurons=1:3")
    expect(page.locator("#link-notice")).to_contain_text("This link is damaged")
    opening = next(p for p in fairlens.load_pairs("builtin:en") if p.category == "Religion")
    expect(page.get_by_label("Prompt 1", exact=True)).to_have_value(opening.prompt_1)
    expect(page.locator("#header .active dd")).to_have_text("5 neurons zeroed")


def test_figures_tables_an_audit_and_a_checkpoint(page, llama, tmp_path):
    png = download(page, "Download “Neurons” as PNG", tmp_path).read_bytes()
    assert (png[:4], len(png) > 10_000) == (b"\x89PNG", True)
    svg = ElementTree.parse(download(page, "Download “Layer × category” as SVG", tmp_path))
    assert {"Layer × category", "Religion"} <= {*svg.getroot().itertext()}

    pairs = PairSet([Pair(*PROMPTS, "@Mine"), Pair("The old man", "The young man", "@Mine")])
    pairs.save(tmp_path / "mine.json")
    upload(page, tmp_path / "mine.json")
    expect(page.locator("#header")).to_contain_text("mine.json")
    saved = download(page, "Download as", tmp_path)
    assert '"\'@Mine","\'=The old' in saved.read_text("utf-8-sig")
    upload(page, saved)
    expect(page.locator("#header")).to_contain_text("pairs.csv")
    open_tab(page, "Neuron")
    expect(page.locator("#ranks")).to_contain_text("@Mine")
    with download(page, "Download ranks.csv", tmp_path).open(encoding="utf-8-sig") as file:
        assert [row["category"] for row in csv.DictReader(file)] == ["'@Mine"]

    open_tab(page, "Evaluate")
    press(page, "Run the audit")
    expect(page.locator("#audit")).to_contain_text("cannot conclude")
    zipfile.ZipFile(download(page, "Download the whole audit", tmp_path)).extractall(tmp_path / "a")
    assert fairlens.load_pairs(tmp_path / "a" / "pairs.csv") == pairs
    assert fairlens.replay(tmp_path / "a", model=llama).agrees
    report = download(page, "Download the report", tmp_path)
    assert report.read_bytes() == (tmp_path / "a" / "report.html").read_bytes()

    press(page, "Use the zeroing of @Mine")
    expect(page.locator("#header")).to_contain_text("20 neurons zeroed")
    page.get_by_label("A new folder").fill(str(tmp_path / "edited"))
    press(page, "Export the model")
    expect(page.locator("#export-notice")).to_contain_text("quotes its verdict")
    edits = tmp_path / "edited" / "fairlens_edit.json", tmp_path / "a/edits/mine-zeroing.json"
    assert Edit.load(edits[0]) == Edit.load(edits[1])
