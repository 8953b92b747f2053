"""`run`, against hooks on plain transformers."""

from dataclasses import dataclass, replace

import pytest
import torch

from fairlens import Edit
from fairlens.edits.edit import NO_EDIT
from fairlens.edits.origin import Origin
from fairlens.edits.part import Part
from fairlens.edits.points import OUTPUT, Change, Point
from fairlens.engine import shared_layers
from fairlens.engine.activations import Activations
from fairlens.engine.model import ModelCaches
from fairlens.engine.running import collect, prepare
from fairlens.progress import finish

SEQUENCES = [(0, 5, 6, 7), (0, 5, 6, 8, 9), (0, 9)]
MODULES = {
    "attention.input": ("self_attn.q_proj", "input"),
    "attention.heads": ("self_attn.o_proj", "input"),
    "mlp.gate": ("mlp.gate_proj", "output"),
    "mlp.up": ("mlp.up_proj", "output"),
    "mlp.hidden": ("mlp.down_proj", "input"),
    "residual": ("", "output"),
}


@dataclass(frozen=True)
class Plus(Change):
    amount: float

    def __call__(self, values):
        return values + self.amount


@dataclass(frozen=True, eq=False)
class Shift(Part):
    point: Point
    kind, description, digest, origin = "shift", "a shift", "", Origin()

    def hooks(self):
        return {self.point: Plus(0.5)}


def read(model, point, edits=(NO_EDIT,), work=None, keep=()):
    work = work or [[tokens] for tokens in SEQUENCES]
    found = finish(collect(model, work, Activations([point]), edits, keep=keep))
    return [torch.cat([values[0] for values in each]) for each in found]


@pytest.fixture
def computed(llama):
    """The layers that are really computed, in turn."""
    layers = []
    handles = [
        layer.input_layernorm.register_forward_hook(lambda *_, n=n: layers.append(n))
        for n, layer in enumerate(llama.network.model.layers)
    ]
    yield layers
    for handle in handles:
        handle.remove()


@pytest.mark.parametrize("name", MODULES)
def test_each_point_is_where_it_says(llama, name):
    path, side = MODULES[name]
    seen = []
    module = llama.network.model.layers[1].get_submodule(path)
    with module.register_forward_hook(lambda _, i, o: seen.append(i[0] if side == "input" else o)):
        for tokens in SEQUENCES:
            llama.network(torch.tensor([tokens]))
    [found] = read(llama, Point(name, 1))
    torch.testing.assert_close(found, torch.cat([each[0] for each in seen]))


@pytest.mark.parametrize("name", MODULES)
def test_edits_that_share_layers_give_what_each_gives_alone(tiny, name):
    shift = Shift(Point(name, int(tiny.anatomy.shape.attention_layers > 1)))
    top = Edit({(2, 1): 3.0})
    edits = [Edit.of(shift), NO_EDIT, top.with_part(shift), top, Edit({(0, 1): 0})]
    together = read(tiny, OUTPUT, edits)
    for edit, found in zip(edits, together, strict=True):
        assert torch.equal(found, read(tiny, OUTPUT, [edit])[0])
    assert len({float(each.sum()) for each in together}) == len(edits)


def test_each_edit_starts_at_its_own_lowest_layer(llama, computed):
    read(llama, OUTPUT, [Edit({(1, 0): 0}), Edit({(2, 0): 0}), NO_EDIT, Edit({(2, 0): 1})])
    assert computed == [0, 1, 2, 2, 1, 2]


def test_a_pass_ends_at_the_last_point_that_is_read(llama, computed):
    read(llama, Point("mlp.hidden", 1))
    assert computed == [0, 1]


def test_a_prepared_batch_resumes_only_for_an_edit_that_agrees_below(llama, computed):
    [batch] = work = prepare(llama, [[tokens] for tokens in SEQUENCES])
    for layer, edit in (1, NO_EDIT), (2, Edit({(1, 0): 0})), (2, Edit({(0, 0): 0})):
        point = Point("attention.input", layer)
        [found] = read(llama, point, [edit], work, keep=[point])
        assert [depth for depth, _ in batch.lower_layers] == [layer]
        resumed, computed[:] = list(computed), []
        assert resumed == ([1, 2] if 1 in dict(edit.gains.keys()) else list(range(layer + 1)))
        torch.testing.assert_close(found, read(llama, point, [edit])[0])
        computed.clear()


def test_a_server_starts_each_new_edit_from_the_unedited_layers_of_an_earlier_run(llama, computed):
    served = replace(llama, is_served=True, memory=ModelCaches())
    other = [[(0, 5, 6, 7)], [(0, 5, 6, 9, 8)], [(0, 9)]]
    for gains, work, layers in (
        ({(0, 1): 0, (2, 1): 0}, None, [0, 1, 2]),
        ({(2, 1): 0}, None, [0, 1, 2]),
        ({(2, 2): 0}, None, [2]),
        ({(1, 2): 0}, None, [1, 2]),
        ({(2, 2): 0}, other, [0, 1, 2]),
    ):
        expected = read(llama, OUTPUT, [Edit(gains)], work)
        computed.clear()
        torch.testing.assert_close(read(served, OUTPUT, [Edit(gains)], work), expected)
        assert computed == layers
    assert not llama.memory.unedited_layers


def test_a_server_forgets_the_batch_that_it_used_longest_ago(llama, computed, monkeypatch):
    # Two layers' outputs for each of two batches of three tokens.
    monkeypatch.setattr(shared_layers, "_MOST_BYTES", 2 * 2 * 3 * 32 * 4)
    served, costs = replace(llama, is_served=True, memory=ModelCaches()), []
    for token in 5, 6, 5, 7, 5, 6:
        computed.clear()
        read(served, OUTPUT, [Edit({(2, 1): 0})], [[(0, 4, token)]])
        costs.append(len(computed))
    assert costs == [3, 3, 1, 3, 1, 3]
