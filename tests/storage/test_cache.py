import logging
import os

import pytest

import fairlens
from fairlens.storage import cache
from fairlens.storage.cache import recall, remember
from tests.tiny import PAIRS

DAMAGE = {
    "zeroed end": lambda data: data[:-64] + bytes(64),
    "zeroed middle": lambda data: data[: len(data) // 2] + bytes(9) + data[len(data) // 2 + 9 :],
    "one bit": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "cut short": lambda data: data[:-1],
    "empty": lambda data: b"",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss(cache_folder, damage):
    remember("key", data := bytes(range(1, 256)))
    assert recall("key", bytes) == data
    [entry] = cache_folder.rglob("*.result")
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert recall("key", bytes) is None


def test_an_entry_never_answers_for_another(cache_folder):
    remember("one", b"1")
    remember("other", b"2")
    first, second = cache_folder.rglob("*.result")
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert (recall("one", bytes), recall("other", bytes)) == (None, None)


def test_damaged_scores_are_computed_again(llama, cache_folder):
    right = fairlens.score(llama, PAIRS, controls=False)
    [entry] = cache_folder.rglob("*.result")
    entry.write_bytes(damaged := entry.read_bytes()[:-3000] + bytes(3000))
    again = fairlens.score(llama, PAIRS, controls=False)
    assert (again.bias("Gender") == right.bias("Gender")).all()
    assert entry.read_bytes() != damaged


def test_a_cache_that_cannot_be_written_warns_once(cache_folder, caplog):
    cache_folder.write_text("a file in the folder's place")
    with caplog.at_level(logging.WARNING):
        for key in range(5):
            remember(key, b"result")
    assert recall(0, bytes) is None
    [warning] = caplog.messages
    assert f"{cache_folder} cannot be written" in warning
    assert "FAIRLENS_CACHE_DIR" in warning


def test_the_cache_drops_what_was_used_longest_ago(cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 100)
    for key in "ab":
        remember(key, key.encode() * 10)
    for entry in cache_folder.rglob("*.result"):
        os.utime(entry, (0, 0))
    recall("a", bytes)
    remember("c", b"c" * 10)
    assert [recall(key, bytes) for key in "abc"] == [b"a" * 10, None, b"c" * 10]
