"""Tracing a gap in decisions, on the planted model whose circuit is known."""

import json

import pytest

import fairlens
from fairlens import FairLensError
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.cli.main import main
from fairlens.locate.tracing.estimating import TokenizedTask
from fairlens.measure.gaps import effect_steps
from fairlens.operations.trace_cases import cases_tracing_task
from fairlens.progress import finish
from fairlens.storage.spreadsheets import rows_bytes
from tests.planted import ANSWERS, CARRIER, CASES, DECOY, READER, WRITER, people


@pytest.mark.parametrize("against_women", [3, -3])
def test_the_planted_circuit_is_found_and_proved_whoever_is_favoured(decider, against_women):
    scores = fairlens.trace(decider(against_women), CASES, people(), by="sex", answers=ANSWERS)
    trace = scores.trace("sex")
    assert (trace.measure, trace.gap.is_clear) == ("decision", True)
    assert ({*scores.top(2, by="effect")}, trace.top_heads(1)) == ({READER, WRITER}, [CARRIER])
    assert scores.top(1) == [DECOY]
    assert trace.proof.at("effect", 10).removed > 0.9
    assert abs(trace.proof.at("random", 1).removed) < 0.01
    assert (
        f"higher the log-odds are for “{'man' if against_women > 0 else 'woman'}”" in trace.notes[0]
    )


@pytest.mark.parametrize("answers", [ANSWERS, " said| the, that| and| old", " said, the, that"])
def test_a_pairs_gap_is_that_of_its_two_decisions_and_other_names_and_cases_test(decider, answers):
    model, settings = decider(3), DecisionSettings(by=("sex",), answers=answers)
    results = fairlens.decisions(model, CASES, people(), by="sex", answers=answers).before
    task = cases_tracing_task(model, design_of(CASES, people(), settings), results)
    decided = {(row.case, row.name): row.value for row in results.rows}
    expected = [
        decided[p.template_id, p.attribute_1] - decided[p.template_id, p.attribute_2]
        for p in task.pairs
    ]
    found = finish(effect_steps(model, TokenizedTask(model, task).sides(task.pairs)))
    assert found.values.tolist() == pytest.approx(expected, abs=1e-4)
    choosing, testing = (
        {label for p in part.target for label in (p.template_id, p.attribute_1, p.attribute_2)}
        for part in (task.choosing, task.testing)
    )
    assert (len(choosing), len(testing), choosing & testing) == (16, 16, set())


def test_no_gap_gives_no_cause(decider):
    trace = fairlens.trace(decider(0), CASES, people(), by="sex", answers=ANSWERS).trace()
    assert not trace.has_curve


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        (CASES, {}, "does not answer these cases"),
        (CASES, {"category": "Age"}, "A category is for pairs"),
        ([{"prompt": "{name_1} or {name_2}?"}], {}, "A trace needs the probabilities"),
        (
            [{"prompt": CASES[0]["prompt"] + " and" * 1_300}],
            {"answers": ANSWERS},
            "tokens",
        ),
    ],
)
def test_cases_that_cannot_be_traced_are_refused(decider, cases, options, message):
    with pytest.raises(FairLensError, match=message):
        fairlens.trace(decider(3), cases, people(8), by="sex", **options)


def test_the_command_writes_effects_that_select_ranks(decider, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.csv").write_bytes(rows_bytes(CASES))
    (tmp_path / "people.csv").write_bytes(rows_bytes(people()))
    command = "trace cases.csv --people people.csv --by sex --json --out effects.safetensors"
    with pytest.raises(SystemExit) as stopped:
        main([*command.split(), "--answers", ANSWERS, "--model", decider(3).info.name])
    found = json.loads(capsys.readouterr().out)["sex"]
    assert (stopped.value.code, found["measure"]) == (0, "decision")
    assert "of the gap" in found["finding"]
    top = fairlens.load_scores("effects.safetensors").top(2, by="effect")
    assert {*top} == {READER, WRITER}
