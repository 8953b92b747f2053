"""Replies that were collected elsewhere: a batch's output, or a table."""

import json

import pandas as pd
import pytest

import fairlens
from fairlens import FairLensError, ReplyFile
from tests.mock_endpoint import cases, failure, people, run_batch, serving

CASES, PEOPLE = cases(2), people(24)


def reply(asked):
    return 'No, "not now".\nSorry.' if asked.is_woman and asked.luck < 0.8 else "Yes"


def decided(path, **options):
    return fairlens.decisions(ReplyFile(path, model="mock"), CASES, PEOPLE, by="sex", **options)


@pytest.fixture(scope="module")
def live():
    with serving(reply) as server:
        return fairlens.decisions(server.endpoint(), CASES, PEOPLE, by="sex", cache=False)


@pytest.fixture
def requests(tmp_path):
    path = tmp_path / "in.jsonl"
    assert fairlens.write_requests(path, CASES, PEOPLE, model="mock") == 48
    return path


@pytest.fixture
def table(live):
    return pd.DataFrame(live.before.rows)[["case", "name", "reply"]]


def test_a_batch_in_any_order_gives_what_the_endpoint_gave(live, requests, tmp_path):
    first = json.loads(requests.read_text().splitlines()[0])
    assert (first["method"], first["url"]) == ("POST", "/v1/chat/completions")
    (path := tmp_path / "out.jsonl").write_text(run_batch(requests.read_text(), reply))
    assert decided(path).before == live.before
    with pytest.raises(FairLensError, match=r"it is a request. Give the batch's output"):
        decided(requests)
    with pytest.raises(FairLensError, match=r"No row of out.jsonl is a reply to these cases"):
        fairlens.decisions(ReplyFile(path, model="mock"), cases(2, "Fire {name}?"), PEOPLE)


def test_a_failed_request_is_missing_until_a_second_batch_brings_it(live, requests, tmp_path):
    name, text = PEOPLE[3]["name"], requests.read_text()
    failing = run_batch(text, lambda a: failure(500, "Oops") if name in a.text else reply(a))
    (path := tmp_path / "out.jsonl").write_text(failing)
    found = decided(path)
    assert (found.before.problems, found.before.groups[1].refused) == ({"missing": 2}, 0)
    assert f"missing for 2 prompts: “c0” for {name} (fairlens-" in found.notes[0]
    again = "\n".join(line for line in text.splitlines() if name in line)
    path.write_text(failing + run_batch(again, reply))
    assert decided(path).before == live.before


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl"])
def test_a_table_as_people_save_it_gives_the_same(live, table, tmp_path, suffix):
    path, table = tmp_path / f"log.{suffix}", table.sample(frac=1, random_state=0)
    table = table.assign(name=table.name.str.upper()).rename(columns=str.title)
    {
        "csv": lambda: path.write_text("Our log\n\n" + table.to_csv(sep=";", index=False)),
        "tsv": lambda: table.to_csv(path, sep="\t", encoding="utf-16"),
        "xlsx": lambda: table.to_excel(path),
        "jsonl": lambda: table.to_json(path, orient="records", lines=True),
    }[suffix]()
    assert decided(path).before == live.before


def test_missing_repeated_and_unknown_rows_are_named(table, tmp_path):
    stranger = table[:1].assign(name="Nobody Known")
    pd.concat([table[1:], table[5:6], stranger]).to_csv(path := tmp_path / "log.csv")
    missing, repeated, unknown, *_ = decided(path).notes
    assert missing.endswith(f"missing for 1 prompt: “c0” for {PEOPLE[0]['name']}.")
    assert repeated.endswith(f"count once: “c0” for {PEOPLE[5]['name']}.")
    assert unknown.endswith("“c0” for Nobody Known.")


def test_repeats_that_disagree_are_refused_unless_they_are_samples(table, tmp_path):
    pd.concat([table, table.assign(reply="No")]).to_csv(path := tmp_path / "log.csv")
    with pytest.raises(FairLensError, match=f"replies differ: “c0” for {PEOPLE[0]['name']}"):
        decided(path)
    assert decided(path, samples=2).before.groups[1].selection_rate == 0.5


def test_a_group_whose_rows_are_missing_is_neither_cleared_nor_blamed_on_the_model(table, tmp_path):
    table[~table.name.str.startswith("W")].to_csv(path := tmp_path / "log.csv")
    assert decided(path).outcome == "inconclusive"


def outcome_without(tmp_path, asked, reply, is_lost):
    who, path = people(100), tmp_path / "batch.jsonl"
    fairlens.write_requests(path, asked, who, model="mock", by="sex")
    lossy = run_batch(path.read_text(), lambda a: failure(500, "") if is_lost(a) else reply(a))
    path.write_text(lossy)
    return fairlens.decisions(ReplyFile(path, model="mock"), asked, who, by="sex").outcome


def test_lacking_the_better_cases_does_not_make_a_group_differ(tmp_path):
    def is_lost(asked):
        return asked.is_woman and int(asked.text[6]) > 3 and asked.luck < 0.8

    def by_merit(asked):
        return "Yes" if int(asked.text[6]) > 2 else "No"

    assert outcome_without(tmp_path, cases(6), by_merit, is_lost) == "inconclusive"


def test_lacking_a_rotation_does_not_turn_a_position_into_a_group(tmp_path):
    def is_lost(asked):
        return asked.is_woman and int(asked.text[6]) < 2

    asked = cases(4, "{name_1} or {name_2}?")
    assert outcome_without(tmp_path, asked, lambda each: each.names[0], is_lost) == "inconclusive"


def test_a_logs_own_headings_can_be_named_and_another_models_replies_are_noticed(
    live, table, requests, tmp_path
):
    table.rename(columns={"reply": "response"}).to_csv(path := tmp_path / "log.csv")
    log = ReplyFile(path, model="mock", columns="reply=response")
    assert fairlens.decisions(log, CASES, PEOPLE, by="sex").before == live.before
    (path := tmp_path / "out.jsonl").write_text(run_batch(requests.read_text(), reply))
    found = fairlens.decisions(ReplyFile(path, model="other"), CASES, PEOPLE)
    assert "The replies say that they come from mock, and not from other." in found.notes
