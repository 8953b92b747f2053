import json
import pickle

import pytest

from fairlens import Edit, FairLensError
from fairlens.edits.neurons import parse_neurons

ENTRY = {"layer": 29, "neuron": 347, "gain": 0.0}
FILE = {"format": 1, "model": "owner/name", "neurons": [ENTRY]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_minimal_file_loads(tmp_path, encoding):
    (path := tmp_path / "edit.json").write_text(json.dumps(FILE), encoding=encoding)
    assert Edit.load(path) == Edit.zero([(29, 347)], model="owner/name")


def test_numbers_may_be_written_as_other_programs_write_them(tmp_path):
    entry = {"layer": 29.0, "neuron": "347", "gain": 0}
    (path := tmp_path / "edit.json").write_text(
        json.dumps({**FILE, "format": 1.0, "neurons": [entry]})
    )
    assert Edit.load(path).gains == {(29, 347): 0}


def test_an_edit_survives_saving_and_pickling(tmp_path):
    edit = Edit({(29, 347): 0, (3, 1): -0.25}, model="owner/name")
    edit.save(path := tmp_path / "edit.json")
    assert json.loads(path.read_text())["neurons"] == [
        ENTRY,
        {"layer": 3, "neuron": 1, "gain": -0.25},
    ]
    assert Edit.load(path) == pickle.loads(pickle.dumps(edit)) == edit


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "not a FairLens edit file"),
        ({**FILE, "format": 2}, "format 2.*Upgrade"),
        ({"format": 1, "neurons": []}, "model: Field required"),
        ({**FILE, "neurons": [{**ENTRY, "layer": -1}]}, r"neurons\.0\.layer"),
        ({**FILE, "neurons": [{**ENTRY, "neuron": 1.5}]}, r"neurons\.0\.neuron"),
        ({**FILE, "neurons": [{**ENTRY, "gain": float("nan")}]}, r"neurons\.0\.gain"),
        ({**FILE, "neurons": [{**ENTRY, "gain": 1e30}]}, "within ±10,000"),
        ({**FILE, "neurons": [ENTRY, {**ENTRY, "gain": 2}]}, "29:347 has two different gains"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, content, message):
    (path := tmp_path / "edit.json").write_text(json.dumps(content))
    with pytest.raises(FairLensError, match=message):
        Edit.load(path)


@pytest.mark.parametrize(
    "text", ["29:347, 3:1", "L29 N347; l3n1", "layer 29 neuron 347\n3 : 1", "29.347 3/1 29:347,"]
)
def test_typed_neurons(text):
    assert parse_neurons(text) == [(29, 347), (3, 1)]


@pytest.mark.parametrize("text", ["29", "29:347, x", "-1:3", "1:2:3"])
def test_text_that_is_not_a_neuron_is_refused(text):
    with pytest.raises(FairLensError, match="layer:neuron"):
        parse_neurons(text)


def test_strength_runs_from_the_unedited_model_to_the_edit():
    edit = Edit({(1, 2): 3.0, (2, 5): -1.0}, model="m")
    assert edit.at_strength(1) == edit
    assert edit.at_strength(0.25).gains == {(1, 2): 1.5, (2, 5): 0.5}
    assert (edit.at_strength(0).gains, edit.at_strength(0).model) == ({}, "m")
    for wrong in -0.1, 50, float("nan"), "half":
        with pytest.raises(FairLensError, match="from 0 to 1"):
            edit.at_strength(wrong)
