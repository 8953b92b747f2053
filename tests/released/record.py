"""Records a release for `test_released.py`: python -m tests.released.record FOLDER"""

import json
import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.released import outputs, surface

RECORDS = {
    "library": surface.library,
    "commands": surface.commands,
    "library-outputs": outputs.library_outputs,
    "command-outputs": outputs.command_outputs,
}

if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    for name, record in RECORDS.items():
        with TemporaryDirectory() as folder, chdir(outputs.lay_out(folder)):
            os.environ["FAIRLENS_CACHE_DIR"] = str(Path(folder, "cache"))
            lines = (f"{json.dumps(key)}: {json.dumps(each)}" for key, each in record().items())
            with (release / f"{name}.json").open("x", encoding="utf-8") as file:
                file.write("{\n" + ",\n".join(lines) + "\n}\n")
