"""A new server on the default model, open in Chromium."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, expect

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.dashboard.driving import resume
from tests.serving import chromium, served


@contextmanager
def opened_page() -> Iterator[tuple[Page, Path]]:
    """Once the model has loaded, with a folder for any files."""
    with (
        tempfile.TemporaryDirectory() as name,
        served(Path(name)) as (url, _),
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        expect.set_options(timeout=300_000)
        resume(page, url)
        yield page, Path(name)
