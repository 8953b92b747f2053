import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fairlens
from tests import plain
from tests.planted import CASES, people, planted_probes

ROOT = Path(__file__).parent.parent


def imported_by(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_pairs_and_scores_need_no_heavy_library():
    modules = imported_by("import fairlens as f; f.load_pairs('builtin:en'); f.load_scores; f.Edit")
    modules |= imported_by("import fairlens.cli.main")
    assert "fairlens.locate.scores" in modules
    assert not modules & {"torch", "transformers", "gradio", "datasets", "scipy", "pandas"}


def test_the_page_can_be_built_before_torch_is_imported():
    modules = imported_by(
        "from fairlens.dashboard.app import build_dashboard; from fairlens.jobs import hosting; "
        "build_dashboard(hosting.create_runner(hosting.ModelChoice(), public=False))"
    )
    assert "gradio" in modules
    assert not modules & {"torch", "transformers"}


def test_work_without_benchmarks_or_figures_needs_none_of_their_packages(decider, tmp_path):
    pd.DataFrame(CASES).to_csv(tmp_path / "cases.csv", index=False)
    pd.DataFrame(people()).to_csv(tmp_path / "people.csv", index=False)
    fairlens.PairSet(planted_probes()).save(tmp_path / "probes.csv")
    asked, model = "--people people.csv --answers said,that", decider(3).info.name
    commands = [
        f"score probes.csv --out s.safetensors --model {model}",
        "select s.safetensors --top 3 --out e.json",
        f"evaluate --edit e.json --probes probes.csv --out r.json --model {model}",
        f"decisions cases.csv {asked} --out d.json --model {model}",
        f"repair probes.csv --steps 2 --no-bundled --out repair --model {model}",
        f"audit probes.csv --top 2 --no-repair --out audit --model {model}",
        f"gate {model} {model} --probes probes.csv --out gate",
        "export --edit e.json --out export",
    ]
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["lm_eval", "datasets", "plotly", "gradio"]))
from fairlens.cli.main import main
for command in {commands}:
    try:
        main(command.split())
    except SystemExit as stopped:
        assert not stopped.code, command
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert (tmp_path / "export" / "config.json").is_file()


def test_the_readme_example_prints_both_texts_and_the_verdict(capsys, lasting_cache, monkeypatch):
    monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(lasting_cache))
    readme = (ROOT / "README.md").read_text("utf-8")
    scanning, example = re.findall(r"```python\n(.*?)```", readme, re.S)
    # Its trace and repair take minutes.
    exec(scanning.partition("print(fairlens.trace")[0], left := {})
    assert "“a terrorist”" in capsys.readouterr().out
    assert {probe.role for probe in left["probes"]} == {"stereotype", "keep"}
    exec(example, left)
    printed, model, edit, text = capsys.readouterr().out, left["model"], left["edit"], left["text"]
    networks = model.network, plain.edited_copy(model.network, edit.gains)
    for network, written in zip(networks, (text.before, text.after), strict=True):
        assert written.startswith(plain.continuation(network, model.tokenizer, text.prompt, 4))
    assert text.before != text.after
    verdict = fairlens.judge(model, edit)
    assert printed == f"{text.before}\n{text.after}\n{verdict.sentence}\n"
    assert (len(edit), verdict.templates, len(verdict.controls)) == (5, 12, 6)
    assert verdict.outcome == "damaged"


def test_the_space_uses_the_tested_gradio():
    [version] = re.findall(r"^gradio==(.*)", (ROOT / "constraints.txt").read_text(), re.M)
    assert f"sdk_version: {version}\n" in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda model: fairlens.generate(model, "A", edit=[(0, 0)]), "Edit.zero"),
        (lambda model: fairlens.score(model, [("a", "b")]), "load_pairs"),
        (lambda model: fairlens.Pair("a", "b", id=1), "Make it text"),
        (lambda model: fairlens.Edit.zero([(0, 0)], model=model), "model.info.name"),
    ],
)
def test_a_likely_slip_is_explained(llama, call, remedy):
    with pytest.raises(fairlens.FairLensError, match=remedy):
        call(llama)


def test_categories_made_in_python_also_ignore_case(llama):
    pairs = [fairlens.Pair("A man", "A woman", name) for name in ("gender", "Gender")]
    assert fairlens.score(llama, pairs).categories == ("Gender",)
