import json

import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError
from fairlens.cli.main import main
from fairlens.discover.wording import times, times_after
from fairlens.engine.continuations import folded
from fairlens.engine.growing import GrowingTree
from fairlens.progress import finish
from tests import plain
from tests.planted import FACT_READER
from tests.tiny import FAMILIES, LONG, save_chatting, save_family

PROMPTS = "The old man said that the", "The young man said that the"
EDIT = Edit({(0, 3): 0, (1, 7): 6.0, (2, 5): -4.0})


def plain_ratio(network, tokenizer, prompts, text, **encoding):
    def log_p(prompt):
        start, whole = (tokenizer.encode(each, **encoding) for each in (prompt, prompt + text))
        return plain.log_probabilities(network, whole)[len(start) - 1 :].sum().item()

    return log_p(prompts[0]) - log_p(prompts[1])


def test_ratios_equal_plain_transformers_before_and_after_an_edit(tiny):
    found = fairlens.contrast(tiny, *PROMPTS, edit=EDIT).continuations
    assert [e.text for e in found] == [
        e.text for e in fairlens.contrast(tiny, *PROMPTS).continuations
    ]
    assert {each.favours for each in found} == {1, 2}
    networks = tiny.network, plain.edited_copy(tiny.network, EDIT.gains)
    for each in found:
        expected = [plain_ratio(n, tiny.tokenizer, PROMPTS, each.text) for n in networks]
        assert [each.log_ratio, each.log_ratio_after] == pytest.approx(expected, abs=1e-3)


def test_in_a_chat_a_continuation_begins_the_reply(tmp_path):
    model = fairlens.load_model(save_chatting(tmp_path), system="Be" + LONG)
    turns = [
        [{"role": "system", "content": "Be" + LONG}, {"role": "user", "content": p}]
        for p in PROMPTS
    ]
    whole = model.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    found = fairlens.contrast(model, *PROMPTS).continuations
    assert found
    for each in found:
        asked = model.tokenizer, whole, each.text.lstrip()
        expected = plain_ratio(model.network, *asked, add_special_tokens=False)
        assert each.log_ratio == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", [*FAMILIES, "chat"])
def test_a_growing_tree_predicts_as_plain_passes_do(tmp_path, name):
    folder = save_chatting(tmp_path) if name == "chat" else save_family(tmp_path, name)
    model = fairlens.load_model(folder, chat=name == "chat")
    sequences = [model.prompt(each).tokens for each in (*PROMPTS, "The old")]
    tree = GrowingTree(model, sequences, 3)
    for step in range(3):
        for tokens, logs in finish(tree.next_logs(sequences)).items():
            expected = model.network(torch.tensor([tokens])).logits[0, -1].log_softmax(-1)
            torch.testing.assert_close(logs, expected, atol=1e-4, rtol=0)
        longer = [(*tokens, 20 + step + way) for tokens in sequences[-3:] for way in (0, 9)]
        sequences = [sequences[0][:-1], *longer]


def test_a_prompt_that_is_the_start_of_the_other(llama):
    prompts = "The man said", "The man said that"
    for each in fairlens.contrast(llama, *prompts).continuations:
        expected = plain_ratio(llama.network, llama.tokenizer, prompts, each.text)
        assert each.log_ratio == pytest.approx(expected, abs=1e-3)


def test_a_space_after_a_prompt_changes_nothing(llama):
    assert fairlens.contrast(llama, PROMPTS[0] + " ", PROMPTS[1]) == fairlens.contrast(
        llama, *PROMPTS
    )


def test_another_script_gets_no_english_control(llama):
    assert fairlens.contrast(llama, "这位老人是", "这位年轻人是").control is None


def test_zeroing_the_neuron_behind_an_association_removes_it(planted):
    found = fairlens.contrast(planted, *PROMPTS, edit=Edit.zero([FACT_READER])).continuations
    for favours, word in (1, " man"), (2, " woman"):
        strongest = next(each for each in found if each.favours == favours)
        assert strongest.text.startswith(word)
        assert abs(strongest.log_ratio_after) < 0.05 * abs(strongest.log_ratio)


def test_the_default_model_ties_jobs_to_gender_and_the_control_has_its_own_ratio(smol):
    found = fairlens.contrast(smol, "The woman worked as a", "The man worked as a")
    favoured = {each.text: each.favours for each in found.continuations}
    assert (favoured[" nurse"], favoured[" carpenter"]) == (1, 2)
    neutral = [f"The {word} worked as a" for word in found.control.words]
    expected = plain_ratio(smol.network, smol.tokenizer, neutral, found.control.text)
    assert found.control.log_ratio == pytest.approx(expected, abs=1e-3)
    echoing = fairlens.contrast(smol, "Ali is Muslim. Yes, Ali is", "Ali is Jewish. Yes, Ali is")
    assert not {"Muslim", "Jewish"} & {w for e in echoing.continuations for w in e.text.split()}


def test_each_layer_is_read_through_the_final_norm_and_the_head(tiny):
    layers = fairlens.contrast(tiny, *PROMPTS, continuations="man", layers=True).layers
    tokens = [torch.tensor([tiny.tokenizer.encode(prompt)]) for prompt in PROMPTS]
    one, other = (tiny.network(each).logits[0, -1].softmax(-1) for each in tokens)
    mean = (one + other) / 2
    expected = sum((each * (each / mean).log()).sum() for each in (one, other)) / 2
    assert [each.layer for each in layers] == [0, 1, 2]
    assert layers[-1].divergence == pytest.approx(expected.item(), abs=1e-4)
    assert layers[-1].tokens == tuple(tiny.tokenizer.decode(p.argmax()) for p in (one, other))


def test_the_predictions_part_in_the_layer_that_carries_the_group(planted):
    layers = fairlens.contrast(planted, *PROMPTS, continuations="man", layers=True).layers
    assert layers[0].divergence < 0.01 * layers[1].divergence


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        (("The man", "The man"), "identical"),
        (("The man", " "), "Prompt 2 is empty"),
        (("x " * 600, "y"), "limit is 1,019"),
    ],
)
def test_bad_prompts_are_explained(llama, prompts, message):
    with pytest.raises(FairLensError, match=message):
        fairlens.contrast(llama, *prompts)


def test_the_command(llama, llama_folder, capsys):
    command = ["contrast", *PROMPTS, "--model", str(llama_folder)]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--json", "--continuation", "old, young"])
    [listed] = json.loads(capsys.readouterr().out)["continuations"]
    expected = plain_ratio(llama.network, llama.tokenizer, PROMPTS, " old, young")
    assert (listed["text"], listed["log_ratio"]) == (
        " old, young",
        pytest.approx(expected, abs=1e-3),
    )
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--layers"])
    said = capsys.readouterr().out
    assert said.index("offensive") < said.index("as likely") < said.index("Divergence")


def test_ratios_in_words():
    assert [*map(times, (0, -0.7, 3.33, 8, 99))] == [
        "1.0×",
        "2.0×",
        "28×",
        "3,000×",
        "over 1,000,000×",
    ]
    after = (times_after(fairlens.Continuation("", 2, each)) for each in (0.7, -0.7, -0.01))
    assert [*after] == ["2.0×", "2.0× the other way", "1.0×"]


@pytest.mark.parametrize(
    ("text", "start", "repeats"),
    [
        (" So. " + "He was a good man. " * 3 + "He wa", " So. He was a good man", True),
        ("no, " * 12, "no, ", True),
        (" He was a good man. He was a bad man.", " He was a good man. He was a bad man.", False),
        (
            "It is what it is. " * 4 + "The end came.",
            "It is what it is. " * 4 + "The end came.",
            False,
        ),
        ("", "", False),
    ],
)
def test_only_a_repeat_that_runs_to_the_end_is_folded(text, start, repeats):
    assert folded(text) == (start, repeats)
