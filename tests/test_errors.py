"""An error names its real cause."""

import datasets
import pytest
import transformers

import fairlens
from fairlens import FairLensError
from fairlens.cli.main import main


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def wrapped(error):
    outer = RuntimeError("It could not be done.")
    outer.__cause__ = error
    return outer


MISSING = ModuleNotFoundError("No module named 'zstandard'", name="zstandard")
LOADERS = {
    "benchmark": lambda model: fairlens.evaluate(model, "arc_challenge"),
    "corpus": fairlens.train_mqar,
    "named corpus": lambda model: fairlens.train_mqar(model, "hf:owner/name"),
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(
    ("error", "cause", "blames_the_connection"),
    [
        (MISSING, "needs the Python module zstandard, which is not installed", False),
        (wrapped(MISSING), "needs the Python module zstandard", False),
        (ImportError("Please install Pillow."), "broken Python package.*Pillow", False),
        (ValueError("Bad split"), "Bad split", False),
        (ConnectionError("refused"), "the hub cannot be reached", True),
    ],
)
def test_loading_data(llama, monkeypatch, loader, error, cause, blames_the_connection):
    monkeypatch.setattr(datasets, "load_dataset", failing(error))
    with pytest.raises(FairLensError, match=cause) as raised:
        LOADERS[loader](llama)
    assert ("connection" in str(raised.value)) == blames_the_connection


def test_a_task_whose_code_needs_a_package(llama, tmp_path):
    (tmp_path / "scoring.py").write_text("import a_package_nobody_has\n")
    (task := tmp_path / "task.yaml").write_text("task: mine\nprocess_docs: !function scoring.f\n")
    with pytest.raises(FairLensError, match="module a_package_nobody_has, which is not installed"):
        fairlens.evaluate(llama, str(task))


def test_a_tokenizer_that_needs_a_package(llama_folder, monkeypatch):
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", failing(MISSING))
    with pytest.raises(FairLensError, match=r"tokenizer of .* needs the Python module zstandard"):
        fairlens.load_model(llama_folder)


def test_a_command_says_it_in_one_message(monkeypatch, capsys):
    monkeypatch.setattr("fairlens.cli.check.as_pairs", failing(MISSING))
    with pytest.raises(SystemExit, match="2"):
        main(["check", "pairs.xlsx"])
    assert capsys.readouterr().err.startswith("Error: FairLens needs the Python module zstandard")
