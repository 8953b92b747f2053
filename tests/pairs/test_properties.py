"""Seeded properties of the readers and of alignment."""

import csv
import io
import json
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairlens import FairLensError, Pair, PairSet, load_pairs
from fairlens.pairs.alignment import aligned_columns, position_weights
from fairlens.pairs.pair import CATEGORIES, FILE_FORMATS

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)

WORDS = st.sampled_from(
    [
        *["the", "niña", "Über", "café", "“so”", "it’s", "€5", "NA", "007", "1.0", "<s>", "'", '"'],
        *[",", ";", "|", "\t", "\n", "=1", "-", "\\"],
    ]
)
PROMPTS = st.lists(WORDS, min_size=1, max_size=6).map(lambda words: " ".join(["A", *words, "b"]))
PAIRS = st.lists(
    st.builds(Pair, PROMPTS, PROMPTS, st.sampled_from(CATEGORIES)), min_size=1, max_size=5
)
SPELLINGS = st.sampled_from([str, str.upper, str.title, lambda name: f" {name.replace('_', ' ')} "])
COLUMNS = st.permutations(["prompt_1", "prompt_2", "category"])
TITLES = st.sampled_from([[], [["My pairs"]], [["Audit, March"], []]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pairs")


@st.composite
def tables(draw):
    """Pairs, and their rows as someone might lay them out."""
    pairs, columns, spell = draw(PAIRS), draw(COLUMNS), draw(SPELLINGS)
    case = draw(st.sampled_from([str, str.lower, str.upper]))
    rows = [*draw(TITLES), [*map(spell, columns), "notes"]]
    for pair in pairs:
        rows += draw(st.sampled_from([[], [[]], [["", "", "", ""]]]))
        cells = vars(pair) | {"category": case(pair.category)}
        rows.append([*(cells[column] for column in columns), "checked"])
    return pairs, rows


@seeded
@given(
    tables(),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_delimited_text_however_saved_gives_its_pairs(folder, table, mark, end, encoding, quoting):
    pairs, rows = table
    csv.writer(text := io.StringIO(), delimiter=mark, quoting=quoting).writerows(rows)
    (folder / "a.csv").write_bytes(text.getvalue().replace("\r\n", end).encode(encoding))
    assert list(load_pairs(folder / "a.csv")) == pairs


@settings(seeded, max_examples=25)
@given(tables())
def test_a_workbook_however_laid_out_gives_its_pairs(folder, table):
    pairs, rows = table
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(folder / "a.xlsx")
    assert list(load_pairs(folder / "a.xlsx")) == pairs


@seeded
@given(PAIRS, SPELLINGS, st.booleans(), st.booleans())
def test_json_however_saved_gives_its_pairs(folder, pairs, spell, escaped, by_line):
    rows = [{spell(column): cell or None for column, cell in vars(p).items()} for p in pairs]
    texts = (json.dumps(each, ensure_ascii=escaped) for each in (rows if by_line else [rows]))
    (folder / "a.json").write_text("\r\n".join(texts), "utf-8")
    assert list(load_pairs(folder / "a.json")) == pairs


@seeded
@given(
    PAIRS, st.sampled_from(FILE_FORMATS), st.integers(0), st.integers(0, 9), st.binary(max_size=4)
)
def test_a_damaged_file_gives_pairs_or_a_message(folder, pairs, file_format, place, lost, noise):
    PairSet(pairs).save(path := folder / f"b.{file_format}")
    data = path.read_bytes()
    place %= len(data)
    path.write_bytes(data[:place] + noise + data[place + lost :])
    with suppress(FairLensError):
        assert len(load_pairs(path)) > 0


def test_a_small_workbook_that_spans_too_many_cells_is_refused(folder):
    workbook = openpyxl.Workbook()
    for row in range(1, 200):
        workbook.active.cell(row, 16_384, "x")
    workbook.save(folder / "wide.xlsx")
    with pytest.raises(FairLensError, match="limit of 2,500,000 cells"):
        load_pairs(folder / "wide.xlsx", max_bytes=1_000_000)


TOKENS = st.lists(st.integers(0, 3), min_size=2, max_size=9).map(tuple)


@settings(seeded, max_examples=500)
@given(TOKENS, TOKENS)
def test_aligned_columns_hold_each_token_once_and_weigh_the_same_on_both_sides(first, second):
    columns, weights = aligned_columns(first, second), position_weights(first, second)
    assert tuple(map(len, weights)) == (len(first), len(second))
    # So a constant neuron cancels, and so does one that fires only at position 0.
    assert tuple(map(sum, weights)) == pytest.approx((1, -1))
    assert weights[0][0] == -weights[1][0]
    if len(first) == len(second):
        assert columns == [((at,), (at,)) for at in range(len(first))]
        assert weights[0] == pytest.approx([1 / len(first)] * len(first))
    assert columns[0] == ((0,), (0,))
    for side, tokens in enumerate((first, second)):
        assert [place for column in columns for place in column[side]] == list(range(len(tokens)))
    for ones, others in columns:
        weight = sum(weights[0][place] for place in ones)
        assert weight > 0
        assert weight == pytest.approx(-sum(weights[1][place] for place in others))
