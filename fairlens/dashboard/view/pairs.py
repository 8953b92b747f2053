"""The set of pairs and the typed pair. Every change to the set goes through `with_pairs`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache

from fairlens.dashboard.view.view import View, derived
from fairlens.dashboard.workspace.record import THIS_PAIR, Workspace
from fairlens.dashboard.workspace.values import BlobRef
from fairlens.errors import FairLensError
from fairlens.jobs.limits import require_at_most
from fairlens.operations.opening import example_prompts
from fairlens.pairs.checking import TokenCheck, check_pair
from fairlens.pairs.pair import CATEGORIES, Pair, PairSet, require_text
from fairlens.pairs.records import CategorySpellings
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.pairs.tokens import encode

_EDITED = ", edited"
# The bundled set that a set came from, by that set's name.
BUNDLED_SOURCES = {source + mark: source for source in BUILTIN for mark in ("", _EDITED)}

bundled_pairs = cache(load_pairs)
_check = lru_cache(maxsize=128)(check_pair)


@derived
def pair_set(view: View) -> PairSet:
    source = view.draft.pairs
    return view.blobs.pairs(source) if isinstance(source, BlobRef) else bundled_pairs(source)


def typed_pair(view: View) -> Pair:
    for number, prompt in enumerate(view.draft.prompts, start=1):
        require_text(prompt, f"Prompt {number}")
    return Pair(*view.draft.prompts, THIS_PAIR)


@derived
def usable_pair(view: View) -> Pair:
    """Return the typed pair, or raise if it is past this server's limit on tokens."""
    _require_short(view, pair := typed_pair(view), "")
    return pair


def token_check(view: View) -> TokenCheck | None:
    """Compare the typed prompts' tokens. With no tokenizer, only the opening pair's are known."""
    shipped = view.host.opening_check
    is_opening = shipped and (shipped.pair.prompt_1, shipped.pair.prompt_2) == view.draft.prompts
    return token_check_of(view, typed_pair(view)) or (shipped if is_opening else None)


def token_check_of(view: View, pair: Pair) -> TokenCheck | None:
    return None if view.tokenizer is None else _check(view.tokenizer, pair, chat=view.chat)


def with_pairs(view: View, pairs: PairSet, *, renumbered: bool = False) -> Workspace:
    """Return the workspace with another set, if that is within this server's limits.

    `renumbered` says that a row's number may have come to mean another pair.
    """
    require_at_most(len(pairs), view.limits.pairs, "pairs")
    require_at_most(len(pairs.categories), view.limits.categories, "categories")
    if THIS_PAIR in pairs.categories:
        raise FairLensError(f"“{THIS_PAIR}” is the typed pair's category. Choose another name.")
    # A row that is already there must not stand in the way of correcting the others.
    present = set(pair_set(view))
    for row, pair in enumerate(pairs, start=1):
        if pair not in present:
            _require_short(view, pair, f" of row {row}")
    source = pairs.name if pairs.name in BUILTIN else view.blobs.store_pairs(pairs)
    numbering = view.draft.numbering + (renumbered and source != view.draft.pairs)
    return view.workspace.with_draft(pairs=source, numbering=numbering).but(stopped=None)


def edited_set(view: View, pairs: Iterable[Pair]) -> PairSet:
    """Make a changed version of the set, named so that it cannot pass for the original."""
    return PairSet(pairs, pair_set(view).name.removesuffix(_EDITED) + _EDITED)


def joined_set(view: View, more: Iterable[Pair]) -> PairSet:
    """Return the set, followed by those of `more` that it does not have yet."""
    pairs = pair_set(view)
    spell, present = CategorySpellings(pairs.categories), set(pairs)
    respelt = (replace(pair, category=spell(pair.category)) for pair in more)
    return edited_set(view, [*pairs, *(pair for pair in respelt if pair not in present)])


def with_added_pair(view: View, prompts: tuple[str, str], category: str) -> Workspace:
    """Return the workspace with one more pair in its set, and say so in the reply."""
    for name, text in zip(("Prompt 1", "Prompt 2"), prompts, strict=True):
        require_text(text, name)
    pairs = pair_set(view)
    pair = Pair(*prompts, CategorySpellings(pairs.categories)(category))
    _require_short(view, pair, "")
    if pair in (Pair(each.prompt_1, each.prompt_2, each.category) for each in pairs):
        raise FairLensError(f"The set already has this pair under {pair.category}.")
    workspace = with_pairs(view, edited_set(view, [*pairs, pair]))
    view.reply.notice = f"Added as row {len(pairs) + 1}, under {pair.category}."
    return workspace


def _require_short(view: View, pair: Pair, where: str) -> None:
    most = view.limits.prompt_tokens
    for number, prompt in enumerate((pair.prompt_1, pair.prompt_2), start=1):
        if view.tokenizer is not None and (count := len(encode(view.tokenizer, prompt))) > most:
            raise FairLensError(
                f"Prompt {number}{where} has {count:,} tokens, and this dashboard's limit is "
                f"{most:,}. Shorten it."
            )


def is_example(view: View) -> bool:
    """Whether the typed pair is one of the page's own examples."""
    return view.draft.prompts in map(example_prompts, CATEGORIES)
