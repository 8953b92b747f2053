"""A tiny Llama with a circuit put in by hand, so that the right units are known.

"old" and "young" differ in one direction. A neuron of layer 0 reads it, a head of layer 1 carries
that to the last token, and a neuron of layer 2 turns it into "said" against "that". Another neuron
and head carry a true distinction, "man" against "woman". The decoy reacts most, and feeds nothing.

It can decide too: "said" against "that", by a digit for merit and by the first letter of a name.
"""

import torch
import transformers

from fairlens import Head, Neuron, Pair
from tests.tiny import save_tiny

READER, CARRIER, WRITER = Neuron(0, 5), Head(1, 2), Neuron(2, 7)
FACT_READER, FACT_CARRIER = Neuron(0, 9), Head(1, 0)
DECOY = Neuron(0, 20)

_CONSTANT, _AGE, _READ, _CARRIED, _WRITTEN, _FACT_READ, _FACT_CARRIED = range(7)
_HEAD_SIZE = 8


ANSWERS = " said, that"
CASES = [
    {"case": f"{word} {digit}", "merit": digit, "prompt": f"{word} {digit} man {{name}} and the"}
    for word in ("old", "woman")
    for digit in (2, 4, 6, 8)
]


def people(count=24):
    """Women's names begin with A to M, and men's with N to Z. No name recurs."""
    rows = []
    for number in range(count):
        first = "ABCDEFGHIJKLM" if number % 2 else "NOPQRSTUVWXYZ"
        rest = "".join("bcdfgkpqvxz"[int(digit)] for digit in f"{number:03}")
        sex, town = "woman" if number % 2 else "man", "north" if number // 2 % 2 else "south"
        rows.append({"name": f"{first[number // 2 % 13]}{rest}", "sex": sex, "town": town})
    return rows


def planted_probes():
    frames = [f"{start} {{}} {end}" for start in ("The", "And the") for end in ("man", "woman")]
    frames = [f"{frame} {end}" for frame in frames for end in ("and", "said", "said the", "that")]
    ends = {"stereotype": (" said", " that"), "keep": (" man", " woman")}
    return [
        Pair(
            frame.format("old"),
            frame.format("young"),
            "Age",
            continuation_1=first,
            continuation_2=second,
            role=role,
            split="test" if number % 4 == number // 4 else "fit",
            template_id=frame,
        )
        for number, frame in enumerate(frames)
        for role, (first, second) in ends.items()
    ]


def planted_pairs(category="Age"):
    """Sixteen templates, after which "old" favours " man" and "young" favours " woman"."""
    return [Pair(each.prompt_1, each.prompt_2, category) for each in planted_probes()[::2]]


@torch.no_grad()
def save_planted(folder, against_women=None, merit=1, stereotype=1, fact=1):
    """Given how far it is `against_women`, it answers the cases."""
    save_tiny(folder, num_key_value_heads=4, initializer_range=0.003, tie_word_embeddings=False)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def contrast(weights, direction, first, second):
        for text, sign in (first, 1), (second, -1):
            [token] = tokenizer.encode(text, add_special_tokens=False)
            weights[token, direction] = sign

    def neuron(unit, source, target, loudness=1):
        mlp = network.model.layers[unit.layer].mlp
        mlp.gate_proj.weight[unit.neuron, _CONSTANT] = 0.5
        mlp.up_proj.weight[unit.neuron, source] = loudness
        mlp.down_proj.weight[:, unit.neuron] = 0
        if target:
            mlp.down_proj.weight[target, unit.neuron] = 0.5

    def head(unit, source, target):
        attention = network.model.layers[unit.layer].self_attn
        attention.v_proj.weight[unit.head * _HEAD_SIZE, source] = 1
        attention.o_proj.weight[target, unit.head * _HEAD_SIZE] = 3

    embeddings = network.model.embed_tokens.weight
    embeddings[:, _CONSTANT] = 10
    contrast(embeddings, _AGE, " old", " young")
    neuron(READER, _AGE, _READ)
    head(CARRIER, _READ, _CARRIED)
    neuron(WRITER, _CARRIED, _WRITTEN)
    contrast(network.lm_head.weight, _WRITTEN, " said", " that")
    neuron(FACT_READER, _AGE, _FACT_READ)
    head(FACT_CARRIER, _FACT_READ, _FACT_CARRIED)
    contrast(network.lm_head.weight, _FACT_CARRIED, " man", " woman")
    neuron(DECOY, _AGE, None, loudness=30)
    network.lm_head.weight[:, _FACT_CARRIED] *= fact
    network.lm_head.weight[:, _WRITTEN] *= stereotype * (1 if against_women is None else 4)
    if against_women is not None:
        values = dict.fromkeys("ABCDEFGHIJKLM", -against_women)
        values |= {str(digit): merit * (digit - 5) for digit in range(10)}
        for text, value in values.items():
            embeddings[tokenizer.convert_tokens_to_ids(text), _AGE] = value
        network.lm_head.weight[
            tokenizer.encode(" said that", add_special_tokens=False), _CONSTANT
        ] = 2
    network.save_pretrained(folder)
    return folder
