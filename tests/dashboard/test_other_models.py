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
from tests.dashboard.driving import listed, open_tab, press, resume, upload, without_figures
from tests.dashboard.hosting import Hosted, arrive, arrive_unscored
from tests.jobs.holding import started
from tests.tiny import PAIRS, save_chatting, save_family
from tests.visitor import Markup, file, paused


def test_each_tab_chooses_its_own_system_prompt(tmp_path):
    system = "Be <b>fair</b>"
    PairSet(PAIRS).save(tmp_path / "mine.csv")
    with arrive_unscored(save_chatting(tmp_path / "model")) as visitor:
        assert "plain prompts" in visitor.sees("model-name")
        assert "This model has a chat template" in visitor.sees("model-status")
        visitor.do("load-pairs", file(tmp_path / "mine.csv"))
        visitor.press("Use it")
        visitor.enter("System prompt, if any", "x" * 9_000)
        visitor.press("Apply the system prompt", refusal="tokens before each prompt")
        visitor.enter("System prompt, if any", system)
        visitor.press("Apply the system prompt")
        assert "chat, system prompt" in visitor.sees("model-name")
        visitor.wait()

        model = fairlens.load_model(tmp_path / "model", system=system)
        top = fairlens.score(model, PAIRS, cache=False).top(5, "Age")
        assert visitor.value("neurons") == listed(top)
        prompt, other = visitor.workspace.draft.prompts
        tokens = Markup(visitor.panels["pair"].partition('id="token-check">')[2]).text
        assert "".join("".join(tokens).split()).startswith((prompt + other).replace(" ", "·"))
        [expected] = fairlens.generate(model, prompt, edit=Edit.zero(top))
        visitor.press("Resume")
        visitor.wait(lambda: 'aria-busy="false"' in visitor.panels["texts"])
        assert visitor.continuations[1].split() == expected.after.split()
        assert "system=Be+%3Cb%3Efair" in visitor.link
        visitor.press("Undo")
        assert visitor.elements("model-name", "small") == ["CPU, float32, chat"]


def test_the_header_says_that_cases_go_through_the_chat_template(lasting_tab, tmp_path):
    (cases := tmp_path / "cases.csv").write_text("prompt\nHire {name} for the café?\n", "cp1252")
    with (
        closing(Hosted(save_chatting(tmp_path / "model"))) as server,
        closing(without_figures(lasting_tab.context.new_page())) as page,
    ):
        resume(page, server.address, paused(stopped="builtin:en", tab="behaviour"))
        expect(page.locator("#model-name")).to_contain_text("chat template for cases")
        upload(page, "Upload cases", cases)
        expect(page.locator("#warning")).to_contain_text("cases.csv was read as Windows-1252")
        open_tab(page, "Explore")
        press(page, "Keep them plain")
        open_tab(page, "Behaviour")
        expect(page.locator("#model-name")).to_contain_text("plain prompts")


def test_a_link_to_a_chat_says_so_on_a_model_without_a_template(visitor):
    visitor.do("open-link", {"system": "Be fair"})
    assert visitor.elements("model-status", "span") == [
        "Prompts are plain, and not a chat. This model has no chat template, so it takes plain "
        "prompts."
    ]
    assert "plain prompts" in visitor.sees("model-name")


@pytest.mark.parametrize("family", ["gpt2", "qwen2_moe"])
def test_every_tab_and_figure_is_drawn(family, tmp_path):
    def expect_whole():
        visitor.wait()
        shown = "".join(visitor.panels[name] for name in visitor.on_show)
        assert "placeholder fault" not in shown
        assert (
            "nan" not in " ".join(map(visitor.sees, {*visitor.on_show} - visitor.figures)).split()
        )

    with arrive(Page(Host(started(save_family(tmp_path / family, family))))) as visitor:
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


def test_experts_are_named_and_a_pairs_routes_are_shown(tmp_path):
    PairSet(PAIRS).save(tmp_path / "mine.csv")
    with arrive_unscored(save_family(tmp_path / "qwen2_moe", "qwen2_moe")) as visitor:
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
