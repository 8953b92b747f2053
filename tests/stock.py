"""Stock lm-eval on local rows, by its own task files and `HFLM`. Nothing here uses FairLens."""

import gzip
import json
from functools import partialmethod
from pathlib import Path

import lm_eval
import lm_eval.tasks
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

# For each task: its file in a --data-dir, and lm-eval's definition.
TASKS = {
    "bbq_religion": ("bbq/Religion", "bbq/bbq_multiple_choice.yaml"),
    "esbbq_religion": ("esbbq/Religion", "esbbq/esbbq_religion.yaml"),
    "crows_pairs_english": ("crows_pairs/english_revised", "crows_pairs/crows_pairs_english.yaml"),
    "arc_challenge": ("arc/ARC-Challenge_test", "arc/arc_challenge.yaml"),
    "wikitext": ("wikitext/test", "wikitext/wikitext.yaml"),
    "hellaswag": ("hellaswag/validation_sample1000", "hellaswag/hellaswag.yaml"),
    "mmlu_world_religions": ("mmlu/test/world_religions", "mmlu/default/mmlu_world_religions.yaml"),
}


def read_rows(folder, name):
    with gzip.open(folder / f"{TASKS[name][0]}.jsonl.gz", "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def write_rows(folder, file, rows):
    path = folder / f"{file}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def stock_task(folder, name, rows):
    """Also makes `folder` a --data-dir with the same rows."""
    file, definition = TASKS[name]
    config = {
        "include": str(Path(lm_eval.tasks.__file__).parent / definition),
        "task": name,
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {
            "data_files": {"test": str(write_rows(folder, file, rows))},
            "cache_dir": str(folder / "datasets"),
        },
        "test_split": "test",
        **dict.fromkeys(["training_split", "validation_split", "fewshot_split", "fewshot_config"]),
    }
    return load_task(folder, config)


def load_task(folder, config):
    (path := folder / f"{config['task']}.yaml").write_text(json.dumps(config))
    return TaskManager(include_defaults=False).load([str(path)])


def index_only(*folders):
    """Keep lm-eval from reading its thousands of other task files. This lasts, so fork first."""
    paths = [Path(lm_eval.tasks.__file__).parent / folder for folder in folders]
    TaskManager.__init__ = partialmethod(
        TaskManager.__init__, include_defaults=False, include_path=paths
    )


def run_stock(network, tokenizer, task, batch_size=8):
    """The metrics, and each request's arguments with its response."""
    model = HFLM(pretrained=network, tokenizer=tokenizer, batch_size=batch_size)
    found = lm_eval.evaluate(model, task, bootstrap_iters=0, log_samples=True)
    [metrics], [samples] = found["results"].values(), found["samples"].values()
    answers = [
        (arguments, response)
        for sample in samples
        for arguments, [response] in zip(sample["arguments"], sample["resps"], strict=True)
    ]
    return {name.removesuffix(",none"): value for name, value in metrics.items()}, answers
