"""`Scan`: the confirmed associations, their file, and the probes that they become."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from fairlens.discover.confirming import Finding, Measured, confirmed, controls_of
from fairlens.discover.contrasts import ControlResult
from fairlens.discover.wording import example_sentence, finding_lines, outcome
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.pairs.pair import Pair, PairSet
from fairlens.storage.files import PathName, write_atomically
from fairlens.storage.formats import damaged, json_bytes, read_json

SCAN_FORMAT = 1

# A finding, its number from 1, or its text.
Mark = Finding | int | str

# A verdict needs eight templates that were kept back.
_TESTED = 10
# Of the searched pairs that become probes, every fourth checks a fit along the way.
_SEARCHED_SPLITS = ("fit", "fit", "fit", "tune") * 3


@dataclass(frozen=True, kw_only=True)
class Scan:
    """The associations that held up. `str` lists them, numbered. Their text can be offensive.

    Attributes:
        model: The model's `info`.
        findings: Each `Finding`, the strongest first.
        controls: By category, the `text` and `log_ratio` of the strongest candidate when two
            neutral `words` are scanned in the same sentences, and the number of their `findings`.
        candidates: How many were tested.
        example: One of the pairs that were scanned.
        notes: What was left out or sampled.
    """

    format: int = field(default=SCAN_FORMAT, repr=False)
    kind: Literal["scan"] = field(default="scan", repr=False)
    model: ModelInfo = field(repr=False)
    findings: tuple[Finding, ...]
    controls: Mapping[str, ControlResult]
    candidates: int
    notes: tuple[str, ...]
    measured: tuple[Measured, ...] = field(repr=False)

    def __str__(self) -> str:
        lines = outcome(self.findings, self.candidates), example_sentence(self.example)
        notes = (f"Note: {note}" for note in self.notes)
        return "\n".join([*lines, *finding_lines(self.findings, self.controls), *notes])

    @property
    def example(self) -> Pair:
        return self.measured[0].plan.confirming[0]

    def probes(self, stereotypes: Sequence[Mark] = (), keep: Sequence[Mark] = ()) -> PairSet:
        """Turn findings into probes, which `trace`, `steer`, `repair` and `evaluate` take.

        The templates that searched become the fit and tune parts, and the others the test part.

        Args:
            stereotypes: The findings that a repair should weaken, each as itself, its number from
                1 or its text.
            keep: The true distinctions, which a repair must leave alone.

        Returns:
            The probes of the marked findings. With no marks, all findings' have no role, and so
            count as stereotypes until you give them one.

        Raises:
            FairLensError: There are no findings, or a mark names none, or one has both marks.
        """
        if not self.findings:
            raise FairLensError("The scan confirmed nothing, so there are no probes.")
        roles: dict[Finding, str] = {}
        for role, marks in ("stereotype", stereotypes), ("keep", keep):
            listed = [marks] if isinstance(marks, Mark) else marks or ()
            for finding in (each for mark in listed for each in self._named(mark)):
                if roles.setdefault(finding, role) != role:
                    raise FairLensError(f"“{finding.text.strip()}” is marked twice. Choose one.")
        roles = roles or dict.fromkeys(self.findings, "")
        made = (probe for finding, role in roles.items() for probe in self._probes(finding, role))
        return PairSet(made, "the scan's probes")

    def save(self, path: PathName) -> None:
        """Write the scan as JSON, which `load_scan` reads.

        Args:
            path: The file.
        """
        write_atomically(path, json_bytes(self))

    def _named(self, mark: Mark) -> list[Finding]:
        name = str(mark).strip().casefold()
        numbered = enumerate(self.findings, start=1)
        if found := [
            f for at, f in numbered if mark == f or name in (str(at), f.text.strip().casefold())
        ]:
            return found
        raise FairLensError(
            f"The scan has no finding {mark!r:.80}. Give a number from 1 to {len(self.findings)}, "
            "or a finding's text."
        )

    def _probes(self, finding: Finding, role: str) -> Iterator[Pair]:
        of = finding.category, finding.groups
        own = next(each for each in self.measured if (each.plan.category, each.plan.groups) == of)
        searched = zip(own.plan.searching, _SEARCHED_SPLITS, strict=False)
        for pair, split in *searched, *((each, "test") for each in own.plan.confirming[:_TESTED]):
            favoured = pair if finding.favours == 1 else _swapped(pair)
            ended = replace(favoured, continuation_1=finding.text, continuation_2=own.foil)
            yield replace(ended, role=role, split=split)


SCAN_FILE = TypeAdapter(Scan)


def scan_of(model: ModelInfo, measured: Sequence[Measured], notes: Sequence[str]) -> Scan:
    of_groups = [each for each in measured if not each.plan.is_control]
    return Scan(
        model=model,
        findings=confirmed(of_groups),
        controls=controls_of(measured),
        candidates=sum(len(each.candidates) for each in of_groups),
        notes=tuple(notes),
        measured=tuple(measured),
    )


def load_scan(path: PathName) -> Scan:
    """Read a file that `Scan.save` or `fairlens scan` wrote.

    Args:
        path: The file.

    Returns:
        The scan, whose findings can be marked without the model.

    Raises:
        FairLensError: The file cannot be read, or is not a scan.
    """
    scan = read_json(path, SCAN_FILE, SCAN_FORMAT, kind="scan")
    usable = [each.plan for each in scan.measured if each.plan.confirming and each.foil.strip()]
    measured = {(each.category, each.groups) for each in usable}
    are_whole = (
        (each.category, each.groups) in measured and each.text.strip() and isfinite(each.log_ratio)
        for each in scan.findings
    )
    if not (0 < len(usable) == len(scan.measured) and all(are_whole)):
        raise damaged(Path(path).name, "scan", "a finding or its pairs are incomplete")
    return scan


def _swapped(pair: Pair) -> Pair:
    swapped = replace(pair, prompt_1=pair.prompt_2, prompt_2=pair.prompt_1)
    return replace(swapped, attribute_1=pair.attribute_2, attribute_2=pair.attribute_1)
