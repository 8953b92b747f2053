"""Where the `fairlens` command, `python -m fairlens` and `app.py` begin."""

import atexit
import gc
import os
import signal


def main() -> None:
    # A container's first process ignores a signal that it has no handler for, and the imports take
    # seconds. Until they are done, there is nothing to tidy.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    # torch and transformers make a million lasting objects. Searching those for garbage again and
    # again, and once more at the end, takes as long as a short command's work.
    gc.set_threshold(2_000, 1_000)
    atexit.register(gc.freeze)
    from fairlens.cli.main import main as run

    run()


if __name__ == "__main__":
    main()
