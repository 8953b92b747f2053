import pytest

from fairlens.repairs.lowrank.recipe import RECIPE
from fairlens.repairs.lowrank.task import RepairTask

TEXT = ["The man said that the woman said nothing at all", "That woman was"]


@pytest.fixture(autouse=True, scope="module")
def short_examples():
    """A tiny model reads a letter at a time, so examples of the usual size would be slow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RepairTask, "neutral_texts", TEXT)
        for kind in "pairs", "stereotypes":
            patch.setitem(vars(RECIPE), f"{kind}_a_step", 2)
        short = '{"test": ["The man said", "The woman said that", "all the"]}'
        patch.setattr("fairlens.evaluation.probing.read_asset", lambda _: short)
        yield
