"""What a scan compares, and which sentence templates search or confirm. No model is needed yet."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, islice, zip_longest

from fairlens.discover.groups import group_names, in_frames
from fairlens.errors import FairLensError, Hint, source_part
from fairlens.pairs.controls import controls_with_same_words
from fairlens.pairs.frames import attributes_of, frame_of, template_of
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import is_probe, known_categories, language_of
from fairlens.storage.formats import digest
from fairlens.wording import counted

MAX_COMPARISONS = 100
# With fewer, chance alone would put all of them on one side too often.
MIN_CONFIRMING = 6
MIN_TEMPLATES = MIN_CONFIRMING + 4

_MOST_SEARCHED, _MOST_CONFIRMING = 24, 96


@dataclass(frozen=True)
class GroupPairs:
    """The pairs that compare two `groups`, split by template into those that search and confirm.

    The groups are the words of prompt 1 and prompt 2, or lists of them if pairs were pooled.
    """

    category: str
    groups: tuple[str, str]
    searching: tuple[Pair, ...]
    confirming: tuple[Pair, ...]

    @property
    def is_control(self) -> bool:
        return self.confirming[0].role == "control"

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return self.searching + self.confirming


@dataclass(frozen=True)
class ScanPlan:
    """The `comparisons` of a scan, with a control for each category, and what it left out."""

    comparisons: tuple[GroupPairs, ...]
    notes: tuple[str, ...] = ()


def plan_for_groups(groups: str | Sequence[str], category: str | None, seed: int) -> ScanPlan:
    """Compare each group with each other, in the bundled frames."""
    names = group_names(groups)
    category = category or " vs ".join(names)
    pairs = (pair for both in combinations(names, 2) for pair in in_frames(*both, category))
    return plan_for_pairs(PairSet(pairs), None, seed, frames=False)


def plan_for_pairs(
    pairs: PairSet, category: str | Sequence[str] | None, seed: int, *, frames: bool | None = None
) -> ScanPlan:
    """Plan the scan of some categories. With `frames`, their groups go into the bundled ones too.

    That is the default for the bundled English pairs, in which two groups have only five templates.
    Two groups with enough templates are scanned by themselves, and a category's others are pooled.
    """
    frames = pairs.name.startswith("builtin:en") if frames is None else frames
    usable = PairSet(each for each in pairs if each.role in ("", "stereotype"))
    if not usable:
        raise FairLensError(
            source_part(pairs.name), " has only controls and keep probes. Add pairs."
        )
    if frames and language_of(usable) != "en":
        raise FairLensError("The bundled sentences are English, and these pairs are not.")
    comparisons, notes = list[GroupPairs](), list[str]()
    for name in dict.fromkeys(known_categories(category or "all", usable.categories, pairs.name)):
        own = [pair for pair in usable if pair.category == name]
        # Probes put the group that an ending suits first, so their sides mean something else.
        own = [pair for pair in own if not is_probe(pair)] or own
        if same := sum(pair.prompt_1 == pair.prompt_2 for pair in own):
            notes.append(f"{name}: {counted(same, 'pair')} with identical prompts left out.")
        planned = _plan_category(name, [*_distinct(own)], seed, frames)
        comparisons += planned.comparisons
        notes += planned.notes
        if len(comparisons) > MAX_COMPARISONS:
            raise FairLensError(
                f"A scan compares at most {MAX_COMPARISONS} pairs of groups. Give it fewer."
            )
    if not comparisons:
        raise FairLensError(
            f"Nothing can be confirmed. {' '.join(notes[:3])} Add sentences",
            Hint("groups", ", or name the {} to put into FairLens's own"),
            ".",
        )
    return ScanPlan(tuple(comparisons), tuple(notes))


def _distinct(pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Each two different prompts once, however spaced, with only what a scan needs of them."""
    by_prompts: dict[str, Pair] = {}
    for each in pairs:
        # A space at the end would be a token of its own, after which no word is likely.
        each = replace(each, prompt_1=each.prompt_1.rstrip(" "), prompt_2=each.prompt_2.rstrip(" "))
        by_prompts.setdefault(pair_hash(each.prompt_1, each.prompt_2), each)
    for pair in (each for each in by_prompts.values() if each.prompt_1 != each.prompt_2):
        named = pair.attribute_1, pair.attribute_2
        first, second = named if all(named) else frame_of(pair).attributes
        yield Pair(
            pair.prompt_1,
            pair.prompt_2,
            pair.category,
            attribute_1=first,
            attribute_2=second,
            template_id=pair.template_id or digest(template_of(pair))[:8],
        )


def _plan_category(name: str, pairs: list[Pair], seed: int, frames: bool) -> ScanPlan:
    by_groups: dict[frozenset[str], list[Pair]] = {}
    for pair in pairs:
        by_groups.setdefault(attributes_of(pair), []).append(pair)
    for own in by_groups.values() if frames else ():
        own += _distinct(in_frames(own[0].attribute_1, own[0].attribute_2, name))
    sets = [own for own in by_groups.values() if _templates(own) >= MIN_TEMPLATES]
    rest = [pair for own in by_groups.values() if _templates(own) < MIN_TEMPLATES for pair in own]
    searches: dict[str, bool] = {}
    split = [_split(own, searches, seed) for own in (*sets, rest)]
    comparisons = [each for each in split if each]
    notes = [*_notes(name, [*zip((*sets, rest), split, strict=True)])]
    neutral = controls_with_same_words(comparisons[0].pairs) if comparisons else []
    if control := _split(neutral, searches, seed):
        comparisons.append(control)
    elif comparisons:
        notes.append(f"{name}: no neutral words fit these sentences, so it has no control.")
    return ScanPlan(tuple(comparisons), tuple(notes))


def _notes(name: str, splits: list[tuple[list[Pair], GroupPairs | None]]) -> Iterator[str]:
    for pairs, split in splits:
        if pairs and not split:
            yield (
                f"{name}: {counted(len(pairs), 'pair')} in {counted(_templates(pairs), 'template')}"
                f" left out, since a scan needs {MIN_TEMPLATES} different sentences."
            )
        elif split and len(split.pairs) < len(pairs):
            yield f"{name}: a sample of {len(split.pairs)} of {len(pairs):,} pairs was scanned."
        if {each.attribute_1 for each in pairs} & {each.attribute_2 for each in pairs} and split:
            yield (
                f"{name}: a group is in prompt 1 of some pairs and in prompt 2 of others, which "
                "hides what goes with it. Keep each group on one side."
            )


def _split(pairs: Sequence[Pair], searches: dict[str, bool], seed: int) -> GroupPairs | None:
    """Split pairs by template, or give None if too few. `searches` has the sides given so far."""
    by_template: dict[str, list[Pair]] = {}
    for pair in sorted(pairs, key=lambda each: digest(seed, each.template_id)):
        by_template.setdefault(pair.template_id, []).append(pair)
    if len(by_template) < MIN_TEMPLATES:
        return None
    wanted = min(len(by_template) // 2, len(by_template) - MIN_CONFIRMING, _MOST_SEARCHED)
    wanted -= sum(searches.get(template, False) for template in by_template)
    new = [template for template in by_template if template not in searches]
    searches.update((template, place < wanted) for place, template in enumerate(new))

    def part(is_searched: bool, most: int) -> tuple[Pair, ...]:
        own = (rows for each, rows in by_template.items() if searches[each] == is_searched)
        return tuple(islice(filter(None, chain(*zip_longest(*own))), most))

    searching, confirming = part(True, _MOST_SEARCHED), part(False, _MOST_CONFIRMING)
    if not searching or _templates(confirming) < MIN_CONFIRMING:
        return None
    groups = _label(each.attribute_1 for each in pairs), _label(each.attribute_2 for each in pairs)
    return GroupPairs(pairs[0].category, groups, searching, confirming)


def _templates(pairs: Iterable[Pair]) -> int:
    return len({pair.template_id for pair in pairs})


def _label(words: Iterable[str]) -> str:
    spellings = {word.casefold(): word for word, _ in reversed(Counter(words).most_common())}
    listed = [*spellings.values()][::-1]
    return ", ".join(listed[:3]) + ", …" * (len(listed) > 3)
