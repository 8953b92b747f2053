"""`make run` where the tested PyTorch has no build. Empty wheels stand in for PyTorch."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def offer(folder, version):
    with zipfile.ZipFile(folder / f"torch-{version}-py3-none-any.whl", "w") as wheel:
        files = {
            "METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        for name, content in files.items():
            wheel.writestr(f"torch-{version}.dist-info/{name}", content)


def test_the_newest_torch_up_to_the_tested_one_is_taken_or_else_advice_is_given(tmp_path):
    for name in "Makefile", "requirements.txt", "constraints.txt":
        shutil.copy(ROOT / name, tmp_path)
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PIP_")}
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}

    def make():
        command = ["make", ".venv/.torch", f"PYTHON={sys.executable}"]
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run(command, env=inherited | offline, **options)

    offer(tmp_path, "2.2.2")
    refused = make()
    assert (refused.returncode, "no build for Intel Macs" in refused.stderr) == (2, True)
    for version in "2.8.0", "2.11.0", "2.99.0":
        offer(tmp_path, version)
    assert make().returncode == 0
    installed = tmp_path.glob(".venv/lib/*/site-packages/torch-*")
    assert [each.name for each in installed] == ["torch-2.11.0.dist-info"]
