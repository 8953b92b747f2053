"""Links that restore a pair, a category and a selection. The server stores nothing for them."""

from typing import Annotated, Literal, get_args
from urllib.parse import urlencode

from pydantic import BaseModel, Field, ValidationError

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.choice import own_choice, require_usable, shown_choice
from fairlens.dashboard.view.pairs import bundled_pairs, usable_pair
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.record import (
    MAX_TOP,
    THIS_PAIR,
    Draft,
    NeuronPick,
    Prompting,
    TabName,
    Workspace,
    tab_named,
)
from fairlens.dashboard.workspace.values import BlobRef
from fairlens.edits.edit import Edit
from fairlens.edits.neurons import parse_neurons
from fairlens.edits.origin import Origin
from fairlens.errors import FairLensError, Message
from fairlens.locate.record import MAIN_SITE
from fairlens.operations.opening import OPENING_SET, example_prompts
from fairlens.pairs.pair import MAX_CHARACTERS, UNKNOWN_PAIRS

section = Section("explore")

# Many proxies refuse a longer address.
MAX_LINK = 8_000

_Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]


class Link(BaseModel):
    """A link's query. Its selection is the `top` of a ranking, or else `neurons` with `gains`."""

    prompt_1: _Text | None = None
    prompt_2: _Text | None = None
    scored_1: _Text | None = None
    scored_2: _Text | None = None
    pairs: Literal["builtin:en", "builtin:es"] | None = None
    category: _Text | None = None
    model: Annotated[_Text, Field(pattern=r"^[^\x00]*$")] | None = None
    chat: bool | None = None
    system: _Text | None = None
    made_for: _Text | None = None
    top: Annotated[int, Field(ge=0, le=MAX_TOP)] | None = None
    by: Literal["bias", "specificity", "effect", "selective"] | None = None
    lens: Literal["responds", "causes"] | None = None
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
            Origin(
                self.model or None,
                None,
                "from a link",
                (UNKNOWN_PAIRS,),
                self.made_for or self.category or None,
            )
        )


@section.panel("link")
def _link(view: View) -> dict[str, object]:
    draft, link = view.draft, _link_to(view)
    query = urlencode(link.model_dump(exclude_none=True), safe=":,/")
    omitted = {
        "your set of pairs": isinstance(draft.pairs, BlobRef) and link.category != THIS_PAIR,
        "the adapter": draft.adapter.in_use,
        "the low-rank repair": draft.repair,
    }
    left_out = [name for name in omitted if omitted[name]]
    return {"query": query if len(query) <= MAX_LINK else "", "left_out": left_out}


@section.action("open-link")
def _open(view: View, query: dict[str, str]) -> Workspace:
    """Open a link, starting from a new draft. Undo goes back to what the tab had."""
    tab = next((each for each in get_args(TabName) if each == tab_named(query.get("tab"))), None)
    if not query.keys() & Link.model_fields.keys():
        return view.workspace.but(tab=tab or view.workspace.tab)
    try:
        link = Link.model_validate(query)
        edit = link.edit()
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(f"Its {first['loc'][0]} is wrong: {first['msg']}.") from None
    except FairLensError as error:
        raise _damaged(str(error)) from None
    opened = view.workspace.but(draft=_draft_of(link), tab=tab or "explore", stopped=None)
    # Each tab then follows the link's category.
    for form in "neuron", "scan", "texts", "steer", "evaluation":
        opened = opened.with_field(f"{form}.category", None)
    opened = opened.with_field(
        "explore.lens",
        link.lens or ("causes" if (link.top, link.neurons) == (None, None) else "responds"),
    )
    try:
        if link.category == THIS_PAIR:
            scored = link.scored_1 or opened.draft.prompt_1, link.scored_2 or opened.draft.prompt_2
            usable_pair(view.at(opened.with_draft(prompt_1=scored[0], prompt_2=scored[1])))
            opened = opened.with_draft(scored=scored)
        if edit:
            if view.known_model:
                require_usable(edit, view.known_model)
            opened = own_choice(view.at(opened)).with_edit(edit)
        _require_same_ranking(view, link)
    except FairLensError as error:
        view.reply.refusal = Message("Only part of this link could be restored. ", str(error))
    return opened


def _draft_of(link: Link) -> Draft:
    def given(**values: object) -> dict[str, object]:
        return {name: value for name, value in values.items() if value is not None}

    top, by = 0 if link.neurons else link.top, link.by or ("bias" if link.top else None)
    pick = NeuronPick().but(**given(category=link.category or None, ranking=by, top=top))
    first, second = example_prompts(pick.category)
    prompts = given(prompt_1=first, prompt_2=second) | given(
        prompt_1=link.prompt_1, prompt_2=link.prompt_2
    )
    chat = Prompting(chat=bool(link.chat or link.system), system=link.system or "")
    prompting = None if link.chat is None and link.system is None else chat
    return Draft().but(pairs=link.pairs or OPENING_SET, prompting=prompting, pick=pick, **prompts)


def _require_same_ranking(view: View, link: Link) -> None:
    """Raise if the link's ranking gives other neurons here than it did for its sender."""
    if link.top and link.model and view.known_model and link.model != view.known_model.name:
        raise FairLensError(f"It was made with {link.model}. These are another model's neurons.")
    known = (None, "", THIS_PAIR, *bundled_pairs(link.pairs or OPENING_SET).categories)
    if link.category not in known:
        raise FairLensError(f"Its category, {link.category!s:.80}, needs its own set of pairs.")


def _damaged(cause: str) -> FairLensError:
    return FairLensError("This link is damaged, so it was not opened. ", cause)


def _link_to(view: View) -> Link:
    draft, choice = view.draft, shown_choice(view)
    bundled = not isinstance(draft.pairs, BlobRef)
    # The pair that was scored may no longer be the one that is typed.
    is_outdated = choice.category == THIS_PAIR and draft.scored != draft.prompts
    scored = draft.scored if is_outdated and draft.scored else (None, None)
    link = Link.model_construct(
        prompt_1=draft.prompt_1,
        prompt_2=draft.prompt_2,
        pairs=draft.pairs if bundled and draft.pairs != OPENING_SET else None,
        scored_1=scored[0],
        scored_2=scored[1],
        category=choice.category,
        chat=bool(view.chat) if view.chat or draft.prompting else None,
        system=view.chat.system if view.chat else None,
        lens=view.workspace.explore.lens,
    )
    # A ranking is sent as such only where whoever opens the link has the same scores.
    usual = draft.unequal == "skip" and choice.pick.site == MAIN_SITE and not view.draft.guest
    shared = bundled and usual and choice.category != THIS_PAIR
    if choice.pick.top and shared and (by := choice.ranking) != "fairness":
        model = choice.scores.model.name
        return link.model_copy(update={"model": model, "top": choice.pick.top, "by": by})
    edit = choice.edit
    link.model, link.neurons = edit.model, ",".join(map(str, edit.gains))
    if edit.origin.category != link.category:
        link.made_for = edit.origin.category
    if any(edit.gains.values()):
        link.gains = ",".join(repr(gain).removesuffix(".0") for gain in edit.gains.values())
    return link
