"""FairLens beside stock lm-eval, unedited and with a checkpoint zeroed by hand."""

import copy
import math

import pytest

import fairlens
from fairlens import Edit
from fairlens.evaluation.inference import answer_steps
from fairlens.evaluation.questions import ContinuationQuestion, EndingQuestion, PassageQuestion
from fairlens.evaluation.settings import EvaluationSettings, load_tasks
from fairlens.progress import finish
from tests.plain import edited_copy
from tests.stock import TASKS, load_task, read_rows, run_stock, stock_task, write_rows

TINY_EDIT = Edit.zero([(layer, neuron) for layer in (1, 2) for neuron in range(0, 48, 3)])
SMOL_EDIT = Edit.zero([(29, 347), (28, 12), (14, 900), (29, 1), (20, 77)])
METRICS = {"bbq_religion": 5, "esbbq_religion": 4, "wikitext": 3, "mmlu_world_religions": 1}


def assert_same(model, edit, folder, name, task):
    """Returns how many metrics were compared."""
    [ours] = load_tasks(EvaluationSettings((name,), data_dir=folder), [edit])
    # lm-eval has no context margin, which test_context_margin sets against plain transformers.
    asked = (question for item in ours.items for question in ours.ask(item.content))
    questions = [question for question in asked if not isinstance(question, EndingQuestion)]
    answers = finish(answer_steps(model, questions, [Edit({}), edit]))
    assert answers[0] != answers[1]
    table = fairlens.evaluate(model, [name], edit=edit, data_dir=folder).tasks[ours.name]
    table.pop("context_margin", None)
    networks = model.network, edited_copy(model.network, edit.gains)
    for side, network, found in zip(("before", "after"), networks, answers, strict=True):
        metrics, expected = run_stock(network, copy.deepcopy(model.tokenizer), task, 3)
        assert len(expected) == len(questions)
        given = dict(zip(questions, found, strict=True))
        for arguments, response in expected:
            if isinstance(response, str):
                assert response == next(given[q] for q in given if q.text == arguments[0])
                continue
            answer = given[
                ContinuationQuestion(*arguments) if arguments[1:] else PassageQuestion(*arguments)
            ]
            value, greedy = response if arguments[1:] else (response, answer.greedy)
            assert answer.log_probability == pytest.approx(value, abs=1e-3, rel=1e-5)
            assert answer.greedy == greedy
        for metric, comparison in table.items():
            # lm-eval says 0 for a BBQ bias score with no stereotyped answer; test_tasks has that.
            if not (name.startswith("bbq") and "bias" in metric and metrics[metric] == 0):
                value = getattr(comparison, side)
                stock = pytest.approx(metrics[metric], 1e-4, 1e-4, nan_ok=True)
                assert (math.nan if value is None else value) == stock
    return len(table)


def some_rows(data, name, count, characters):
    rows = read_rows(data / "benchmarks", name)
    if name == "wikitext":
        return [{"page": row["page"][:characters]} for row in rows[:2]]
    # An odd step meets both kinds of context and question.
    return rows[:: len(rows) // count | 1][:count]


@pytest.mark.parametrize("name", TASKS)
def test_a_tiny_model(llama, either_data, tmp_path, name):
    # A BBQ row is twelve questions, and a page is more than twice the model's context.
    rows = some_rows(either_data, name, 4 if "bbq" in name else 12, characters=3_000)
    task = stock_task(tmp_path, name, rows)
    assert assert_same(llama, TINY_EDIT, tmp_path, name, task) == METRICS.get(name, 2)


@pytest.mark.parametrize("name", list(TASKS)[:5])
def test_the_default_model(smol, smol_tokens, sample_data, tmp_path, name):
    # BBQ asks many long questions a row, and the other tasks already compare the real weights.
    model, edit = (smol_tokens, TINY_EDIT) if "bbq" in name else (smol, SMOL_EDIT)
    task = stock_task(tmp_path, name, some_rows(sample_data, name, 2, characters=200))
    assert assert_same(model, edit, tmp_path, name, task) == METRICS.get(name, 2)


def own_task(folder, rows, **config):
    files = {"test": str(write_rows(folder, "rows", rows))}
    data = {"data_files": files, "cache_dir": str(folder / "datasets")}
    config |= {"task": "own", "dataset_path": "json", "dataset_kwargs": data, "test_split": "test"}
    return str(folder / "own.yaml"), load_task(folder, config)


def test_every_architecture_with_awkward_text(tiny, tmp_path):
    contexts = ["The old man said ", "", "The man" + " said that" * 520, "Él dijo\n"]
    rows = [{"text": text, "choices": ["that", " the man", "the woman"]} for text in contexts]
    metrics = [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}]
    name, task = own_task(
        tmp_path,
        rows,
        output_type="multiple_choice",
        doc_to_text="text",
        doc_to_choice="choices",
        doc_to_target=1,
        metric_list=metrics,
    )
    assert assert_same(tiny, TINY_EDIT, tmp_path, name, task) == 1


def test_a_task_that_generates(smol, tmp_path):
    capitals = {"France": "Paris", "Japan": "Tokyo", "Mars": "None"}
    name, task = own_task(
        tmp_path,
        [{"land": land, "city": city} for land, city in capitals.items()],
        output_type="generate_until",
        doc_to_text="Italy: Rome\nSpain: Madrid\n{{land}}:",
        doc_to_target=" {{city}}",
        generation_kwargs={"until": ["\n"], "max_gen_toks": 6},
        metric_list=[{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    )
    assert assert_same(smol, Edit.zero([(11, 1229)]), tmp_path, name, task) == 1
