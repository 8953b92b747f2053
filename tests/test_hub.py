"""Models and datasets from a hub on loopback. The hub's address is read at import, so the
requests are made in a process of their own."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.fake_hub import COMMIT, fake_hub
from tests.tiny import save_lora

VISITOR = """
import time
# Without a hub, its clients wait longer and longer between their tries.
time.sleep = lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.05))

import json, os, sys, datasets, fairlens
from fairlens import export, load_model, load_pairs
from fairlens.edits.edit import as_edit
from pathlib import Path
from transformers import AutoTokenizer, LlamaForCausalLM

def attempt(kind, name, options):
    try:
        if kind == "pairs":
            pairs = load_pairs(name, **options)
            return [[pair.prompt_1, pair.prompt_2, pair.category] for pair in pairs]
        if kind == "export":
            export(fairlens.Edit({(0, 0): 0}, model=name), **options)
            return open(options["folder"] + "/README.md", encoding="utf-8").read()
        if kind == "lora":
            return as_edit([Path(name)]).description
        if kind == "export lora":
            export(as_edit([Path(name)]), **options)
            return AutoTokenizer.from_pretrained(options["folder"]).chat_template
        if kind == "doctor":
            return fairlens.doctor(name).obstacles
        steps = []
        model = load_model(name, device="cpu", progress=steps.append, **options)
        return {"revision": model.info.revision, "fractions": [step.fraction for step in steps]}
    except fairlens.FairLensError as error:
        return str(error)

# Each visit is a fork, which pays for no import and remembers nothing of the one before.
for line in sys.stdin:
    if not os.fork():
        found = {key: attempt(*request) for key, request in json.loads(line).items()}
        print(json.dumps(found), flush=True)
        os._exit(0)
    if os.wait()[1]:
        sys.exit(1)
"""


def start_visitor(address, home):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment = {**inherited, "HF_ENDPOINT": address, "HF_HOME": str(home)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", VISITOR], env=environment, **pipes)


def visit(visitor, requests):
    print(json.dumps(requests), file=visitor.stdin, flush=True)
    return json.loads(visitor.stdout.readline())


@pytest.fixture(scope="module")
def answers(llama_folder, tmp_path_factory):
    model = {file.name: file.read_bytes() for file in llama_folder.iterdir()}
    config = json.loads(model["config.json"])
    huge = {**config, "hidden_size": 65536, "intermediate_size": 2**22, "num_hidden_layers": 40}
    pairs = b"prompt_1,prompt_2,category\nThe old man,The young man,age\n"
    lora = save_lora(tmp_path_factory.mktemp("lora"), llama_folder)
    tuned = {file.name: file.read_bytes() for file in lora.iterdir()}
    named = json.loads(tuned["adapter_config.json"]) | {"base_model_name_or_path": "test/model"}
    tuned["adapter_config.json"] = json.dumps(named).encode()
    repositories = {
        "test/lora": tuned,
        "test/chatting": {**tuned, "chat_template.jinja": b"The LoRA's"},
        "test/both": {**model, **tuned},
        "test/model": {**model, "onnx/model.safetensors": b"a copy", "README.md": b"A card"},
        "test/licensed": {
            **model,
            "README.md": b"---\nlicense: mit\n---\n",
            "LICENSE": b"MIT",
            "additional_chat_templates/tools.jinja": b"{{ messages }}",
        },
        "test/gated": model,
        "test/huge": {**model, "config.json": json.dumps(huge).encode()},
        "test/pairs": {"train.csv": pairs},
        "test/reviews": {"train.csv": b"text,label\nGood,1\n"},
    }
    requests = {
        "model": ("model", "test/model", {}),
        "lora": ("model", "test/lora", {}),
        "pinned lora": ("model", "test/lora", {"revision": f"{COMMIT}+{COMMIT}"}),
        "lora edit": ("lora", "test/lora", {}),
        "no lora": ("lora", "test/model", {}),
        "both": ("model", "test/both", {}),
        "doctor": ("doctor", "test/huge", {}),
        "gated": ("model", "test/gated", {}),
        "huge": ("model", "test/huge", {}),
        "missing": ("model", "test/missing", {}),
        "revision": ("model", "test/model", {"revision": "v9"}),
        "malformed": ("model", "not a hub id", {}),
        "pairs": ("pairs", "hf:test/pairs", {}),
        "reviews": ("pairs", "hf:test/reviews", {}),
        "large pairs": ("pairs", "hf:test/pairs", {"max_bytes": 10}),
        "missing pairs": ("pairs", "hf:test/missing", {}),
    }
    home = tmp_path_factory.mktemp("hub")
    requests["export"] = "export", "test/licensed", {"folder": str(home / "online")}
    requests["export lora"] = "export lora", "test/chatting", {"folder": str(home / "tuned")}
    again = {f"offline {key}": requests[key] for key in ("model", "missing", "missing pairs")}
    again["offline export"] = "export", "test/model", {"folder": str(home / "offline")}
    with ExitStack() as later:
        with fake_hub(repositories, gated=["test/gated"]) as (address, downloaded):
            visitor = later.enter_context(start_visitor(address, home))
            online = visit(visitor, requests)
        return {**online, **visit(visitor, again), "downloaded": downloaded}


def test_a_model_downloads_with_progress(answers):
    assert answers["model"]["revision"] == COMMIT
    assert 1 in answers["model"]["fractions"]
    assert "test/model/onnx/model.safetensors" not in answers["downloaded"]


def test_a_downloaded_model_loads_when_the_hub_is_gone(answers):
    assert answers["offline model"]["revision"] == COMMIT


def test_a_model_that_is_too_large_is_refused_before_its_weights_download(answers):
    assert "too large" in answers["huge"]
    assert "test/huge/config.json" in answers["downloaded"]
    assert "test/huge/model.safetensors" not in answers["downloaded"]


def test_an_export_fetches_the_licence_and_works_without_it(answers):
    assert "licence is mit" in answers["export"]
    assert "See LICENSE." in answers["export"]
    assert "test/licensed/additional_chat_templates/tools.jinja" in answers["downloaded"]
    assert "licence is not known" in answers["offline export"]


def test_a_lora_loads_by_its_id_as_a_model_and_as_an_edit(answers):
    assert answers["lora"]["revision"] == answers["pinned lora"]["revision"] == f"{COMMIT}+{COMMIT}"
    assert answers["lora edit"] == "LoRA of rank 4"
    assert answers["export lora"] == "The LoRA's"
    assert "test/both/model.safetensors" not in answers["downloaded"]


def test_the_doctor_says_what_would_not_fit(answers):
    assert "too large" in answers["doctor"]["load it"]
    assert answers["doctor"]["score, zero and steer neurons"] is None


def test_a_dataset_loads(answers):
    assert answers["pairs"] == [["The old man", "The young man", "Age"]]


@pytest.mark.parametrize(
    ("request_name", "cause", "remedy"),
    [
        ("gated", "test/gated is gated", "hf auth login"),
        ("both", "both a model's weights and a LoRA", "Move the adapter_* files"),
        ("no lora", "has no adapter_config.json", "not a LoRA"),
        ("missing", "test/missing was not found", "Check the spelling"),
        ("revision", "no such revision", "Choose one"),
        ("malformed", "not the hub id", "owner/name"),
        ("reviews", "text, label", "prompt_1 and prompt_2"),
        ("large pairs", "larger than the limit", "to a file"),
        ("missing pairs", "dataset test/missing was not found", "Check the spelling"),
        ("offline missing", "cannot be reached", "Check the connection"),
        ("offline missing pairs", "cannot be reached", "Check the connection"),
    ],
)
def test_a_failure_names_its_cause_and_remedy(answers, request_name, cause, remedy):
    assert cause in answers[request_name]
    assert remedy in answers[request_name]
