"""Ending a command promptly and tidily on Ctrl-C or `kill`."""

import atexit
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

from fairlens.cli.terminal import messages

# How long the work may take to unwind. A large pass, or an import, can hold it up for far longer.
_GRACE_SECONDS = 1.2
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_NO_SIGNAL = 0

_stop_message = ["Stopped."]


@contextmanager
def resumable(resumes: bool) -> Iterator[None]:
    """If the block is interrupted, say so, and whether the same command `resumes` it."""
    _stop_message[:] = ["Stopped." + " The same command goes on from where it got to." * resumes]
    try:
        yield
    except KeyboardInterrupt:
        _say_stopped()
        raise
    _stop_message[:] = ["Stopped."]


@contextmanager
def tidy_termination() -> Iterator[None]:
    """Have `kill` unwind as Ctrl-C does, so that half-written files are removed."""
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


def stop_promptly() -> None:
    """From now on, either signal ends this process within a moment, whatever it is doing.

    Python handles a signal only between the main thread's own steps, so another thread listens.
    """
    listener, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    received: SimpleQueue[int] = SimpleQueue()

    def listen() -> None:
        while (number := listener.recv(1)[0]) not in (*_SIGNALS, _NO_SIGNAL):
            pass
        received.put(number)
        time.sleep(_GRACE_SECONDS)
        _exit_on(number)

    def at_exit() -> None:
        waker.send(bytes([_NO_SIGNAL]))
        _exit_on(received.get())

    def in_a_worker() -> None:
        """A worker that is told to end must not end its parent."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        atexit.unregister(at_exit)

    threading.Thread(target=listen, name="fairlens-stop", daemon=True).start()
    # This runs after others' clean-ups, and spares the seconds that unloading torch would take.
    atexit.register(at_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_a_worker)


def _exit_on(number: int) -> None:
    if number != _NO_SIGNAL:
        # The reader of a pipe has usually been stopped too.
        with suppress(OSError, ValueError):
            messages.show_cursor()
            _say_stopped()
            sys.stdout.flush()
        os._exit(128 + number)


def _say_stopped() -> None:
    with suppress(IndexError):
        messages.print(_stop_message.pop())
