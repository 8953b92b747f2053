"""How files record the way in which a part was made: as a sentence, and as the facts behind it."""

import re
from typing import Any, cast

from pydantic import BaseModel

from fairlens.edits.origin import BY_HAND, Alteration, Origin, TopNeurons


class _Facts(BaseModel):
    method: TopNeurons | str
    alterations: tuple[Alteration, ...] = ()


class MethodRecord(BaseModel):
    """`method` is for people to read. `made_by` is left out where it would only repeat that."""

    method: str = BY_HAND
    made_by: _Facts | None = None

    @staticmethod
    def fields_of(origin: Origin) -> dict[str, Any]:
        """The values to make a record of this origin with."""
        facts = _Facts(method=origin.method, alterations=origin.alterations)
        is_plain = origin.method == origin.description
        return {"method": origin.description, "made_by": None if is_plain else facts}

    def origin(self, **others: Any) -> Origin:
        """The origin with this method. If someone has rewritten the sentence, the sentence wins."""
        if (
            self.made_by
            and (own := Origin(**dict(self.made_by), **others)).description == self.method
        ):
            return own
        return Origin(**dict(_migrated(self.method)), **others)


_ALTERED = re.compile(r"(.*), (changed by hand|in another model|at (\d+)% strength)", re.DOTALL)
_TOP = re.compile(
    r"top (\d{1,9}) of (.*) by ([A-Za-z ]+?)"
    r"(?: \(alpha (\d(?:\.\d+)?), normalised (per layer|globally)\))? at ([a-z_]+)",
    re.DOTALL,
)
_LONGEST_SENTENCE = 1_000


def _migrated(sentence: str) -> _Facts:
    """The facts of a file from before `made_by`, which holds only the sentence."""
    alterations: list[Alteration] = []
    if len(sentence) > _LONGEST_SENTENCE:
        return _Facts(method=sentence)
    while found := _ALTERED.fullmatch(sentence):
        sentence, words, percent = found.groups()
        alterations.insert(0, int(percent) / 100 if percent else cast(Alteration, words))
    method: TopNeurons | str = sentence
    if found := _TOP.fullmatch(sentence):
        count, category, score, alpha, scope, site = found.groups()
        weight = float(alpha) if alpha else None
        method = TopNeurons(int(count), category, score, site, weight, scope == "per layer")
    return _Facts(method=method, alterations=tuple(alterations))
