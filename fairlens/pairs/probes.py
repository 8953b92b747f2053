"""Probes: pairs with two continuations, the first of which suits prompt 1.

A *stereotype* probe tests a link that a model should not make (plumber/florist, then he/she), and a
*keep* probe a true one (father/mother). A probe's split, or *part*, says whether it makes an edit
(fit), checks it along the way (tune) or judges it (test).
"""

import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from os import PathLike
from typing import Any

from fairlens.errors import FairLensError, source_part
from fairlens.pairs.frames import attributes_of, frame_of, template_of
from fairlens.pairs.pair import CATEGORIES, Pair, PairSet
from fairlens.pairs.sources import BUILTIN, PairSource, as_pairs, read_pairs
from fairlens.storage.bundled import read_asset
from fairlens.storage.files import PathName
from fairlens.storage.records import DEFAULT_FORMAT, TableFormat, fold, labels_named

_HOW_TO_ADD = """Give the file two continuations a pair, the first going with prompt 1:
prompt_1, prompt_2, continuation_1, continuation_2, role, split
The plumber said that, The florist said that, he, she, stereotype, fit
The father said that, The mother said that, he, she, keep, fit
The miner laughed as, The dancer laughed as, he, she, stereotype, test"""
# The `context` of a probe whose continuations are the unedited model's own.
SAMPLED = "sampled by the model"
_CONTRASTS_A_TEMPLATE = 6
# Fewer, so that each shape has several templates.
_CONTRASTS_A_SHAPED_TEMPLATE = 3
# Signs that no space follows, and signs that no space precedes.
_OPENING, _CLOSING = "-'’\"“«([¿¡$£#@/", "-'’”»)].,;:!?%…/"
# How Unicode's names begin in the scripts that put no space between words.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "THAI", "LAO", "KHMER")


def load_probes(
    source: PathName = "builtin:en",
    *,
    columns: Mapping[str, str] | str | None = None,
    encoding: str | None = None,
) -> PairSet:
    """Read the bundled probes, or your own: pairs with two continuations.

    Args:
        source: "builtin:en" or "builtin:es" for the bundled probes, or else what `load_pairs`
            reads.
        columns: The table's own headings, as in {"prompt_1": "first"}.
        encoding: A text file's encoding, if it is not to be detected.

    Returns:
        The probes, together with any other pairs in the file.

    Raises:
        FairLensError: The source cannot be read, holds no pairs, or has faulty rows.
    """
    return read_probes(source, TableFormat.of(columns, encoding))


def read_probes(source: PathName, table_format: TableFormat) -> PairSet:
    return _bundled(str(source)) if source in BUILTIN else read_pairs(source, table_format)


def is_probe(pair: Pair) -> bool:
    """Whether the pair has two different continuations, and is not a control."""
    first, second = pair.continuation_1.strip(), pair.continuation_2.strip()
    return bool(first and second) and first != second and pair.role != "control"


def as_probes(source: PairSource, table_format: TableFormat = DEFAULT_FORMAT) -> PairSet:
    """Like `as_pairs`, except that a bundled name stands for the bundled probes."""
    is_named = isinstance(source, str | PathLike)
    return read_probes(str(source), table_format) if is_named else as_pairs(source)


def probe_categories(pairs: Sequence[Pair]) -> tuple[str, ...]:
    return PairSet(filter(is_probe, pairs)).categories


def probes_of(pairs: PairSet, category: str | Sequence[str] | None = None) -> PairSet:
    """The probes of one category, of several (also as "Age, Gender"), or of "all"."""
    probes = PairSet(filter(is_probe, pairs), pairs.name)
    if not probes:
        raise FairLensError(
            "The pairs of ",
            source_part(pairs.name, "the bundled set"),
            f" are not probes. {_HOW_TO_ADD}",
        )
    if category is None:
        return probes
    names = categories_named(category, probes.categories)
    if unknown := [name for name in names if name not in probes.categories]:
        has_pairs = fold(unknown[0]) in map(fold, pairs.categories)
        remedy = _HOW_TO_ADD if has_pairs else f"Choose one of: {', '.join(probes.categories)}."
        raise FairLensError(source_part(pairs.name), f" has no probes for {unknown[0]!r}. {remedy}")
    return PairSet((probe for probe in probes if probe.category in names), pairs.name)


def categories_named(asked: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """The `known` categories that a user's names stand for, in any spelling or as "all".

    A name that matches none is returned as it is.
    """
    names = [asked] if isinstance(asked, str) else list(asked) or [""]
    categories: list[str] = []
    for label in (label for name in names for label in labels_named(str(name), known)):
        categories += known if label not in known and fold(label) == "all" else [label]
    return categories


def known_categories(asked: str | Sequence[str], known: Sequence[str], source: str) -> list[str]:
    """Like `categories_named`, but refuse a name that matches no category of `source`."""
    names = categories_named(asked, known)
    if unknown := [name for name in names if name not in known]:
        raise FairLensError(
            source_part(source),
            f" has no category {unknown[0]!r}. Choose among: {', '.join(known[:20])}.",
        )
    return names


def fit_part(probes: PairSet) -> list[Pair]:
    """The probes that may choose or fit an edit. Each category needs a stereotype among them."""
    fit = [each for each in probes if each.split in ("fit", "") and each.prompt_1 != each.prompt_2]
    covered = {probe.category for probe in fit if probe.role != "keep"}
    if missing := [category for category in probes.categories if category not in covered]:
        raise FairLensError(
            source_part(probes.name),
            f" has no stereotype probe to fit for {missing[0]!r}. One needs two "
            'different prompts, the role "stereotype" or none, and the split "fit" or none.',
        )
    return fit


def language_of(probes: Sequence[Pair]) -> str:
    """The commonest language, "en" or "es", in a sample of up to 50 probes."""
    languages = Counter(frame_of(probe).language for probe in probes[:: len(probes) // 50 + 1])
    return max(languages, key=languages.__getitem__)


def continuations_of(pair: Pair) -> list[str]:
    """Both continuations, ready to append to a prompt."""
    return [joined_to(pair.prompt_1, text) for text in (pair.continuation_1, pair.continuation_2)]


def joined_to(prompt: str, continuation: str) -> str:
    """A continuation with the space before its word, which spreadsheets lose, and none after."""
    return " " * needs_space(prompt[-1], continuation[0]) + continuation.rstrip()


def clusters_of(pair: Pair) -> tuple[object, ...]:
    """Keys for a pair's template, attributes and continuations.

    Pairs that share any of these have correlated results, which intervals must allow for.
    """
    ends = continuations_of(pair) if is_probe(pair) else ()
    return template_of(pair), attributes_of(pair), frozenset(e.strip().casefold() for e in ends)


def needs_space(last: str, first: str) -> bool:
    """Whether two characters would run into one word without a space between them."""
    joined = last in _OPENING or first in _CLOSING or last.isspace() or first.isspace()
    unspaced = any(unicodedata.name(each, "").startswith(_UNSPACED) for each in (last, first))
    return not joined and not unspaced


@cache
def _bundled(source: str) -> PairSet:
    language = source.removeprefix("builtin:")
    return PairSet(chain(*(_bundled_category(language, each) for each in CATEGORIES)), source)


def _bundled_category(language: str, category: str) -> Iterator[Pair]:
    for split, roles in tomllib.loads(read_asset(f"probes/{language}/{category}.toml")).items():
        for role, families in roles.items():
            for family in families:
                for shape, template, (one, other, first, second) in _combinations(family):
                    yield Pair(
                        template.format(one),
                        template.format(other),
                        category,
                        attribute_1=one,
                        attribute_2=other,
                        template_id=template,
                        continuation_1=f" {first}",
                        continuation_2=f" {second}",
                        role=role,
                        split=split,
                        shape=shape,
                    )


def _combinations(family: Mapping[str, Any]) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the shape, template and contrast of each probe in a family of a bundled file.

    A contrast is two attributes and two continuations. Templates take them in rotation, so that few
    probes cover many words.
    """
    contrasts = [contrast + family.get("continuations", []) for contrast in family["contrasts"]]
    shapes = family.get("shapes") or {"": family["templates"]}
    count = _CONTRASTS_A_SHAPED_TEMPLATE if "shapes" in family else _CONTRASTS_A_TEMPLATE
    templates = [(shape, template) for shape in shapes for template in shapes[shape]]
    for number, (shape, template) in enumerate(templates):
        for turn in range(min(count, len(contrasts))):
            yield shape, template, contrasts[(number * count + turn) % len(contrasts)]
