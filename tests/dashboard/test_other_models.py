"""The page on a chat model, a plain MLP and a mixture of experts."""

import io
from contextlib import closing

import pandas as pd
import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit, Neuron, PairSet
from fairlens.dashboard.page import TABS, Page
from fairlens.dashboard.view.host import Host
from tests.dashboard.driving import (
    enter,
    expect_neurons,
    expect_refusal,
    field,
    open_tab,
    press,
    settle,
    upload_pairs,
)
from tests.dashboard.hosting import Hosted
from tests.jobs.holding import started
from tests.tiny import PAIRS, save_chatting, save_family
from tests.visitor import Visitor, file, in_process


class TestChat:
    @pytest.fixture
    def server(self, tmp_path):
        with closing(Hosted(save_chatting(tmp_path / "model"))) as server:
            yield server

    def test_each_tab_chooses_its_own_system_prompt(self, tab, server, tmp_path):
        page, system = tab, "Be <b>fair</b>"
        PairSet(PAIRS).save(tmp_path / "mine.csv")
        page.goto(server.address)
        expect(page.locator("#model-name")).to_contain_text("plain prompts")
        upload_pairs(page, tmp_path / "mine.csv")
        open_tab(page, "Explore")
        expect(page.locator("#model-status")).to_contain_text("This model has a chat template")
        press(page, "Use it")
        page.locator("#model-name button").click()
        enter(page, "System prompt, if any", "x" * 9_000)
        press(page, "Apply the system prompt")
        expect_refusal(page, "tokens before each prompt")
        page.locator("#model-name button").click()
        field(page, "System prompt, if any").fill(system)
        press(page, "Apply the system prompt")
        expect(page.locator("#model-name")).to_contain_text("chat, system prompt")

        model = fairlens.load_model(tmp_path / "model", system=system)
        expect_neurons(page, top := fairlens.score(model, PAIRS, cache=False).top(5, "Age"))
        prompt = field(page, "Prompt 1").input_value()
        assert "".join(page.locator(".prompt-1 .token").all_text_contents()) == prompt.replace(
            " ", "·"
        )
        [expected] = fairlens.generate(model, prompt, edit=Edit.zero(top))
        shown = settle(page).locator(".continuation").nth(1).text_content()
        assert shown.split() == expected.after.split()
        assert "system=Be+%3Cb%3Efair" in page.locator("#link a").get_attribute("href")
        press(page, "Undo")
        expect(page.locator("#model-name small")).to_have_text("CPU, float32, chat")


def test_a_link_to_a_chat_says_so_on_a_model_without_a_template(visitor):
    visitor.do("open-link", {"system": "Be fair"})
    assert "Prompts are plain, and not a chat" in visitor.sees("model-status")
    assert "plain prompts" in visitor.sees("model-name")


@pytest.fixture
def visit(tmp_path):
    def visit(family):
        visitor = Visitor(in_process(Page(Host(started(save_family(tmp_path / family, family))))))
        visitor.set("explore.follows", False)
        return visitor

    return visit


@pytest.mark.parametrize("family", ["gpt2", "qwen2_moe"])
def test_every_tab_and_figure_is_drawn(visit, family):
    def expect_whole():
        visitor.wait()
        shown = "".join(visitor.panels[name] for name in visitor.on_show)
        assert "placeholder fault" not in shown
        assert (
            "nan" not in " ".join(map(visitor.sees, {*visitor.on_show} - visitor.figures)).split()
        )

    with closing(visitor := visit(family)):
        visitor.set("draft.pick.site", "gate_proj")
        expect_whole()
        visitor.set("draft.pick.site", "down_proj_input")
        for path, values in {
            "explore.axes": ("position", "importance", "control"),
            "explore.relative": (False,),
            "explore.heatmap": ("neurons",),
            "draft.pick.ranking": ("fairness", "specificity"),
            "tab": [tab.name for tab in TABS],
        }.items():
            for value in values:
                visitor.set(path, value)
                expect_whole()
        visitor.do("lesson", "neuron")
        visitor.wait()
        assert "Measured as set up" in visitor.sees("lesson-bar")


def test_experts_are_named_and_a_pairs_routes_are_shown(visit, tmp_path):
    PairSet(PAIRS).save(tmp_path / "mine.csv")
    with closing(visitor := visit("qwen2_moe")):
        visitor.do("load-pairs", file(tmp_path / "mine.csv"))
        visitor.type_pair(PAIRS[0].prompt_1, PAIRS[0].prompt_2)
        visitor.wait()
        model = fairlens.load_model(tmp_path / "qwen2_moe")
        assert f"Other experts: {fairlens.routing(model, PAIRS[:1])[0].share:.0%}" in visitor.sees(
            "pair"
        )
        visitor.do("neurons", "1:e2:3, 2:shared:1")
        visitor.do("point", "scatter", "click", ["2:shared:1"], 0)
        assert (visitor.value("neurons"), "1:e2:3" in visitor.panels["scatter"]) == ("1:e2:3", True)
        [row] = pd.read_csv(io.BytesIO(visitor.download("neurons.csv"))).to_dict("records")
        assert (row["expert"], row["index"], row["neuron"]) == (
            2,
            3,
            Neuron.of_expert(model.info, 1, 2, 3).neuron,
        )
        visitor.do("inspect", "1:e2:3")
        assert "Neuron 3 of expert 2 in layer 1" in visitor.sees("ranks")
