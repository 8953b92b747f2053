import pytest

import fairlens
from fairlens import Pair
from fairlens.repairs.steering.task import SteeringTask
from tests.folders import HOSTILE
from tests.tiny import PAIRS, probes

TEXT = {"fit": ["The man said that the old was young"] * 2, "tune": ["A woman said"]}
TEMPLATES = [f"{start} {{}} {end}" for start in ("The", "A", "That") for end in ("said", "was")]
TEMPLATES += [f"And {template}" for template in TEMPLATES]


@pytest.fixture(autouse=True)
def short_neutral_text(monkeypatch):
    monkeypatch.setattr(SteeringTask, "passages", TEXT)


@pytest.fixture(scope="session")
def pairs():
    """Age has probes with no parts, Gender has no continuations, and Lost cannot be scored."""
    return fairlens.PairSet(
        [
            *probes(templates=TEMPLATES),
            *(Pair(t.format("man"), t.format("woman"), "Gender") for t in TEMPLATES),
            Pair(f"=1+1 {HOSTILE} old", f"=1+1 {HOSTILE} young", HOSTILE),
            Pair(PAIRS[0].prompt_1, PAIRS[0].prompt_1, "Lost"),
        ],
        "mine.csv",
    )


@pytest.fixture(scope="session")
def audited(llama, pairs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SteeringTask, "passages", TEXT)
        return fairlens.audit(llama, pairs, top=4, neurons=12, repair=False, cache=False)


@pytest.fixture
def folder(audited, tmp_path):
    audited.save(tmp_path / "audit")
    return tmp_path / "audit"
