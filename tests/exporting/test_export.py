import json
import os
import runpy
import shutil
import sys

import datasets
import huggingface_hub.constants
import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import fairlens
from fairlens import Edit, FairLensError
from fairlens.engine import folding
from fairlens.engine.hooks import editing
from tests import plain
from tests.folders import contents, rewrite
from tests.forking import forked
from tests.stock import index_only, read_rows, stock_task
from tests.tiny import PAIRS, probes, save_tiny

GAINS = {(0, 3): 0.0, (2, 47): 0.0, (2, 5): -1.5, (1, 9): 0.25}
TOKENS = torch.tensor([[0, 260, 270, 280, 290, 261, 262]])


def edit_for(folder, gains=GAINS):
    return Edit(gains, model=str(folder))


def load(folder, **options):
    attention = {"attn_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(folder, **attention, **options).requires_grad_(
        False
    )


def assert_edited(model, folder):
    """Plain transformers gives the logits that FairLens gives with the edit."""
    with editing(model.anatomy, [Edit(GAINS)]):
        after = model.network(TOKENS).logits
    assert not torch.allclose(after, model.network(TOKENS).logits, atol=1e-3)
    torch.testing.assert_close(load(folder)(TOKENS).logits, after, atol=1e-4, rtol=1e-4)


@pytest.fixture
def source(llama_folder, tmp_path):
    return shutil.copytree(llama_folder, tmp_path / "source")


def test_every_architecture_gives_the_edited_outputs(tiny, tmp_path):
    fairlens.export(Edit(GAINS), tmp_path / "out", model=tiny)
    assert_edited(tiny, tmp_path / "out")
    expected = plain.edited_copy(tiny.network, GAINS)
    for layer, neuron in (0, 3), (2, 47):
        gate, up, down = plain.projections(expected, layer)
        if gate.bias is not None:
            gate.bias[neuron] = up.bias[neuron] = 0
            assert down.bias.all()
    torch.testing.assert_close(load(tmp_path / "out").state_dict(), expected.state_dict())
    assert AutoTokenizer.from_pretrained(tmp_path / "out")("old man") == tiny.tokenizer("old man")


@pytest.mark.parametrize("layout", ["tied", "sharded", "pickled"])
def test_other_layouts_on_disk(tmp_path, layout):
    source = save_tiny(tmp_path / "source", tie_word_embeddings=layout != "sharded")
    if layout != "tied":
        network = load(source)
        shutil.move(source / "model.safetensors", tmp_path)
        if layout == "sharded":
            network.save_pretrained(source, max_shard_size="30KB")
        else:
            torch.save(network.state_dict(), source / "pytorch_model.bin")
    before = contents(source)
    fairlens.export(edit_for(source), tmp_path / "out")
    assert contents(source) == before
    assert contents(tmp_path / "out").keys() == {*before, "README.md", "fairlens_edit.json"}
    assert len({file.stat().st_mode for file in (tmp_path / "out").iterdir()}) == 1
    assert_edited(fairlens.load_model(source, device="cpu"), tmp_path / "out")
    exported = load(tmp_path / "out")
    assert (exported.lm_head.weight is exported.model.embed_tokens.weight) == (layout != "sharded")


def test_the_default_model_keeps_its_dtype_licence_and_untouched_weights(smol, tmp_path):
    edit = Edit({(29, 347): 0.0, (20, 5): 2.0})
    fairlens.export(edit, tmp_path, model=smol)
    exported = load_file(tmp_path / "model.safetensors")
    assert {weight.dtype for weight in exported.values()} == {torch.bfloat16}
    expected = plain.edited_copy(smol.network, edit.gains).state_dict()
    assert all(torch.equal(weight.float(), expected[name]) for name, weight in exported.items())
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.license, card.data.base_model) == ("apache-2.0", smol.info.name)
    assert "| 29 | 347 | 0 |" in card.text
    assert "rounded to the checkpoint's bfloat16" in card.text
    assert "No verdict came with this edit" in card.text


def test_the_stock_lm_eval_command_gives_the_after_results(llama, sample_data, tmp_path):
    edit, tasks = Edit(GAINS), ["crows_pairs_english", "arc_challenge"]
    for name in tasks:
        stock_task(tmp_path, name, read_rows(sample_data / "benchmarks", name)[:20])
    fairlens.export(edit, tmp_path / "out", model=llama)

    def stock_command():
        os.chdir(tmp_path)
        index_only()
        datasets.config.HF_HUB_OFFLINE = huggingface_hub.constants.HF_HUB_OFFLINE = True
        sys.argv = [
            *("lm_eval", "--model", "hf", "--model_args", "pretrained=out", "--device", "cpu"),
            *("--tasks", ",".join(f"{name}.yaml" for name in tasks), "--output_path", "stock"),
        ]
        runpy.run_module("lm_eval", run_name="__main__")

    with forked(tmp_path / "log", stock_command) as process:
        process.join()
    assert process.exitcode == 0, (tmp_path / "log").read_text("utf-8")
    [written] = tmp_path.glob("stock/*/results*.json")
    stock = json.loads(written.read_text())["results"]
    ours = fairlens.evaluate(llama, tasks, edit=edit, data_dir=tmp_path).tasks
    assert abs(ours[tasks[0]]["likelihood_diff"].change) > 0.01
    for task in tasks:
        ours[task].pop("context_margin", None)  # lm-eval has no such metric.
        assert len(ours[task]) == 2
        for metric, found in ours[task].items():
            assert stock[task][f"{metric},none"] == pytest.approx(found.after, abs=1e-3)


def test_the_card_quotes_the_verdict_and_keeps_text_as_text(llama, source, tmp_path):
    (source / "README.md").write_text("---\nlicense: other\nlicense_name: <b>mine</b>\n---\n")
    (source / "LICENSE.txt").write_text("The terms.")
    (source / "my-notes.json").write_text("{}")
    edit = edit_for(source)
    judging = probes("![x](http://x) | <script>", split="test")
    evaluation = fairlens.evaluate(
        llama,
        edit=Edit(GAINS),
        probes=judging,
        thresholds=fairlens.Thresholds(max_perplexity_rise=0.075),
    )
    evaluation.save(tmp_path / "r.json")
    fairlens.export(edit, tmp_path / "out", results=fairlens.load_results(tmp_path / "r.json"))
    card = ModelCard.load(tmp_path / "out" / "README.md")
    assert (card.data.license, card.data.license_name) == ("other", "<b>mine</b>")
    assert evaluation.verdict.sentence in card.text.replace("\\", "")
    assert "perplexity may rise by 7.5%, keep margins must stay at 90%" in card.text
    assert r"other, \<b\>mine\</b\>" in card.text
    assert r"!\[x\](http\://x) \| \<script\>" in card.text
    assert str(tmp_path) not in card.content
    files = contents(tmp_path / "out")
    assert (files["LICENSE.txt"], "my-notes.json" in files) == (b"The terms.", False)
    assert Edit.load(tmp_path / "out" / "fairlens_edit.json") == edit
    with pytest.raises(FairLensError, match="those of another edit"):
        fairlens.export(edit.at_strength(0.5), tmp_path / "never", results=evaluation)
    save_tiny(source, seed=1)
    with pytest.raises(FairLensError, match="those of revision"):
        fairlens.export(edit, tmp_path / "never", results=evaluation)


def test_the_card_says_when_the_edit_was_made_for_other_weights(source, tmp_path):
    edit = Edit.zero(fairlens.score(fairlens.load_model(source), PAIRS).top(2, "Age"))
    fairlens.export(edit, tmp_path / "same")
    save_tiny(source, seed=1)
    fairlens.export(edit, tmp_path / "other")
    cards = [(tmp_path / name / "README.md").read_text("utf-8") for name in ("same", "other")]
    assert ["made for another revision" in card for card in cards] == [False, True]
    assert "licence is not known" in cards[0]


def test_nothing_is_overwritten_unasked(source, tmp_path):
    edit, out = edit_for(source), tmp_path / "out"
    (source / "LICENSE").write_text("Only the first export has this.")
    fairlens.export(edit, out)
    (out / "tokenizer_notes.txt").write_text("mine")
    (source / "LICENSE").unlink()
    before = contents(tmp_path)
    for folder, options, message in [
        (out, {}, "earlier export.*overwrite=True"),
        (tmp_path, {"overwrite": True}, "not a FairLens export"),
        (source, {"overwrite": True}, "model's own folder"),
        (source / "edited", {}, "model's own folder"),
    ]:
        with pytest.raises(FairLensError, match=message):
            fairlens.export(edit, folder, **options)
    assert contents(tmp_path) == before
    fairlens.export(edit.at_strength(0.5), out, overwrite=True)
    assert contents(out).keys() == {
        *contents(source),
        "README.md",
        "fairlens_edit.json",
        "tokenizer_notes.txt",
    }
    assert Edit.load(out / "fairlens_edit.json").gains == edit.at_strength(0.5).gains


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failure_leaves_nothing_half_written(source, tmp_path, monkeypatch, failure):
    def fail(tensors, path):
        path.write_bytes(b"half")
        raise failure

    fairlens.export(edit_for(source), tmp_path / "earlier")
    before = sorted(tmp_path.rglob("*")), contents(tmp_path)
    monkeypatch.setattr(folding, "_save", fail)
    for name in "new", "earlier":
        with pytest.raises((FairLensError, KeyboardInterrupt), match=r"No space left|^$"):
            fairlens.export(edit_for(source), tmp_path / name, overwrite=True)
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path)) == before


def test_what_cannot_be_exported_is_refused_by_name(source, tmp_path):
    def refused(edit, message, **options):
        with pytest.raises(FairLensError, match=message):
            fairlens.export(edit, tmp_path / "out", **options)
        assert not (tmp_path / "out").exists()

    refused(Edit(GAINS, model="other/model"), r"other/model.*source", model=source)
    refused(Edit(GAINS), r"does not name its model\. Name one with model\.")
    refused(edit_for(source, {(3, 0): 0.0}), "has no neuron 3:0")
    refused(edit_for(source, {}), "nothing to export")
    half = save_tiny(tmp_path / "half", dtype="float16")
    weights = {name: 100 * each for name, each in load_file(half / "model.safetensors").items()}
    save_file(weights, half / "model.safetensors")
    refused(edit_for(half, {(0, 0): 1e4}), "overflow the checkpoint's float16")
    (source / "model.safetensors").write_bytes(b"cut short")
    refused(edit_for(source), "weights of .* cannot be loaded")
    packed = {"quant_method": "bitsandbytes", "load_in_4bit": True}
    rewrite(source / "config.json", lambda config: config.update(quantization_config=packed))
    refused(edit_for(source), r"quantised \(bitsandbytes 4-bit\)")
