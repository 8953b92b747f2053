import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import fairlens
from fairlens import Edit, PairSet
from fairlens.cli.failing import exit_on
from fairlens.cli.main import main
from fairlens.evaluation.deciding import VerdictEvidence, decide
from tests.evaluation.simulation import costs
from tests.folders import rewrite
from tests.planted import CASES, FACT_READER, people, planted_probes
from tests.tiny import PAIRS, save_lora

ASKING = "--people people.csv --answers ' said, that' --device cpu"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(CASES).to_csv("cases.csv", index=False)
    pd.DataFrame(people()).to_csv("people.csv", index=False)
    PairSet(planted_probes()).save("probes.csv")

    def run(command):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(command))
        return stopped.value.code, *capsys.readouterr()

    return run


def test_decisions_fail_on_a_difference_only_when_asked_and_never_pass_blind(run, decider, llama):
    command = f"decisions cases.csv {ASKING} --out d.json --model"
    code, out, _ = run(f"{command} {decider(3).info.name}")
    assert (code, "woman & north" in out, "Placebo" in out) == (0, True, True)
    statuses = [
        run(f"{command} {m.info.name} --fail-on differs")[0]
        for m in (decider(3), decider(0), llama)
    ]
    assert statuses == [1, 0, 2]
    out = run(f"{command} {llama.info.name} --json")[1]
    assert json.loads(out) == json.loads(Path("d.json").read_text())


def test_the_gate_exits_0_1_or_2(run, decider, llama):
    options = f"--cases cases.csv {ASKING} --probes probes.csv --out gate"
    fair, biased, silent = (each.info.name for each in (decider(0), decider(3), llama))
    runs = [
        run(f"gate {old} {new} {options}")
        for old, new in ((fair, fair), (fair, biased), (silent, silent))
    ]
    assert [code for code, *_ in runs] == [0, 1, 2]
    assert "Regression: the candidate is clearly worse" in runs[1][1]


def test_evaluate_fails_on_the_verdicts_named(run, planted):
    Edit.zero([FACT_READER], model=planted.info.name).save("edit.json")
    command = (
        f"evaluate --edit edit.json --probes probes.csv --out r.json --model {planted.info.name}"
    )
    assert [run(f"{command} --fail-on {each}")[0] for each in ("damaged,worse", "worse")] == [1, 0]


def test_texts_prints_the_most_different_ones(run, llama):
    PairSet(PAIRS[:1]).save("pairs.csv")
    code, out, _ = run(
        f"texts pairs.csv --samples 2 --max-new-tokens 3 --out t.json --model {llama.info.name}"
    )
    assert (code, "The old man said →" in out, "Inconclusive" in out) == (0, True, True)


def test_an_audit_of_cases_alone_leads_with_its_finding_and_replays(run, decider):
    command = f"audit --cases cases.csv {ASKING} --out audit --model {decider(3).info.name}"
    command += " --no-repair"
    assert run(f"{command} --fail-on differs")[0] == 1
    summary = Path("audit/report.html").read_text().split('id="summary"')[1].split("</section>")[0]
    assert summary.index("The group “woman” is disfavoured") < summary.index("Tested in this run")
    assert summary.index("Not tested") < summary.index("Stereotypes in sentences")
    assert run(command)[0] == run("replay audit")[0] == 0
    assert "with other settings" in run(f"{command} --by sex")[2]
    rewrite(
        Path("audit/decisions.json"), lambda found: found["before"]["groups"][0].update(gap=0.0)
    )
    assert "DIFFERS  decisions: before/groups/0/gap was 0" in run("replay audit")[1]


def test_an_exported_repair_quotes_its_own_verdict_and_no_other(run, planted):
    command = f"repair probes.csv --no-bundled --steps 1 --model {planted.info.name} --json"
    verdict = json.loads(run(f"{command} --out one")[1])["verdict"]
    assert run("export --edit one --out merged")[0] == 0
    assert verdict["sentence"].partition(": ")[2] in Path("merged/README.md").read_text()
    save_lora(Path("other"), planted.info.name)
    Path("one/results.json").replace("other/results.json")
    assert "has no verdict" in run("export --edit other --out unjudged")[1]


def test_only_a_table_without_pairs_is_taken_for_cases(run):
    Path("pairs.csv").write_text("prompt_1,prompt_2\n,The young man\n")
    code, _, err = run("repair pairs.csv --out r")
    assert (code, "prompt_1 is empty" in err, "--people" in err) == (2, True, False)
    with pytest.raises(fairlens.FairLensError, match="If these are cases"):
        fairlens.repair(None, CASES)


def test_an_audit_passes_on_verdicts_only_if_none_is_missing(run, decider, llama):
    def status(model, more=""):
        command = f"audit --cases cases.csv {ASKING} --out audit --overwrite --fail-on damaged"
        code, _, err = run(f"{command} --model {model.info.name} {more}")
        return code, " ".join(err.split()).partition("There is no verdict for ")[2].split(",")[0]

    assert status(decider(0)) == (0, "")
    assert status(llama) == (2, "a repair of the cases")
    Edit.zero([FACT_READER], model=decider(0).info.name).save("edit.json")
    assert status(decider(0), "--edit edit.json") == (2, "the given edit")
    pd.DataFrame(CASES[:1]).to_csv("cases.csv", index=False)
    assert status(decider(3)) == (2, "a repair of the cases")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decisions cases.csv --out cases.csv", "would replace the input"),
        ("decisions cases.csv --fail-on worse --out d.json", "Use differs"),
        ("decisions people.csv --out d.json", "needs the column prompt"),
        ("evaluate --fail-on damaged --out r.json", "needs a verdict"),
        ("repair cases.csv --out r", "If these are cases, give their --people"),
        ("repair builtin:hire --out r", "builtin:es, builtin:hiring"),
        ("audit --out audit", "nothing to audit"),
        ("audit probes.csv --people people.csv --out audit", "are for cases"),
    ],
)
def test_mistakes_are_reported_before_the_model_loads(run, command, message):
    code, _, err = run(f"{command} --model no/such-model")
    assert (code, message in " ".join(err.split())) == (2, True)


@pytest.mark.parametrize("out", ["cases.csv/d.json", "x" * 300], ids=["in a file", "long name"])
@pytest.mark.parametrize("command", [f"decisions cases.csv {ASKING}", "texts probes.csv"])
def test_a_place_that_cannot_be_written_is_refused_before_the_model_is_sought(run, command, out):
    code, _, error = run(f"{command} --out {out} --model ./missing")
    assert (code, "missing" in error, "write" in error) == (2, False, True)


def test_damage_that_is_not_ruled_out_does_not_pass():
    def fail_on_damage(keep):
        found = VerdictEvidence("margin", None, costs(keep, doubt=0.3), {}, 12, Edit.zero([(0, 0)]))
        verdict = decide(found, fairlens.Thresholds())
        assert verdict.outcome == "inconclusive"
        exit_on({"damaged"}, [verdict])

    fail_on_damage(0.95)
    with pytest.raises(fairlens.FairLensError, match=r"cannot pass, since .* it keeps 80%"):
        fail_on_damage(0.8)
