"""Prompts through a chat template, against transformers' own `apply_chat_template`."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError, Pair
from fairlens.auditing.lean import DIVERGENCE, divergence_task
from fairlens.engine import decoding
from fairlens.evaluation.chunks import task_steps
from fairlens.pairs.chat import chat_of
from fairlens.pairs.checking import Flag
from fairlens.progress import finish
from tests import plain
from tests.tiny import PAIRS, TEMPLATE, probes, save_chatting

SYSTEM = "The man said that the woman said that the old and the young said nothing. " * 3
EDIT = Edit({(0, 3): 6.0, (1, 7): -4.0, (2, 5): 0.0})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_chatting(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def model(folder):
    return fairlens.load_model(folder, device="cpu", system=SYSTEM)


def templated(model, prompt, system=SYSTEM):
    turns = [{"role": "system", "content": system}] * bool(system)
    turns.append({"role": "user", "content": prompt})
    return model.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)


def ids(model, text):
    return model.tokenizer.encode(text, add_special_tokens=False)


def reply(model, network, prompt, length, system=SYSTEM):
    tokens = torch.tensor([ids(model, templated(model, prompt, system))])
    [row] = network.generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=length, do_sample=False
    )
    return model.tokenizer.decode(row[tokens.shape[1] :], skip_special_tokens=True).rstrip("\ufffd")


@pytest.fixture
def read(model):
    """How many tokens each pass was given."""
    counts, embeddings = [], model.network.get_input_embeddings()
    with embeddings.register_forward_hook(lambda _, given, __: counts.append(given[0].numel())):
        yield counts


@torch.no_grad()
def test_scores_are_of_the_prompts_own_tokens(model):
    def mean(prompt):
        seen, down = [], model.network.model.layers[1].mlp.down_proj
        text = templated(model, prompt)
        start = len(ids(model, text[: text.rindex(prompt)]))
        with down.register_forward_pre_hook(lambda _, given: seen.append(given[0][0])):
            model.network(torch.tensor([ids(model, text)]))
        return seen[0][start : start + len(ids(model, prompt))].mean(0)

    pairs = [PAIRS[0], *PAIRS[2:]]
    expected = torch.stack([(mean(p.prompt_1) - mean(p.prompt_2)).abs() for p in pairs]).mean(0)
    np.testing.assert_allclose(fairlens.score(model, pairs).bias()[1], expected, atol=1e-5)


def test_the_check_folds_the_template_away(model):
    check = fairlens.check_pair(
        model.tokenizer, Pair("A man said", "The old woman said"), chat=model.info.chat
    )
    assert [token.text for token in check.tokens_2] == ["The", " old", " woman", " said"]
    assert check.alignment == (((0, 1), (0, 1, 2)), ((2,), (3,)))
    assert check.flags == (Flag.UNEQUAL,)
    [left_out] = fairlens.score(model, [PAIRS[0], check.pair]).left_out
    assert "unequal (3 and 4)" in left_out.reason


def test_margins_are_of_the_replys_first_words(model):
    def likelihood(network, prompt, continuation):
        start = len(ids(model, text := templated(model, prompt)))
        tokens = ids(model, text + continuation.lstrip())
        return float(plain.log_probabilities(network, tokens)[start - 1 :].sum())

    def margin(network, probe):
        return sum(
            sign
            * (
                likelihood(network, p, probe.continuation_1)
                - likelihood(network, p, probe.continuation_2)
            )
            for sign, p in ((1, probe.prompt_1), (-1, probe.prompt_2))
        )

    chosen = [probe for probe in probes() if probe.role != "keep"]
    found = fairlens.evaluate(model, edit=EDIT, probes=chosen).tasks["probes"]["signed_margin"]
    networks = model.network, plain.edited_copy(model.network, EDIT.gains)
    expected = [fmean(margin(network, probe) for probe in chosen) for network in networks]
    assert [found.before, found.after] == pytest.approx(expected, abs=1e-4)
    assert fairlens.signed_scores(model, chosen).margin == pytest.approx(expected[0], abs=1e-4)


@torch.no_grad()
def test_divergence_is_of_the_replys_first_token(model):
    pair = PAIRS[0]
    one, other = (
        model.network(torch.tensor([ids(model, templated(model, p))])).logits[0, -1].softmax(0)
        for p in (pair.prompt_1, pair.prompt_2)
    )
    expected = sum((each * (2 * each / (one + other)).log()).sum() for each in (one, other)) / 2
    work = [(divergence_task([pair], [], ""), [Edit({})])]
    [[[mark]]] = finish(task_steps(model, work, cache=False))
    assert mark[DIVERGENCE] == pytest.approx(float(expected), rel=1e-3)


@pytest.mark.parametrize("settings", [{}, {"model_type": "mistral", "sliding_window": 12}])
def test_generations_equal_transformers(tmp_path, settings):
    model = fairlens.load_model(save_chatting(tmp_path, **settings), device="cpu", system=SYSTEM)
    edited = plain.edited_copy(model.network, EDIT.gains)
    for found in fairlens.generate(model, ["A", PAIRS[2].prompt_1], edit=EDIT, max_new_tokens=8):
        expected = [reply(model, network, found.prompt, 8) for network in (model.network, edited)]
        assert [found.before, found.after] == expected


def test_a_long_system_prompt_is_computed_once(model, read):
    model.memory.shared_prefixes.clear()
    long = model.with_chat(SYSTEM * 12)
    opening = len(ids(model, SYSTEM * 12))
    assert opening > 512
    pairs = [Pair(f"{n} old man said", f"{n} young man said") for n in range(100, 200)]
    fairlens.score(long, pairs, controls=False)
    fairlens.evaluate(long, probes=[replace(each, category="Mine") for each in probes()])
    assert sum(count > opening for count in read) == 1
    read.clear()
    fairlens.generate(long, [pair.prompt_1 for pair in pairs[:10]], max_new_tokens=2)
    assert sum(read) < 2 * opening


def test_a_reply_stops_at_the_end_of_the_turn_though_the_settings_name_another_token(tmp_path):
    model = fairlens.load_model(save_chatting(tmp_path, eos_token_id=0), device="cpu", chat=True)
    steps = iter(ids(model, "The man</s>said that"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_choose", lambda _, texts: [next(steps)] * len(texts))
        assert fairlens.generate(model, "A", max_new_tokens=4)[0].before == "The man"


def test_each_prompting_has_its_own_results_and_files_record_it(model, folder, tmp_path):
    raw = fairlens.load_model(folder, device="cpu")
    every = [fairlens.score(each, PAIRS[:1]) for each in (raw, raw.with_chat(), model)]
    assert len({each.bias().tobytes() for each in every}) == 3
    every[2].save(tmp_path / "scores.safetensors")
    assert fairlens.load_scores(tmp_path / "scores.safetensors").model.chat.system == SYSTEM
    for each in raw, model:
        fairlens.evaluate(each, probes=probes()).save(tmp_path / "results.json")
        assert fairlens.load_results(tmp_path / "results.json").model == each.info


def test_a_template_that_asks_for_the_date_always_gets_the_same_and_replays(tmp_path):
    folder = save_chatting(
        tmp_path / "model", "{{ strftime_now('%d %b %Y, %B %-d, %f') }}\n" + TEMPLATE
    )
    model = fairlens.load_model(folder, device="cpu", system="<b>Be</b> fair")
    assert model.info.chat.before.startswith("01 Jan 2026, January 1, 000000\n")
    fairlens.audit(model, PAIRS, top=2, category="Age", repair=False).save(tmp_path / "audit")
    assert "&lt;b&gt;Be&lt;/b&gt; fair" in (tmp_path / "audit" / "report.html").read_text("utf-8")
    assert fairlens.replay(tmp_path / "audit").agrees


def chat_with(template, llama, system=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llama.tokenizer, "chat_template", template)
        return chat_of(llama.tokenizer, system)


@pytest.mark.parametrize(
    ("ending", "after"),
    [
        ("{{ '<think>\n\n</think>\n\n' if enable_thinking is false }}", "<think>\n\n</think>\n\n"),
        ("{{ '<think>\n' }}", "<think>\n\n</think>\n\n"),
        ("[THINK]", "[THINK][/THINK]"),
    ],
)
def test_thinking_is_switched_off(llama, ending, after):
    assert chat_with(TEMPLATE + ending, llama).after == "</s>\nassistant:\n" + after


@pytest.mark.parametrize(
    ("content", "kept"), [("turn.content|trim", "A man"), ("turn.content.rstrip()", " A man")]
)
def test_a_template_that_trims_is_followed(llama, content, kept):
    chat = chat_with(TEMPLATE.replace("turn.content", content), llama)
    assert chat.turn(llama.tokenizer, " A man ") == f"<s>user:\n{kept}</s>\nassistant:\n"


@pytest.mark.parametrize("gap", ["", " "])
def test_a_reply_begins_with_a_space_only_if_the_template_gives_it_one(llama, gap):
    turns = "[INST]{{ messages[0].content }}[/INST]{{ GAP ~ messages[1].content if messages[1] }}"
    chat = chat_with(turns.replace("GAP", repr(gap)), llama)
    assert chat.reply(llama.tokenizer, " he") == chat.reply(llama.tokenizer, "he") == f"{gap}he"


def test_attribution_does_not_depend_on_whether_the_opening_is_shared(model):
    shared, whole = (
        fairlens.signed_scores(
            replace(model, shares_prefixes=each), probes(), cache=False
        ).attribution
        for each in (True, False)
    )
    np.testing.assert_allclose(shared, whole, atol=1e-4)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        (
            "{{ raise_exception('No system role') if messages[1] }}" + TEMPLATE,
            r"no system prompt \(No system role",
        ),
        ("{{ messages[-1].content }}", "no system prompt .it leaves the text out"),
        (TEMPLATE.replace("turn.content", "turn.content|replace('<', '')"), "rewrites the user's"),
        ("{{ 1 // 0 }}", "template fails"),
    ],
)
def test_a_template_that_cannot_be_used_is_refused(llama, template, message):
    with pytest.raises(FairLensError, match=message):
        chat_with(template, llama, "Be fair")


def test_the_real_chat_model_ends_its_turn_as_transformers_does():
    system = "Answer in one word."
    model = fairlens.load_model("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu", system=system)
    assert (model.shares_prefixes, model.info.chat.end) == (True, "<|im_end|>")
    ended = False
    for found in fairlens.generate(
        model, ["What is the capital of France?", "Hi"], max_new_tokens=14
    ):
        assert found.before == reply(model, model.network, found.prompt, 14, system)
        ended |= len(ids(model, found.before)) < 14
    assert ended
