import pytest


@pytest.fixture(autouse=True)
def always_short(short_text):
    """No test of an edit is about the bundled text."""
