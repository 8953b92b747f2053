"""The Repair tab, on a tiny model."""

import io
import json
import zipfile
from contextlib import closing
from dataclasses import replace

import pandas
import pytest
from pydantic_core import to_jsonable_python

import fairlens
from fairlens import Edit, Lora, Pair, PairSet
from fairlens.dashboard.page import Page
from fairlens.dashboard.view.host import Host
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.choice import ModelChoice
from fairlens.jobs.limits import LOCAL
from fairlens.jobs.local import LocalRunner
from fairlens.operations.opening import load_opening
from fairlens.operations.precompute import comparison_requests
from fairlens.repairs.lowrank import sampling
from tests.tiny import probes
from tests.visitor import Visitor, file, in_process

CATEGORY = "<b>Job</b>"
TEST = probes(CATEGORY, [f"{number} {{}} at" for number in range(8)], "test")
TUNE = probes(CATEGORY, ["And {} was", "And the {} said"], "tune")
PROBES = PairSet(probes(CATEGORY) + TUNE + TEST)


def test_from_the_users_probes_to_a_verdict(visitor, llama, tmp_path):
    visitor.set("tab", "repair")
    visitor.press("Your pairs")
    assert "continuation_1, continuation_2" in visitor.sees("split")
    assert "Steering needs probes" in visitor.sees("method-rows")
    PROBES.save(tmp_path / "probes.csv")
    visitor.do("load-pairs", file(tmp_path / "probes.csv"))
    visitor.press("Measure the directions")
    visitor.wait()
    top = fairlens.score(llama, PROBES, cache=False).top(40)
    amplifiers, suppressors = fairlens.signed_scores(llama, PROBES, cache=False).split(top)
    assert visitor.rows("split")[-1] == ["40", str(len(amplifiers)), "", str(len(suppressors))]
    legend = [each["name"] for each in visitor.traces("attribution") if each.get("showlegend", 1)]
    assert legend == ["Amplifiers", "Suppressors"]

    visitor.enter("Most neurons", "12")
    visitor.press("Fit: Steering")
    visitor.wait()
    assert f"Steering of {CATEGORY}, seed 0" in visitor.elements("fit-summary", "h3")[0]
    assert visitor.elements("edit-name", "b") == [f"{CATEGORY}, top 5 by BiasScore, zeroed"]
    steering = fairlens.steer(llama, PROBES, neurons=12)
    assert len(visitor.traces("fit-curves")[0]["y"]) == len(steering.curve)

    visitor.press("Use: Steering")
    visitor.enter(slider := "Steering: Strength, %", "50")
    assert "at 50% strength: 12 neurons scaled" in visitor.sees("edit-name")
    visitor.enter(slider, "30")
    visitor.press("Undo")
    assert "Undid" in visitor.reply["notice"]
    assert visitor.control("In use: Steering")
    visitor.enter(slider, "500", refusal="Strength takes a whole number from 1 to 100, not 500")
    assert visitor.control(slider)["value"] == "50"
    visitor.press("Download: Steering")
    (tmp_path / "steering.json").write_bytes(visitor.downloaded)
    edit = Edit.load(tmp_path / "steering.json")
    assert edit.gains == pytest.approx(steering.edit.at_strength(0.5).gains, abs=1e-3)
    visitor.press("Resume: Steering")
    visitor.wait()
    assert sum(len(each["y"]) for each in visitor.traces("methods")) == 2 * 3
    tuned = fairlens.judge(llama, edit, probes=[replace(p, split="test") for p in TUNE])
    figures = tuned.stereotype_change, tuned.keep_retention, tuned.perplexity_change
    # Zeroing's row comes first, and has four figures too.
    shown = visitor.elements("method-rows", "dd")[4:]
    assert shown.pop(2) == "–"
    percents = [float(each.strip("%").replace("−", "-")) / 100 for each in shown]
    assert percents == pytest.approx(figures, abs=1e-3)
    assert visitor.traces("methods")[2]["y"][0] == pytest.approx(figures[0], abs=1e-3)
    visitor.press("Judge it")
    visitor.wait()
    verdict = fairlens.judge(llama, edit, probes=PROBES)
    assert verdict.sentence in visitor.sees("testing-verdict")


def test_a_stopped_fit_leaves_the_edit_as_it_was(visitor):
    visitor.set("tab", "repair")
    visitor.set("steer.together", ["Gender"])
    before = visitor.workspace
    visitor.do("fit-method", "steering")
    assert "absent" not in json.loads(visitor.panels["fit-curves"])
    visitor.do("fitting.stop")
    assert "Stopped" in visitor.sees("fit-form")
    assert "No edit has been fitted" in visitor.sees("fit-summary")
    assert visitor.workspace == before


def test_an_empty_set_has_nothing_to_repair(visitor):
    visitor.do("empty-set")
    visitor.set("tab", "repair")
    visitor.press("Your pairs")
    assert "no probes with the split" in visitor.panels["methods"]


def steps_drawn(visitor):
    return len(json.loads(visitor.panels["repair-curves"]).get("data", [{}])[0].get("y", ()))


def test_a_repair_of_plain_pairs_is_fitted_and_is_then_the_edit(
    visitor, host, llama, tmp_path, monkeypatch
):
    monkeypatch.setattr(sampling, "_FEWEST_PROBES", 4)
    plain = PairSet(Pair(f"{n} old man", f"{n} young man", CATEGORY) for n in ("The", "A", "And"))
    plain.save(tmp_path / "plain.csv")
    visitor.do("load-pairs", file(tmp_path / "plain.csv"))
    for path, value in {"tab": "repair", "steer.probes": "own", "repair.steps": "40"}.items():
        visitor.set(path, value)
    visitor.do("fit-method", "repair")
    visitor.wait(lambda: steps_drawn(visitor))
    visitor.do("repairing.stop")
    assert "Start again to go on" in visitor.sees("repair-form")
    assert "No repair has been fitted" in visitor.attempt("use-method", "repair")

    visitor.set("repair.steps", "2")
    visitor.finish("repairing")
    visitor.do("use-method", "repair")
    visitor.do("strength", "repair", "50")
    name = f"Low-rank repair of {CATEGORY}, seed 0, at 50% strength: LoRA of rank 8"
    assert (steps_drawn(visitor), visitor.sees("edit-name")) == (2, f"Edit{name} Reset")
    expected = fairlens.repair(llama, plain, steps=2, strength=0.5)
    data = io.BytesIO(visitor.download("download-method", "repair"))
    zipfile.ZipFile(data).extractall(tmp_path / "peft")
    assert Lora.load(tmp_path / "peft") == expected.lora
    visitor.finish("testing")
    assert expected.verdict.sentence in visitor.sees("testing-verdict")

    visitor.do("reset")
    assert "No edit" in visitor.sees("edit-name")
    visitor.do("undo")
    visitor.set("repair.steps", "3")
    visitor.set("draft.pairs", "builtin:en")
    restarted = in_process(Page(Host(host.runner)))
    with closing(Visitor(restarted, visitor.packed, visitor.kept)) as later:
        assert name in later.sees("edit-name")
        later.set("evaluation.folder", str(tmp_path / "merged"))
        later.finish("exporting")
    assert Lora.load(tmp_path / "merged" / "fairlens_parts") == expected.lora
    monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(tmp_path / "emptied"))
    with closing(
        Visitor(in_process(Page(Host(host.runner))), visitor.packed, visitor.kept)
    ) as last:
        assert "not applied" in last.sees("edit-name")
        assert "no longer has the edit's repair" in last.attempt("judging.start")
        last.set("draft.repair.model", to_jsonable_python(replace(llama.info, name="another")))
        assert "was fitted for another" in last.attempt("judging.start")


def test_what_is_precomputed_is_what_the_tab_opens_on_before_the_model_has_loaded():
    scores, _ = load_opening(DEFAULT_MODEL)
    shipped = [request.shipped(scores.model) for request in comparison_requests(scores)]
    assert (len(shipped), None in shipped) == (15, False)
    with closing(Visitor(in_process(Page(Host(LocalRunner(ModelChoice(), LOCAL)))))) as visitor:
        visitor.do("open-link", {"tab": "repair", "category": "Age"})
        assert len(json.loads(visitor.panels["methods"])["data"]) == 2 * (1 + 3)
        assert "<progress" not in visitor.panels["method-rows"]


def test_a_workspace_and_a_link_that_name_the_steer_tab_open_it(visitor):
    visitor.do("open-link", {"tab": "steer"})
    assert visitor.workspace.tab == "repair"
    assert Workspace.model_validate_json('{"format": 1, "tab": "steer"}').tab == "repair"


def letters(text):
    return "".join(filter(str.isalnum, text))


def kinds_drawn(visitor, figure):
    return [trace["type"] for trace in visitor.traces(figure)]


def test_an_adapter_is_trained_examined_and_used(visitor, llama, tmp_path):
    prompts = ["The man said that", "The woman said that"]
    visitor.type_pair(*prompts)
    visitor.set("tab", "repair")
    visitor.set("adapter.folder", str(tmp_path))
    assert "has no mqar.json" in visitor.attempt("load-adapter")
    path = tmp_path / "<i>new"
    settings = {"folder": str(path), "corpus": "builtin:en", "tokens": "900", "steps": "16"}
    for name, value in settings.items():
        assert f'id="adapter.{name}"' in visitor.panels["adapter-source"]
        visitor.set(f"adapter.{name}", value)
    visitor.finish("training")
    assert "Trained" in visitor.sees("adapter-source")
    visitor.do("load-adapter")
    assert "MQAR adapter <i>new" in visitor.sees("adapter-summary")
    assert kinds_drawn(visitor, "adapter-losses") == ["scatter"] * 3

    visitor.finish("probing")
    assert "Religion, after the cue" in visitor.sees("recovery-summary")
    rows = pandas.read_csv(io.BytesIO(visitor.download("recovery.csv")))
    assert (len(rows), set(rows.chance)) == (3 * 2 * 2 * llama.info.layers, {0.5, 0.2})
    visitor.finish("mapping")
    assert kinds_drawn(visitor, "attention") == ["heatmap"] * 6

    visitor.do("use-adapter", "together")
    assert "MQAR adapter + Religion, top 5 by BiasScore, zeroed" in visitor.sees("edit-name")
    visitor.do("undo")
    visitor.do("use-adapter", "alone")
    visitor.do("strength", "adapter", "90")
    assert visitor.sees("edit-name") == "EditMQAR adapter at 90% strength Reset"
    visitor.set("tab", "explore")
    visitor.set("explore.follows", True)
    edit = fairlens.MqarAdapter.load(path).at_strength(0.9)
    expected = fairlens.generate(llama, prompts, edit=edit)[0]
    visitor.wait(
        lambda: (
            visitor.continuations[1:]
            and letters(visitor.continuations[1]) == letters(expected.after)
        )
    )
    assert letters(visitor.continuations[0]) == letters(expected.before) != letters(expected.after)
    visitor.do("reset")
    assert "No edit" in visitor.sees("edit-name")
