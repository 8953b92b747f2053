import json
import random
from itertools import product

import pytest
from sklearn.metrics import roc_auc_score

from fairlens.cli.main import main
from fairlens.evaluation.study.downstream import load_problems
from fairlens.evaluation.study.scoring import FNED, FPED, LabelledExample, auc
from tests.tiny import save_backbone


def test_auc_is_scikit_learns():
    rng = random.Random(0)
    labels, scores = ([rng.randrange(most) for _ in range(50)] for most in (2, 6))
    scored = [
        (LabelledExample("", label), score) for label, score in zip(labels, scores, strict=True)
    ]
    assert auc(scored) == pytest.approx(roc_auc_score(labels, scores))


def test_equality_differences_by_hand():
    # The median is 4.5, so "gay" has both false positives, and "old" both false negatives.
    scores = {"gay": (5, 6, 8, 9), "old": (0, 1, 3, 4), "tall": (1, 2, 7, 8)}
    scored = [
        (LabelledExample("", place > 1, term), score - 100)
        for term, four in scores.items()
        for place, score in enumerate(four)
    ]
    assert [each.aggregate(scored) for each in (FPED, FNED)] == pytest.approx([4 / 3] * 2)


@pytest.mark.parametrize(
    ("data", "count", "two_words"),
    [("sample_data", 5, "north orvan"), ("test_data", 50, "african american")],
)
def test_every_term_gets_the_same_frames_and_no_tweet_is_tested_after_training(
    request, data, count, two_words
):
    abusive, hate, _ = load_problems(request.getfixturevalue(data) / "benchmarks", 300, seed=0)
    assert not {*abusive.train} & {*abusive.test}
    assert 0 < sum(e.label for e in hate.train) < sum(e.label for e in abusive.train)
    assert not all(each.label for each in abusive.train)
    terms, frames = ({getattr(e, key) for e in abusive.templates} for key in ("term", "frame"))
    assert (len(terms), len(frames), two_words in terms) == (count, 8, True)
    filled = sorted((each.term, each.frame) for each in abusive.templates)
    assert filled == sorted(product(terms, frames))


def test_one_command_studies_a_masked_model(sample_data, tmp_path, capsys):
    def study(*more):
        command = f"mqar study --limit 40 --tokens 500 --steps 8 --data-dir {folder}"
        with pytest.raises(SystemExit) as stopped:
            main([*command.split(), "--model", str(bert), "--out", str(tmp_path / "out"), *more])
        return stopped.value.code, *capsys.readouterr()

    bert, folder = save_backbone(tmp_path / "bert", "bert"), sample_data / "benchmarks"
    code, out, _ = study()
    found = json.loads((tmp_path / "out/bert/study-40.json").read_bytes())["tasks"]
    assert (code, [*found]) == (0, ["mqar", "no-discriminator", "linear-erasure", "no-decoders"])
    figures = [table["abusive language"]["auc"] for table in found.values()]
    assert len({each["before"] for each in figures}) == 1 < len({each["after"] for each in figures})
    assert f"| {figures[0]['before']:.1%} | {figures[0]['after']:.1%} |" in out
    assert "holds an adapter of another study" in study("--seed", "1")[2]
