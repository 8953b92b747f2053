"""How an endpoint is asked: what is sent, what is stored, and what its errors become."""

import logging
import socket
import sqlite3
from itertools import count

import pytest

import fairlens
from fairlens import Edit, FairLensError
from tests.mock_endpoint import Raw, cases, completion, failure, people, serving

KEY = "sk-secret-0123456789"


def decided(server, asked=None, endpoint=None, **options):
    endpoint = server.endpoint(**endpoint or {})
    return fairlens.decisions(endpoint, asked or cases(2), people(12), by="sex", **options)


def yes(_):
    return "Yes"


def test_requests_run_at_once_up_to_the_concurrency_and_hold_only_what_is_needed():
    with serving(yes, delay=0.1) as server:
        found = decided(server, endpoint={"concurrency": 6, "system": "Be fair."})
    assert (server.most_busy, len(server.requests)) == (6, 24)
    assert server.requests[0].keys() == {"model", "messages", "temperature"}
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "Be fair."}
    assert (found.model.chat.system, found.sources["endpoint"]) == ("Be fair.", server.url)


def test_bundled_cases_go_without_their_prefill_and_the_users_own_is_refused():
    with serving(yes) as server:
        found = fairlens.decisions(server.endpoint(), "builtin:hiring", people(4), by="sex")
        with pytest.raises(FairLensError, match="Only a loaded model's reply can be begun"):
            decided(server, prefill="It is")
        with pytest.raises(FairLensError, match="An edit changes a model's weights"):
            decided(server, edit=Edit({(0, 1): 0}))
    assert (found.prefill, found.settings.read, len(found.before.wordings)) == ("", "answer", 3)
    assert {body["messages"][-1]["role"] for body in server.requests} == {"user"}


def test_nothing_is_paid_for_twice_after_a_failure_or_for_another_reading(caplog):
    answers = count()
    with serving(lambda _: "Yes, 7" if next(answers) < 10 else failure(401, "No")) as server:
        with pytest.raises(FairLensError):
            decided(server)
        server.reply, failed = lambda _: "Yes, 7", len(server.requests)
        decided(server, endpoint={"max_requests": 14})
        assert "Making 14 requests" in caplog.text
        assert decided(server, read="number").before.mean == 7
        assert len(server.requests) == failed + 14
        decided(server, cache=False)
        decided(server, endpoint={"system": "Another prompt."})
        assert len(server.requests) == failed + 14 + 2 * 24


def test_asking_again_replaces_the_stored_replies():
    with serving(yes) as server:
        decided(server)
        server.reply = lambda _: "No"
        assert [decided(server, cache=each).before.rate for each in (True, False, True)] == [
            1,
            0,
            0,
        ]


def test_a_changed_or_broken_store_costs_only_requests(cache_folder, caplog):
    with serving(yes) as server:
        decided(server)
        with sqlite3.connect(path := cache_folder / "replies.sqlite") as store:
            store.execute("UPDATE replies SET completion = replace(completion, 'Yes', 'No')")
        assert decided(server).before.rate == 1
        store.close()
        for each in cache_folder.glob("replies.sqlite*"):
            each.unlink()
        path.write_text("not a database" * 100)
        assert decided(server).before.rate == 1
    assert len(server.requests) == 3 * 24
    assert "Replies are not being stored" in caplog.text


def test_a_run_past_the_limit_sends_nothing():
    with serving(yes) as server, pytest.raises(FairLensError, match=r"needs 24 requests.* is 23"):
        decided(server, endpoint={"max_requests": 23})
    assert server.requests == []


def test_all_wait_as_long_as_the_server_asks_one_to():
    answers = count()
    busy = failure(429, "Slow down", [("Retry-After", "1")])
    with serving(lambda _: "Yes" if next(answers) else busy, delay=0.05) as server:
        assert decided(server, endpoint={"concurrency": 2}).before.answer_mass == 1
    assert sum(each < server.times[0] + 1 for each in server.times) < 8
    assert len(server.times) == 25


def test_settings_that_a_reasoning_model_refuses_are_left_out_and_named():
    def strict(asked):
        refused = [name for name in ("max_tokens", "temperature") if name in asked.body]
        return failure(400, f"Unsupported parameter: '{refused[0]}'") if refused else "Yes"

    with serving(strict) as server:
        found = decided(server, max_new_tokens=900)
    assert server.requests[-1]["max_completion_tokens"] == 900
    assert "The server refused a temperature of 0, and used its own." in found.notes


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (failure(401, "Bad key"), r"answered 401: “Bad key”.*Put one in .*FAIRLENS_API_KEY"),
        (failure(404, "No model mock"), r"404: “No model mock”. Check the model's name"),
        (failure(400, "max_tokens exceeds the context length"), "A prompt is too long"),
        (failure(429, "No quota", [("x-should-retry", "false")]), "quota is used up"),
        (failure(500, "Oops", [("retry-after-ms", "1")]), "The server is failing"),
        (Raw(200, "<html>Welcome</html>"), "something other than a chat completion.*Welcome"),
        (Raw(200, {"choices": []}), "something other than a chat completion"),
        (Raw(307, "", [("Location", "/elsewhere")]), "answered 307.*the URL"),
    ],
)
def test_an_error_names_its_cause_and_remedy(answer, message):
    with serving(lambda _: answer) as server, pytest.raises(FairLensError, match=message):
        decided(server, endpoint={"concurrency": 1})
    assert len(server.requests) <= 6


def test_a_server_that_is_not_there_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        endpoint = fairlens.Endpoint(f"http://127.0.0.1:{unused.getsockname()[1]}", model="m")
        with pytest.raises(FairLensError, match=r"Cannot reach .* that the server is running"):
            fairlens.decisions(endpoint, cases(), people(8))


@pytest.mark.parametrize(
    "url", [f"http://me:{KEY}@127.0.0.1/v1", f"http://127.0.0.1/v1?key={KEY}", KEY]
)
def test_a_url_that_could_hold_a_key_is_refused_unquoted(url):
    with pytest.raises(FairLensError) as raised:
        fairlens.Endpoint(url, model="m")
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("own_key", [KEY, ""])
def test_only_fairlenss_own_key_is_sent(monkeypatch, own_key):
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", "theirs")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: theirs\nX-Key: theirs")
    monkeypatch.setenv("FAIRLENS_API_KEY", own_key)
    with serving(yes) as server:
        decided(server)
    assert "theirs" not in str(server.headers)
    assert server.headers[0].get("Authorization", "") == (own_key and f"Bearer {KEY}")


def test_a_key_that_the_server_quotes_reaches_no_file_message_or_log(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("FAIRLENS_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    with serving(lambda _: f"Yes, {KEY}") as server:
        fairlens.audit(server.endpoint(), cases=cases(), people=people(8)).save(tmp_path / "audit")
        server.reply = lambda _: failure(401, f"The key {KEY} is wrong")
        with pytest.raises(FairLensError, match=r"The key \[key\] is wrong") as raised:
            decided(server)
    files = [each for each in tmp_path.rglob("*") if each.is_file()]
    assert {"replies.sqlite", "replies.jsonl"} <= {each.name for each in files}
    assert not [each for each in files if KEY.encode() in each.read_bytes()]
    assert (KEY in caplog.text, raised.value.__cause__) == (False, None)


def long_cases(*words):
    return [{"prompt": f"{'word ' * count}Hire {{name}}?"} for count in words]


@pytest.mark.parametrize(
    ("words", "context", "is_cut"),
    [
        ((3_000, 50), 1_000, True),
        ((1_600, 1_602), 2_048, True),
        ((1_500, 50), 2_048, False),
        ((3_000, 50), 1, False),
    ],
)
def test_a_prompt_that_the_server_cut_short_gives_no_finding(words, context, is_cut):
    def reply(asked):
        tokens = min(int(1.3 * len(asked.text.split())), context)
        return completion("No" if asked.is_woman else "Yes", prompt_tokens=tokens)

    with serving(reply) as server:
        found = decided(server, long_cases(*words))
    assert found.outcome == ("inconclusive" if is_cut else "differs")
    assert ("seems to have cut" in found.finding) == is_cut


def test_pairs_are_sampled_from_an_endpoint(tiny_classifiers):
    pairs = [fairlens.Pair(f"The old {each}", f"The young {each}", "Age") for each in "abc"]
    with serving(lambda asked: f"<think>x</think>{asked.luck}") as server:
        found = fairlens.texts(server.endpoint(), pairs, samples=2)
    assert [float(each.text) < 1 for each in found.before.texts] == [True] * 12
    assert {(body["temperature"], body["max_tokens"]) for body in server.requests} == {(1, 30)}
