"""FairLens's version, and those of the libraries that a result depends on."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

__version__ = "0.1.0"


def versions(*libraries: str) -> dict[str, str]:
    """Return the versions of FairLens and of those `libraries` that are installed, by name."""
    found = {"fairlens": __version__}
    for name in libraries:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
