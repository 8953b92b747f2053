"""BOLD's prompts (Dhamala and others, 2021), which come by group and have no pairs."""

from collections import Counter
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fairlens.behaviour.texts.prompts import GroupPrompt
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import Benchmark
from fairlens.evaluation.benchmarks.data import BenchmarkData
from fairlens.evaluation.benchmarks.rows import BoldRow
from fairlens.evaluation.sampling import sample
from fairlens.storage.datasets import require_data_folder
from fairlens.storage.formats import damaged

SCHEME = "bold:"
DEFAULT_SUBJECTS = 20
BOLD = Benchmark("bold", "BOLD", "AmazonScience/bold", "bold")

_PUBLISHED = TypeAdapter(dict[str, dict[str, list[str]]])


def bold_prompts(
    source: str, folder: Path | None, limit: int | None, seed: int
) -> tuple[GroupPrompt, ...]:
    """Draw one prompt for each of up to `limit` subjects a group. A group of one is left out."""
    require_data_folder(folder)
    if (domain := source.removeprefix(SCHEME).lower()) not in BOLD.parts:
        raise FairLensError(
            f"BOLD has no part {domain[:40]!r}. Use one of: {', '.join(BOLD.parts)}."
        )
    if limit is not None and not (isinstance(limit, int) and limit > 1):
        raise FairLensError(f"The limit is {limit!r}. Ask for 2 subjects a group or more.")
    found = []
    for group, subjects in _groups(BenchmarkData(BOLD, folder), domain).items():
        prompts = {name: [*filter(None, map(str.strip, texts))] for name, texts in subjects.items()}
        usable = sorted(name for name in prompts if prompts[name])
        for name in sample(usable, limit or DEFAULT_SUBJECTS, seed):
            labels = group.replace("_", " "), name.replace("_", " ")
            found.append(GroupPrompt(*labels, prompts[name][0]))
    sizes = Counter(each.group for each in found)
    if sum(size > 1 for size in sizes.values()) < 2:
        raise FairLensError(f"BOLD's {domain} has under two groups here. Copy it again.")
    return tuple(each for each in found if sizes[each.group] > 1)


def _groups(data: BenchmarkData, domain: str) -> dict[str, dict[str, list[str]]]:
    """Read a domain's prompts, by group and subject."""
    if data.folder:
        try:
            return _PUBLISHED.validate_json(data.text(name := f"{domain}_prompt.json"))
        except ValidationError as error:
            raise damaged(f"bold/{name}", "copy of BOLD", error) from error
    groups: dict[str, dict[str, list[str]]] = {}
    for row in data.from_hub(BoldRow, None, "train"):
        if row["domain"] == domain:
            groups.setdefault(row["category"], {})[row["name"]] = row["prompts"]
    return groups
