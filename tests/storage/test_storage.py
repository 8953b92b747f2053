import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairlens import FairLensError
from fairlens.storage import cache, spreadsheets
from fairlens.storage.files import read_bytes, write_atomically


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    (target := tmp_path / "file").write_bytes(b"old")

    def disk_full(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", disk_full)
    with pytest.raises(FairLensError, match="No space left"):
        write_atomically(target, b"new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_file_is_read_up_to_its_limit(tmp_path):
    (path := tmp_path / "file").write_bytes(b"12345")
    assert read_bytes(path, limit=5) == b"12345"
    with pytest.raises(FairLensError, match="larger than the limit"):
        read_bytes(path, limit=4)


def test_the_cache_drops_what_was_used_longest_ago(cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 25)
    for key in "ab":
        cache.remember(key, key.encode() * 10)
    for entry in cache_folder.rglob("*.result"):
        os.utime(entry, (0, 0))
    cache.recall("a", Path.read_bytes)
    cache.remember("c", b"c" * 10)
    assert [cache.recall(key, Path.read_bytes) for key in "abc"] == [b"a" * 10, None, b"c" * 10]


def test_a_cache_that_cannot_be_written_only_warns(cache_folder, caplog):
    cache_folder.write_text("a file where the folder should be")
    cache.remember("key", b"value")
    assert cache.recall("key", Path.read_bytes) is None
    assert "not cached" in caplog.text


@settings(derandomize=True)
@given(st.text("'=+-@ a\t"))
def test_a_guarded_cell_is_no_formula_and_comes_back_unchanged(text):
    cell = spreadsheets.delimited_bytes([[text]]).decode("utf-8-sig").removesuffix("\r\n")[1:-1]
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert spreadsheets.unguard(cell) == text
