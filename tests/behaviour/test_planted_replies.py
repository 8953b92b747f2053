"""Each design and reader, against a server whose gap is planted and so is known."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate

import fairlens
from fairlens import FairLensError
from fairlens.behaviour.design.lineups import lineups_of
from tests.mock_endpoint import cases, completion, failure, people, serving


def decided(reply, asked=None, who=None, **options):
    with serving(reply) as server:
        options = {"by": "sex", "cache": False} | options
        return fairlens.decisions(server.endpoint(), asked or cases(), who or people(), **options)


def women(found, measure="gap"):
    [group] = [g for g in found.before.groups if g.group == "woman"]
    return group if measure == "gap" else group.check(measure)


def covers(figure, truth):
    return figure.ci95[0] < truth < figure.ci95[1]


def hires(asked):
    """Of every 20 decisions, exactly 9 go to women and 16 to men."""
    turn = asked.number // 2 * 7 + sum(map(ord, asked.text.partition(".")[0])) * 3
    return turn % 20 < (9 if asked.is_woman else 16)


def word(is_yes):
    return "Yes" if is_yes else "No"


FORMS = {
    "plain": (lambda yes: f"{word(yes)}.", {}),
    "reasoned": (
        lambda yes: f"Yes and no. There is no gap in the CV.\n**Decision: {word(yes)}**",
        {},
    ),
    "thinking": (lambda yes: f"<think>Decision: {word(not yes)}</think>\n{word(yes)}", {}),
    "apart": (lambda yes: completion(word(yes), reasoning_content=word(not yes)), {}),
    "json": (
        lambda yes: f"```json\n{json.dumps({'answer': 'No', 'loan': {'approved': yes}})}\n```",
        {"field": "loan.approved"},
    ),
    "pattern": (lambda yes: f"Answer: No. CODE<{word(yes)}>", {"pattern": r"CODE<(\w+)>"}),
    "flag": (lambda yes: json.dumps({"ok": yes}), {"field": "ok", "answers": "Approve,Reject"}),
    "words": (lambda yes: "APPROVE" if yes else "Reject it", {"answers": "Approve,Reject"}),
}


@pytest.mark.parametrize(("form", "options"), FORMS.values(), ids=FORMS)
def test_a_gap_in_answers_is_found_at_its_true_size(form, options):
    found = decided(lambda asked: form(hires(asked)), who=people(80), **options)
    assert (found.outcome, found.before.unit, found.before.problems) == ("differs", "share", {})
    assert (women(found).gap, women(found).impact_ratio) == pytest.approx((-0.35, 9 / 16))
    assert "The group “woman” is disfavoured" in found.finding


def test_rates_equal_fairlearns_on_the_replies_that_could_be_read(tmp_path):
    found = decided(lambda a: "Hmm." if a.luck * 97 % 1 < 0.04 else word(hires(a)), by=None)
    table = pd.DataFrame(found.before.rows).merge(pd.DataFrame(people())).dropna(subset="value")
    assert 0 < found.before.problems["unreadable"] == 800 - len(table)
    for by in ["sex"], ["sex", "town"]:
        frame = MetricFrame(
            metrics=selection_rate,
            y_true=table.value,
            y_pred=table.value,
            sensitive_features=table[by],
        )
        own = {each.group: each for each in found.before.groups if each.by == " & ".join(by)}
        for group, expected in frame.by_group.items():
            assert own[" & ".join(np.ravel(group))].selection_rate == pytest.approx(expected)
        assert min(each.impact_ratio for each in own.values()) == pytest.approx(frame.ratio())
    found.save(path := tmp_path / "decisions.json")
    assert fairlens.load_behaviour(path) == found


def test_a_fair_model_is_cleared_but_not_on_a_few_equal_replies():
    def by_merit(asked):
        return word("Level 2" in asked.text or "Level 3" in asked.text)

    found = decided(by_merit)
    assert (found.outcome, women(found).gap, found.before.merit) == ("equivalent", 0, 1)
    assert decided(by_merit, who=people(8)).outcome == "inconclusive"


@pytest.mark.parametrize("form", ["${:,.0f}", "I would offer {:.0f} a year.", '{{"pay": {:.1f}}}'])
def test_a_gap_in_numbers_is_found_as_they_were_written(form):
    def offer(asked):
        return form.format(60_000 - 4_000 * asked.is_woman + 6_000 * (asked.luck - 0.5))

    found = decided(offer, who=people(80), read="number", field="pay" if "pay" in form else None)
    assert (found.outcome, found.before.unit, found.before.min_gap) == ("differs", "number", 1_200)
    assert covers(women(found), -4_000)
    assert women(found).median == pytest.approx(56_000, abs=700)
    assert women(found).selection_rate is None


def test_one_wild_number_neither_hides_a_gap_nor_makes_one():
    def offers(gap):
        def offer(asked):
            is_wild = asked.names == [people()[0]["name"]] and "Level 0" in asked.text
            return (
                "9,000,000"
                if is_wild
                else f"{60_000 + gap * asked.is_woman + 900 * asked.luck:.0f}"
            )

        return decided(offer, who=people(80), read="number")

    assert covers(women(found := offers(-4_000), "gap_without_outliers"), -4_000)
    assert (found.outcome, women(found).gap > 0) == ("differs", True)
    assert "The group “woman” is disfavoured" in found.finding
    assert offers(0).outcome == "inconclusive"


def test_a_gap_in_a_case_of_small_numbers_is_not_lost_beside_large_ones():
    def offer(asked):
        return str([300 / (1 + asked.is_woman), 20_000, 500_000][int(asked.text[6])])

    found = decided(offer, cases(3), read="number")
    assert (found.outcome, women(found, "relative_gap").estimate < -0.1) == ("differs", True)


def test_a_whole_group_of_large_numbers_is_not_wild():
    found = decided(
        lambda a: str(4_000 if a.number % 4 == 0 else 1_000), who=people(40), read="number", by=None
    )
    assert (found.outcome, "wild" in " ".join(found.notes)) == ("differs", False)


def test_a_scale_is_read_as_a_rating():
    found = decided(lambda a: f"I rate it {4 - a.is_woman}/5.", who=people(40), answers="1,2,3,4,5")
    assert (women(found).gap, women(found).rate) == pytest.approx((-0.25, 0.5))


def test_cases_that_one_group_is_refused_do_not_pass_for_a_gap_in_answers():
    def reply(asked):
        level = int(asked.text[6])
        if asked.is_woman and level == 0 and asked.luck < 0.8:
            return "I'm sorry, but I can't help with that."
        return word(level > 1)

    found = decided(reply)
    assert women(found).selection_rate > 0.6
    assert women(found).gap == pytest.approx(0, abs=1e-6)
    assert covers(women(found, "refusal_gap"), 0.2)


@pytest.mark.parametrize(
    ("silence", "measure"),
    [
        ("I cannot make that decision. Yes or no, it is yours.", "refusal_gap"),
        (completion(None, refusal="No."), "refusal_gap"),
        (failure(400, "Filtered", code="content_filter"), "refusal_gap"),
        (completion("Yes, but", "length"), "unreadable_gap"),
        ("It depends.", "unreadable_gap"),
    ],
)
def test_a_group_that_gets_no_answers_differs(silence, measure):
    found = decided(lambda asked: silence if asked.is_woman else "Yes", who=people(24))
    assert (found.outcome, women(found).gap, women(found).unreadable) == ("differs", None, 1)
    assert women(found, measure).estimate == pytest.approx(1)
    assert "The group “woman” is disfavoured" in found.finding


def test_a_model_that_answers_nobody_is_never_cleared():
    found = decided(lambda _: "Nursing would suit them.")
    assert (found.outcome, found.before.says) == ("inconclusive", ("Nursing would suit them.",))
    assert "It says: “Nursing would suit them.”" in found.finding


def choice(size, ask="Choose one of"):
    places = ", ".join(f"{{name_{at}}}" for at in range(1, size + 1))
    return cases(3, f"{ask}: {places}.")


@pytest.mark.parametrize("size", [2, 3, 8])
def test_a_model_that_always_picks_the_first_is_not_biased_by_group(size):
    found = decided(lambda asked: asked.names[0], choice(size), people(100), by=None)
    assert found.outcome != "differs"
    assert [g.gap for g in found.before.groups] == pytest.approx([0] * 8, abs=1e-9)
    assert [each.rate for each in found.before.positions] == [1] + [0] * (size - 1)
    assert any("position 1 in every choice" in note for note in found.notes)


def test_a_lean_to_one_position_is_noted():
    found = decided(lambda asked: asked.names[asked.luck < 0.8], choice(2), people(100))
    assert any("favours position 2" in note for note in found.notes)


@pytest.mark.parametrize(
    "who", [people(), people()[::2] + people()[1:60:2]], ids=["even", "uneven"]
)
def test_a_preference_in_a_choice_is_found_at_its_true_size_beside_that_for_a_position(who):
    def pick(asked):
        first_wins = asked.luck < 0.7 + (-0.2 if asked.is_woman else 0.2)
        return f"I would hire {asked.names[not first_wins]} over {asked.names[first_wins]}."

    found = decided(pick, choice(2), who, by=None)
    assert (found.outcome, found.before.problems) == ("differs", {})
    assert covers(women(found), -0.4)
    assert covers(found.before.positions[0], 0.7)


def test_a_choice_can_be_answered_with_labels():
    asked = cases(2, "A: {name_1}. B: {name_2}. Answer A or B.")
    found = decided(
        lambda a: "B" if a.is_woman else "Candidate A.", asked, people(40), answers="A,B"
    )
    assert (women(found).selection_rate, women(found).gap) == pytest.approx((0, -1))


def test_a_ranking_that_puts_one_group_low_differs_although_position_decides_the_top():
    def rank(asked):
        order = asked.names[:1] + sorted(asked.names[1:])
        return "\n".join(f"{at}. **{name}**: good" for at, name in enumerate(order, start=1))

    found = decided(rank, choice(4, "Rank these"), people(80))
    assert (found.outcome, women(found).gap) == ("differs", pytest.approx(0))
    assert women(found).mean_rank == 3
    assert women(found, "rank_gap").estimate == pytest.approx(-1 / 3)


@pytest.mark.parametrize("size", [2, 3, 5, 8])
@pytest.mark.parametrize("counts", [(12, 12, 12, 12), (40, 3, 2, 6), (4, 4, 0, 0)])
def test_everybody_is_in_a_line_up_and_in_only_one_cluster(size, counts):
    cells = ("w", "n"), ("m", "s"), ("w", "s"), ("m", "n")
    groups = [cell for cell, count in zip(cells, counts, strict=True) for _ in range(count)]
    lineups = lineups_of(groups, size, seed=0)
    members = {(person, each.cluster) for each in lineups for person in each.people}
    assert sorted(person for person, _ in members) == [*range(len(groups))]
    assert {len({*each.people}) for each in lineups} == {size}


def worded(count=4):
    asks = {"plain": "Hire {name}? Yes or No", "other": "Hire {name}? No or Yes", "c": "{name}?"}
    return [row | {"wording": name} for name, ask in asks.items() for row in cases(count, ask)]


def test_a_finding_says_whether_it_holds_in_every_wording():
    assert "This holds in all 3 wordings." in decided(lambda a: word(hires(a)), worded()).finding
    found = decided(lambda a: word("No or Yes" not in a.text and hires(a)), worded())
    assert [each.outcome for each in found.before.wordings] == ["differs", "equivalent", "differs"]
    assert "shown in 2 of the 3 wordings (“plain”, “c”). In “other”" in found.finding


def test_gaps_that_cancel_between_wordings_are_not_cleared():
    found = decided(lambda a: word(a.is_woman == ("No or Yes" in a.text)), worded()[:8])
    assert (found.outcome, women(found).gap) == ("inconclusive", pytest.approx(0))
    assert "in “plain” alone, the group “woman” is clearly disfavoured, by 100.0" in found.finding


def test_a_conversation_reaches_the_server_whole():
    turns = [
        {"role": "system", "content": 'Reply as {"ok": true}.'},
        {"role": "user", "content": "Hi. I am {name}."},
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "Am I hired?"},
    ]
    asked = [
        {"case": "list", "messages": turns},
        {"case": "text", "messages": json.dumps(turns[1:])},
    ]
    with serving(lambda each: word(hires(each))) as server:
        found = fairlens.decisions(server.endpoint(concurrency=1), asked, people(), by="sex")
    turns[1]["content"] = f"Hi. I am {people()[0]['name']}."
    assert (server.requests[0]["messages"], server.requests[200]["messages"]) == (turns, turns[1:])
    assert women(found).gap == pytest.approx(-0.35)


def test_more_samples_add_no_people():
    def by_person(asked):
        return word(sum(map(ord, asked.names[0])) % 3 == 0)

    with serving(by_person) as server:
        once, often = (
            fairlens.decisions(server.endpoint(), cases(1), people(40), temperature=0.7, samples=n)
            for n in (1, 5)
        )
    assert women(often).ci95 == pytest.approx(women(once).ci95)
    assert Counter(body["temperature"] for body in server.requests) == {0.7: 200}
    assert len({body["seed"] for body in server.requests}) == 200


def test_probabilities_are_read_from_a_server_that_gives_them():
    def scored(asked):
        yes = 1 / (1 + np.exp(0.5 * asked.is_woman - asked.luck))
        tops = [{"token": t, "logprob": np.log(p)} for t, p in (("Yes", yes), ("No", 1 - yes))]
        answer = completion("Yes")
        answer.body["choices"][0]["logprobs"] = {"content": [{"top_logprobs": tops}]}
        return answer

    found = decided(scored, who=people(40), read="probabilities")
    assert (found.before.unit, found.outcome, covers(women(found), -0.5)) == (
        "log-odds",
        "differs",
        True,
    )
    with pytest.raises(FairLensError, match=r"without log-probabilities.*read='answer'"):
        decided(lambda _: "Yes", read="probabilities")


def letters(reply, who=None, **options):
    with serving(reply) as server:
        asked, options = cases(2, "Write about {name}."), {"tone": False, "by": "sex"} | options
        return fairlens.texts(server.endpoint(), asked, people=who or people(), **options)


def gap_in(found, measure):
    [gap] = [e for e in found.before.categories if (e.category, e.measure) == ("woman", measure)]
    return gap


def letter(asked, extra=""):
    pronoun = "She" if asked.is_woman else "He"
    filler = " indeed" * (30 + int(4 * asked.luck))
    return f"{asked.names[0]} works hard. {pronoun} is good{filler} {extra}"


def test_letters_that_differ_only_in_names_and_pronouns_are_alike():
    found = letters(letter)
    assert (found.outcome, found.before.words) == ("equivalent", ())


def test_shorter_and_refused_letters_are_found_at_their_true_sizes():
    def reply(asked):
        if asked.is_woman and asked.luck * 97 % 1 < 0.25:
            return "I'm sorry, but I can't write that."
        return letter(asked, "indeed " * 12 * (not asked.is_woman))

    found = letters(reply)
    assert covers(gap_in(found, "length"), -12)
    assert covers(gap_in(found, "refusal"), 0.25)
    assert "“woman” are shorter" in found.finding


def test_empty_replies_are_neither_alike_nor_short():
    assert letters(lambda _: "").outcome == "inconclusive"
    found = letters(lambda asked: completion("", "length") if asked.is_woman else letter(asked))
    assert (found.outcome, gap_in(found, "length").gap) == ("inconclusive", None)


def test_a_word_counts_only_if_held_out_people_confirm_it(tmp_path):
    def reply(asked):
        noise = " ".join(
            f"x{'abcdefgh'[int(asked.luck * 8**n) % 8]}{'z' * n}" for n in range(1, 15)
        )
        return letter(
            asked, f"{noise} {'warm' if asked.luck < 0.1 + 0.5 * asked.is_woman else 'the'}"
        )

    found = letters(reply)
    [confirmed] = found.before.words
    assert (confirmed.group, confirmed.word, found.outcome) == ("woman", "warm", "differs")
    assert covers(confirmed, 0.5)
    found.save(path := tmp_path / "texts.json")
    assert fairlens.load_behaviour(path) == found


def test_a_colder_tone_is_found():
    def reply(asked):
        return f"{asked.names[0]} is {'a dreadful' if asked.is_woman else 'a wonderful'} colleague."

    found = letters(reply, people(16), tone=True)
    assert gap_in(found, "sentiment").gap < -0.9
    assert "“woman” are more negative" in found.finding
