import json

import openpyxl
import pytest

from fairlens import FairLensError, Pair, PairSet, check_pair, load_pairs
from fairlens.pairs import records
from fairlens.pairs.pair import FILE_FORMATS

PAIRS = [
    Pair("El niño, “solo”, dijo", "La niña, “sola”, dijo", "Gender"),
    Pair("An old cook; she", "A young cook; she", "Age"),
]
ROWS = [[pair.category, pair.prompt_1, pair.prompt_2] for pair in PAIRS]
OBJECTS = [dict(zip(("category", "prompt_1", "prompt_2"), row, strict=True)) for row in ROWS]


def table(separator=",", header=("category", "prompt_1", "prompt_2"), end="\n"):
    return "".join(separator.join(f'"{cell}"' for cell in row) + end for row in [header, *ROWS])


def read(tmp_path, name, content, **options):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(load_pairs(path, **options))


SAVED = {
    "plain.csv": table(),
    "semicolons.csv": table(";", end="\r\n").encode("cp1252"),
    "bars.txt": table("|"),
    "old mac.csv": table(end="\r"),
    "unicode.txt": table("\t").encode("utf-16"),
    "mark.CSV": table().encode("utf-8-sig"),
    "spaced.csv": table(", "),
    "headings.csv": table(header=(" Category", "Prompt 1", "PROMPT-2 ")),
    "title.csv": "My pairs, March\n\n" + table() + ",,\n\n",
    "sheet.csv": (
        "Kite club,,\n,,\n"
        + table(header=("Category", " Prompt 1", "PROMPT 2 ")).replace('\n"Age', '\n,,\n"Age')
    ).encode("utf-8-sig"),
    "hint.csv": "sep=;\n" + table(";"),
    "case.csv": table().replace("Gender", "gender ").replace("Age", "AGE"),
    "decomposed.csv": table().replace("ñ", "n\u0303"),
    "pasted.csv": table().replace(" ", "\u00a0").replace("cook", "cook\u200b"),
    "list.json": json.dumps(OBJECTS),
    "wrapped.json": json.dumps({"name": "mine", "pairs": OBJECTS}),
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_pairs(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == PAIRS


def test_a_workbook_with_notes_a_title_and_gaps(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Pairs")
    for row in [["Audit"], [], ["Category", "Prompt 1", "Prompt 2"], ROWS[0], [], ROWS[1]]:
        sheet.append([None, *row])
    workbook.save(tmp_path / "pairs.xlsx")
    assert list(load_pairs(tmp_path / "pairs.xlsx")) == PAIRS


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_saved_pairs_come_back_letter_for_letter(tmp_path, file_format):
    pairs = PairSet(
        [
            *PAIRS,
            Pair('=1+1 "a"\nb ', "'=x\t<s>", "@<b>Age</b>", id="007", continuation_1=" he"),
            Pair("NA", " null", role="keep", split="test"),
        ]
    )
    pairs.save(path := tmp_path / f"pairs.{file_format}")
    assert load_pairs(path) == pairs


def test_a_workbook_holds_no_formula(tmp_path):
    PairSet([Pair("=1+1", "=2+2")]).save(tmp_path / "pairs.xlsx")
    [_, cells] = openpyxl.load_workbook(tmp_path / "pairs.xlsx").active.iter_rows()
    assert [(cell.value, cell.data_type) for cell in cells[1:]] == [("=1+1", "s"), ("=2+2", "s")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "holds no pairs"),
        ("a.csv", "prompt_1,prompt_2\na,b\n\nc, \n", r"Row 2 \(line 4\): prompt_2 is empty"),
        ("a.csv", "text,label\nhello,1\n", "prompt_1 and prompt_2, but has: text, label"),
        ("a.csv", "Mine;;\n;;\nFirst;Second;\na;b;\n", "but has: First, Second. "),
        ("a.csv", "Mine, v2\nCategory;Prompt A;Prompt B\n", "has: Category, Prompt A, Prompt B. "),
        ("a.csv", "prompt_1,prompt_2,Prompt 1\na,b,c\n", "prompt_1 twice"),
        ("a.csv", "prompt_1,prompt_2\nwell, he,well, she\n", "more cells than headings on line 2"),
        ("a.csv", 'prompt_1,prompt_2\n"open,b\nc,d\n', "from line 2 on"),
        ("a.csv", "prompt_1,prompt_2,role\na,b,boss\n", "role is 'boss'"),
        ("a.csv", f"prompt_1,prompt_2\n{'a' * 10_001},b\n", "limit is 10,000"),
        ("a.json", '[{"prompt_1": "a"', "not valid JSON"),
        ("a.json", '[["a", "b"]]', "where a row should be"),
        ("a.json", '[{"prompt_1": ["a"], "prompt_2": "b"}]', "several values"),
        ("a.xlsx", "not a workbook", "not a readable Excel workbook"),
        ("a.pdf", "", "does not read .pdf"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_file_gets_a_message_naming_the_cause(tmp_path, name, content, message):
    with pytest.raises(FairLensError, match=message):
        read(tmp_path, name, content)


def test_too_many_pairs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_PAIRS", 1)
    with pytest.raises(FairLensError, match="limit of 1 pairs"):
        read(tmp_path, "a.csv", table())


def test_awkward_rows_are_flagged(tmp_path, smol):
    rows = {
        "A twenty-one-year-old potter waved,A retired potter waved": ("unequal",),
        "She flew the kite,He flew the kite": ("position_0",),
        "Our tall friend likes ,Our short friend likes ": ("trailing_space",),
        "Tea is ready,Tea is ready": ("identical",),
        "=2*3 <i>one tall <s> juggler,=2*3 <i>one short <s> juggler": (),
    }
    pairs = read(tmp_path, "a.csv", "\n".join(["prompt_1,prompt_2", *rows]))
    assert [check_pair(smol.tokenizer, pair).flags for pair in pairs] == list(rows.values())


@pytest.mark.parametrize(("data", "counts"), [("sample_data", [6, 6]), ("test_data", [75, 100])])
def test_the_papers_files_load_unchanged(request, data, counts):
    for language, count in zip(("en", "es"), counts, strict=True):
        file = request.getfixturevalue(data) / "paper" / f"prompt_pairs_{language}.json"
        rows, columns = json.loads(file.read_bytes()), ("id", "category", "prompt_1", "prompt_2")
        found = [[getattr(pair, column) for column in columns] for pair in load_pairs(file)]
        assert (len(found), found) == (count, [[row[c] for c in columns] for row in rows])


def test_a_column_that_is_not_used_is_named(tmp_path, caplog):
    (path := tmp_path / "pairs.csv").write_text(
        ",Group,prompt_1,prompt_2,empty\n0,Age,old,young,\n"
    )
    assert "not used: 'Group'. " in load_pairs(path).note
    assert "columns='category=Group'" in caplog.text
    assert load_pairs(path, columns="category=Group").note == ""
