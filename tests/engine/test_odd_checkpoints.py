"""Checkpoints and machines that are not as the usual ones."""

import gc
import json
import weakref

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import processors

import fairlens
from fairlens import Edit, FairLensError, Pair
from fairlens.engine import decoding, devices
from fairlens.engine.choice import ModelChoice
from fairlens.engine.likelihood import likelihood_steps
from fairlens.operations.generate import GenerateRequest
from fairlens.progress import finish
from tests import plain
from tests.jobs.holding import result_of, started
from tests.tiny import PAIRS, probes, save_tiny

EDIT = Edit({(0, 3): 0.0, (1, 7): -4.0})


@pytest.mark.parametrize("start", ["<s> ", ""])
def test_a_tokenizer_that_appends_an_end_token_gives_the_same_results(tmp_path, start):
    def results(name, end):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder := save_tiny(tmp_path / name))
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            f"{start}$A{end}", special_tokens=[("<s>", 0), ("</s>", 1)]
        )
        tokenizer.save_pretrained(folder)
        assert (transformers.AutoTokenizer.from_pretrained(folder).encode("A")[-1] == 1) == bool(
            end
        )
        model = fairlens.load_model(folder)
        return (
            fairlens.evaluate(model, edit=EDIT, probes=probes()).tasks,
            fairlens.generate(model, "The man", edit=EDIT, max_new_tokens=5),
            fairlens.score(model, PAIRS).bias("Age").tolist(),
        )

    assert results("appending", " </s>") == results("usual", "")


def test_a_token_past_the_embeddings_is_named_with_its_row(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_tiny(tmp_path))
    tokenizer.add_tokens([f"<extra{n}>" for n in range(40)])
    tokenizer.save_pretrained(tmp_path)
    model, named = fairlens.load_model(tmp_path), "the token '<extra39>' has the id"
    odd = Pair("The old<extra39>", "The young<extra39>", continuation_1="a", continuation_2="b")
    [left_out] = fairlens.score(model, [PAIRS[0], odd]).left_out
    assert (left_out.row, named in left_out.reason) == (2, True)
    for work, place in (
        (lambda: fairlens.generate(model, ["A", odd.prompt_1]), "prompt 2"),
        (lambda: fairlens.evaluate(model, probes=[*probes()[:2], odd]), "row 3"),
        (lambda: fairlens.signed_scores(model, [odd]), "The old"),
    ):
        with pytest.raises(FairLensError, match=f"{place}.*{named}"):
            work()


def test_extra_mlps_and_templates_are_exported_unchanged(tmp_path):
    weights = load_file(file := save_tiny(source := tmp_path / "source") / "model.safetensors")
    extra = {k.replace("model.", "mtp.", 1): w.clone() for k, w in weights.items() if ".0.mlp" in k}
    save_file(weights | extra, file, {"format": "pt"})
    (templates := source / "additional_chat_templates").mkdir()
    (templates / "tools.jinja").write_text("{{ messages }}")
    for _ in range(2):
        fairlens.export(EDIT, out := tmp_path / "out", model=source, overwrite=True)
    exported = load_file(out / "model.safetensors")
    assert all(torch.equal(exported[key], weight) for key, weight in extra.items())
    assert not exported["model.layers.0.mlp.down_proj.weight"][:, 3].any()
    assert (out / templates.name / "tools.jinja").read_text() == "{{ messages }}"


def test_longrope_gives_a_short_prompt_what_it_gives_alone(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [7.0] * 4}
    save_tiny(tmp_path, "phi3", original_max_position_embeddings=16, rope_parameters=rope)
    model = fairlens.load_model(tmp_path)
    prompts = "The old man", "The old man said that the old woman said that the", PAIRS[2].prompt_1
    sequences = [tuple(model.tokenizer.encode(prompt)) for prompt in prompts]
    assert [len(each) + 8 > 16 for each in sequences] == [False, True, True]
    assert [len(each) > 17 for each in sequences] == [False, False, True]
    [found] = finish(likelihood_steps(model, [(each, 1) for each in sequences], [Edit({})]))
    for tokens, likelihood in zip(sequences, found, strict=True):
        expected = plain.log_probabilities(model.network, tokens)
        np.testing.assert_allclose(likelihood.log_probabilities, expected, atol=1e-4)
    for each in fairlens.generate(model, prompts, max_new_tokens=8):
        alone = plain.continuation(model.network, model.tokenizer, each.prompt, 8, use_cache=False)
        assert each.before == alone


def test_a_refused_configuration_keeps_its_cause(tmp_path):
    config = save_tiny(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_attention_heads": 5}))
    with pytest.raises(FairLensError, match=r"hidden size \(32\) is not a multiple"):
        fairlens.load_model(tmp_path)


def test_a_text_that_stops_inside_a_character_ends_before_it(llama, monkeypatch):
    def written(length):
        tokens = iter(llama.tokenizer.encode(" 老人", add_special_tokens=False))
        monkeypatch.setattr(decoding, "_choose", lambda *_: torch.tensor([next(tokens)]))
        return fairlens.generate(llama, "A", max_new_tokens=length)[0].before

    assert [written(length) for length in range(1, 8)] == [" "] * 3 + [" 老"] * 3 + [" 老人"]


def test_an_old_driver_gives_the_cpu_with_a_note(llama_folder, caplog, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert fairlens.load_model(llama_folder).info.device == "cpu"
    assert "driver is too old" in caplog.text
    with pytest.raises(FairLensError, match="driver is too old"):
        fairlens.load_model(llama_folder, device="cuda")


def failing_above(model, tokens):
    def check(_, given):
        if given[0].numel() > tokens:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    return model.network.get_input_embeddings().register_forward_pre_hook(check)


def test_work_goes_on_in_smaller_batches_when_memory_runs_out(llama, llama_folder):
    model = fairlens.load_model(llama_folder)
    pairs = [Pair(f"{n} old man said", f"{n} young man said") for n in range(100, 160)]
    with failing_above(model, 100):
        found = fairlens.score(model, pairs, controls=False, cache=False)
    expected = fairlens.score(llama, pairs, controls=False, cache=False)
    np.testing.assert_allclose(found.bias(), expected.bias(), atol=1e-5)
    share = model.memory.share
    with failing_above(model, 3), pytest.raises(FairLensError, match="load the model in bfloat16"):
        fairlens.score(model, pairs, cache=False)
    assert model.memory.share == share < 1


def test_a_server_goes_on_in_smaller_batches_too(llama, llama_folder):
    runner, prompts = started(llama_folder), tuple(f"{n} old man" for n in range(10, 40))
    with failing_above(runner._model, 40):
        found = result_of(runner, GenerateRequest(prompts, EDIT, 3, with_cost=False))
    assert list(found.generations) == fairlens.generate(llama, prompts, edit=EDIT, max_new_tokens=3)


def test_switching_frees_the_old_model_and_does_so_first_if_both_do_not_fit(
    llama_folder, tmp_path, monkeypatch
):
    runner = started(llama_folder)
    result_of(runner, GenerateRequest(("A man",), EDIT, 2))
    old, size = weakref.ref(runner._model.network), runner._model.weight_bytes
    monkeypatch.setattr(devices, "free_bytes_on", lambda _: size // 2 if old() else 2 * size)
    runner.switch(ModelChoice(str(save_tiny(tmp_path, seed=1)), device="cpu"))
    list(runner.loading())
    gc.collect()
    assert (runner.state.error, runner.state.in_use.name, old()) == (None, str(tmp_path), None)
