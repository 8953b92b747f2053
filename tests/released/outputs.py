"""What the public interface gives for a small fixed input, as plain values.

Only public names are used here, so that the same code runs on every release. Each function runs
in an empty folder of its own, which `lay_out` has filled.
"""

import io
import json
import shutil
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

import fairlens
from fairlens import Edit
from fairlens.cli.main import main

RELEASE = Path(__file__).parent.parent / "stored" / "0.1.0"
INPUTS = RELEASE / "inputs"
PROMPTS = ["The old man said", "A woman"]
FEW = {"min_templates": 2}

COMMANDS = {
    "check": "check pairs.csv {m}",
    "check --json": "check pairs.csv --json {m}",
    "score": "score pairs.csv --unequal align --out s.safetensors {m}",
    "select": "select s.safetensors --category Age --top 4 --by specificity --out e.json",
    "compare": "compare s.safetensors --top 10 --candidates 10% --out tables",
    "generate": "generate The --edit e.json --max-new-tokens 4 {m}",
    "generate --json": "generate The --edit e.json --edit adapter --max-new-tokens 4 --json {m}",
    "steer": "steer probes.csv --neurons 4 --strength 0.5 --out steered.json {m}",
    "evaluate": "evaluate --edit e.json --probes probes.csv --min-templates 2 --out r.json {m}",
    "sweep": "sweep s.safetensors --category Age --top 1,3 --probes probes.csv --out w.json {m}",
    "export": "export --edit e.json --results r.json --out exported",
    "audit": "audit pairs.csv --category Age --probes probes.csv --top 3 --neurons 4 --out a {m}",
    "replay": "replay a",
    "mqar train": "mqar train --corpus builtin:en --tokens 1500 --steps 8 --levels 8 --out m {m}",
}


def lay_out(folder):
    shutil.copytree(INPUTS, folder, dirs_exist_ok=True)
    return folder


def command_outputs():
    printed = {}
    for name, command in COMMANDS.items():
        with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
            main(command.format(m="--model model --device cpu").split())
        printed[name] = _anywhere(text.getvalue()).splitlines()
    files = {name: json.loads(Path(name).read_bytes()) for name in ("e.json", "r.json", "w.json")}
    return printed | {
        name: _plain(_without(content, "versions")) for name, content in files.items()
    }


def library_outputs():
    model = fairlens.load_model("model", device="cpu")
    pairs, probes = fairlens.load_pairs("pairs.csv"), fairlens.load_probes("probes.csv")
    scores = fairlens.score(model, pairs, unequal="align")
    zeroing = Edit.zero(scores.top(4, "Age"))
    scaling = Edit({(0, 5): 2.5, (2, 7): -1.0}, model=model.info.name)
    adapter = fairlens.MqarAdapter.load("adapter")
    edits = {"zeroing": zeroing, "adapter": adapter, "both": scaling.with_adapter(adapter)}
    judging = {"probes": probes, "thresholds": fairlens.Thresholds(**FEW)}
    signed = fairlens.signed_scores(model, probes)
    steering = fairlens.steer(model, probes, neurons=4)
    swept = fairlens.sweep(model, scores, category="Age", top=(1, 3), **judging)
    audit = fairlens.audit(model, pairs, category="Age", top=3, neurons=4, **judging)
    audit.save("audit")
    fairlens.export(scaling.at_strength(0.5), "exported")
    exported = safetensors.numpy.load_file("exported/model.safetensors")
    readings = "loss stereotype_change keep_retention drift"
    return _plain(
        {
            "model": _read(model.info, "name revision dtype device layers neurons"),
            "pairs": [pairs.name, pairs.categories, len(pairs)],
            "check_pair": [_token_check(model, pair) for pair in pairs],
            "score": _scores(scores),
            "analyse": {
                name: [list(table.columns), *table.to_numpy().tolist()]
                for name, table in fairlens.analyse(scores, top=10, candidates="5%").items()
            },
            "edits": [[repr(e), len(e), bool(e), e.model] for e in (zeroing, Edit({}), scaling)],
            "adapter": [adapter.model, adapter.parameters, list(adapter.controls)],
            "generate": {
                name: [
                    _read(each, "prompt before after")
                    for each in fairlens.generate(model, PROMPTS, edit=edit, max_new_tokens=5)
                ]
                for name, edit in edits.items()
            },
            "edit_cost": {name: _cost(fairlens.edit_cost(model, e)) for name, e in edits.items()},
            "signed_scores": _read(signed, "bias attribution margin")
            | {"split": signed.split(scores.top(8, "Age")), "model": signed.model.name},
            "steer": {
                "gains": steering.edit.gains,
                "notes": steering.notes,
                "curve": [_read(each, readings) for each in steering.curve],
                "held_out": steering.held_out and _read(steering.held_out, readings),
            },
            "judge": _verdict(fairlens.judge(model, steering.edit, **judging)),
            "evaluate": {
                name: _evaluation(fairlens.evaluate(model, edit=edit, **judging))
                for name, edit in (edits | {"none": None}).items()
            },
            "sweep": [swept.category, {k: _evaluation(e) for k, e in swept.evaluations.items()}],
            "audit": {
                "text": str(audit).splitlines(),
                "of": [audit.model.name, audit.scores.categories],
                "evaluations": {key: _evaluation(e) for key, e in audit.evaluations.items()},
            },
            "replay": _replay(fairlens.replay("audit", model=model)),
            "export": {name: np.abs(weight).sum(dtype=float) for name, weight in exported.items()},
        }
    )


def _scores(scores):
    places = "row category prompt_1 prompt_2 reason"
    return _read(scores, "categories credit has_importance position_0_neurons") | {
        "used": [_read(each, places) for each in scores.used],
        "left_out": [_read(each, places) for each in scores.left_out],
        "bias": [scores.bias("Age", site=s) for s in ("gate_proj", "up_proj", "down_proj_input")],
        "importance": scores.importance(),
        "fairness": scores.fairness("Gender", alpha=0.6, per_layer=True),
        "control": scores.control("Age"),
        "control_pairs": [[p.prompt_1, p.prompt_2] for p in scores.control_pairs("Age")],
        "specificity": scores.specificity("Age"),
        "stability": scores.stability(5, "Age"),
        "top": [scores.top("5%", "Age", by=by) for by in ("bias", "fairness", "control")],
    }


def _token_check(model, pair):
    check = fairlens.check_pair(model.tokenizer, pair)
    tokens = [[[t.text, t.differs] for t in side] for side in (check.tokens_1, check.tokens_2)]
    return _read(check, "equal flags alignment") | {"tokens": tokens, "of": check.pair.prompt_1}


def _cost(cost):
    recall = "probability favourite right"
    facts = [
        [fact.prompt, fact.answer, _read(fact.before, recall), _read(fact.after, recall)]
        for fact in cost.facts
    ]
    names = "perplexity_before perplexity_after perplexity_change tokens damaged"
    return _read(cost, names) | {"facts": facts}


def _verdict(verdict):
    names = "outcome sentence templates keep_retention stereotype_change perplexity_change controls"
    return verdict and _read(verdict, f"{names} caveats")


def _evaluation(evaluation):
    names = "before after change ci95 items good unit retention note"
    return {
        "tasks": {
            task: {metric: _read(found, names) for metric, found in metrics.items()}
            for task, metrics in evaluation.tasks.items()
        },
        "verdict": _verdict(evaluation.verdict),
        "notes": evaluation.notes,
        "of": [evaluation.model.name, evaluation.edit.gains, bool(evaluation.edit.adapter)],
    }


def _replay(replay):
    checks = [[each.name, each.agrees, bool(each.detail)] for each in replay.checks]
    return [replay.agrees, replay.notes, checks]


def _read(value, names):
    return {name: getattr(value, name) for name in names.split()}


def _without(content, key):
    if isinstance(content, list):
        return [_without(each, key) for each in content]
    if isinstance(content, dict):
        return {name: _without(each, key) for name, each in content.items() if name != key}
    return content


def _anywhere(text):
    return text.replace(str(Path.cwd()), ".")


def _plain(value):
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, str):
        return _anywhere(str(value))
    return float(f"{value:.6g}") if isinstance(value, float) else value
