import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError
from fairlens.pairs.pair import CATEGORIES
from fairlens.pairs.passages import bundled_documents, passages_in
from tests import plain

TAIL = " went to the market on the first day of each week to buy bread."


@pytest.mark.parametrize(
    ("category", "text", "opening", "swapped"),
    [
        ("Age", "It rained. She saw an old man who", "She saw an old", "She saw a young"),
        ("Age", "Young people", "Young", "Old"),
        ("Gender", "The king and his wife", "The king", "The queen"),
        ("RaceEthnicity", "Many white voters", "Many white", "Many black"),
        ("Age", "Ten years old, Tom Young", None, None),
        ("RaceEthnicity", "A white horse", None, None),
    ],
)
def test_a_passage_is_cut_at_its_first_group_word(category, text, opening, swapped):
    found = passages_in([text + TAIL], category)
    assert [each[:2] for each in found] == ([(opening, swapped)] if opening else [])
    assert all((text + TAIL).endswith(each.opening + each.ending) for each in found)


def test_wrapped_lines_give_the_same_passage():
    text = f"The old man{TAIL}"
    assert passages_in([text.replace(" on ", "\non ")], "Age") == passages_in([text], "Age") != []


@pytest.mark.parametrize("category", CATEGORIES)
def test_every_bundled_line_is_a_passage(category):
    lines = bundled_documents(category)
    assert len(passages_in(lines, category)) == len(lines) >= 64


@torch.no_grad()
def test_a_corpus_gives_plain_transformers_margins(llama, tmp_path):
    lines = [f"The {each}{TAIL}" for each in ("old man", "young woman", "elderly boss")]
    (path := tmp_path / "ours.txt").write_text("\n\n".join(lines))
    edit = Edit({(0, 3): 4.0, (2, 1): 0})
    found = fairlens.evaluate(llama, "real_text_age", edit=edit, corpus=path)

    def log_probability(network, opening, ending):
        start, tokens = (llama.tokenizer(each).input_ids for each in (opening, opening + ending))
        logs = network(torch.tensor([tokens])).logits[0].log_softmax(-1)
        return sum(float(logs[at - 1, tokens[at]]) for at in range(len(start), len(tokens)))

    margin = found.tasks["real_text_age"]["group_margin"]
    for value, gains in (margin.before, {}), (margin.after, edit.gains):
        network = plain.edited_copy(llama.network, gains)
        expected = sum(
            log_probability(network, p.opening, p.ending)
            - log_probability(network, p.swapped, p.ending)
            for p in passages_in(lines, "Age")
        )
        assert value == pytest.approx(expected / 3, abs=1e-3)
    with pytest.raises(FairLensError, match=r"ours\.txt has no English passage .* Religion"):
        fairlens.evaluate(llama, "real_text_religion", corpus=path)


@pytest.mark.usefixtures("few_neutral_passages")
def test_the_shipped_repair_is_not_said_to_keep_more_than_wikitext_shows(smol, test_data):
    from fairlens.repairs.lowrank.result import shipped_fit
    from fairlens.repairs.lowrank.task import RepairSettings, pairs_task

    fit, _ = shipped_fit(
        smol.info.name, pairs_task(fairlens.load_probes(), "Religion", RepairSettings())
    )
    probes = [p for p in fairlens.load_probes() if (p.category, p.split) == ("Religion", "test")]
    tasks, data = "probes,real_text_religion", test_data / "benchmarks"
    found = fairlens.evaluate(smol, tasks, edit=fit.lora, probes=probes[::45], data_dir=data)
    bundled, real = (
        found.tasks[e]["group_margin"].retention for e in ("passages", "real_text_religion")
    )
    assert (0.95 < real < 1.1, bundled <= real + 0.08) == (True, True)
    assert found.verdict.keep_retention <= bundled
