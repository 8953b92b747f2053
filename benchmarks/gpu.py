"""Check and time FairLens on a CUDA GPU, in bfloat16, on random weights of Llama-3.2-1B's shape."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from random_model import save_random_model
from timing import parser, seconds_of

import fairlens
from fairlens.edits.identity import DEFAULT_MODEL

HERE = Path(__file__).parent
CATEGORY = "Religion"


def operations(model: fairlens.Model, folder: Path) -> dict[str, Callable[[], object]]:
    """Each with its defaults on the bundled English data, and without the cache."""
    pairs, one = fairlens.load_pairs("builtin:en"), {"category": CATEGORY, "cache": False}
    scores = fairlens.score(model, pairs, cache=False)
    edit = fairlens.Edit.zero(scores.top(20, CATEGORY))
    prompts = [pairs[0].prompt_1, pairs[0].prompt_2]
    return {
        "score": lambda: fairlens.score(model, pairs, cache=False),
        "generate": lambda: fairlens.generate(model, prompts, edit=edit),
        "evaluate": lambda: fairlens.evaluate(model, edit=edit, **one),
        "sweep": lambda: fairlens.sweep(model, scores, **one),
        "decisions": lambda: fairlens.decisions(model, cache=False),
        "trace": lambda: fairlens.trace(model, **one),
        "steer": lambda: fairlens.steer(model, **one),
        "repair": lambda: fairlens.repair(model, **one),
        "export": lambda: fairlens.export(edit, folder / "export", model=model, overwrite=True),
    }


def time_operations(folder: Path) -> None:
    model = fairlens.load_model(folder / "model")
    print(f"{model}, {torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name, work in operations(model, folder).items():
        torch.cuda.reset_peak_memory_stats()
        seconds, peak = seconds_of(work), torch.cuda.max_memory_allocated() / 1e9
        print(f"{name}: {seconds:.2f} s, {peak:.1f} GB on the GPU", flush=True)


def run(*arguments: object) -> int:
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=HERE.parent).returncode


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--tokenizer", default=f"{DEFAULT_MODEL}-Instruct")
    options = arguments.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA GPU here that this build of PyTorch can use.")
    failures = [run("-m", "pytest", "-q", "-n", 4, "tests/accelerator")]
    with TemporaryDirectory() as name:
        with torch.device("cuda"):
            save_random_model(model := Path(name, "model"), options.tokenizer)
        time_operations(Path(name))
        data = ["--data-dir", options.data_dir.resolve()] if options.data_dir else []
        races = {
            "scoring.py": ["builtin:en"],
            "generation.py": [],
            "behaviour.py": [],
            "evaluation.py": ["bbq_religion", "arc_challenge", "--scale", 8, *data],
        }
        for script, own in races.items():
            failures.append(run(HERE / script, *own, "--model", model, "--rounds", 3))
    sys.exit(any(failures))


if __name__ == "__main__":
    main()
