"""A folder is replaced whole or not at all, wherever its writer is stopped."""

import errno
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, suppress
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import pytest

from fairlens import FairLensError
from fairlens.storage.files import write_atomically
from fairlens.storage.folders import holds_earlier_result, write_folder, writing_folder

OLD = {"list.json": b"old", "weights": b"old", "parts/one": b"old", "only-old": b"old"}
NEW = {"list.json": b"new", "weights": b"new", "parts/one": b"new", "only-new": b"new"}
OWN = {"notes.txt": b"mine"}


def content(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".partial" not in str(path))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def replace(folder):
    write_folder(folder, NEW, replacing=map(folder.joinpath, OLD))


def stopped_at(step, stop, work):
    """Run `work`, and `stop` it before that call to the file system. Says whether it got there."""
    calls = count()

    def stopping(real):
        return lambda *args, **options: stop() if next(calls) == step else real(*args, **options)

    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        for name in "rename", "replace", "unlink", "rmdir", "mkdir", "fsync":
            patch.setattr(os, name, stopping(getattr(os, name)))
        work()
    return next(calls) > step


def interrupted_at(step, work):
    def interrupt():
        raise KeyboardInterrupt

    return stopped_at(step, interrupt, work)


def killed_at(step, work):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    try:
        stopped_at(step, lambda: os._exit(9), work)
    finally:
        os._exit(0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("own", [{}, OWN], ids=["only FairLens's files", "with the user's"])
@pytest.mark.parametrize("stop", [interrupted_at, killed_at])
def test_stopped_at_every_step(small_process, tmp_path, stop, own):
    small_process.submit(stop_at_every_step, tmp_path, stop, own).result()


@pytest.fixture(scope="module")
def small_process():
    """It forks quickly, unlike this one, which may hold torch and several models."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield pool


def stop_at_every_step(tmp_path, stop, own):
    outcomes = []
    for step in count():
        write_folder(folder := tmp_path / str(step) / "out", OLD | own, replacing=())
        if not stop(step, lambda folder=folder: replace(folder)):
            break
        assert not {b"old", b"new"} <= {*content(folder).values()}
        if stop is interrupted_at or not own:
            assert content(folder) in (OLD | own, NEW | own)
        assert holds_earlier_result(folder, "list.json", "thing")
        assert content(folder) in (OLD | own, NEW | own)
        outcomes.append(content(folder)["weights"])
        write_atomically(folder.parent / "beside", b"")
        assert not list(folder.parent.rglob("*.partial"))
    assert {*outcomes} == {b"old", b"new"}
    assert content(folder) == NEW | own


def test_the_working_directory_and_a_link_stay_what_they_are(tmp_path):
    for name in "here", "linked":
        write_folder(tmp_path / name, OLD, replacing=())
    with chdir(tmp_path / "here"):
        replace(Path())
        assert content(Path()) == NEW
    (tmp_path / "linked").chmod(0o750)
    (tmp_path / "link").symlink_to("linked")
    replace(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert content(tmp_path / "linked") == NEW
    assert (tmp_path / "linked").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("name", ["only-new", "only-new/inside", "parts"])
def test_a_file_of_the_user_in_the_way_stops_it_and_loses_nothing(tmp_path, name):
    before = {"list.json": b"old", name: b"mine"}
    write_folder(folder := tmp_path / "out", before, replacing=())
    with pytest.raises(FairLensError, match=f"{name.partition('/')[0]} is in the way"):
        replace(folder)
    assert content(folder) == before


def test_only_the_leftovers_of_dead_runs_are_cleared(tmp_path):
    (file := tmp_path / f".{'a' * 32}.partial").write_text("half")
    (folder := tmp_path / f".{'b' * 32}.partial" / "new").mkdir(parents=True)
    (own := tmp_path / ".thesis.partial").write_text("mine")
    with writing_folder(tmp_path / "out") as new:
        (new / "file").write_text("going")
        write_atomically(tmp_path / "other", b"")
    assert (file.exists(), folder.exists()) == (False, False)
    assert {*tmp_path.iterdir()} == {own, tmp_path / "out", tmp_path / "other"}
    assert content(tmp_path / "out") == {"file": b"going"}


@pytest.mark.parametrize("write", [lambda path: write_atomically(path, b"new"), replace])
def test_every_file_reaches_the_disk_before_it_has_its_name(tmp_path, monkeypatch, write):
    target, flushed = tmp_path / "out", {}
    monkeypatch.setattr(
        os, "fsync", lambda file: flushed.update({os.fstat(file.fileno()).st_ino: target.exists()})
    )
    write(target)
    files = [path for path in (target, *target.rglob("*")) if path.is_file()]
    assert flushed == dict.fromkeys((path.stat().st_ino for path in files), False) != {}


def test_another_run_inside_the_folder_goes_on(tmp_path):
    write_folder(folder := tmp_path / "out", OLD, replacing=())
    with writing_folder(folder / "inner") as inner:
        (inner / "file").write_bytes(b"inner")
        replace(folder)
    assert content(folder) == NEW | {"inner/file": b"inner"}


def test_an_empty_folder_and_a_linked_part_are_not_exchanged(tmp_path):
    (folder := tmp_path / "out").mkdir()
    before = folder.stat().st_ino
    write_folder(folder, OLD, replacing=())
    (folder / "parts").rename(tmp_path / "elsewhere")
    (folder / "parts").symlink_to(tmp_path / "elsewhere")
    replace(folder)
    assert (folder.stat().st_ino, (tmp_path / "elsewhere/one").read_bytes()) == (before, b"new")


def test_a_file_system_without_locks_can_be_written(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    write_atomically(tmp_path / "file", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"new")]


def test_a_lock_that_cannot_be_made_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr("filelock.FileLock._acquire", lambda _: None)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("It waited."))
    replace(tmp_path / "out")
    assert content(tmp_path / "out") == NEW


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_runs_that_write_one_new_folder_the_later_is_told_so(tmp_path, exists):
    def race(folder, files):
        if exists:
            folder.mkdir()
        with writing_folder(folder) as staged:
            (staged / "weights").write_bytes(b"new")
            write_folder(folder, files, replacing=())

    race(tmp_path / "same", {"weights": b"new"})
    assert content(tmp_path / "same") == {"weights": b"new"}
    with pytest.raises(FairLensError, match="Another run or program wrote"):
        race(tmp_path / "different", OLD)
    assert content(tmp_path / "different") == OLD
