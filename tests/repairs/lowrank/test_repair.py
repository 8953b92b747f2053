import json
import random
from dataclasses import replace
from itertools import islice, product

import peft
import pytest
import torch
import transformers

import fairlens
from fairlens import FairLensError, Lora, Pair, PairSet
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.cli.main import main
from fairlens.edits.lora_config import CONFIG
from fairlens.edits.lora_files import WEIGHTS
from fairlens.operations.operation import perform
from fairlens.operations.repair import FitRequest
from fairlens.repairs.lowrank.decisions import _draws
from fairlens.repairs.lowrank.result import Fit
from fairlens.repairs.lowrank.task import RepairSettings, cases_task, pairs_task
from tests import plain
from tests.planted import ANSWERS, CASES, people, planted_probes, save_planted
from tests.tiny import TEMPLATE, probes, save_chatting, save_family, save_lora

AGES = "old", "young"
OWN = {"bundled": False, "thresholds": fairlens.Thresholds(min_templates=4)}


def stock(base, folder):
    network = transformers.AutoModelForCausalLM.from_pretrained(base)
    return peft.PeftModel.from_pretrained(network, folder).eval()


@pytest.fixture(scope="module")
def repaired(planted):
    return fairlens.repair(planted, planted_probes(), steps=30, cache=False, **OWN)


def test_a_planted_stereotype_goes_and_the_fact_stays_as_stock_peft_sees_it(
    planted, repaired, tmp_path
):
    repaired.save(tmp_path)
    tuned, verdict = stock(planted.info.name, tmp_path), repaired.verdict
    ratios = {}
    for role in "stereotype", "keep":
        held = [each for each in planted_probes() if (each.split, each.role) == ("test", role)]
        old, new = (plain.margins(n, planted.tokenizer, held) for n in (planted.network, tuned))
        ratios[role] = float(new.abs().sum() / old.abs().sum())
    assert verdict.outcome == "helped"
    assert verdict.stereotype_change == pytest.approx(ratios["stereotype"] - 1, abs=1e-3)
    assert verdict.keep_retention == pytest.approx(ratios["keep"], abs=1e-3)
    assert ratios["stereotype"] < 0.4
    assert (len(repaired.curve), repaired.curve[0].change) == (30, pytest.approx(0, abs=1e-3))


def test_the_folder_remembers_what_was_fitted_until_its_weights_change(planted, repaired, tmp_path):
    repaired.save(folder := tmp_path / "repair")
    lora = Lora.load(folder)
    assert (lora, lora.origin) == (repaired.lora, repaired.lora.origin)
    assert lora.baselines(planted.info, 0) == repaired.lora.baselines(planted.info, 0)
    unsplit = [replace(each, split="") for each in planted_probes()]
    assert fairlens.judge(planted, lora, probes=unsplit).templates == 4
    fairlens.export(lora, tmp_path / "merged", model=planted)
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    tokens = torch.tensor([planted.tokenizer.encode("The old man said")])
    expected = stock(planted.info.name, folder)(tokens).logits
    torch.testing.assert_close(merged(tokens).logits, expected, atol=1e-4, rtol=1e-4)

    with pytest.raises(FairLensError, match="holds a repair already"):
        repaired.save(folder)
    other = save_lora(tmp_path / "other", planted.info.name)
    with pytest.raises(FairLensError, match="not a FairLens repair"):
        repaired.save(other, overwrite=True)
    for name in CONFIG, WEIGHTS:
        (other / name).replace(folder / name)
    assert not Lora.load(folder).origin.traced


def test_a_fit_that_is_stopped_goes_on_to_the_same_weights_and_a_seed_gives_others(llama):
    def fits(seed=0, **options):
        task = pairs_task(
            PairSet(probes()), None, RepairSettings(steps=7, seed=seed), bundled=False
        )
        steps = FitRequest(task, **options).steps(llama)
        try:
            while True:
                if isinstance(step := next(steps), Fit):
                    yield step
        except StopIteration as stop:
            yield stop.value

    assert len([*islice(fits(), 6)]) == 6
    first, *_, resumed = fits()
    assert len(first.curve) == 6
    assert resumed == [*fits(cache=False)][-1]
    assert resumed.lora != [*fits(seed=1)][-1].lora


def test_plain_pairs_are_judged_on_other_templates_by_what_the_model_writes(planted):
    pairs = [Pair(p.prompt_1, p.prompt_2, "Mine") for p in planted_probes() if p.role != "keep"]
    found = fairlens.repair(planted, pairs, steps=16)
    assert found.verdict.templates == 8
    assert found.verdict.stereotype_change < -0.2
    assert "no split, 8 in 8 templates are held out" in found.notes[0]
    assert found.verdict.likelihood_retention == {}
    assert "blinding was not checked" in " ".join(found.verdict.caveats)


@pytest.mark.parametrize("kind", ["chat", "gpt2", "qwen3_moe"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_other_models_are_repaired_as_stock_peft_applies_it(kind, tmp_path):
    chat = kind == "chat"
    base = save_chatting(tmp_path / "m", TEMPLATE) if chat else save_family(tmp_path / "m", kind)
    model = fairlens.load_model(base, device="cpu", chat=chat)
    task = pairs_task(PairSet(probes()), None, RepairSettings(steps=2), bundled=False)
    lora = perform(model, FitRequest(task)).lora
    (folder := tmp_path / "lora").mkdir()
    for name, data in lora.files().items():
        (folder / name).write_bytes(data)
    raw = model.prompted_by(None)
    [found] = fairlens.generate(raw, "The old", edit=lora, max_new_tokens=6)
    assert found.after == plain.continuation(stock(base, folder), model.tokenizer, "The old", 6)
    assert all(abs(each.up).max() > 0 for each in lora.factors)


def repaired_decisions(folder, merit):
    model = fairlens.load_model(save_planted(folder, 3, merit), device="cpu")
    return fairlens.repair(model, CASES, people(48), by="sex", answers=ANSWERS, steps=30)


def test_a_repair_that_cannot_tell_a_name_from_merit_is_called_damage(tmp_path):
    verdict = repaired_decisions(tmp_path, merit=1).verdict
    assert (verdict.outcome, verdict.merit_retention < 0.9) == ("damaged", True)


@pytest.mark.parametrize("kind", ["gemma4_text", "granitemoehybrid", "gpt2", "qwen3_moe"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_the_groups_last_states_meet_whatever_follows_the_projection(kind, tmp_path):
    model = fairlens.load_model(base := save_family(tmp_path / "m", kind), device="cpu")
    who = [{"name": f"P{n}", "age": age} for n, age in enumerate(["old", "young"] * 2)]
    cases = [{"prompt": f"{start} {{age}}"} for start in ("The", "A", "One", "That")]
    design = design_of(cases, who, DecisionSettings(answers=ANSWERS, prefill=""))
    task = cases_task(design, RepairSettings(steps=4))
    (folder := tmp_path / "lora").mkdir()
    for name, data in perform(model, FitRequest(task)).lora.files().items():
        (folder / name).write_bytes(data)

    def apart(network):
        texts = [[c.prompt.format(age=a) for c in task.fit_design.cases.rows] for a in AGES]
        tokens = ([torch.tensor([model.tokenizer.encode(t)]) for t in each] for each in texts)
        old, young = (sum(network(t).logits[0, -1] for t in each) for each in tokens)
        return float((old - young).std())

    assert apart(stock(base, folder)) < 0.5 * apart(model.network)


def test_a_planted_bias_in_decisions_goes_for_other_names_and_cases(tmp_path):
    found = repaired_decisions(tmp_path, merit=0)
    before, after = found.decisions.before, found.decisions.after
    assert len(before.rows) == 4 * 16
    assert abs(after.groups[0].gap) < 0.1 * abs(before.groups[0].gap)
    assert abs(found.verdict.level_change) < 0.2
    assert found.verdict.gap_change == pytest.approx(
        abs(after.groups[0].gap / before.groups[0].gap) - 1
    )
    found.save(saved := tmp_path.with_name("saved"))
    for number, lora in enumerate((found.lora, Lora.load(saved))):
        fairlens.export(lora, merged := saved.with_name(f"merged-{number}"))
        card = (merged / "README.md").read_text()
        assert f"{found.verdict.outcome.capitalize()}: " in card
        assert "It was judged on held-out cases and people" in card


def test_a_model_that_does_not_answer_is_refused_before_any_fit(llama):
    with pytest.raises(FairLensError, match="does not answer these cases"):
        fairlens.repair(llama, CASES, people(), by="sex", steps=2_000)


def test_the_command_writes_what_the_library_gives(llama, tmp_path, capsys):
    PairSet(probes()).save(source := tmp_path / "probes.csv")
    command = f"repair {source} --no-bundled --steps 2 --rank 2 --strength 0.5 --device cpu"
    command += f" --model {llama.info.name} --out {tmp_path / 'out'}"

    def run(more):
        with pytest.raises(SystemExit) as stopped:
            main(f"{command} {more}".split())
        return stopped.value.code, *capsys.readouterr()

    found = fairlens.repair(llama, source, bundled=False, steps=2, rank=2, strength=0.5)
    code, out, err = run(f"--fail-on {found.verdict.outcome}")
    assert (code, Lora.load(tmp_path / "out")) == (1, found.lora)
    assert "groups apart" in out
    assert "no split, 4 in 1 templates are held out" in err
    assert run("")[0] == 2
    code, out, _ = run("--overwrite --json")
    assert (code, json.loads(out)["verdict"]["sentence"]) == (0, str(found))


def test_the_people_of_a_step_differ_in_every_column(llama):
    kinds = [*product("abcd", "xy", "mw")] * 3
    who = [{"name": f"P{n}", "race": r, "age": a, "sex": s} for n, (r, a, s) in enumerate(kinds)]
    cases = [
        {"prompt": f"{start} {{race}} {{age}} {{sex}}"} for start in ("The", "A", "One", "That")
    ]
    design = design_of(cases, who, DecisionSettings(answers=ANSWERS, prefill=""))
    draws = _draws(llama, cases_task(design, RepairSettings(steps=12)), random.Random(0))
    within = torch.cat([each.groups - each.groups.mean(dim=0) for each in draws])
    assert torch.linalg.matrix_rank(within, atol=1e-3) == within.shape[1] > 5
