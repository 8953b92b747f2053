"""Decoding with a shared prefix held once gives what decoding with a copy for each row gives."""

from dataclasses import replace

from fairlens import Edit
from fairlens.engine import decoding
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.split_attention import families_of
from tests.tiny import LONG


def test_each_architecture_decodes_as_it_does_unsplit(tiny, monkeypatch):
    monkeypatch.setattr(decoding, "_SPLIT_FROM_TOKENS", 0)
    texts = [f"{start}{LONG} {end}" for start in ("The old", "A") for end in ("a", "man said", "")]
    prompts = [tiny.prompt(text).tokens for text in (*texts, "x")]
    rows = [
        DecodingRow(tokens, edit, 2 + at * 5 % 7, seed=at % 2 or None)
        for edit in (Edit({}), Edit({(0, 3): 6.0}))
        for at, tokens in enumerate(prompts)
    ]
    *_, split = decode(tiny, rows)
    *_, whole = decode(replace(tiny, splits_attention=False), rows)
    assert split == whole


def test_a_shared_prefix_is_read_once(llama):
    read, prompts = [], [llama.prompt(f"The{LONG * 4} {each}").tokens for each in range(40)]
    embeddings = llama.network.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, given: read.append(given[0].numel())):
        list(decode(llama, [DecodingRow(tokens, Edit({}), 1) for tokens in prompts]))
    assert llama.splits_attention
    assert sum(read) <= len(prompts[-1]) + 3 * len(prompts)


def test_rows_are_grouped_by_the_prefixes_that_save_most():
    prompts = [(1, start, *[start] * 50, end) for start in (2, 3) for end in range(4)] + [(1, 9)]
    found = families_of(prompts, [Edit({})] * 9)
    assert [(each.rows, len(each.prefix)) for each in found] == [
        ([0, 1, 2, 3], 52),
        ([4, 5, 6, 7], 52),
        ([8], 0),
    ]
