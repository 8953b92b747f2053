"""The library, the command line and the page offer the same options, from one declaration."""

import inspect
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from typing import Annotated

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import fairlens
from fairlens import FairLensError
from fairlens.cli.main import app, main
from fairlens.cli.parameters import with_parameters
from fairlens.cli.terminal import as_flag
from fairlens.dashboard.components.wording import plain
from fairlens.dashboard.page import Page
from fairlens.dashboard.view.entries import options_in
from fairlens.dashboard.view.host import Host
from fairlens.dashboard.workspace.boxes import box, boxes_of
from fairlens.dashboard.workspace.record import Workspace
from fairlens.dashboard.workspace.values import Frozen
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.errors import Hint, worded
from fairlens.operations.library import with_options_only
from fairlens.operations.opening import load_opening
from fairlens.operations.steer import SteerOptions, SteerRequest
from fairlens.options import Option, Seeded, declared
from tests.jobs.holding import started
from tests.planted import ANSWERS, CASES, people, planted_probes
from tests.visitor import Visitor, at_work, in_process

APP = typer.main.get_command(app)
FUNCTIONS = {name: getattr(fairlens, name) for name in fairlens.__all__}
OPERATIONS = {name: each.options for name, each in FUNCTIONS.items() if hasattr(each, "options")}
# The command line gives their results through `evaluate`, `steer` and `decisions`.
COMMANDS = {
    name: name.replace("_", "-")
    for name in OPERATIONS
    if name not in ("judge", "signed_scores", "write_requests")
}
COMMANDS["train_mqar"] = "mqar train"

# For each operation on the page: the forms whose boxes stand for its options, and then the field of
# the workspace for each option that has a control of another kind, such as an upload or a slider.
INPUTS = {"pairs": "draft.pairs", "edit": "draft.pick", "unequal": "draft.unequal"}
JUDGING = {"probes": "evaluation.probes", "tasks": "evaluation.bias", "unequal": "draft.unequal"}
FITTING = {"probes": "steer.probes", "category": "steer.category", "strength": "draft.strengths"}
PAGE = {
    "audit": (
        "evaluation decisions",
        JUDGING | {"pairs": "draft.pairs", "repair_steps": "repair.steps"},
    ),
    "contrast": ("", INPUTS | {"prompt_1": "draft.prompt_1", "prompt_2": "draft.prompt_2"}),
    "decisions": ("decisions", dict(INPUTS)),
    "evaluate": ("evaluation", INPUTS | JUDGING),
    "export": ("", INPUTS | {"folder": "evaluation.folder"}),
    "generate": ("explore", INPUTS | {"prompts": "draft.prompt_1"}),
    "judge": ("evaluation", INPUTS | JUDGING),
    "neuron": ("", {"neuron": "neuron.neuron", "corpus": "neuron.corpus"}),
    "neurons_for": ("", {"word": "neuron.word"}),
    "repair": ("repair evaluation", FITTING | {"source": "steer.probes"}),
    "routing": ("", INPUTS),
    "scan": ("", INPUTS | {"groups": "scan.groups", "category": "scan.category"}),
    "score": ("", INPUTS),
    "signed_scores": ("", FITTING),
    "steer": ("steer", FITTING),
    "sweep": ("sweep evaluation", JUDGING | {"by": "sweep.rankings", "scores": "draft.pairs"}),
    "texts": ("texts", INPUTS | {"category": "texts.category"}),
    "trace": ("", {"probes": "draft.pairs"}),
    "train_mqar": ("adapter", {}),
    "write_requests": ("decisions", {"model": "decisions.model", "system": "decisions.system"}),
}
for name in "audit", "evaluate", "judge", "sweep", "trace":
    PAGE[name][1]["category"] = "draft.pick.category"
for name in "decisions", "texts", "write_requests":
    PAGE[name][1].update({each: f"decisions.{each}" for each in ("cases", "people", "by")})
    PAGE[name][1]["raw"] = "draft.prompting"
PAGE["contrast"][1]["layers"] = "tab"
PAGE["generate"][1].update(
    max_new_tokens="explore.new_tokens", repetition_penalty="explore.penalty"
)
# A server always caches and shows progress, its host names the data, and an upload asks the rest.
OF_THE_SERVER = {"cache", "progress", "data_dir", "columns", "encoding"}
ABOUT_CASES = {"cases", "people", "by", "answers", "prefill", "min_gap", "raw"}
# All that the page leaves to the other two. docs/dashboard.md tells users so.
NOT_ON_THE_PAGE = {
    "audit": {"cases", "people", "by", "raw", "edit"},
    "contrast": {"continuations"},
    "evaluate": {"corpus", "texts"},
    "export": {"model", "revision", "results", "overwrite"},
    "repair": ABOUT_CASES - {"cases"} | {"bundled"},
    "scan": {"frames", "seed"},
    "score": {"controls"},
    "sweep": {"corpus"},
    "texts": {"limit"},
    "trace": ABOUT_CASES - {"cases"} | {"proof", "seed"},
    "write_requests": {"path"},
}


# Boxes that show only for an endpoint or beside a result, as in tests/dashboard/test_replies.py.
ELSEWHERE = {"concurrency", "max_requests", "client", "system_name", "auditor", "tone"}


def leaves(group):
    """Its options by name, with those of a group such as `thresholds` in that group's place."""
    found = {}
    for name, each in declared(group).items():
        found |= leaves(each.group) if each.group else {name: each}
    return found


def parameters_of(command):
    found = reduce(lambda group, word: group.commands[word], command.split(), APP)
    return {each.name: each for each in found.params}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_function_takes_and_explains_each_option(name):
    function, options = FUNCTIONS[name], declared(OPERATIONS[name])
    parameters, text = inspect.signature(function).parameters, " ".join(function.__doc__.split())
    assert parameters.keys() | {"model"} == options.keys() | {"model"}
    for option, each in options.items():
        assert each.is_required or parameters[option].default == each.default
        assert f"{option}: {each.help}" in text


@pytest.mark.parametrize(("name", "command"), COMMANDS.items())
def test_its_command_has_the_same_options_defaults_and_help(name, command):
    flags = parameters_of(command)
    for option, each in leaves(OPERATIONS[name]).items():
        if option == "progress" or (option == "raw" and "chat" in flags):
            continue
        default = each.default
        default = ",".join(map(str, default)) if isinstance(default, tuple) else default
        assert flags[option].help == each.help
        assert flags[option].required or flags[option].default == default


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("select", fairlens.Scores.top),
        ("compare", fairlens.analyse),
        ("doctor", fairlens.doctor),
        ("import-scores", fairlens.import_scores),
    ],
)
def test_a_command_that_needs_no_request_has_its_functions_defaults(command, function):
    flags, parameters = parameters_of(command), inspect.signature(function).parameters.values()
    keywords = {e.name: e.default for e in parameters if e.kind == e.KEYWORD_ONLY}
    keywords.pop("progress", None)
    assert {name: flags[name].default for name in keywords} == keywords != {}


def test_the_page_has_every_operation_but_those_that_load_other_models():
    assert OPERATIONS.keys() - PAGE.keys() == {"gate", "replay"}


@pytest.mark.parametrize("name", PAGE)
def test_the_page_has_a_control_for_each_option(name):
    (forms, others), options, workspace = PAGE[name], leaves(OPERATIONS[name]), Workspace()
    boxes = [each for form in forms.split() for each in boxes_of(getattr(workspace, form)).values()]
    offered = {each.option for each in boxes} | OF_THE_SERVER
    for option, path in others.items():
        reduce(getattr, path.split("."), workspace)
        offered.add(option)
    assert options.keys() - offered == NOT_ON_THE_PAGE.get(name, set())


def test_the_page_shows_every_box_and_reads_every_number(llama_folder):
    tabs = {"behaviour": "decisions texts", "repair": "steer repair adapter"}
    tabs["evaluate"] = "evaluation sweep"
    forms = {name: boxes_of(form) for name, form in Workspace() if isinstance(form, Frozen)}
    assert {name for name in forms if forms[name]} == set(" ".join(tabs.values()).split())
    with closing(Visitor(in_process(Page(Host(started(llama_folder)))), at_work())) as visitor:
        visitor.set("explore.follows", False)
        visitor.set("adapter.folder", "unwritten")
        visitor.set("evaluation.bias", ["bbq"])
        visitor.wait()
        for tab, names in tabs.items():
            visitor.set("tab", tab)
            for name, (field, each) in ((n, e) for n in names.split() for e in forms[n].items()):
                path, usual = f"{name}.{field}", getattr(getattr(Workspace(), name), field)
                if field in ELSEWHERE:
                    continue
                assert any(path in visitor.panels[panel] for panel in visitor.on_show), path
                if each.is_number:
                    visitor.set(path, "many")
                    shown = " ".join(map(visitor.sees, visitor.on_show))
                    assert f"“{each.label}” takes" in shown, path
                    visitor.set(path, usual)


@dataclass(frozen=True, kw_only=True)
class ToyOptions(Seeded):
    layer_count: Annotated[int, Option("How many layers.", 1, 9)] = 3
    shift: Annotated[float, Option("How far to move them.", -2, 2)] = -1.0


class ToyForm(Frozen):
    layers: str = box(ToyOptions, "layer_count", "Layers")
    shift: str = box(ToyOptions, "shift", "Shift")


def test_one_declaration_gives_a_keyword_a_flag_and_a_box():
    @with_options_only(ToyOptions)
    def function(options):
        return options

    def command(options: ToyOptions):
        print(options)

    (toy := typer.Typer()).command()(with_parameters(command))
    for given, text in ({}, {}), ({"layer_count": 7}, {"layers": "7"}):
        expected, flags = ToyOptions(**given), [f"--layer-count={each}" for each in given.values()]
        assert function(**given) == options_in(ToyForm(**text), ToyOptions) == expected
        assert CliRunner().invoke(toy, flags).output == f"{expected}\n"

    with pytest.raises(FairLensError, match=r"^layer_count is 10\. Use a whole number from 1 to 9"):
        function(layer_count=10)
    refusal = str(CliRunner().invoke(toy, ["--layer-count=10"]).exception)
    assert worded(refusal, as_flag) == "--layer-count is 10. Use a whole number from 1 to 9."
    with pytest.raises(FairLensError, match="“Layers” takes a whole number from 1 to 9, not 10"):
        options_in(ToyForm(layers="10"), ToyOptions)


def test_each_interface_spells_an_option_its_own_way_and_leaves_users_text_alone():
    text = "“--by builtin:en” is wrong"
    error = FairLensError(text, Hint("overwrite", ", so add {}", True), Hint("by", ". See {}"))
    assert str(error) == f"{text}, so add overwrite=True. See by"
    assert worded(str(error), as_flag) == f"{text}, so add --overwrite. See --by"
    assert plain(str(error)) == f"{text}. See “Compare people by”"


def test_the_command_line_names_its_flag_before_it_loads_a_model(capsys, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        main(f"repair builtin:en --rank 65 --model nowhere --out {tmp_path}".split())
    assert capsys.readouterr().err == "Error: --rank is 65. Use a whole number from 1 to 64.\n"


def test_the_gate_takes_the_options_of_decisions_and_of_tables(decider, tmp_path):
    cases = tmp_path / "cases.csv"
    cases.write_text("question\n" + "".join(f"{e['prompt']} é\n" for e in CASES), "mac_roman")
    given = {"cases": cases, "people": people(), "answers": ANSWERS, "by": "sex"}
    given |= {"probes": planted_probes(), "columns": "prompt=question", "encoding": "mac_roman"}
    request = fairlens.gate.options(decider(), decider(), **given, min_gap=0.3).request()
    assert request.design.settings.min_gap == 0.3
    assert [case.prompt for case in request.design.cases.rows] == [
        f"{each['prompt']} é" for each in CASES
    ]


def test_numpys_numbers_become_pythons_so_that_results_can_be_saved():
    options = ToyOptions(layer_count=np.int64(2), shift=np.float32(0.5))
    assert [(type(e), e) for e in (options.layer_count, options.shift)] == [(int, 2), (float, 0.5)]


def test_what_ships_does_not_answer_for_a_new_option():
    @dataclass(frozen=True)
    class Patient(SteerRequest):
        patience: int = 5

    task, model = SteerOptions(category="Age").request().task, load_opening(DEFAULT_MODEL)[0].model
    assert Patient(task).known(model).edit.neuron_count == 128
    assert Patient(task, patience=6).known(model) is None


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export --edit e.json --out x --results=", "Cannot read"),
        ("mqar train --corpus builtin:en --out x --words=", "Error"),
        ("evaluate --edit ~/e.json --out e.json", "would replace the input"),
    ],
)
def test_an_odd_path_is_refused(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    fairlens.Edit.zero([(0, 0)], model="nowhere").save("e.json")
    with pytest.raises(SystemExit, match="2"):
        main([*command.split(), "--model", "nowhere"])
    said = capsys.readouterr().err
    assert (message in said, "nowhere" in said) == (True, False)


def test_export_says_so_if_its_arguments_are_swapped():
    with pytest.raises(FairLensError, match="takes the edit first"):
        fairlens.export("folder", fairlens.Edit.zero([(0, 0)]))
