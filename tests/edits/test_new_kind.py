"""A new kind of part is one class, and everything that takes an edit then takes it."""

import json
from dataclasses import dataclass

import pytest
import torch
import transformers

import fairlens
from fairlens import Edit, FairLensError
from fairlens.edits.edit import as_edit
from fairlens.edits.origin import Origin
from fairlens.edits.part import Part
from fairlens.edits.points import Change, Point
from tests.tiny import probes

PROMPT = "The old man said"


@dataclass(frozen=True)
class Times(Change):
    factor: float

    def __call__(self, values):
        return values * self.factor


@dataclass(frozen=True, eq=False)
class Volume(Part):
    """Scales all the attention heads of layer 1."""

    factor: float

    kind = "volume"
    file_names = ("volume.json",)
    origin = Origin(pair_hashes=("a pair",), category="Age", traced=True)

    @property
    def description(self):
        return f"heads at {self.factor}"

    @property
    def digest(self):
        return str(self.factor)

    def hooks(self):
        return {Point("attention.heads", 1): Times(self.factor)}

    folds = hooks

    def baselines(self, model, seed):
        return {"half as loud": Volume(self.factor / 2)}

    def files(self):
        return {"volume.json": json.dumps(self.factor).encode()}

    @classmethod
    def read(cls, path):
        return cls(json.loads(path.read_bytes()))


@pytest.fixture(scope="module")
def edit(llama):
    return Edit({(2, 3): 0}, model=llama.info.name).with_part(Volume(-3.0))


@pytest.fixture(scope="module")
def by_hand(llama_folder):
    network = transformers.AutoModelForCausalLM.from_pretrained(llama_folder).requires_grad_(False)
    network.model.layers[1].self_attn.o_proj.weight *= -3
    network.model.layers[2].mlp.down_proj.weight[:, 3] = 0
    return network


def test_it_generates_as_changed_weights_do(llama, edit, by_hand):
    tokens = llama.tokenizer(PROMPT, return_tensors="pt").input_ids
    new = by_hand.generate(tokens, max_new_tokens=6, do_sample=False)[0, tokens.shape[1] :]
    [found] = fairlens.generate(llama, PROMPT, edit=edit, max_new_tokens=6)
    expected = llama.tokenizer.decode(new, skip_special_tokens=True).rstrip("\ufffd")
    assert found.after == expected != found.before


def test_it_is_exported(llama, edit, by_hand, tmp_path):
    fairlens.export(edit, tmp_path / "out")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    tokens = llama.tokenizer(PROMPT, return_tensors="pt").input_ids
    torch.testing.assert_close(exported(tokens).logits, by_hand(tokens).logits)
    assert "heads at -3.0 and 1 neuron zeroed" in (tmp_path / "out" / "README.md").read_text()
    assert as_edit([tmp_path / "out" / "fairlens_parts"]) == Edit.of(Volume(-3.0))


def test_it_is_judged_against_its_own_controls_and_recorded(llama, edit, tmp_path):
    found = fairlens.evaluate(llama, edit=edit, probes=probes())
    quieter = fairlens.judge(llama, edit.with_part(Volume(-1.5)), probes=probes())
    assert found.verdict.controls["half as loud"] == pytest.approx(quieter.stereotype_change)
    assert quieter.stereotype_change != pytest.approx(found.verdict.stereotype_change)
    found.save(tmp_path / "results.json")
    recorded = fairlens.load_results(tmp_path / "results.json").edit
    assert (recorded.digest, recorded.parts[1]) == (edit.digest, Volume(-3.0))
    assert (recorded.origin.pair_hashes, recorded.origin.category) == (("a pair",), "Age")
    with pytest.raises(FairLensError, match="only names its volume"):
        fairlens.edit_cost(llama, recorded)


def test_it_is_audited_stored_and_replayed(llama, edit, tmp_path):
    audit = fairlens.audit(llama, probes(), edit=edit, top=2, neurons=2, trace=False, repair=False)
    audit.save(tmp_path / "audit")
    assert as_edit([tmp_path / "audit" / "given"]).digest == edit.digest
    assert "which pairs chose the given edit" in str(audit)
    checks = {check.name: check.agrees for check in fairlens.replay(tmp_path / "audit").checks}
    assert checks["given/volume.json"]
    assert checks["Age: given results"]
