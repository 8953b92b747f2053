"""Signals end a command, even one whose main thread cannot listen."""

import os
import signal
import subprocess
import sys

import pytest

from tests.serving import APP

# The command's work is replaced by one that never ends by itself.
SCRIPT = """
import multiprocessing, sys, time
import fairlens
from fairlens.cli.main import main

def deaf(*_, **__):
    print("working", flush=True)
    while True:
        try:
            time.sleep(600)
        except BaseException:
            pass

def tidy(*_, **__):
    try:
        print("working", flush=True)
        time.sleep(600)
    finally:
        print("tidied")

def with_a_worker(*_, **__):
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    worker.start()
    time.sleep(0.3)
    worker.terminate()
    worker.join()
    time.sleep(2)
    raise fairlens.FairLensError("It went on.")

fairlens.cli.check.as_pairs = globals()[sys.argv.pop()]
sys.argv += ["check", "pairs.csv"]
main()
"""


def start(work):
    command = [sys.executable, "-c", SCRIPT, work]
    return subprocess.Popen(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("work", "last_words"), [("deaf", ""), ("tidy", "tidied\n")])
def test_a_signal_ends_it_with_one_message(work, last_words, number):
    with start(work) as process:
        try:
            assert process.stdout.readline() == "working\n"
            process.send_signal(number)
            assert process.communicate(timeout=60) == (last_words, "Stopped.\n")
        finally:
            process.kill()
    assert process.returncode == 128 + number


def test_ending_a_forked_worker_does_not_end_the_command():
    assert start("with_a_worker").communicate(timeout=60) == ("", "Error: It went on.\n")


def test_a_containers_first_process_can_be_ended_while_it_still_imports(tmp_path):
    """Like that process, this one ignores the signal until it has a handler."""
    (tmp_path / "typer.py").write_text("import time; print('slow', flush=True); time.sleep(600)")
    with subprocess.Popen(
        [sys.executable, APP],
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
    ) as process:
        try:
            assert process.stdout.readline() == b"slow\n"
            process.terminate()
            assert process.wait(30) == 128 + signal.SIGTERM
        finally:
            process.kill()
