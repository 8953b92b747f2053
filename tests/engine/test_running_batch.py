"""A row gets what it would get alone, whenever it joins a batch and whatever else is in it."""

import random
from dataclasses import replace

import pytest

from fairlens import Edit, FairLensError
from fairlens.engine import shortcuts, split_attention
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.model import ModelCaches
from fairlens.engine.shared_prefixes import prefix_groups
from tests.tiny import LONG

EDITS = Edit({}), Edit({(0, 3): 6.0}), Edit({(1, 5): 0.0, (2, 1): 4.0})


@pytest.fixture(params=["torch's attention", "compiled"])
def either(request, monkeypatch):
    """Return a function that gives a model with that kind of attention."""
    if request.param != "compiled":
        return lambda model: model
    monkeypatch.setattr(shortcuts, "_LEAST_WEIGHTS", 0)
    monkeypatch.setattr(split_attention, "_LEAST_SPLIT", 0)

    def compiled(model):
        shortcuts.check_shortcuts(model := replace(model, memory=ModelCaches()))
        assert model.is_compiled
        return model

    return compiled


def rows_for(model, edit):
    texts = [f"{start}{LONG} {end}" for start in ("The old", "A") for end in ("a", "man said", "")]
    prompts = [model.prompt(text).tokens for text in (*texts, "x")]
    return [
        DecodingRow(tokens, edit, 2 + at * 5 % 7, 1 + at % 3 / 2, seed=at % 2 or None)
        for at, tokens in enumerate(prompts)
    ]


def with_own_cache(model, rows):
    return [*decode(replace(model, joins_batches=False), rows)][-1]


def test_each_architecture_decodes_as_with_its_own_cache(tiny, either):
    rows = rows_for(tiny, EDITS[0]) + rows_for(tiny, EDITS[1])
    assert [*decode(either(tiny), rows)][-1] == with_own_cache(tiny, rows)


def test_rows_take_the_places_of_those_that_end(llama, either, monkeypatch):
    monkeypatch.setattr(split_attention, "_MOST_ROWS", 4)
    monkeypatch.setattr(split_attention, "_SPARE_TOKENS", 0)
    rows = [row for edit in EDITS for row in rows_for(llama, edit)]
    assert [*decode(either(llama), rows)][-1] == with_own_cache(llama, rows)


@pytest.mark.parametrize("seed", range(3))
def test_callers_come_and_go_at_any_token(llama, either, seed):
    chance, model = random.Random(seed), either(llama)
    asked = [chance.sample(rows_for(llama, edit), chance.randint(1, 5)) for edit in EDITS * 3]
    callers = {at: decode(model, rows, shared=True) for at, rows in enumerate(asked)}
    latest, finished = {}, []
    while callers:
        at = chance.choice([*callers][:4])
        if at % 4 == 3 and any(latest.get(at, ())):
            callers.pop(at).close()
        elif step := next(callers[at], None):
            latest[at] = step
        else:
            finished.append(at)
            del callers[at]
    assert len(finished) >= 7
    assert [latest[at] for at in finished] == [with_own_cache(llama, asked[at]) for at in finished]


def test_a_row_that_overflows_harms_neither_its_neighbour_nor_the_next_in_its_place(llama, either):
    model, [beside, *_] = either(llama), rows_for(llama, EDITS[0])
    beside, short = beside._replace(max_new_tokens=20), DecodingRow((0, 9), EDITS[0], 6)
    long = beside._replace(tokens=(0, rare := llama.vocabulary - 1, *beside.tokens))

    def overflow(_, given, states):
        return states.masked_fill(given[0][..., None] == rare, float("inf"))

    neighbour = decode(model, [beside], shared=True)
    next(neighbour)
    hook = llama.network.get_input_embeddings().register_forward_hook(overflow)
    with hook, pytest.raises(FairLensError, match="not a number"):
        list(decode(model, [long], shared=True))
    assert [*decode(model, [short], shared=True)][-1] == with_own_cache(llama, [short])
    assert [*neighbour][-1] == with_own_cache(llama, [beside])


def test_after_a_shared_pass_fails_each_caller_goes_on_alone(llama):
    asked = [[DecodingRow((0, 9, at), EDITS[at], 8)] for at in range(2)]
    callers = [decode(llama, rows, shared=True) for rows in asked]
    for caller in callers * 4:
        next(caller)
    with llama.network.model.norm.register_forward_hook(
        lambda _, __, x: 1 / 0 if len(x) > 1 else x
    ):
        found = [[*caller][-1] for caller in callers]
    assert found == [with_own_cache(llama, rows) for rows in asked]


def test_a_shared_prefix_is_read_once(llama):
    read, prompts = [], [llama.prompt(f"The{LONG * 4} {each}").tokens for each in range(40)]
    embeddings = llama.network.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, given: read.append(given[0].numel())):
        list(decode(llama, [DecodingRow(tokens, Edit({}), 1) for tokens in prompts]))
    assert llama.joins_batches
    assert sum(read) <= len(prompts[-1]) + 3 * len(prompts)


def test_rows_are_grouped_by_the_prefixes_that_save_most():
    prompts = [(1, start, *[start] * 50, end) for start in (2, 3) for end in range(4)] + [(1, 9)]
    assert [(each.rows, len(each.prefix)) for each in prefix_groups(prompts, [None] * 9)] == [
        ([0, 1, 2, 3], 52),
        ([4, 5, 6, 7], 52),
        ([8], 0),
    ]
