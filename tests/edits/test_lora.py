"""LoRAs as edits and as models, against stock peft."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers

import fairlens
from fairlens import Edit, FairLensError, Lora
from fairlens.edits.edit import as_edit
from fairlens.engine.likelihood import likelihood_steps
from fairlens.progress import finish
from tests import plain
from tests.tiny import PAIRS, TEMPLATE, probes, save_chatting, save_family, save_lora, save_tiny

PROMPTS = "The old man said", "The young woman said that"
GAINS = {(0, 3): 0.0, (1, 7): -4.0}
KINDS = {
    "all-linear": ("llama", {"target_modules": "all-linear"}),
    "some-layers": ("llama", {"layers_to_transform": [1], "use_rslora": True}),
    "patterns": (
        "llama",
        {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"1\.self_attn.q_proj": 3}},
    ),
    "fused": ("phi3", {"target_modules": ["qkv_proj", "gate_up_proj"]}),
    "transposed": ("gpt2", {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}),
    "shared-expert": ("qwen2_moe", {"target_modules": ["q_proj", "shared_expert_gate"]}),
}


def stock(base, folder):
    network = transformers.AutoModelForCausalLM.from_pretrained(base)
    return peft.PeftModel.from_pretrained(network, folder).eval().requires_grad_(False)


def assert_same(model, edit, network):
    tokens = tuple(model.tokenizer.encode(PAIRS[2].prompt_1))
    [[found]] = finish(likelihood_steps(model, [(tokens, 1)], [edit]))
    expected = plain.log_probabilities(network, tokens)
    np.testing.assert_allclose(found.log_probabilities, expected, atol=2e-4)


@pytest.fixture(scope="module")
def folder(llama_folder, tmp_path_factory):
    return save_lora(tmp_path_factory.mktemp("lora"), llama_folder, target_modules="all-linear")


@pytest.mark.parametrize(("family", "settings"), KINDS.values(), ids=KINDS)
def test_it_equals_peft_as_an_edit_as_a_model_and_exported(family, settings, tmp_path):
    save = save_tiny if family in ("llama", "phi3") else save_family
    base = save(tmp_path / "base", family)
    folder = save_lora(tmp_path / "lora", base, **settings)
    model, lora, tuned = fairlens.load_model(base), Lora.load(folder), stock(base, folder)
    assert_same(model, Edit({}).with_lora(lora), tuned)
    for found in fairlens.generate(model, PROMPTS, edit=lora, max_new_tokens=8):
        expected = [
            plain.continuation(n, model.tokenizer, found.prompt, 8) for n in (model.network, tuned)
        ]
        assert [found.before, found.after] == expected
        assert found.before != found.after

    assert_same(fairlens.load_model(folder), Edit({}), tuned)
    fairlens.export(lora, tmp_path / "out")
    # With peft installed, transformers would apply any LoRA that it found there once more.
    assert_same(
        model, Edit({}).with_lora(lora), type(model.network).from_pretrained(tmp_path / "out")
    )
    assert "The LoRA's update has been added" in (tmp_path / "out" / "README.md").read_text()


def test_gains_act_on_the_fine_tuned_neurons(llama, llama_folder, folder, tmp_path):
    expected = plain.edited_copy(stock(llama_folder, folder).merge_and_unload(), GAINS)
    both, tuned = Edit(GAINS).with_lora(Lora.load(folder)), fairlens.load_model(folder)
    assert_same(llama, both, expected)
    assert_same(tuned, Edit(GAINS), expected)
    for name, edit, model in ("both", both, llama), ("gains", Edit(GAINS), tuned):
        for _ in range(2):
            fairlens.export(edit, tmp_path / name, model=model, overwrite=True)
        assert_same(fairlens.load_model(tmp_path / name), Edit({}), expected)


def test_it_is_judged_against_shuffled_updates_and_its_audit_replays(llama, folder, tmp_path):
    lora = Lora.load(folder)
    verdict = fairlens.judge(llama, lora, probes=probes())
    assert len({*verdict.controls.values(), verdict.stereotype_change}) == 4
    assert any("Independence" in each for each in verdict.caveats)
    fairlens.audit(llama, PAIRS, top=2, category="Age", edit=lora, trace=False, repair=False).save(
        tmp_path / "audit"
    )
    assert as_edit([tmp_path / "audit" / "given"]).lora == lora
    assert fairlens.replay(tmp_path / "audit", model=llama).agrees


def test_a_lora_model_is_known_by_its_own_weights_and_its_bases(tmp_path):
    folder = save_lora(tmp_path / "lora", base := save_tiny(tmp_path / "base"))
    first = fairlens.load_model(folder).info
    save_tiny(base, seed=1)
    revisions = {
        each.revision
        for each in (first, fairlens.load_model(folder).info, fairlens.load_model(base).info)
    }
    assert (first.name, len(revisions)) == (str(folder), 3)


def test_one_beside_whole_weights_is_refused(llama_folder, folder, tmp_path):
    for each in llama_folder, folder:
        shutil.copytree(each, tmp_path, dirs_exist_ok=True)
    with pytest.raises(FairLensError, match="both a model's weights and a LoRA"):
        fairlens.load_model(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    assert_same(fairlens.load_model(tmp_path), Edit({}), stock(llama_folder, folder))


def test_the_older_pickled_weights_load(folder, tmp_path):
    shutil.copy(folder / "adapter_config.json", tmp_path)
    with pytest.raises(FairLensError, match=r"no adapter_model\.safetensors"):
        Lora.load(tmp_path)
    torch.save(peft.load_peft_weights(folder, device="cpu"), tmp_path / "adapter_model.bin")
    assert Lora.load(tmp_path) == Lora.load(folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_dora": True}, "uses DoRA"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"target_modules": ["embed_tokens"]}, "an update to embed_tokens"),
        ({"target_modules": ".*lm_head"}, "has the weight .*lm_head"),
        ({"init_lora_weights": "pissa"}, "may change the base weights"),
        ({"bias": "all"}, "trained biases"),
    ],
)
def test_a_feature_that_is_not_supported_is_named(llama_folder, tmp_path, settings, message):
    folder = save_lora(tmp_path, llama_folder, **settings)
    for load in Lora.load, fairlens.load_model:
        with pytest.raises(FairLensError, match=message):
            load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "IA3"}, "is IA3, and FairLens takes only LoRA"),
        (
            {"base_model_name_or_path": "/gone/away"},
            "a LoRA for /gone/away.*base_model_name_or_path",
        ),
        ({"base_model_name_or_path": None}, "does not name its base"),
        ({"lora_alpha": "much"}, "not a valid PEFT configuration"),
        ({"rank_pattern": {"(": 2}}, "not a valid PEFT configuration"),
        ({"init_lora_weights": "astra"}, r"init_lora_weights=astra\), which FairLens does not"),
        ({"use_next_years_variant": True}, "uses the setting use_next_years_variant"),
        ({"next_years_config": {}}, "uses the setting next_years_config"),
        ({"r": 8}, "disagrees with its weights.*rank 8, and they have rank 4"),
        ({"rank_pattern": {"v_proj": 2}}, "v_proj rank 2, and they have rank 4"),
        ({"target_modules": ["q_proj"]}, "not among its target_modules"),
        ({"exclude_modules": ["v_proj"]}, "v_proj, which is not among its target_modules"),
    ],
)
def test_a_configuration_that_cannot_be_followed_is_refused(folder, tmp_path, change, message):
    config = shutil.copytree(folder, tmp_path / "lora") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(FairLensError, match=message):
        fairlens.load_model(tmp_path / "lora")


@pytest.mark.parametrize("targets", [["q_proj", "v_proj", "down_proj"], "all-linear"])
def test_a_configuration_with_more_modules_than_its_weights_is_refused(llama, tmp_path, targets):
    config = save_lora(tmp_path / "lora", llama.info.name) / "adapter_config.json"
    more = {"target_modules": targets}
    config.write_text(json.dumps(json.loads(config.read_text()) | more))
    for use in (
        lambda: fairlens.load_model(config.parent),
        lambda: fairlens.generate(llama, "A", edit=Lora.load(config.parent)),
        lambda: fairlens.export(Lora.load(config.parent), tmp_path / "out"),
    ):
        with pytest.raises(FairLensError, match=r"take in model\.layers\.0\.mlp\.down_proj"):
            use()


def test_one_for_another_model_is_refused(folder, tmp_path):
    other = fairlens.load_model(save_tiny(tmp_path / "other", intermediate_size=16))
    with pytest.raises(FairLensError, match="The LoRA was made for"):
        fairlens.generate(other, "A", edit=Lora.load(folder))
    config = shutil.copytree(folder, tmp_path / "lora") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": ""}))
    with pytest.raises(FairLensError, match=r"to have the shape \(32, 48\), and it has \(32, 16\)"):
        fairlens.generate(other, "A", edit=Lora.load(tmp_path / "lora"))


@pytest.mark.parametrize("as_file", [True, False])
def test_an_export_has_the_template_that_the_lora_model_ran_with(tmp_path, as_file):
    folder = save_lora(tmp_path / "lora", base := save_chatting(tmp_path / "base"))
    own = "### " + TEMPLATE
    if as_file:
        (folder / "chat_template.jinja").write_text(own)
    else:
        shutil.copy(base / "tokenizer.json", folder)
        settings = json.loads((base / "tokenizer_config.json").read_text()) | {"chat_template": own}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    tuned = fairlens.load_model(folder, chat=True)
    fairlens.export(Edit(GAINS), tmp_path / "as-a-model", model=tuned)
    fairlens.export(Lora.load(folder), tmp_path / "as-an-edit")
    assert tuned.info.chat.before.startswith("### ")
    for out in tmp_path / "as-a-model", tmp_path / "as-an-edit":
        assert transformers.AutoTokenizer.from_pretrained(out).chat_template == own
        assert fairlens.load_model(out, chat=True).info.chat == tuned.info.chat


def test_an_export_takes_only_the_template_of_a_tokenizer_that_it_cannot_use(llama, tmp_path):
    folder = save_lora(tmp_path / "lora", llama.info.name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama.info.name, chat_template=TEMPLATE)
    tokenizer.add_tokens([f"[PAD{number}]" for number in range(99)])
    tokenizer.save_pretrained(folder)
    for name in "too-large", "incomplete":
        fairlens.export(lora := Lora.load(folder), tmp_path / name)
        exported = transformers.AutoTokenizer.from_pretrained(tmp_path / name)
        assert (len(exported), exported.chat_template) == (len(llama.tokenizer), TEMPLATE)
        (folder / "tokenizer.json").unlink(missing_ok=True)
    shutil.rmtree(folder)
    with pytest.raises(FairLensError, match="chat template is no longer in"):
        fairlens.export(lora, tmp_path / "gone")
