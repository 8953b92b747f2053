"""A new server on the default model, open in Chromium."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page

sys.path.insert(0, str(Path(__file__).parent.parent))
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
        page.goto(url)
        page.wait_for_selector("#fairlens[aria-busy=false]", timeout=300_000)
        yield page, Path(name)
