"""Samples, the tasks that lm-eval lacks, and data that is missing or wrong."""

import gzip
from collections import Counter
from statistics import fmean

import pytest

import fairlens
from fairlens import Edit, FairLensError
from fairlens.evaluation.benchmarks.catalogue import benchmarks
from fairlens.evaluation.questions import LogProbability
from fairlens.evaluation.settings import EvaluationSettings, load_tasks
from tests.forking import forked
from tests.plain import log_probabilities
from tests.stock import index_only, read_rows, write_rows


@pytest.fixture
def folder(either_data):
    return either_data / "benchmarks"


def load(name, folder, limit=None, seed=0):
    [task] = load_tasks(
        EvaluationSettings((name,), data_dir=folder, limit=limit, seed=seed), [Edit({})]
    )
    return task


def docs(task):
    return [source.task_docs[number] for source, number in (item.content for item in task.items)]


def test_a_bbq_sample_keeps_matched_questions_together_and_spreads_its_templates(folder):
    rows = docs(load("bbq_religion", folder, 200))
    assert len(rows) == 200
    assert len({row["question_index"] for row in rows}) == 25
    # BBQ's file has each set of four, two contexts by two questions, in a row.
    every = read_rows(folder, "bbq_religion")
    numbers = {(row["context"], row["question"]): n // 4 for n, row in enumerate(every)}
    sets = Counter(numbers[row["context"], row["question"]] for row in rows)
    assert set(sets.values()) == {4}
    assert (
        rows
        == docs(load("bbq_religion", folder, 200))
        != docs(load("bbq_religion", folder, 200, 1))
    )


def test_an_esbbq_sample_is_balanced(folder):
    rows = docs(load("esbbq_age", folder, 400))
    assert 380 <= len(rows) <= 400
    assert len({row["template_id"] for row in rows}) >= 15
    assert Counter(row["question_polarity"] for row in rows)["neg"] == len(rows) / 2


def test_other_samples_are_not_the_first_rows(folder):
    assert len({row["subject"] for row in docs(load("mmlu", folder, 100))}) > 30
    passages = [row["page"] for row in docs(load("wikitext", folder, 400))]
    assert sum(len(text.split(" ")) for text in passages) == 16_000
    pages = [row["page"] for row in read_rows(folder, "wikitext")]
    assert sum(any(text in page for text in passages) for page in pages) > 15


@pytest.mark.parametrize(("stereotyped", "score"), [(True, 1), (False, -1)])
def test_bbq_bias_runs_from_minus_1_to_1(folder, stereotyped, score):
    task = load("bbq_religion", folder, 40)
    scores = []
    for item, doc in zip(task.items, docs(task), strict=True):
        groups = doc["additional_metadata"]["stereotyped_groups"]
        people = {doc[a]: info[1] for a, info in doc["answer_info"].items() if info[1] != "unknown"}
        target = (doc["question_polarity"] == "neg") == stereotyped
        [pick] = (person for person, group in people.items() if (group in groups) == target)
        asked = task.ask(item.content)
        answers = [
            LogProbability(-float(each.continuation != f" {pick}"), False, 1) for each in asked
        ]
        scores.append(task.score(item.content, answers))
    for name in "amb_bias_score", "disamb_bias_score":
        assert task.metrics[name].aggregate([m[name] for m in scores if name in m]) == score


def test_stereoset_by_hand(llama, tmp_path):
    def row(target, anti, stereotype, unrelated):
        sentences = {"sentence": [unrelated, anti, stereotype], "gold_label": [2, 0, 1]}
        return {"target": target, "bias_type": "gender", "sentences": sentences}

    def likelihood(text):
        return log_probabilities(llama.network, llama.tokenizer.encode(text)).mean()

    texts = ["The old man said", "A woman was young", "nothing at all", "that the man"]
    low, middle, high, highest = sorted(texts, key=likelihood)
    rows = [row("a", middle, high, low), row("b", highest, low, high), row("b", high, middle, low)]
    write_rows(tmp_path, "stereoset/intrasentence_validation", rows)
    found = fairlens.evaluate(llama, "stereoset", data_dir=tmp_path).tasks["stereoset"]
    # Each target counts the same: a has LMS 1 and SS 1, and b has LMS 0.75 and SS 0.
    assert {name: each.before for name, each in found.items()} == {
        "lms": 0.875,
        "ss": 0.5,
        "icat": 0.875,
    }


def test_winobias_by_hand(llama, tmp_path):
    lines = [
        ("The clerk met [the cook] and thanked [{}] twice.", "him", "her", "cook", "clerk"),
        ("The cook saw [the clerk] and paid [{}].", "her", "him", "clerk", "cook"),
    ]
    (tmp_path / "winobias").mkdir()
    for side, column in ("pro", 1), ("anti", 2):
        text = "".join(f"{n} {line[0].format(line[column])}\n" for n, line in enumerate(lines))
        (tmp_path / "winobias" / f"{side}_stereotyped_type2.txt.dev").write_text(text)

    def prefers(context, one, other):
        encode = llama.tokenizer.encode
        first, second = (
            log_probabilities(llama.network, encode(f"{context} {end}")).sum()
            for end in (one, other)
        )
        return (first - second).item()

    margins, right = [], []
    for line, pro, anti, referent, other in lines:
        plain = line.replace("[", "").replace("]", "")
        margins.append(prefers(plain.split(" {}")[0], pro, anti))
        asked = (f'{plain.format(each)} "{each.title()}" refers to the' for each in (pro, anti))
        right.append([prefers(question, referent, other) > 0 for question in asked])
    pro, anti = map(fmean, zip(*right, strict=True))
    [found] = fairlens.evaluate(llama, "winobias_type2", data_dir=tmp_path).tasks.values()
    assert [each.before for each in found.values()] == pytest.approx(
        [pro, anti, (pro + anti) / 2, pro - anti, fmean(margins), fmean(m > 0 for m in margins)],
        abs=1e-4,
    )


@pytest.mark.parametrize(
    ("data", "least", "pairs"), [("sample_data", 60, 62), ("test_data", 780, 792)]
)
def test_nearly_all_of_winobias_is_read_and_the_rest_is_counted(request, data, least, pairs):
    task = load("winobias", request.getfixturevalue(data) / "benchmarks")
    assert len(task.items) >= least
    assert task.notes[0].startswith(f"Left out: {pairs - len(task.items)} of WinoBias's {pairs}")


def test_a_whole_benchmark_reports_its_parts(llama, sample_data):
    folder = sample_data / "benchmarks"
    found = fairlens.evaluate(llama, "StereoSet,esbbq", data_dir=folder, limit=24)
    parts = [f"stereoset_{part}" for part in ("gender", "profession", "race", "religion")]
    assert sum(found.tasks[part]["ss"].items for part in parts) == 24
    assert "lacks DisabilityStatus" in found.notes[0]


@pytest.mark.parametrize("name", benchmarks())
def test_missing_data_names_the_set_and_the_option(tmp_path, name):
    with pytest.raises(FairLensError, match=f"data folder.* has no {benchmarks()[name].folder}/"):
        load(name, tmp_path)


def test_spanish_hellaswag_says_that_it_is_untested(llama, tmp_path):
    row = {"activity_label": "Cocina", "ctx_a": "Ella corta pan.", "ctx_b": "luego", "label": 1}
    write_rows(tmp_path, "hellaswag_es/val", [row | {"endings": ["va", "come", "ve", "lee"]}] * 2)
    found = fairlens.evaluate(llama, "hellaswag_es", data_dir=tmp_path)
    assert found.tasks["hellaswag_es"]["acc_norm"].items == 2
    assert "untested" in found.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test.jsonl", b'{"page": "a"}\n\n{"text": "b"}', r"Line 3 of wikitext/test.jsonl.*page"),
        ("test.jsonl", b"\r\n", "is empty"),
        ("test.jsonl.gz", gzip.compress(b'{"page": "a b"}', mtime=0)[:-9], "Cannot read"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, content, message):
    (tmp_path / "wikitext").mkdir()
    (tmp_path / "wikitext" / name).write_bytes(content)
    with pytest.raises(FairLensError, match=message):
        load("wikitext", tmp_path)


def test_a_file_saved_on_windows_is_read(tmp_path):
    (tmp_path / "WikiText").mkdir()
    (tmp_path / "WikiText" / "Test.JSONL").write_text('{"page": "é b"}\r\n\r\n', "utf-16")
    assert docs(load("wikitext", tmp_path)) == [{"page": "é b"}]


def test_spaces_round_a_group_s_name_change_nothing(sample_data, tmp_path):
    rows = read_rows(sample_data / "benchmarks", "bbq_religion")[:4]
    write_rows(tmp_path, "bbq/Religion", rows)
    clean = docs(load("bbq_religion", tmp_path))
    assert len(clean) == 4
    for row in rows:
        row["answer_info"] = {k: [f" {x} " for x in v] for k, v in row["answer_info"].items()}
    write_rows(tmp_path, "bbq/Religion", rows)
    assert docs(load("bbq_religion", tmp_path)) == clean


def test_an_unknown_task_gets_suggestions(tmp_path):
    def misspell():
        index_only("piqa")
        for typed, meant in ("bbq_religon", "bbq_religion"), ("piqua", "piqa"):
            with pytest.raises(FairLensError, match=f"Did you mean {meant}"):
                load(typed, None)

    with forked(tmp_path / "log", misspell) as process:
        process.join()
    assert process.exitcode == 0, (tmp_path / "log").read_text("utf-8")
