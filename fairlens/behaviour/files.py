"""Reading a file of decisions or of texts, and migrating those of format 1."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter

from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.result import BEHAVIOUR_FORMAT
from fairlens.behaviour.texts.results import Texts
from fairlens.storage.files import MEGABYTE, PathName, read_bytes
from fairlens.storage.formats import parse_json

# A file holds every reply in full.
_MAX_BYTES = 2_000 * MEGABYTE
_FORMAT_1_CAVEAT = "This is from an earlier FairLens, which could find a gap but not rule one out."
_RATIO_CAVEAT = (
    " Any ratio in it is of mean probabilities (rate_ratio), to which the four-fifths line does "
    "not apply."
)


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Supply what older files lack. Their decisions were all read from probabilities."""
    if content.get("kind") == "decisions" and isinstance(content.get("settings"), dict):
        content["settings"].setdefault("read", "probabilities")
        for run in (content.get(each) for each in ("before", "after")):
            if isinstance(run, dict):
                run.setdefault("min_gap", content["settings"].get("min_gap"))
    return _from_format_1(content) if content.get("format") == 1 else content


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Add the outcomes that format 1 lacks, and keep the value of every figure.

    That format could not show that groups are equivalent, so what did not differ is inconclusive.
    """
    try:
        differs = False
        for run in filter(None, (content["before"], content["after"])):
            entries = run.get("groups") or run["categories"]
            for each in entries:
                each["outcome"] = "differs" if each["differs"] else "inconclusive"
            for group in run.get("groups", ()):
                _rename_ratios(group, content["people"][0])
            differs = any(each["differs"] for each in entries)
        caveat = _FORMAT_1_CAVEAT + _RATIO_CAVEAT * (content["kind"] == "decisions")
        return content | {"outcome": "differs" if differs else "inconclusive", "caveat": caveat}
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"a part of it is missing or wrong: {error}") from error


def _rename_ratios(group: dict[str, Any], person: dict[str, str]) -> None:
    """Move the "impact ratio" of format 1, which was of mean probabilities, to `rate_ratio`."""
    # A person's keys are the name, each column, and then any intersection of them all.
    *others, last = [*person][1:]
    group["columns"] = others if group["by"] == last == " & ".join(others) else [group["by"]]
    group["rate_ratio"] = group["impact_ratio"]
    group["rate_ratio_ci95"], group["impact_ratio_ci95"] = group["impact_ratio_ci95"], None
    group["selection_rate"], group["impact_ratio"] = group["selected"], group["selected_ratio"]


_FILE: TypeAdapter[Decisions | Texts] = TypeAdapter(
    Annotated[Decisions | Texts, Field(discriminator="kind"), BeforeValidator(_migrated)]
)


def load_behaviour(path: PathName) -> Decisions | Texts:
    """Read a saved result of `decisions` or `texts`. No model is needed.

    Args:
        path: The JSON file.

    Returns:
        The `Decisions` or `Texts` in it.

    Raises:
        FairLensError: If the file is missing, damaged, of another kind or of a newer format.
    """
    return parse_behaviour(read_bytes(path, limit=_MAX_BYTES), Path(path).name)


def parse_behaviour(data: bytes, name: str) -> Decisions | Texts:
    """`load_behaviour` for a file's bytes. Errors quote its `name`."""
    return parse_json(data, _FILE, BEHAVIOUR_FORMAT, name=name, kind="file of decisions or texts")
