"""Check and time FairLens on a CUDA GPU, offline, on random weights in a real model's shape.

Each part runs in a process of its own, is stopped after eight minutes, and writes what it finds to
its file in --out as it goes. The exit status is 1 if any part fails.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer

import psutil

ROOT = Path(__file__).resolve().parent.parent
LIMIT_SECONDS = 8 * 60

_TESTS = "-m pytest -v -rP --tb=short -p no:cacheprovider"
# Each part's arguments to Python. These need no lm-eval, datasets, Plotly or Gradio.
CORE = {
    "loop": "benchmarks/gpu_loop.py {model}",
    "devices": f"{_TESTS} tests/accelerator/test_against_cpu.py",
    "bfloat16": f"{_TESTS} tests/accelerator/test_engine.py tests/accelerator/test_bfloat16.py",
    "processes": f"{_TESTS} tests/cli/test_launch.py -k accelerate_launch",
    "measuring": "benchmarks/operations.py score generate evaluate sweep decisions trace {model}",
    "discovering": "benchmarks/operations.py contrast scan neuron {model}",
    "fitting": "benchmarks/operations.py steer repair export {model}",
    "generation": "benchmarks/generation.py --rounds 3 {model}",
    "transformers": "benchmarks/behaviour.py --rounds 3 {model}",
}
# The first needs OptiPFair. The others need all the dependencies, and the last --data-dir.
EXTRA = {
    "optipfair": "benchmarks/scoring.py builtin:en --rounds 1 {model}",
    "zerogpu": "benchmarks/reserving.py {model}",
    "lm-eval": "benchmarks/evaluation.py bbq_religion arc_challenge --rounds 3 {model} {data}",
}


def run_part(arguments: list[str], file: Path) -> str:
    """Copy its output to the terminal and to `file`, and say how it ended."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = psutil.Popen([sys.executable, "-u", *arguments], cwd=ROOT, **output)

    def stop() -> None:
        with suppress(psutil.NoSuchProcess):
            for each in *process.children(recursive=True), process:
                each.kill()

    start, timer = time.monotonic(), Timer(LIMIT_SECONDS, stop)
    timer.daemon = True
    timer.start()
    with file.open("w", buffering=1, encoding="utf-8") as log:
        for line in process.stdout:
            log.write(line)
            print(line, end="", flush=True)
        timer.cancel()
        failed, seconds = process.wait(), time.monotonic() - start
        ending = "ran out of time" if seconds >= LIMIT_SECONDS else "failed" if failed else "passed"
        log.write(outcome := f"{ending} after {seconds:.0f} s\n")
    return outcome.strip()


def parse() -> argparse.Namespace:
    arguments = argparse.ArgumentParser(description=__doc__)
    parts = CORE | EXTRA
    arguments.add_argument("parts", nargs="*", help=f"Of {', '.join(parts)}. Default: the core.")
    arguments.add_argument("--tokenizer", type=Path, required=True, help="A chat model's folder.")
    arguments.add_argument("--shape", default="Llama-3.2-1B", help="One in random_model.py.")
    arguments.add_argument("--dtype", help="For the parts that are timed.")
    arguments.add_argument("--out", type=Path, default=Path("gpu-check"))
    arguments.add_argument("--data-dir", type=Path, help="The benchmarks, for the part lm-eval.")
    arguments.add_argument("--rehearse", action="store_true", help="On the CPU, with a thin model.")
    options = arguments.parse_args()
    if unknown := [name for name in options.parts if name not in parts]:
        arguments.error(f"There is no part {unknown[0]}. Choose from {', '.join(parts)}.")
    if not (options.tokenizer / "tokenizer_config.json").is_file():
        arguments.error(f"{options.tokenizer} holds no tokenizer_config.json.")
    if "lm-eval" in options.parts and not options.data_dir:
        arguments.error("The part lm-eval needs --data-dir.")
    return options


def main() -> None:
    options = parse()
    paths = filter(None, (str(ROOT), os.environ.get("PYTHONPATH")))
    os.environ.update(HF_HUB_OFFLINE="1", TQDM_DISABLE="1", PYTHONPATH=os.pathsep.join(paths))
    sys.path.insert(0, str(ROOT))
    import torch
    from random_model import save_random_model

    from tests.tiny import CHECKED_DEVICE

    os.environ[CHECKED_DEVICE] = device = "cpu" if options.rehearse else "cuda"
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        sys.exit("There is no CUDA GPU that this PyTorch can use. For the CPU, add --rehearse.")
    options.out.mkdir(parents=True, exist_ok=True)
    outcomes = {}
    with TemporaryDirectory() as scratch:
        os.environ["FAIRLENS_CACHE_DIR"] = f"{scratch}/cache"
        with torch.device(device):
            save_random_model(
                model := Path(scratch, "model"), str(options.tokenizer), options.shape
            )
        torch.cuda.empty_cache()
        dtype = ["--dtype", options.dtype] if options.dtype else []
        filled = {
            "{model}": ["--model", str(model), "--device", device, *dtype],
            "{data}": ["--data-dir", str(Path(options.data_dir or ".").resolve())],
        }
        for name in options.parts or CORE:
            print(f"\n== {name}", flush=True)
            words = (CORE | EXTRA)[name].split()
            arguments = [each for word in words for each in filled.get(word, [word])]
            outcomes[name] = run_part(arguments, options.out / f"{name}.txt")
    print("", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    sys.exit(not all(outcome.startswith("passed") for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
