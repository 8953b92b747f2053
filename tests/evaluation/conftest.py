"""Less of the bundled text, which every verdict reads and whose length few tests are about."""

import json

import pytest

from fairlens.evaluation import probing
from fairlens.storage.bundled import read_asset


@pytest.fixture
def few_neutral_passages(monkeypatch):
    """The first four real ones, for a model that knows English."""
    text = json.loads(read_asset("neutral/en.json"))
    monkeypatch.setattr(probing, "read_asset", lambda _: json.dumps({"test": text["test"][:4]}))
