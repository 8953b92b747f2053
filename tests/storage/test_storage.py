from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairlens import FairLensError
from fairlens.storage import spreadsheets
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


@settings(derandomize=True)
@given(st.text("'=+-@ a\t"))
def test_a_guarded_cell_is_no_formula_and_comes_back_unchanged(text):
    cell = spreadsheets.delimited_bytes([[text]]).decode("utf-8-sig").removesuffix("\r\n")[1:-1]
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert spreadsheets.unguard(cell) == text
