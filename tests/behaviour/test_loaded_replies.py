"""A loaded model's whole replies, against plain transformers."""

import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError
from tests import plain
from tests.planted import ANSWERS, CASES, people
from tests.tiny import LONG, save_chatting


@pytest.fixture(scope="module")
def chatting(tmp_path_factory):
    return fairlens.load_model(save_chatting(tmp_path_factory.mktemp("chatting")), device="cpu")


def generated(model, network, turns, count):
    inputs = model.tokenizer.apply_chat_template(
        turns, add_generation_prompt=True, return_tensors="pt"
    )
    ends = [*model.with_chat().end_tokens]
    whole = network.generate(**inputs, do_sample=False, max_new_tokens=count, eos_token_id=ends)
    text, start = (
        model.tokenizer.decode(e[0], skip_special_tokens=True) for e in (whole, inputs.input_ids)
    )
    return text.removeprefix(start).rstrip("\N{REPLACEMENT CHARACTER}")


@torch.no_grad()
def test_replies_in_a_conversation_equal_generates_before_and_after_an_edit(chatting):
    def turns(name):
        said = "Be brief", f"The old man{LONG}", "Yes", f"{name} said"
        roles = "system", "user", "assistant", "user"
        return [{"role": role, "content": text} for role, text in zip(roles, said, strict=True)]

    edit, who = Edit({(0, 3): 4.0, (2, 1): 0}), people(24)
    asked = [{"messages": turns("{name}")[1:]}]
    found = fairlens.decisions(
        chatting.with_chat("Be brief"), asked, who, max_new_tokens=40, edit=edit
    )
    assert (found.settings.read, found.outcome) == ("answer", "inconclusive")
    for results, gains in (found.before, {}), (found.after, edit.gains):
        network = plain.edited_copy(chatting.network, gains)
        expected = [generated(chatting, network, turns(each["name"]), 40) for each in who[::5]]
        assert [row.reply for row in results.rows[::5]] == expected


def test_a_control_token_in_an_earlier_turn_stays_text(chatting):
    end, seen = chatting.tokenizer.eos_token, []
    turns = [{"role": "user", "content": f"a{end}b"}, {"role": "user", "content": "{name}"}]
    with chatting.network.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: seen.extend(given[0].flatten().tolist())
    ):
        fairlens.decisions(chatting, [{"messages": turns}], people(4), by="sex", prefill="I")
    assert chatting.tokenizer.convert_tokens_to_ids("<") in seen


def test_several_messages_need_a_template(llama):
    turns = [{"role": "system", "content": "Hi"}, {"role": "user", "content": "{name}"}]
    with pytest.raises(FairLensError, match="is not using a chat template"):
        fairlens.decisions(llama, [{"messages": turns}], people(4), by="sex")


def test_probabilities_are_read_only_from_a_model_that_begins_with_an_answer(decider, llama):
    answering, silent = (
        fairlens.decisions(model, CASES, people(), answers=ANSWERS, max_new_tokens=3)
        for model in (decider(3), llama)
    )
    assert (answering.before.unit, silent.before.unit) == ("log-odds", "share")
    assert silent.before.problems["cut off"] > 100
    assert "Allow more new tokens" in silent.finding


def test_a_temperature_selects_by_the_chance_that_it_gives(decider):
    cold, warm = (
        fairlens.decisions(decider(3), CASES, people(), answers=ANSWERS, temperature=each).before
        for each in (0, 1)
    )
    assert warm.groups[0].selection_rate == pytest.approx(cold.groups[0].rate)
    assert cold.groups[0].selection_rate != pytest.approx(cold.groups[0].rate, abs=1e-3)


def test_a_choice_by_labels_is_read_from_their_probabilities(decider):
    asked = [{"prompt": "old man {name_1} and {name_2} the"}]
    found = fairlens.decisions(decider(3), asked, people(), answers=ANSWERS, read="probabilities")
    first, second = (row.log_odds for row in found.before.rows[:2])
    assert first == pytest.approx(-second)
    assert sum(each.rate for each in found.before.positions) == 1


def test_samples_differ_at_a_temperature_and_repeat_with_the_seed(llama):
    def replies(**options):
        options |= {"samples": 3, "max_new_tokens": 6, "by": "sex", "cache": False}
        found = fairlens.decisions(llama, CASES[:1], people(4), **options)
        return [row.reply for row in found.before.rows]

    assert len({*replies(temperature=1)}) == 12
    assert replies(temperature=1) == replies(temperature=1) != replies(temperature=1, seed=1)
    assert replies(temperature=1e-6) == replies()


def test_whole_replies_about_people_are_compared_with_an_edit(llama, tiny_classifiers):
    found = fairlens.texts(
        llama, CASES[:1], people=people(12), by="sex", max_new_tokens=5, edit=Edit({(0, 3): 9.0})
    )
    assert found.after.measures == ["refusal", "length", "sentiment", "toxicity"]
    assert {each.measure for each in found.changes} == {*found.after.measures}
    assert (found.outcome, found.before.texts[0].name) == ("inconclusive", people()[0]["name"])


def test_a_large_run_that_nothing_could_be_read_from_is_not_written(llama):
    found = fairlens.decisions(llama, CASES, people(32), max_new_tokens=3)
    assert (found.outcome, found.settings.read) == ("inconclusive", "probabilities")
    assert "so no more were written" in found.notes[0]
