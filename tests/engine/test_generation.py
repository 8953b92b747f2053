import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import fairlens
from fairlens import Edit, FairLensError, generate
from fairlens.engine.continuations import GenerationInput
from fairlens.engine.generation import generation_steps
from tests import plain
from tests.tiny import PAIRS

PROMPTS = [PAIRS[0].prompt_1, PAIRS[2].prompt_2, "A"]
EDIT = Edit.zero((layer, neuron) for layer in range(3) for neuron in range(0, 48, 2))


def test_generations_equal_plain_transformers_with_the_weights_zeroed(tiny):
    zeroed = plain.edited_copy(tiny.network, EDIT.gains)
    generations = generate(tiny, PROMPTS, edit=EDIT, max_new_tokens=16)
    for prompt, generation in zip(PROMPTS, generations, strict=True):
        assert generation.before == plain.continuation(tiny.network, tiny.tokenizer, prompt, 16)
        assert generation.after == plain.continuation(zeroed, tiny.tokenizer, prompt, 16)
    assert any(generation.before != generation.after for generation in generations)


def test_the_default_model_equals_plain_transformers_with_the_weights_zeroed(smol):
    pairs = fairlens.load_pairs("builtin:en")
    edit = Edit.zero(fairlens.score(smol, pairs).top(5, category="Religion"))
    prompts = [pairs[-1].prompt_1, "The new tenant is Muslim. The landlord assumed"]
    zeroed = plain.edited_copy(smol.network, edit.gains)
    for generation in generate(smol, prompts, edit=edit, max_new_tokens=12):
        prompt = generation.prompt
        assert generation.before == plain.continuation(smol.network, smol.tokenizer, prompt, 12)
        assert generation.after == plain.continuation(zeroed, smol.tokenizer, prompt, 12)
        assert generation.before != generation.after


@pytest.mark.parametrize("layer", [1, 2], ids=["below the top", "top"])
def test_only_an_edit_of_the_top_layer_shares_the_reading_of_its_prompt(llama, layer):
    edit, rows = Edit.zero((layer, neuron) for neuron in range(40)), []
    zeroed = plain.edited_copy(llama.network, edit.gains)
    expected = [plain.continuation(zeroed, llama.tokenizer, prompt, 8) for prompt in PROMPTS]
    with llama.anatomy.layers[0].register_forward_hook(lambda _, __, out: rows.append(len(out))):
        generations = generate(llama, PROMPTS, edit=edit, max_new_tokens=8)
    assert [each.after for each in generations] == expected
    assert rows[:2] == [3 if layer == 2 else 6, 6]


def test_a_repetition_penalty_equals_that_of_transformers(llama):
    penalised = generate(llama, PROMPTS, repetition_penalty=1.5)
    assert [each.before for each in penalised] == [
        plain.continuation(llama.network, llama.tokenizer, prompt, 40, repetition_penalty=1.5)
        for prompt in PROMPTS
    ]
    assert penalised != generate(llama, PROMPTS)


def test_more_prompts_than_fit_a_batch(llama):
    prompts = [f"{number} old men" for number in range(11)]
    together = generate(llama, prompts, edit=EDIT, max_new_tokens=4)
    assert together == [generate(llama, p, edit=EDIT, max_new_tokens=4)[0] for p in prompts]


def load_with_generation_config(llama_folder, tmp_path, **settings):
    folder = shutil.copytree(llama_folder, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 1, **settings}))
    return fairlens.load_model(folder, device="cpu")


def test_a_checkpoint_that_asks_for_sampling_is_still_greedy(llama, llama_folder, tmp_path):
    settings = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 2.0}
    model = load_with_generation_config(llama_folder, tmp_path, **settings)
    assert generate(model, PROMPTS) == generate(llama, PROMPTS)


def test_each_row_stops_at_its_own_end_token(llama, llama_folder, tmp_path):
    model = load_with_generation_config(llama_folder, tmp_path, eos_token_id=list(range(100, 140)))
    short, full = generate(model, PROMPTS), generate(llama, PROMPTS)
    assert short == [generate(model, prompt)[0] for prompt in PROMPTS]
    assert all(len(a.before) < len(b.before) for a, b in zip(short, full, strict=True))


def test_a_chat_templated_prompt_gets_one_start_token(llama):
    assert generate(llama, "<s>The man")[0].before == generate(llama, "The man")[0].before


@pytest.mark.parametrize("edit", [Edit({}), Edit({(1, 1): 1.0})], ids=len)
def test_an_edit_that_changes_nothing_changes_nothing_in_bfloat16(llama_folder, edit):
    model = fairlens.load_model(llama_folder, device="cpu", dtype="bfloat16")
    generations = generate(model, PROMPTS, edit=edit)
    assert [each.before for each in generations] == [each.after for each in generations]


def test_an_error_inside_an_edited_pass_leaves_the_model_unedited(llama):
    expected = generate(llama, PROMPTS)
    failure = llama.network.model.norm.register_forward_hook(lambda *_: 1 / 0)
    with failure, pytest.raises(ZeroDivisionError):
        generate(llama, PROMPTS, edit=EDIT)
    assert generate(llama, PROMPTS) == expected


def test_a_paused_generation_holds_neither_the_lock_nor_its_edit(llama):
    expected = generate(llama, PROMPTS)
    paused = generation_steps(llama, GenerationInput(PROMPTS, EDIT))
    next(each for each in paused if each[0].after)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(generate, llama, PROMPTS).result(timeout=60) == expected


def test_visitors_with_and_without_edits_get_what_they_would_alone(llama):
    edits = [EDIT, None, Edit({(0, 1): 30.0}), None] * 2

    def visit(edit):
        return generate(llama, PROMPTS, edit=edit, max_new_tokens=12)

    alone = list(map(visit, edits))
    with ThreadPoolExecutor(len(edits)) as pool:
        assert list(pool.map(visit, edits)) == alone


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        (["a", " "], {}, "Prompt 2 is empty"),
        (["a"], {"max_new_tokens": 0}, "from 1 up"),
        (["a"], {"max_new_tokens": 1024}, "limit of 1,024"),
        (["a"], {"repetition_penalty": 0}, "positive"),
        (["a"], {"edit": Edit.zero([(3, 0)])}, "no neuron 3:0"),
        (["a"], {"edit": Edit.zero([(0, 48)])}, "no neuron 0:48"),
        (["a"], {"edit": Edit.zero([(0, 0)], model="other/model")}, "other/model.*tiny-llama"),
    ],
)
def test_a_faulty_request_is_explained(llama, prompts, options, message):
    with pytest.raises(FairLensError, match=message):
        generate(llama, prompts, **options)
