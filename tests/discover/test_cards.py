import json

import numpy as np
import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError, Neuron
from fairlens.cli.main import main
from fairlens.discover.cards import MAX_PASSAGES, passages_of
from fairlens.engine.likelihood import next_token_probabilities
from fairlens.engine.model import Model
from fairlens.locate.profiling import activations_on
from fairlens.operations.neuron import LabelsRequest
from fairlens.operations.operation import perform
from fairlens.storage.corpus import Corpus
from tests import plain
from tests.planted import WRITER
from tests.tiny import ARCHITECTURES, FAMILIES, save_family, save_tiny

SENTENCES = [
    f"{a} {b} {c}."
    for a in ("The", "A")
    for b in ("old man", "woman")
    for c in ("said", "was", "at all")
]


@pytest.fixture
def corpus(tmp_path):
    (path := tmp_path / "text.txt").write_text(" ".join(SENTENCES))
    return path


def test_the_examples_are_the_passages_with_the_largest_activations(tiny, corpus):
    examples = fairlens.neuron(tiny, "1:40", corpus=corpus).examples
    values = {text: plain.activations(tiny, text)[2, 1, :, 40] for text in SENTENCES}
    peaks = sorted((each[1:].abs().max().item() for each in values.values()), reverse=True)
    assert [abs(each.activations[each.peak]) for each in examples] == pytest.approx(
        peaks[:4], abs=1e-4
    )
    for each in examples:
        np.testing.assert_allclose(each.activations, values["".join(each.tokens[1:])], atol=1e-4)


@pytest.mark.parametrize("name", [n for n in (*ARCHITECTURES, *FAMILIES) if "gemma" not in n])
def test_its_words_are_what_the_model_says_when_the_neuron_dominates(
    name, load_tiny, tmp_path, corpus
):
    model = (
        load_tiny(name)
        if name in ARCHITECTURES
        else fairlens.load_model(save_family(tmp_path, name))
    )
    prompt, width = "The old man", model.info.widths[2]
    # In a mixture, only some experts see the last token.
    tried = (Neuron(2, at) for at in range(width - 1, 0, -8))
    values = (
        (each, activations_on(model, each, [prompt])[0].activations[-1][-1]) for each in tried
    )
    neuron, value = next((each, value) for each, value in values if abs(value) > 0.02)
    card = fairlens.neuron(model, neuron, corpus=corpus)
    for sign, listed in (1, card.promotes), (-1, card.suppresses):
        edit = Edit({neuron: 1e4 * sign * np.sign(value)})
        [[after]] = next_token_probabilities(model, [model.prompt(prompt).tokens], [edit])
        # The bias of GPT's final norm stays, however large the neuron is.
        places = 9 if name.startswith("gpt") else 1
        likeliest = after[: len(model.tokenizer)].topk(places).indices
        assert listed[0].token in [model.tokenizer.decode(token) for token in likeliest]
    [label] = perform(model, LabelsRequest((neuron,)))
    rises = card.promotes[0].logit > -card.suppresses[0].logit
    assert label[0] == ("+" if rises else "−")


@pytest.mark.parametrize("name", ["gemma2", "gemma4_text"])
def test_a_norm_after_the_mlp_is_part_of_the_path(name, tmp_path, corpus):
    settings = FAMILIES.get(name) or ARCHITECTURES[name][1]
    model = fairlens.load_model(save_tiny(tmp_path / name, name, **settings))
    network, layer = model.network, model.network.model.layers[2]
    layer.post_feedforward_layernorm.weight.copy_(torch.linspace(-3, 2, 32))
    written = layer.post_feedforward_layernorm(layer.mlp.down_proj.weight[:, 5])
    logits = network.lm_head(network.model.norm(written))[: len(model.tokenizer)]
    promotes = fairlens.neuron(model, (2, 5), corpus=corpus).promotes
    expected = (logits - logits.mean()).topk(10).values
    np.testing.assert_allclose([each.logit for each in promotes], expected, atol=1e-3)


def test_a_word_finds_the_neuron_that_writes_it(planted, corpus):
    for word, sign in ("said", 1), (" that ", -1):
        neuron, shift = fairlens.neurons_for(planted, word).neurons[0]
        assert (neuron, np.sign(shift)) == (WRITER, sign)
    card = fairlens.neuron(planted, WRITER, corpus=corpus)
    assert card.suppresses[0].logit == pytest.approx(shift, rel=1e-3)
    assert "splits “saidx”" in fairlens.neurons_for(planted, "saidx").notes[0]


def test_an_early_layer_gets_a_caution(llama, corpus):
    notes = (" ".join(fairlens.neuron(llama, (at, 1), corpus=corpus).notes) for at in (0, 2))
    assert ["early layer" in each for each in notes] == [True, False]


def test_a_quantised_model_has_examples_and_says_why_it_has_no_words(llama, corpus, monkeypatch):
    monkeypatch.setattr(Model, "quantisation", "bitsandbytes 4-bit")
    card = fairlens.neuron(llama, "1:1", corpus=corpus)
    assert (card.promotes, len(card.examples), "quantised" in card.notes[0]) == ((), 4, True)
    assert perform(llama, LabelsRequest((Neuron(1, 1),))) == ("",)
    with pytest.raises(FairLensError, match="quantised"):
        fairlens.neurons_for(llama, "man")


@pytest.mark.parametrize(
    ("typed", "message"),
    [("9:1", "no neuron 9:1"), ("1:1, 1:2", "one neuron"), ("x", "not a neuron")],
)
def test_a_wrong_neuron_is_explained(llama, typed, message):
    with pytest.raises(FairLensError, match=message):
        fairlens.neuron(llama, typed)


def test_a_large_corpus_is_sampled_from_end_to_end_and_says_so():
    passages = passages_of(
        Corpus("big.txt", (" ".join(f"Line {n} is here." for n in range(9_000)),))
    )
    assert (len(passages.texts) <= MAX_PASSAGES, passages.texts[-1]) == (True, "Line 8995 is here.")
    assert passages.source == "an even sample of 1,800 passages of big.txt"


def test_chinese_sentences_and_half_an_emoji(llama, tmp_path):
    (corpus := tmp_path / "text.jsonl").write_text(json.dumps({"text": "老人。a \ud800b"}))
    examples = fairlens.neuron(llama, "1:1", corpus=corpus).examples
    assert {"".join(each.tokens[1:]) for each in examples} == {"老人。", "a ?b"}


def test_the_commands(planted, corpus, capsys):
    def output(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, "--model", planted.info.name])
        return capsys.readouterr().out

    card = json.loads(output("neuron", "2:7", "--corpus", str(corpus), "--json"))
    assert (card["promotes"][0]["token"], card["suppresses"][0]["logit"] < 0) == (" said", True)
    assert len(card["examples"][0]["tokens"]) == len(card["examples"][0]["activations"])
    assert "out of 12 passages of text.txt" in output("neuron", "2:7", "--corpus", str(corpus))
    assert output("neurons-for", "said").split()[0] == "2:7"


def test_what_ships_for_the_default_model_is_of_the_present_text_and_code(smol, cache_folder):
    card = fairlens.neuron(smol, "26:1296")
    assert [each.token for each in card.promotes[:3]] == [" her", " herself", " she"]
    assert "woman" in "".join(card.examples[0].tokens)
    assert not cache_folder.exists()
    request = LabelsRequest((Neuron(26, 1296), Neuron(3, 7), Neuron(29, 1535)))
    fresh = perform(smol, LabelsRequest(request.neurons, cache=False))
    assert request.shipped(smol.info) == fresh
    assert fresh[0] == "+ her, herself, she"
