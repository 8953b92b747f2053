from tests.edits.conftest import always_short  # noqa: F401
