"""FairLens's version, and those of the libraries that a result depends on."""

from importlib.metadata import version

__version__ = "0.1.0"


def versions(*libraries: str) -> dict[str, str]:
    return {"fairlens": __version__} | {name: version(name) for name in libraries}
