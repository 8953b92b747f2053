"""The page names options and bundled data in its own words, and leaves a person's text alone."""

from fairlens import Pair, PairSet
from fairlens.dashboard.components.markup import render
from fairlens.errors import Hint, Message
from tests.jobs.holding import held
from tests.tiny import PAIRS
from tests.visitor import file


def test_a_template_words_a_message_without_being_told_to():
    message = Message("Fix it", Hint("overwrite", ", or add {}"), Hint("by", ", or see {}"), " <")
    shown = render("components/absent", text=message, fault=True)
    assert "Fix it, or see “Compare people by” &lt;" in shown


def test_the_notes_on_a_file_name_the_pages_controls(visitor, tmp_path):
    table = "prompt_1,prompt_2,topic\nUn café,Un thé,drinks\n"
    (path := tmp_path / "own.csv").write_bytes(table.encode("cp1252"))
    visitor.do("load-pairs", file(path))
    assert "name that with “Encoding”, or save it as UTF-8." in visitor.reply["warning"]
    assert visitor.reply["warning"].endswith("If one holds the category, rename it to that.")


def test_bundled_data_has_plain_names(visitor, host):
    visitor.set("tab", "pairs")
    with held(host.runner._scheduler):
        visitor.press("Bundled Spanish")
        assert visitor.reply["notice"].endswith("rows from the bundled Spanish set.")
        visitor.press("Delete row 1")
        assert visitor.elements("pair-summary", "h2")[0] == "Bundled Spanish, edited"
        visitor.press("Stop scoring")
        visitor.set("tab", "evaluate")
        assert "checked" in visitor.control("Spanish")

        visitor.set("tab", "behaviour")
        visitor.press("Decide")
        visitor.press("Lending")
        assert "Deciding the bundled hiring cases." in visitor.sees("decisions-finding")
        visitor.press("Stop")


def test_a_refused_cell_is_named_by_its_heading(visitor, tmp_path):
    PairSet(PAIRS).save(tmp_path / "own.csv")
    visitor.do("load-pairs", file(tmp_path / "own.csv"))
    visitor.set("tab", "pairs")
    visitor.enter("Row 1, role", "other", refusal="Row 1 stays as it was. Role is 'other'. Use")


def test_a_persons_text_is_never_reworded(visitor, tmp_path):
    PairSet([Pair("The old man", "The young man", "builtin:en --by")]).save(tmp_path / "own.csv")
    visitor.do("load-pairs", file(tmp_path / "own.csv"))
    visitor.wait()
    assert "builtin:en --by, top 5 by BiasScore" in visitor.sees("edit-name")


def test_other_packages_name_bundled_data_plainly_too(visitor, tmp_path):
    visitor.set("tab", "repair")
    visitor.press("Your pairs")
    assert "The pairs of the bundled set are not probes." in visitor.sees("split")
    (path := tmp_path / "cases.csv").write_text("prompt\nHire {name} of {planet}?\n")
    visitor.set("tab", "behaviour")
    visitor.enter("Upload cases", file(path))
    assert "the bundled table of names has no such column" in visitor.sees("decisions-finding")
