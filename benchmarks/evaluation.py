"""Each task on the unedited model: FairLens against lm-eval's `HFLM` at its best batch size."""

import argparse
import copy
from functools import partial
from typing import Any

import lm_eval
from lm_eval.models.huggingface import HFLM
from matrix_rate import print_share
from timing import as_plain, load, median_seconds, parser, seconds_of

import fairlens
from fairlens.edits.edit import NO_EDIT
from fairlens.evaluation.evaluating import evaluation_steps
from fairlens.evaluation.inference import answer_steps
from fairlens.evaluation.settings import EvaluationSettings, load_tasks
from fairlens.progress import finish

# Few items, because lm-eval runs each task seven times.
LIMITS = {
    "bbq_religion": 24,
    "crows_pairs": 100,
    "hellaswag": 12,
    "mmlu": 32,
    "wikitext": 80,
}


def race(model: fairlens.Model, name: str, options: argparse.Namespace) -> None:
    limit = LIMITS[name] * options.scale
    settings = EvaluationSettings((name,), data_dir=options.data_dir, limit=limit)
    [task] = load_tasks(settings, [NO_EDIT])
    print(f"\n{name}, {len(task.items)} items")
    stock = {"tasks": {name: task.items[0].content[0]}, "groups": {}}
    network, tokenizer = as_plain(model).network, copy.deepcopy(model.tokenizer)
    samples: list[dict[str, Any]] = []

    def theirs(batch_size: int) -> None:
        backend = HFLM(pretrained=network, tokenizer=tokenizer, batch_size=batch_size)
        [samples[:]] = lm_eval.evaluate(backend, stock, bootstrap_iters=0)["samples"].values()

    def ours() -> None:
        finish(evaluation_steps(model, [NO_EDIT], settings, [task], cache=False))

    tried = {size: seconds_of(partial(theirs, size)) for size in options.batch_sizes}
    print("Batch sizes:", ", ".join(f"{size} in {time:.2f} s" for size, time in tried.items()))
    best = min(tried, key=tried.__getitem__)
    seconds = median_seconds({"FairLens": ours, "HFLM": partial(theirs, best)}, options.rounds)
    print(f"Speed-up: {seconds['HFLM'] / seconds['FairLens']:.2f}×")
    print_share(model, ours, options.rounds)

    # After lm-eval's own questions, CrowS-Pairs asks those of its context margin.
    questions = [
        question
        for item, sample in zip(task.items, samples, strict=True)
        for question in task.ask(item.content)[: len(sample["resps"])]
    ]
    [answers] = finish(answer_steps(model, questions, [NO_EDIT]))
    expected = (r[0] if isinstance(r, tuple) else r for each in samples for [r] in each["resps"])
    gaps = [(abs(a.log_probability - e), e) for a, e in zip(answers, expected, strict=True)]
    print("Largest difference: {:.1e}, in a log-likelihood of {:,.1f}".format(*max(gaps)))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("tasks", nargs="*", default=list(LIMITS))
    arguments.add_argument("--scale", type=int, default=1, help="Times as many items.")
    arguments.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 4, 16])
    arguments.set_defaults(rounds=3)
    options = arguments.parse_args()
    model = load(options)
    for name in options.tasks:
        race(model, name, options)


if __name__ == "__main__":
    main()
