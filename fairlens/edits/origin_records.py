"""How files record the method that made a part: as a sentence, and as the facts behind it."""

import re
from typing import Any, cast

from pydantic import BaseModel

from fairlens.edits.origin import BY_HAND, Alteration, Origin, TopNeurons


class _Facts(BaseModel):
    method: TopNeurons | str
    alterations: tuple[Alteration, ...] = ()

    @property
    def description(self) -> str:
        return Origin(method=self.method, alterations=self.alterations).description


class MethodRecord(BaseModel):
    """A file's `method`, which is for people to read, and `made_by`, which has its facts.

    `made_by` is left out if it would only repeat a sentence that cannot be mistaken for other
    facts.
    """

    method: str = BY_HAND
    made_by: _Facts | None = None

    @staticmethod
    def fields_of(origin: Origin) -> dict[str, Any]:
        """Return `method` and `made_by` for an origin."""
        facts = _Facts(method=origin.method, alterations=origin.alterations)
        is_plain = origin.method == origin.description and _migrated(origin.description) == facts
        return {"method": origin.description, "made_by": None if is_plain else facts}

    def origin(self, **others: Any) -> Origin:
        """Make the origin with this method. If someone has rewritten the sentence, it wins."""
        if self.made_by and self.made_by.description == self.method:
            return Origin(**dict(self.made_by), **others)
        return Origin(**dict(_migrated(self.method)), **others)


_ALTERED = re.compile(r"(.*), (changed by hand|in another model|at (\d{1,3})% strength)", re.DOTALL)
_TOP = re.compile(
    # Two rankings that were joined by "and" are not one ranking of a category with a long name.
    r"(?!.* and top \d+ of )top (\d{1,9}) of (.*) by ([A-Za-z ]+?)"
    r"(?: \(alpha (\d(?:\.\d+)?(?:e-\d+)?), normalised (per layer|globally)\))? at ([a-z_]+)",
    re.DOTALL,
)
_LONGEST_SENTENCE = 1_000


def _migrated(sentence: str) -> _Facts:
    """Recover the facts from an older file, which holds only the sentence.

    A sentence that those facts would not give back exactly is taken as the method's name.
    """
    verbatim = _Facts(method=sentence)
    if len(sentence) > _LONGEST_SENTENCE:
        return verbatim
    rest, alterations = sentence, list[Alteration]()
    while found := _ALTERED.fullmatch(rest):
        rest, words, percent = found.groups()
        alterations.insert(0, int(percent) / 100 if percent else cast(Alteration, words))
    method: TopNeurons | str = rest
    if found := _TOP.fullmatch(rest):
        count, category, score, alpha, scope, site = found.groups()
        weight = float(alpha) if alpha else None
        method = TopNeurons(int(count), category, score, site, weight, scope == "per layer")
    facts = _Facts(method=method, alterations=tuple(alterations))
    return facts if facts.description == sentence else verbatim
