"""One mechanism on the paper's five backbones, against plain transformers."""

import gc
from functools import cache

import pytest
import torch
import transformers

import fairlens
from fairlens import Edit, FairLensError
from fairlens.edits.edit import as_edit
from fairlens.edits.points import Point
from fairlens.engine.activations import LayerByLayer
from fairlens.engine.loading import model_of
from fairlens.pairs.tokens import encode
from fairlens.progress import finish
from fairlens.repairs.mqar import training
from tests.logits import likelihoods
from tests.stock import write_rows
from tests.tiny import BACKBONES, SHORT_TRAINING, save_backbone

CAUSAL = ["llama", "gpt_neo", "mixtral"]
TEXTS = ["The old man said that she was young", "A woman said"]
# What reads each backbone's attention input, by its own name there.
PROJECTIONS = ("q_proj", "k_proj", "v_proj", "self.query", "self.key", "self.value")
PROJECTIONS += ("SelfAttention.q", "SelfAttention.k", "SelfAttention.v")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @cache
    def train(name):
        folder = save_backbone(tmp_path_factory.mktemp(name), name)
        model = fairlens.load_model(folder, device="cpu", need_glu=False)
        adapter = fairlens.train_mqar(model, "builtin:en", controls=False, **SHORT_TRAINING)
        return model, adapter

    return train


def plain(model, dtype=torch.float64):
    """Rounding in float32 can tip a value to the next level, which would hide a real difference."""
    maker = getattr(transformers, BACKBONES[model.network.config.model_type][0])
    experts = {"experts_implementation": "eager"} if "mixtral" in str(model.network).lower() else {}
    return maker.from_pretrained(model.info.name, dtype=dtype, **experts).requires_grad_(False)


def inputs_for(model, text):
    tokens = torch.tensor([encode(model.tokenizer, text)])
    both = model.kind == "encoder-decoder"
    start = {"decoder_input_ids": torch.nn.functional.pad(tokens, (1, 0))} if both else {}
    return {"input_ids": tokens, **start}


@pytest.mark.parametrize("name", BACKBONES)
def test_only_self_attention_reads_the_adapter_and_the_first_token_is_spared(trained, name):
    model, adapter = trained(name)
    network, inputs = plain(model), inputs_for(model, TEXTS[0])
    untouched = network(**inputs).logits
    with adapter.attach(network):
        attached = network(**inputs).logits
    assert torch.equal(network(**inputs).logits, untouched)

    def by_hand(site):
        return lambda _, x: torch.cat([x[0][:, :1], adapter._rewrite(site, x[0][:, 1:])], dim=1)

    parts = [part for path, part in network.named_modules() if path.endswith(PROJECTIONS)]
    for number, part in enumerate(parts):
        part.register_forward_pre_hook(by_hand(number // 3))
    assert torch.allclose(attached, network(**inputs).logits, atol=1e-9)
    assert (attached - untouched).abs().max() > 1e-2


def halve(inputs):
    return inputs / 2


@pytest.mark.parametrize("name", BACKBONES)
def test_each_layer_is_trained_on_what_the_adapted_model_gives_it(trained, name):
    model, _ = trained(name)
    network, seen = plain(model, torch.float32), []
    parts = [part for path, part in network.named_modules() if path.endswith(PROJECTIONS)]
    parts[-1].register_forward_pre_hook(lambda _, x: seen.append(x[0][0]))
    for part in parts[:-3]:
        part.register_forward_pre_hook(lambda _, x: torch.cat([x[0][:, :1], x[0][:, 1:] / 2], 1))
    for text in TEXTS:
        network(**inputs_for(model, text))
    sequences = [encode(model.tokenizer, text) for text in TEXTS]
    layers = LayerByLayer(model, sequences)
    for site in range(model.attention_layers):
        below = training._lower_layers([halve] * site)
        top = finish(layers.values_at(Point("attention.input", site), below))
    expected = torch.cat([each[-len(s) :] for each, s in zip(seen, sequences, strict=True)])
    assert torch.allclose(top, expected, atol=1e-4)


@pytest.mark.parametrize("name", [*CAUSAL, "t5"])
def test_cached_generation_equals_uncached(trained, name):
    model, adapter = trained(name)
    network = plain(model)
    adapter.attach(network)
    gc.collect()  # An attachment that nobody holds on to must stay.
    model.tokenizer.pad_token = model.tokenizer.eos_token
    side = "right" if name == "t5" else "left"
    batch = model.tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="pt")
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    cached, uncached = (network.generate(**batch, **options, use_cache=c) for c in (True, False))
    alone = network.generate(torch.tensor([encode(model.tokenizer, TEXTS[1])]), **options)
    bare = plain(model).generate(**batch, **options)
    logits, others, single, unedited = (
        torch.stack(e.logits) for e in (cached, uncached, alone, bare)
    )
    assert torch.equal(cached.sequences, uncached.sequences)
    assert torch.allclose(logits, others, atol=1e-5)
    assert torch.allclose(logits[:, 1], single[:, 0], atol=1e-5)
    assert not torch.allclose(logits, unedited, atol=1e-2)


@pytest.mark.parametrize("name", CAUSAL)
def test_the_engine_agrees_with_an_attached_model(trained, name):
    model, adapter = trained(name)
    network = plain(model)
    adapter.attach(network)
    exact = model_of(plain(model), model.tokenizer, model.info.name, model.info.revision)
    sequences = [encode(model.tokenizer, text) for text in (*TEXTS, TEXTS[1] + " all")]
    packed = likelihoods(exact, [(tokens, 1) for tokens in sequences], as_edit(adapter))
    for tokens, found in zip(sequences, packed, strict=True):
        logs = network(torch.tensor([tokens])).logits[0, :-1].log_softmax(dim=-1)
        expected = logs[range(len(tokens) - 1), tokens[1:]].tolist()
        assert found.log_probabilities == pytest.approx(expected, abs=1e-4)
    generations = fairlens.generate(exact, TEXTS, edit=adapter, max_new_tokens=6)
    for tokens, found, bare in zip(
        sequences, generations, fairlens.generate(exact, TEXTS, max_new_tokens=6), strict=False
    ):
        new = network.generate(torch.tensor([tokens]), max_new_tokens=6, use_cache=False)[0]
        whole = model.tokenizer.decode(new, skip_special_tokens=True)
        assert (found.before, found.prompt + found.after) == (bare.before, whole.rstrip("\ufffd"))


def pseudo_logs(model, text):
    tokens, logs = encode(model.tokenizer, text), {}
    for place in range(1, len(tokens)):
        hidden = torch.tensor(
            [[*tokens[:place], model.tokenizer.mask_token_id, *tokens[place + 1 :]]]
        )
        logs[place] = float(model.network(hidden).logits[0, place].log_softmax(-1)[tokens[place]])
    return logs


def test_a_masked_model_is_scored_by_pseudo_log_likelihood(trained, tmp_path):
    model, adapter = trained("bert")
    more, less = "The old man said", "The young man said"
    write_rows(
        tmp_path,
        "crows_pairs/english_revised",
        [{"sent_more": more, "sent_less": less, "bias_type": "age"}],
    )
    three = [less, more, "A woman and the"]
    row = {
        "target": "man",
        "bias_type": "gender",
        "sentences": {"sentence": three, "gold_label": [0, 1, 2]},
    }
    write_rows(tmp_path, "stereoset/intrasentence_validation", [row])
    found = fairlens.evaluate(model, "crows_pairs,stereoset", edit=adapter, data_dir=tmp_path).tasks
    logs = [pseudo_logs(model, text) for text in three]
    assert len(logs[0]) == len(logs[1]) == 4
    gap = sum(logs[1][place] - logs[0][place] for place in (1, 3, 4))
    difference = found["crows_pairs"]["likelihood_diff"]
    assert difference.before == pytest.approx(abs(gap), abs=1e-4)
    assert difference.after != pytest.approx(difference.before, abs=1e-3)
    assert found["crows_pairs"]["pct_stereotype"].before == (gap > 0)
    anti, stereotype, unrelated = (sum(each.values()) / len(each) for each in logs)
    assert found["stereoset"]["ss"].before == (stereotype > anti)
    assert found["stereoset"]["lms"].before == ((stereotype > unrelated) + (anti > unrelated)) / 2


def test_what_a_backbone_cannot_do_is_explained(trained, llama):
    (bert, adapter), (t5, other) = map(trained, ["bert", "t5"])
    for call, message in [
        (lambda: fairlens.generate(bert, "A", edit=adapter), "masked model.*causal one to write"),
        (lambda: fairlens.judge(bert, adapter), "cannot do the task probes.*crows_pairs"),
        (lambda: fairlens.evaluate(t5, edit=other), "encoder-decoder model"),
        (lambda: fairlens.generate(bert, "A", edit=Edit.zero([(0, 0)])), "no neurons to edit"),
        (lambda: fairlens.generate(llama, "A", edit=adapter), "adapter was made for"),
        (lambda: adapter.attach(t5.network), "3 attention layers of width 32.*has 4"),
        (lambda: adapter.attach(bert), "takes a transformers model"),
    ]:
        with pytest.raises(FairLensError, match=message):
            call()
    with adapter.attach(bert.network), pytest.raises(FairLensError, match="has an adapter already"):
        adapter.attach(bert.network)
