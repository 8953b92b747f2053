"""An edit is a value whatever its parts: it can be compared, pickled, saved and loaded."""

import copy
import json
import pickle
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import peft
import pytest
import transformers

import fairlens
from fairlens import Edit, FairLensError, Lora, MqarAdapter
from fairlens.cli.main import main
from fairlens.edits.edit import as_edit
from fairlens.edits.origin import Origin
from tests import plain
from tests.logits import likelihoods
from tests.tiny import TEMPLATE, save_lora

PROMPT = "The old man said"
GAINS = {(0, 3): 0.0, (1, 7): -4.0}
PARTS = "neurons", "lora", "adapter"
COMBINATIONS = ["+".join(some) for count in (1, 2, 3) for some in combinations(PARTS, count)]


@pytest.fixture(scope="module")
def lora_folder(llama_folder, tmp_path_factory):
    return save_lora(tmp_path_factory.mktemp("lora"), llama_folder)


@pytest.fixture(scope="module")
def make(llama, lora_folder, adapter_folder):
    """Makes an edit of the named parts, which are loaded anew each time."""

    def make(parts):
        edit = Edit(GAINS if "neurons" in parts else {}, model=llama.info.name)
        edit = edit.with_lora(Lora.load(lora_folder) if "lora" in parts else None)
        return edit.with_adapter(MqarAdapter.load(adapter_folder) if "adapter" in parts else None)

    return make


def outputs(model, edit):
    [found] = likelihoods(model, [(tuple(model.tokenizer.encode(PROMPT)), 1)], edit)
    return list(found.log_probabilities)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run(capsys, model, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main([*map(str, arguments), "--model", model.info.name, "--device", "cpu"])
    return stopped.value.code, *capsys.readouterr()


def test_edits_are_equal_and_hash_alike_only_if_their_parts_do(make):
    first, second = ([make(parts) for parts in COMBINATIONS] for _ in range(2))
    assert first == second
    assert [*map(hash, first)] == [*map(hash, second)]
    assert not any(one == other for one, other in combinations(first, 2))


def test_a_lora_is_known_by_its_weights_and_not_its_folder(llama_folder, lora_folder, tmp_path):
    lora, copied = map(Lora.load, (lora_folder, shutil.copytree(lora_folder, tmp_path / "copy")))
    other = Lora.load(save_lora(tmp_path / "other", llama_folder, spread=0.2))
    assert (lora, hash(lora)) == (copied, hash(copied))
    assert len({as_edit(lora), as_edit(copied)}) == 1
    assert lora != other
    assert as_edit(lora) != as_edit(other)


@pytest.mark.parametrize("parts", ["lora", "adapter"])
def test_each_strength_is_another_edit(make, parts):
    edit = make(parts)
    assert len({edit.at_strength(each) for each in (0, 0.25, 0.5, 1)}) == 4
    assert (edit.at_strength(1), edit.at_strength(0.5)) == (edit, make(parts).at_strength(0.5))


def test_a_strength_may_come_from_numpy(llama, make):
    edit = make("neurons+lora+adapter")
    weak = edit.at_strength(np.linspace(0, 1, 3)[1])
    assert outputs(llama, weak) == outputs(llama, edit.at_strength(0.5))
    assert weak == edit.at_strength(0.5)


def test_length_counts_neurons_and_other_parts(make):
    edits = [make(parts) for parts in ("", "neurons", "lora", "adapter", "neurons+lora+adapter")]
    assert [*map(len, edits)] == [0, 2, 1, 1, 4]
    assert [*map(bool, edits)] == [False, True, True, True, True]
    assert [each.neuron_count for each in edits] == [0, 2, 0, 0, 2]


def test_the_model_is_the_one_that_the_parts_agree_on(llama, make):
    lora, name = make("lora").lora, llama.info.name
    assert {make(parts).model for parts in COMBINATIONS} == {name}
    assert (Edit(GAINS).model, Edit(GAINS).with_lora(lora).model) == (None, name)
    assert Edit(GAINS, model="owner/other").with_lora(lora).model is None


@pytest.mark.parametrize("parts", COMBINATIONS)
def test_a_saved_or_pickled_edit_is_equal_and_gives_the_same_outputs(llama, make, parts, tmp_path):
    edit, path = make(parts), tmp_path / "saved"
    # An edit that has run holds tensors and modules.
    expected = outputs(llama, edit)
    assert expected != pytest.approx(outputs(llama, make("")), abs=1e-3)
    edit.save(path)
    assert path.is_file() == (parts == "neurons")
    for again in Edit.load(path), pickle.loads(pickle.dumps(edit)), copy.deepcopy(edit):
        assert (again, hash(again), again.origin) == (edit, hash(edit), edit.origin)
        assert outputs(llama, again) == pytest.approx(expected, abs=1e-5)


def test_a_weakened_edit_is_saved_at_its_strength(make, tmp_path):
    weak = make("neurons+lora+adapter").at_strength(0.3)
    weak.save(tmp_path / "saved")
    assert Edit.load(tmp_path / "saved") == weak


@pytest.mark.parametrize("parts", ["lora", "adapter"])
def test_neurons_that_name_no_model_are_saved_for_the_other_parts(make, parts, tmp_path):
    edit = Edit(GAINS).with_part(*make(parts).parts)
    edit.save(tmp_path / "saved")
    assert len({Edit.load(tmp_path / "saved"), edit, make(f"neurons+{parts}")}) == 1


def test_the_folder_opens_in_peft_and_as_each_of_its_parts(llama, make, tmp_path):
    edit = make("neurons+lora+adapter")
    edit.save(tmp_path)
    network = transformers.AutoModelForCausalLM.from_pretrained(llama.info.name)
    tuned = peft.PeftModel.from_pretrained(network, tmp_path).eval()
    expected = plain.log_probabilities(tuned, llama.tokenizer.encode(PROMPT)).tolist()
    assert outputs(llama, make("lora")) == pytest.approx(expected, abs=2e-4)
    assert (Lora.load(tmp_path), MqarAdapter.load(tmp_path)) == (edit.lora, edit.adapter)
    assert Edit.load(tmp_path / "edit.json") == make("neurons")


def test_a_command_takes_the_folder_whole_and_never_writes_over_it(llama, make, tmp_path, capsys):
    def generated(parts):
        return fairlens.generate(llama, PROMPT, edit=make(parts), max_new_tokens=12)[0].after

    make("neurons+lora").save(folder := tmp_path / "saved")
    command = "generate", PROMPT, "--edit", folder, "--max-new-tokens", 12, "--json"
    code, out, _ = run(capsys, llama, *command)
    assert (code, json.loads(out)[0]["after"]) == (0, generated("neurons+lora"))
    assert generated("neurons+lora") not in map(generated, ["neurons", "lora"])
    for path in folder.iterdir():
        code, _, err = run(capsys, llama, "evaluate", "--edit", folder, "--out", path)
        assert (code, "would replace the input" in " ".join(err.split())) == (2, True)


def test_paths_stand_for_an_edit(make, lora_folder, adapter_folder, tmp_path):
    make("neurons").save(file := tmp_path / "gains.json")
    assert as_edit(file) == as_edit(str(file)) == as_edit([file, file]) == make("neurons")
    assert as_edit((file, str(lora_folder), adapter_folder)) == make("neurons+lora+adapter")
    assert as_edit(None) == Edit({})
    make("lora").save(tmp_path / "saved")
    with pytest.raises(FairLensError, match="2 loras are named"):
        as_edit([lora_folder, tmp_path / "saved"])
    for wrong in GAINS, [*GAINS], [file, make("lora")], 3:
        with pytest.raises(FairLensError, match="That is not an edit"):
            as_edit(wrong)


def test_saving_again_replaces_the_whole_edit_and_nothing_else(make, tmp_path):
    make("neurons+lora+adapter").save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    for parts in "lora", "neurons+adapter", "", "neurons":
        make(parts).save(tmp_path)
        assert Edit.load(tmp_path) == make(parts)
    assert {*contents(tmp_path)} == {"edit.json", "fairlens_files.json", "notes.txt"}
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("parts", ["neurons", "neurons+lora"])
def test_a_folder_of_other_things_is_refused_and_left_as_it_was(
    make, lora_folder, adapter_folder, parts, tmp_path
):
    (notes := tmp_path / "notes").mkdir()
    (notes / "edit.json").write_text("mine")
    copies = (shutil.copytree(each, tmp_path / each.name) for each in (lora_folder, adapter_folder))
    for folder in notes, *copies:
        before = contents(folder)
        with pytest.raises(FairLensError, match=r"not a FairLens edit|Cannot write"):
            make(parts).save(folder)
        assert contents(folder) == before


def test_an_edit_file_that_was_added_later_is_neither_loaded_nor_replaced(make, tmp_path):
    make("lora").save(tmp_path)
    Edit({(2, 2): 3}, model="owner/other").save(tmp_path / "edit.json")
    before = contents(tmp_path)
    assert Edit.load(tmp_path) == make("lora")
    with pytest.raises(FairLensError, match="in the way"):
        make("neurons+lora").save(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["edit.json", "adapter_config.json", "mqar.json"])
def test_a_folder_that_has_lost_a_part_is_refused(make, name, tmp_path):
    make("neurons+lora+adapter").save(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(FairLensError, match=name):
        Edit.load(tmp_path)


@pytest.mark.parametrize("listed", ["{", '{"format": 1, "files": ["../notes.txt"]}'])
def test_a_damaged_list_of_files_lets_nothing_be_deleted(make, listed, tmp_path):
    make("lora").save(folder := tmp_path / "saved")
    (tmp_path / "notes.txt").write_text("mine")
    (folder / "fairlens_files.json").write_text(listed)
    before = contents(folder)
    with pytest.raises(FairLensError, match="so it replaces none"):
        make("adapter").save(folder)
    assert (contents(folder), (tmp_path / "notes.txt").read_text()) == (before, "mine")


def test_a_folder_is_not_saved_in_place_of_a_file(make, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for name, message in ("edit.JSON", "is saved as a folder"), ("notes", "notes"):
        with pytest.raises(FairLensError, match=message):
            make("lora").save(tmp_path / name)
    assert contents(tmp_path) == {"notes": b"mine"}


@pytest.mark.parametrize("parts", ["neurons", "lora"])
def test_a_path_may_start_at_the_home_folder(make, parts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    make(parts).save("~/saved")
    assert Edit.load("~/saved") == make(parts)
    assert not Path("~").exists()


def test_a_loras_own_template_is_saved_with_it(lora_folder, tmp_path):
    source, saved = shutil.copytree(lora_folder, tmp_path / "lora"), tmp_path / "saved"
    (source / "chat_template.jinja").write_text(TEMPLATE)
    (source / "tokenizer_backup").mkdir()
    edit = Edit.load(source)
    edit.save(saved)
    Edit.load(saved).at_strength(0.5).save(saved)
    assert (saved / "chat_template.jinja").read_text() == TEMPLATE
    shutil.rmtree(source)
    with pytest.raises(FairLensError, match="chat template is no longer in"):
        edit.save(tmp_path / "again")


def test_a_repairs_origin_is_saved_and_its_verdict_only_at_its_own_strength(make, tmp_path):
    lora = make("lora").lora
    origin = Origin(lora.origin.model, None, "low-rank repair of Age", ("a pair",), "Age")
    edit = as_edit(replace(lora, _origin=origin, _records={"repair.json": b"a verdict"}))
    edit.save(tmp_path / "first")
    for strength in 1, 0.5:
        Edit.load(tmp_path / "first").at_strength(strength).save(tmp_path / "second")
        assert Edit.load(tmp_path / "second").origin == edit.at_strength(strength).origin
        assert (tmp_path / "second" / "repair.json").exists() == (strength == 1)
