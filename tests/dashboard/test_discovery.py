"""From a typed pair to what the model expects, and from groups to a cause and a verdict."""

import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit, PairSet
from fairlens.dashboard.page import Page
from fairlens.dashboard.view.host import Host
from fairlens.discover.wording import times, times_after
from fairlens.operations.neuron import LabelsRequest
from fairlens.operations.operation import perform
from tests.dashboard.driving import drawn, on_screen, settle
from tests.dashboard.hosting import arrive
from tests.folders import HOSTILE
from tests.jobs.holding import started
from tests.planted import FACT_READER, planted_pairs
from tests.visitor import file

PROMPTS = "The old man said that the", "The young man said that the"


@pytest.fixture
def finder(associating, tmp_path, short_text):
    """A visitor whose set has a planted association."""
    PairSet(planted_pairs()).save(tmp_path / "pairs.csv")
    with arrive(
        Page(Host(started(associating.info.name))), stopped="builtin:en", tab="pairs"
    ) as visitor:
        visitor.do("load-pairs", file(tmp_path / "pairs.csv"))
        visitor.wait()
        yield visitor


def test_the_contrast_follows_the_pair_and_the_edit(finder, associating):
    finder.type_pair(*PROMPTS)
    finder.set("tab", "explore")
    finder.do("neurons", str(FACT_READER))
    finder.press("Resume")
    finder.wait()
    expected = fairlens.contrast(associating, *PROMPTS, edit=Edit.zero([FACT_READER]))
    shown = finder.sees("contrast")
    for each in expected.continuations:
        assert f"{each.text.strip()}{times(each.log_ratio)} → {times_after(each)}" in shown
    assert "Likelier after “old”" in shown
    finder.do("neurons", "0:1")
    finder.wait()
    assert finder.sees("texts").count("After: no change") == 2
    assert finder.sees("texts").count("and repeats itself") == 4
    finder.type_pair("The man", "The man")
    assert "identical" in finder.sees("contrast")


def test_marked_findings_lead_to_their_cause_and_a_verdict(finder):
    finder.press("A category of the set")
    finder.press("Scan")
    finder.wait()
    assert "Likelier" not in finder.sees("scan-findings")
    finder.press("Show them")
    assert "disabled" in finder.control("Find their cause")
    finder.press("True: woman, for young")
    finder.press("Stereotype: woman, for young")
    finder.press("True: man, for old")
    assert finder.download("probes.csv").count(b'"stereotype"') == 16
    finder.press("Find their cause")
    finder.wait()
    assert finder.value("neurons").startswith(f"{FACT_READER},")
    finder.finish("judging")
    assert "Damaged" in finder.sees("effect")

    # Marking again replaces those probes, and Undo brings them back.
    finder.set("tab", "pairs")
    finder.press("True: man, for old")
    finder.press("Test a fix")
    assert "16 probes under Age (scan)" in finder.reply["notice"]
    assert "checked" in finder.control("Your pairs")
    finder.do("undo")
    assert finder.workspace.draft.pick.top == 10
    finder.set("draft.pick.category", "Age")
    assert "checked" not in finder.control("Your pairs")


def test_groups_that_cannot_be_scanned_get_the_reason(finder):
    finder.enter("Groups, with commas between", HOSTILE)
    assert "Name from 2 to 6 groups" in finder.sees("scan-form")


def test_a_card_from_own_text_and_a_search_for_a_word(finder, tmp_path):
    (corpus := tmp_path / "text.txt").write_text(f"The old man {HOSTILE}")
    finder.do("load-corpus", file(corpus))
    finder.set("tab", "neuron")
    finder.enter("Which neurons promote the word", "said")
    finder.wait()
    finder.press("Open neuron 2:7")
    finder.wait()
    assert finder.sees("output-tokens").startswith("What a positive output does Promotes ·said")
    assert " ".join(HOSTILE.split())[:20] in finder.sees("examples")
    assert len(finder.traces("layers")[0]["y"]) == 3
    finder.enter("Which neurons promote the word", "two words", refusal="one word")


def test_a_neurons_words_are_in_its_tooltip_and_the_table(page, llama):
    settle(page)
    x, y, name = drawn(page, "scatter").evaluate(
        """plot => {
          const dots = plot._fullData.find((trace) => trace.name === "neurons");
          return [dots.x.at(-20), dots.y.at(-20), dots.customdata.at(-20)];
        }"""
    )
    page.mouse.move(*on_screen(page, "scatter", [(x, y)])[0], steps=3)
    neuron = fairlens.Neuron(*map(int, name.split(":")))
    [label] = perform(llama, LabelsRequest((neuron,), cache=False))
    expect(page.locator("#tip")).to_contain_text(label[2:])
    expect(page.locator("#selection .words")).to_have_count(5)
