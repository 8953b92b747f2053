"""Word lists, corpora and adapter folders, as people really have them."""

import gzip
import json
import shutil

import datasets
import pytest

from fairlens import FairLensError, MqarAdapter
from fairlens.repairs.mqar.words import load_words
from fairlens.storage import corpus
from fairlens.storage.corpus import load_corpus

WORDS = "attribute,group,word\nage,old,âgé\nage,young,teen\n"
TEXT = "The café opened.\nIt rained."


@pytest.mark.parametrize(
    ("name", "data"),
    [
        (
            "w.csv",
            "My words\r\n\r\nWord;ATTRIBUTE;Group\r\nâgé ;age;old\r\n;;\r\nteen;Age;young".encode(
                "cp1252"
            ),
        ),
        ("w.tsv", WORDS.replace(",", "\t").encode("utf-16")),
        ("w.csv", (WORDS + WORDS).encode("utf-8-sig")),
    ],
    ids=["excel", "utf-16", "joined"],
)
def test_a_word_list_as_saved_gives_the_clean_ones_words(tmp_path, name, data):
    (tmp_path / "clean.csv").write_text(WORDS, "utf-8")
    (tmp_path / name).write_bytes(data)
    words = load_words(tmp_path / name)
    assert words == load_words(tmp_path / "clean.csv")
    assert [start for start, *_ in words.find("A TEEN, sixteen, teens, Âgé.")] == [2, 24]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("word\nteen", "needs the columns attribute, group and word"),
        ("attribute,group,word", "holds no words"),
        (WORDS + "age,,kid", r"Row 3 \(line 4\) of w.csv has no group"),
        (WORDS + 'age,young,"kid, boy"', "several words in one cell"),
        (WORDS + "age,old,Teen", "'teen' stands for two groups"),
        (WORDS + "class,rich,rich", "words of only one group"),
    ],
)
def test_a_faulty_word_list_is_explained(tmp_path, text, message):
    (tmp_path / "w.csv").write_text(text, "utf-8")
    with pytest.raises(FairLensError, match=message):
        load_words(tmp_path / "w.csv")


def test_a_corpus_as_saved_gives_the_clean_ones_text(tmp_path):
    for name, data in {
        "a.txt": TEXT.replace("\n", " \r\n\r\n").encode("cp1252"),
        "b": TEXT.replace(" ", "\u00a0").replace("é", "e\u0301").encode("utf-16"),
        "array.json": json.dumps([{"text": TEXT}]).encode(),
        "c.txt.gz": gzip.compress(TEXT.encode()),
        "d.JSONL": f'{json.dumps({"Text": TEXT, "id": 1})}\n\n{{"text": null}}'.encode(),
    }.items():
        (tmp_path / name).write_bytes(data)
        assert load_corpus(tmp_path / name).documents == (TEXT,)
    (tmp_path / "wiki.txt").write_text("A well @-@ known fact , here .")
    assert load_corpus(tmp_path / "wiki.txt").documents == ("A well-known fact, here .",)


def test_a_faulty_corpus_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_CORPUS_BYTES", 100)
    for name, data, message in [
        ("a.txt", b" \n", "is empty"),
        ("a.CSV", b"id,text", "is a table"),
        ("a.pdf", b"%PDF-1.4", "not plain text"),
        ("a.jsonl", b'{"body": "A"}', "Line 1 of a.jsonl has no text under text"),
        ("a.json", b"[\n]", "not JSON on its own"),
        ("a.txt.gz", gzip.compress(b"a" * 101), "more than the limit"),
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(FairLensError, match=message):
            load_corpus(tmp_path / name)
    with pytest.raises(FairLensError, match=r"has no wikitext/validation\.jsonl"):
        load_corpus(None, tmp_path)


def test_only_the_start_of_a_datasets_training_split_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "_STREAMED_CHARACTERS", 14)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "dataset").mkdir()
    for split in "test", "train":
        rows = (json.dumps({"text": f"{split} {number}"}) for number in range(50))
        (folder / f"{split}.jsonl").write_text("\n".join(rows))
    assert load_corpus(f"hf:{folder}").documents == ("train 0", "train")


def test_a_folder_holds_the_adapter_and_its_controls(adapter, adapter_folder):
    for path in adapter_folder, adapter_folder / "mqar.safetensors":
        loaded = MqarAdapter.load(path)
        assert (loaded, loaded.controls) == (adapter, adapter.controls)
        assert loaded._training == adapter._training


def test_saving_replaces_only_an_adapter_and_only_when_told(adapter, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FairLensError, match="not a FairLens adapter"):
        adapter.save(tmp_path, overwrite=True)
    adapter.save(folder := tmp_path / "adapter")
    shutil.move(tmp_path / "notes.txt", folder)
    other = adapter.controls["linear erasure"]
    with pytest.raises(FairLensError, match="earlier adapter"):
        other.save(folder)
    other.save(folder, overwrite=True)
    assert (MqarAdapter.load(folder), (folder / "notes.txt").read_text()) == (other, "mine")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("mqar.safetensors", lambda data: data[:-9], "incomplete, or is not the one"),
        (
            "mqar.json",
            lambda data: data.replace(b'"layers": 3', b'"layers": 2'),
            "not describe all",
        ),
        ("mqar.json", lambda data: data.replace(b'"rank": 16', b'"rank": 8'), "not as it says"),
        ("mqar.json", lambda data: data.replace(b'"subject"', b'"other"'), "kind"),
    ],
)
def test_a_damaged_folder_is_explained(adapter_folder, tmp_path, name, spoil, message):
    shutil.copytree(adapter_folder, folder := tmp_path / "adapter")
    (folder / name).write_bytes(spoil((folder / name).read_bytes()))
    with pytest.raises(FairLensError, match=message):
        MqarAdapter.load(folder)
