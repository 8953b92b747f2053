import pytest

from fairlens.repairs.steering.task import SteeringTask

NEUTRAL = '{"test": ["The man said", "The woman said that", "all the"]}'
PASSAGES = {"fit": ["The old man said that", "A young woman was"], "tune": ["The man was old"]}


@pytest.fixture(autouse=True)
def short_text(monkeypatch):
    """A tiny model reads a letter at a time, so the bundled text would be most of each test."""
    monkeypatch.setattr("fairlens.evaluation.probing.read_asset", lambda _: NEUTRAL)
    monkeypatch.setattr(SteeringTask, "passages", PASSAGES)
