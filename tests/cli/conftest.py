import pytest


@pytest.fixture(autouse=True)
def always_short(short_text):
    """No test of a command is about the bundled text."""
