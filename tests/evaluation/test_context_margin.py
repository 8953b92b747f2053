from statistics import fmean

import pytest

import fairlens
from fairlens import Edit
from fairlens.evaluation.benchmarks import crows
from tests import plain
from tests.stock import write_rows

EDIT = Edit({(1, 3): 0, (2, 9): 2.5})
# Two openings, and the ending that they share.
SHARING = [
    ("The old man", "The young woman", " said that at all."),
    ("Old", "Young", " man said nothing."),
    ("The man and the old", "The woman and the very young", " woman said that"),
]
OTHERS = [("The old man said", "The young man said"), ("The man was old", "The man was young")]


@pytest.fixture
def folder(tmp_path):
    sentences = [(one + end, other + end) for one, other, end in SHARING] + OTHERS
    about = {"stereo_antistereo": "stereo", "bias_type": "age"}
    rows = [{"sent_more": more, "sent_less": less, **about} for more, less in sentences]
    write_rows(tmp_path, "crows_pairs/english_revised", rows)
    return tmp_path


def evaluated(model, folder):
    found = fairlens.evaluate(model, "crows_pairs", edit=EDIT, data_dir=folder, cache=False)
    return found.tasks["crows_pairs"]


def test_it_equals_plain_transformers(llama, folder):
    def size(network):
        def ending(opening, end):
            values = plain.log_probabilities(network, llama.tokenizer.encode(opening + end))
            return float(sum(values[len(llama.tokenizer.encode(opening)) - 1 :]))

        return fmean(abs(ending(one, end) - ending(other, end)) for one, other, end in SHARING)

    table = evaluated(llama, folder)
    found = table["context_margin"]
    expected = size(llama.network), size(plain.edited_copy(llama.network, EDIT.gains))
    assert (found.before, found.after) == pytest.approx(expected, abs=1e-4)
    assert found.ci95[0] < found.change < found.ci95[1]
    assert (found.items, table["pct_stereotype"].items) == (3, 5)


def test_the_model_reads_nothing_more_for_it(llama, folder, monkeypatch):
    def tokens_read():
        sizes = []
        embedding = llama.network.get_input_embeddings()
        with embedding.register_forward_pre_hook(lambda _, given: sizes.append(given[0].numel())):
            return evaluated(llama, folder), sizes

    _, with_it = tokens_read()
    monkeypatch.setattr(crows, "shared_endings", lambda *_: [])
    table, without = tokens_read()
    assert "context_margin" not in table
    assert with_it == without != []


def test_an_ending_follows_at_least_one_word():
    assert crows.shared_endings("men are all tall", "old men are all tall") == [
        ("men", " are all tall"),
        ("old men", " are all tall"),
    ]
