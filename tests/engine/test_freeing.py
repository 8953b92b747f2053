"""The command collects garbage seldom, so tensors must be freed without it."""

import gc

import pytest
import torch

import fairlens
from tests.accelerator.work import PROMPTS, WORK, edit_for
from tests.tiny import SHORT_TRAINING


def texts(model):
    return fairlens.generate(model, PROMPTS, edit=edit_for(model), max_new_tokens=3)


def adapter(model):
    return fairlens.train_mqar(model, "builtin:en", **SHORT_TRAINING)


def left_in_cycles(work):
    """The shapes of the tensors that only a collection would free."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        work()
        gc.collect()
        return [tuple(each.shape) for each in gc.garbage if type(each) is torch.Tensor]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_tensor_in_a_cycle_is_noticed():
    def leak():
        held = [torch.zeros(2, 3)]
        held.append(held)

    assert left_in_cycles(leak) == [(2, 3)]


@pytest.mark.parametrize("work", [*WORK, texts, adapter], ids=lambda work: work.__name__)
def test_work_leaves_no_tensor_for_the_collector(llama, work, short_text):
    assert left_in_cycles(lambda: work(llama)) == []
