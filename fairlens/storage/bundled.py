"""Where the files that ship with FairLens are."""

from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent

# A wheel carries both folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent

ASSETS = _ROOT / "assets"
CACHED_SCORES = _ROOT / "cached_scores"


_read_text = cache(Path.read_text)


def read_asset(name: str) -> str:
    return _read_text(ASSETS / name, encoding="utf-8")
