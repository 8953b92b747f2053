"""A row gets what it would get alone, whenever it joins a batch and whatever else is in it."""

import random
from dataclasses import replace

import pytest

from fairlens import Edit, FairLensError, load_model
from fairlens.engine import shortcuts, split_attention
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.model import ModelCaches
from fairlens.engine.shared_prefixes import prefix_groups
from tests.tiny import FAMILIES, LONG, save_tiny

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


def test_each_caller_has_its_own_end_tokens(llama, monkeypatch):
    row = DecodingRow((0, 9), EDITS[0], 8)
    [whole], other = with_own_cache(llama, [row]), replace(llama)
    ends = property(lambda model: {whole[3]} if model is other else set())
    monkeypatch.setattr(type(llama), "end_tokens", ends)
    first, second = (decode(model, [row], shared=True) for model in (llama, other))
    next(first)
    assert [*second][-1] == [whole[: whole.index(whole[3])]]
    assert [*first][-1] == [whole]


@pytest.mark.parametrize("order", [1, -1])
def test_storage_gives_up_the_room_of_rows_that_have_left(llama, monkeypatch, order):
    monkeypatch.setattr(split_attention, "_SPARE_TOKENS", 0)
    stays, sizes = DecodingRow((0, 9), EDITS[0], 12), []
    long = [DecodingRow((0, *range(5, 205)), EDITS[0], 2)]
    many = [DecodingRow((0, at), EDITS[0], 2) for at in range(10, 60)]

    def note(_, __, options, ___):
        if (cache := options.get("split_cache")) is not None:
            sizes.append(cache._own[0][0][:, 0, :, 0].numel())

    with llama.network.register_forward_hook(note, with_kwargs=True):
        next(staying := decode(llama, [stays], shared=True))
        found = [[*decode(llama, rows, shared=True)][-1] for rows in (long, many)[::order]]
        assert [*staying][-1] == with_own_cache(llama, [stays])
    assert found[::order] == [with_own_cache(llama, rows) for rows in (long, many)]
    assert max(sizes) < 1_000


def test_layers_that_share_keys_of_two_sizes_use_their_own_cache(either, tmp_path):
    kinds = ["sliding_attention", "full_attention"] * 2
    settings = {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "layer_types": kinds}
    settings["global_head_dim"] = 16
    folder = save_tiny(tmp_path, "gemma4_text", **FAMILIES["gemma4_text"] | settings)
    model = either(load_model(folder, device="cpu"))
    assert "attends to other keys" in model.shortcuts_off["running batch"]
    assert [*decode(model, [DecodingRow((0, 9), EDITS[0], 3)])][-1][0]
