from tests.edits.conftest import short_text  # noqa: F401
