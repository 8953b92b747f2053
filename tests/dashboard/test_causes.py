"""Explore's figures of causes, and a head on the Neuron tab, on a tiny model."""

import csv
import io
import json
import re

import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import PairSet
from fairlens.locate.tracing.wording import finding
from tests.dashboard.driving import (
    choose,
    drawn,
    expect_marks,
    expect_neurons,
    field,
    on_screen,
    open_tab,
    press,
    upload_pairs,
)
from tests.tiny import PAIRS, probes
from tests.visitor import file

PROBES = PairSet(probes())


@pytest.fixture(scope="module")
def traced(llama):
    return fairlens.trace(llama, PROBES, cache=False)


def upload(visitor, pairs, tmp_path):
    PairSet(pairs).save(path := tmp_path / "pairs.csv")
    visitor.do("load-pairs", file(path))
    visitor.wait()


def test_from_the_switch_through_a_proof_to_a_head(page, traced, tmp_path):
    press(page, "Pause")
    PROBES.save(tmp_path / "probes.csv")
    upload_pairs(page, tmp_path / "probes.csv")
    open_tab(page, "Explore")
    choose(page, "Causes")
    expect(page.locator("#trace-status")).to_contain_text("Unproven estimates, of the lean on 9")
    field(page, "Rank by").select_option("effect")
    expect_neurons(page, traced.top(5, by="effect"))
    field(page, "Show").select_option("bias")
    expect(page.locator("#scatter")).to_contain_text("BiasScore")
    expect_marks(page, "scatter", 5)

    page.locator("#trace-status > button").click()
    press(page, "Prove it by patching")
    expect(page.locator("#trace-dialog")).to_contain_text(finding(traced.trace()))
    page.keyboard.press("Escape")

    choose(page, "By token")
    expect(page.locator("#heatmap")).to_contain_text("Carried")
    expect(page.locator("#heatmap .marks path")).not_to_have_attribute("d", re.compile("M"))
    choose(page, "By head")
    expect(page.locator("#heatmap")).to_contain_text("Head")
    [head] = traced.trace().top_heads(1)
    page.mouse.click(*on_screen(page, "heatmap", [(head.layer, head.head)])[0])
    expect(field(page, "Neuron or head")).to_have_value(str(head))
    assert drawn(page, "head-attention").evaluate("plot => plot.data.length") == 2
    expect(page.locator("#head-effects td").nth(2)).to_have_text("1")
    expect(page.locator("#token-bars")).to_be_hidden()
    press(page, "Follow my selection")
    expect(page.locator("#token-bars")).to_be_visible()


def test_every_view_draws_and_tables_have_the_librarys_effects(visitor, traced, tmp_path):
    upload(visitor, PROBES, tmp_path)
    visitor.do("rank", "effect")
    for rows, axes in ("categories", "depth"), ("neurons", "bias"), ("heads", "keep"):
        visitor.set("explore.cause_heatmap", rows)
        visitor.set("explore.cause_axes", axes)
        visitor.wait()
        assert all("data" in json.loads(visitor.panels[name]) for name in ("heatmap", "scatter"))
    for table in "neurons.csv", "effects.csv":
        first = next(csv.DictReader(io.StringIO(visitor.download(table).decode("utf-8-sig"))))
        assert float(first["effect"]) == pytest.approx(traced.trace().effect.max(), abs=1e-4)
    visitor.do("rank", "bias")
    assert visitor.workspace.explore.lens == "responds"


def test_plain_pairs_say_that_they_are_traced_on_divergence(visitor, tmp_path):
    upload(visitor, PAIRS, tmp_path)
    visitor.set("explore.lens", "causes")
    visitor.wait()
    assert "traced on the divergence of their next tokens" in visitor.sees("trace-status")
    assert "Selective" not in visitor.sees("ranking")
    assert "Against keep" not in visitor.sees("scatter-view")


def test_a_neuron_picked_among_causes_is_not_judged_on_the_probes_that_showed_it(
    visitor, traced, tmp_path
):
    """The scores leave the unequal probes out, and the trace does not."""
    upload(visitor, PROBES, tmp_path)
    seen = []
    for lens in "responds", "causes":
        visitor.set("explore.lens", lens)
        visitor.wait()
        visitor.do("point", "scatter", "replace", [f"0:{len(seen)}"], 0)
        (path := tmp_path / "edit.json").write_bytes(visitor.download("edit.json"))
        seen.append(set(fairlens.Edit.load(path).origin.pair_hashes))
    assert seen[0] < seen[1] == set(traced.trace().pair_hashes)


def test_a_traced_file_opens_as_a_guest_with_its_own_trace(visitor, traced, tmp_path):
    traced.save(path := tmp_path / "effects.safetensors")
    visitor.do("load-scores", file(path))
    visitor.set("draft.guest", {"scores": path.name, "pick": {"ranking": "effect", "top": 2}})
    visitor.set("explore.lens", "causes")
    assert visitor.value("neurons") == ", ".join(map(str, traced.top(2, by="effect")))
    assert finding(traced.trace()) in visitor.sees("trace-status")


def test_the_map_of_a_pair_is_not_drawn_under_another_models_scores(visitor, planted, tmp_path):
    fairlens.score(planted, PAIRS).save(path := tmp_path / "other.safetensors")
    visitor.do("load-scores", file(path))
    visitor.set("draft.guest", {"scores": path.name})
    visitor.set("explore", {"lens": "causes", "cause_heatmap": "pair", "follows": False})
    assert "not the loaded model" in visitor.panels["heatmap"]
