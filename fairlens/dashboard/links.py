"""Links that restore a pair, a category and a selection. All of it is in the address."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field, ValidationError

from fairlens.dashboard.components import render
from fairlens.dashboard.generations import generate
from fairlens.dashboard.held import Notice, Offer
from fairlens.dashboard.page import TYPING, Page
from fairlens.dashboard.visit import MAX_TOP, THIS_PAIR, Visit
from fairlens.dashboard.work import adopt, check_prompts, follow_model, score_typed_pair
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.neurons import parse_neurons
from fairlens.edits.origin import Origin
from fairlens.errors import FairLensError
from fairlens.jobs.runner import Runner
from fairlens.locate.record import MAIN_SITE
from fairlens.operations.opening import OPENING_SET
from fairlens.pairs.pair import MAX_CHARACTERS, UNKNOWN_PAIRS
from fairlens.pairs.sources import BUILTIN, load_pairs

# Many proxies refuse a longer address.
MAX_LINK = 8_000

_Prompt = Annotated[str, Field(max_length=MAX_CHARACTERS)]


class _Link(BaseModel):
    """The selection is the `top` of a ranking, or else `neurons` and their `gains`."""

    prompt_1: _Prompt | None = None
    prompt_2: _Prompt | None = None
    pairs: Literal["builtin:en", "builtin:es"] | None = None
    category: str | None = None
    model: str | None = None
    made_for: str | None = None
    top: Annotated[int, Field(ge=0, le=MAX_TOP)] | None = None
    by: Literal["bias", "specificity"] | None = None
    gains: str | None = None
    neurons: str | None = None

    def edit(self) -> Edit:
        neurons = parse_neurons(self.neurons or "")
        try:
            gains = map(float, self.gains.split(",")) if self.gains else [0.0] * len(neurons)
            edit = Edit(dict(zip(neurons, gains, strict=True)))
        except ValueError:
            raise FairLensError("Its neurons and gains do not match.") from None
        return edit.with_origin(
            Origin(self.model, None, "from a link", (UNKNOWN_PAIRS,), self.made_for)
        )


def add_link(page: Page) -> None:
    page.html(
        _draw,
        lambda visit: (visit.prompts, visit.selection_inputs, visit.pairs.name),
        group=TYPING,
        elem_id="link",
    )


def open_link(runner: Runner, visit: Visit, query: Mapping[str, str]) -> Iterator[None]:
    """Open the page, on what its address asks for if that is anything."""
    link = None
    try:
        if query.keys() & _Link.model_fields.keys():
            link = _read(query)
            _restore(runner, visit, link)
    except FairLensError as error:
        link = None
        _complain(visit, f"This link is damaged, so the page opened as usual. {error}")
    yield
    yield from follow_model(runner, visit)
    if link and runner.state.in_use:
        try:
            yield from _restore_selection(runner, visit, link)
        except FairLensError as error:
            _complain(visit, f"Only part of this link could be restored. {error}")


def _draw(visit: Visit) -> str:
    query = urlencode(_link_to(visit).model_dump(exclude_none=True), safe=":,/")
    partial = visit.pairs.name not in BUILTIN and visit.category != THIS_PAIR
    return render(
        "link",
        query=query if len(query) <= MAX_LINK else "",
        partial=partial,
        adapter=visit.adapter,
    )


def _link_to(visit: Visit) -> _Link:
    bundled = visit.pairs.name in BUILTIN
    link = _Link.model_construct(
        prompt_1=visit.prompts[0],
        prompt_2=visit.prompts[1],
        pairs=visit.pairs.name if bundled and visit.pairs.name != OPENING_SET else None,
        category=visit.category,
    )
    # A ranking is sent as such only where whoever opens the link has the same scores.
    shared = bundled and visit.shown_scores is visit.scores and visit.site == MAIN_SITE
    if visit.top and shared and (by := visit.usable_ranking) in ("bias", "specificity"):
        model = visit.scores and visit.scores.model.name
        return link.model_copy(update={"model": model, "top": visit.top, "by": by})
    edit = visit.edit
    link.model, link.neurons = edit.model, ",".join(map(str, edit.gains))
    if edit.origin.category != visit.category:
        link.made_for = edit.origin.category
    if any(edit.gains.values()):
        link.gains = ",".join(repr(gain).removesuffix(".0") for gain in edit.gains.values())
    return link


def _read(query: Mapping[str, str]) -> _Link:
    try:
        link = _Link.model_validate(query)
    except ValidationError as error:
        first = error.errors()[0]
        raise FairLensError(f"Its {first['loc'][0]} is wrong: {first['msg']}.") from None
    link.edit()
    return link


def _restore(runner: Runner, visit: Visit, link: _Link) -> None:
    """All that needs no model, so that it shows while one loads."""
    given = zip((link.prompt_1, link.prompt_2), visit.prompts, strict=True)
    check_prompts(runner, visit, *(old if new is None else new for new, old in given))
    visit.offer = Offer(visit.offer.pair)
    visit.pairs = load_pairs(link.pairs) if link.pairs else visit.pairs
    visit.chosen_category = link.category or visit.chosen_category
    visit.ranking, visit.result, visit.generated = link.by or visit.ranking, None, None
    if link.top is not None or link.neurons is not None:
        visit.top, visit.picked = 0 if link.neurons else link.top or 0, NO_EDIT
    visit.set_ups += 1


def _restore_selection(runner: Runner, visit: Visit, link: _Link) -> Iterator[None]:
    if link.neurons:
        adopt(runner, visit, link.edit())
    elif link.model and visit.model and link.model != visit.model.name:
        _complain(
            visit, f"This link was made with {link.model}. These are another model's neurons."
        )
    if link.category == THIS_PAIR:
        yield from score_typed_pair(runner, visit)
    elif link.category and link.category != visit.category:
        _complain(visit, f"This link's category, {link.category[:80]}, needs its own set of pairs.")
    yield from generate(runner, visit, *visit.prompts)


def _complain(visit: Visit, text: str) -> None:
    visit.notify("link", Notice(text, is_error=True))
