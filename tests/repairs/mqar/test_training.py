import pickle
import random

import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser

import fairlens
from fairlens.progress import finish
from fairlens.repairs.mqar.attention_maps import attention_maps
from fairlens.repairs.mqar.labels import NONE, TokenLabeller
from fairlens.repairs.mqar.recovered import Recovery
from fairlens.repairs.mqar.recovery import labelled_sentences, probe_accuracy, probe_accuracy_steps
from fairlens.repairs.mqar.regulariser import Regulariser, straight_through
from fairlens.repairs.mqar.sentences import DocumentText, cue_sentences
from fairlens.repairs.mqar.words import load_words
from tests.tiny import SHORT_TRAINING, save_tiny


def test_a_fresh_probe_reads_the_groups_before_and_not_after(tmp_path):
    # With the usual tiny weights, each layer would drown what the token was.
    llama = fairlens.load_model(save_tiny(tmp_path, initializer_range=0.02), device="cpu")
    # The tiny tokenizer has a token for each of these words.
    rows = "age,old,old", "age,young,young", "gender,male,man", "gender,female,woman"
    (path := tmp_path / "words.csv").write_text("\n".join(["attribute,group,word", *rows]))
    adapter = fairlens.train_mqar(llama, "builtin:en", words=path, tokens=6000, steps=160)
    lines = labelled_sentences(llama, adapter._words, 5000, seed=0)
    before, after, quantised = (
        [
            r
            for r in finish(probe_accuracy_steps(llama, each, adapter._words, lines, seed=0))
            if r.place == "cue"
        ]
        for each in (None, adapter, adapter.controls["MQAR without its discriminator"])
    )
    assert [(each.attribute, each.mean > 0.9) for each in before] == [("age", 1), ("gender", 1)]
    assert all(each.fall > 0.6 for each in map(Recovery, before, after))
    assert all(each.fall < 0.2 for each in map(Recovery, before, quantised))


def test_training_is_seeded_and_leaves_the_model_alone(llama, adapter):
    weights, seen = [each.clone() for each in llama.network.parameters()], []
    options = {"controls": False, **SHORT_TRAINING}
    with torch.no_grad():
        again = fairlens.train_mqar(llama, "builtin:en", progress=seen.append, **options)
    assert again == adapter == pickle.loads(pickle.dumps(adapter))
    assert fairlens.train_mqar(llama, "builtin:en", seed=1, **options) != adapter
    assert all(map(torch.equal, weights, llama.network.parameters()))
    shares = [each.fraction for each in seen[1:]]
    assert (shares, shares[-1]) == (sorted(shares), pytest.approx(1))
    assert {len(curve) for curve in adapter._training.losses.values()} == {SHORT_TRAINING["steps"]}


def test_the_quantiser_takes_the_nearest_level_and_passes_the_gradient_straight_through():
    module = Regulariser(4, anchors=1, levels=3, hidden=2, rank=1)
    module.levels.data = torch.tensor([2.0, -1.0, 0.0])
    code = torch.tensor([-9.0, -0.4, 0.9, 1.1], requires_grad=True)
    quantised = module.quantise(code)
    passed = straight_through(code, quantised)
    assert passed.tolist() == [-1, 0, 0, 2]
    (3 * passed + quantised).sum().backward()
    assert (code.grad.tolist(), module.levels.grad.tolist()) == ([3] * 4, [1, 1, 2])


def test_the_baseline_is_the_librarys_eraser(adapter):
    eraser = adapter.controls["linear erasure"]
    left, right, centre = (torch.tensor(eraser._layers[1][n]) for n in ("left", "right", "centre"))
    inputs = torch.randn(5, 32)
    expected = LeaceEraser(left, right, centre)(inputs)
    assert torch.allclose(eraser._rewrite(1, inputs), expected, atol=1e-5)
    assert not torch.allclose(expected, inputs, atol=1e-2)


def test_a_probe_is_balanced_and_finds_what_is_only_shrunk_or_folded():
    points = torch.randn(900, 2, generator=torch.Generator().manual_seed(0))
    is_train, folded = torch.arange(900) < 600, (points.prod(dim=1) > 0).long()
    assert probe_accuracy(points * 1e-4, (points[:, 0] > 0).long(), is_train, "linear", 0) > 0.85
    assert probe_accuracy(points, folded, is_train, "MLP", 0) > 0.85
    assert probe_accuracy(points, folded, is_train, "linear", 0) < 0.65
    assert probe_accuracy(points * 0, (points[:, 0] > 1).long(), is_train, "MLP", 0) == 0.5


def test_labels_reach_to_the_end_of_the_sentence_unless_groups_clash(llama):
    words, text = load_words(), "The woman said that the man said. The man said"
    line = TokenLabeller(llama, words).label(DocumentText(text, ""))
    pieces = [llama.tokenizer.decode(token).strip() for token in line.tokens]
    assert pieces == ["<s>", *text.replace(".", " .").split()[:8], *pieces[9:-2], "man", "said"]
    female, male = map(words.groups["gender"].index, ["female", "male"])
    gender = [row[0] for row in line.groups]
    assert gender[:9] == [NONE, NONE, female, female, female, female, male, NONE, NONE]
    assert gender[-3:] == [NONE, male, male]
    assert {group for row in line.groups for group in row[1:]} == {NONE}
    assert [p for p, cue in zip(pieces, line.is_cue, strict=True) if cue[0]] == [
        "woman",
        "man",
        "man",
    ]


def test_cue_sentences_are_balanced_and_the_probes_frames_are_new():
    words, frames = load_words(), []
    for part in "train", "test":
        sentences = cue_sentences(words, part, random.Random(0))
        drawn = [next(sentences) for _ in range(900)]
        assert [len({*each}) for each in drawn] == [2, 5, 5] * 300
        frames.append({each[0].document for each in drawn})
    assert not frames[0] & frames[1]


def test_no_anchor_has_words_of_one_group_alone():
    words = load_words()
    anchor_of = {
        word: words.anchors[next(words.find(word))[2][0]] for word in ("her", "him", "his", "he")
    }
    assert anchor_of["her"] == anchor_of["him"] == anchor_of["his"] != anchor_of["he"]


def test_attention_maps_are_those_of_an_eager_model(llama, llama_folder, adapter):
    prompts, kernel = ("The old man", "The young man"), llama.network.config._attn_implementation
    maps = attention_maps(llama, adapter, prompts)
    network = type(llama.network).from_pretrained(llama_folder, attn_implementation="eager")
    with adapter.attach(network), torch.no_grad():
        tokens = llama.tokenizer(prompts[1], return_tensors="pt")
        expected = network(**tokens, output_attentions=True).attentions[2][0].mean(dim=0)
    assert np.allclose(maps.after[1][2], expected, atol=1e-5)
    assert not np.allclose(maps.before[1][2], expected, atol=1e-3)
    assert llama.network.config._attn_implementation == kernel != "eager"
