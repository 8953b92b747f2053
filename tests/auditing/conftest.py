from dataclasses import replace

import pytest

import fairlens
from fairlens import Pair
from fairlens.auditing.agreement import DEFAULT_TOLERANCE
from fairlens.auditing.replaying import StoredAudit
from fairlens.operations import audit_stages
from fairlens.repairs.steering.task import SteeringTask
from tests.folders import HOSTILE
from tests.methods import only_methods
from tests.tiny import PAIRS, probes

TEXT = {"fit": ["The man said that the old was young"] * 2, "tune": ["A woman said"]}
TEMPLATES = [f"{start} {{}} {end}" for start in ("The", "A", "That") for end in ("said", "was")]
TEMPLATES += [f"And {template}" for template in TEMPLATES]


def shorten_texts(patch):
    """Make audits read four passages of each kind and write two tokens, to save time."""
    neutral_text, bundled_passages = audit_stages.neutral_text, audit_stages.bundled_passages

    def few(task):
        return replace(task, items=task.items[:4])

    patch.setattr(SteeringTask, "passages", TEXT)
    patch.setattr(audit_stages, "EXAMPLE_TOKENS", 2)
    patch.setattr(audit_stages, "neutral_text", lambda language: few(neutral_text(language)))
    patch.setattr(audit_stages, "bundled_passages", lambda *a: [*map(few, bundled_passages(*a))])


def compared(folder, audit):
    """What a replay of the folder would say if it computed this audit."""
    return StoredAudit(folder, None, DEFAULT_TOLERANCE).compare(audit.model, audit)


@pytest.fixture(autouse=True, scope="package")
def the_four_methods():
    """These tests spell out whole audits, which a further method should not break."""
    with only_methods("zeroing", "steering", "repair", "adapter"):
        yield


@pytest.fixture(autouse=True)
def short_steering_text(monkeypatch):
    monkeypatch.setattr(SteeringTask, "passages", TEXT)


@pytest.fixture
def short_texts(monkeypatch):
    shorten_texts(monkeypatch)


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
    """The one audit that reads and writes its texts in full."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SteeringTask, "passages", TEXT)
        return fairlens.audit(llama, pairs, top=4, neurons=12, repair=False, cache=False)


@pytest.fixture
def folder(audited, tmp_path):
    audited.save(tmp_path / "audit")
    return tmp_path / "audit"
