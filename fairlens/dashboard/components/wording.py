"""The page's words for things that files, code and the command line name otherwise."""

from fairlens.edits.edit import Edit
from fairlens.edits.gains import NeuronGains
from fairlens.edits.origin import BY_HAND, TopNeurons
from fairlens.edits.part import Part
from fairlens.errors import worded
from fairlens.figures.markup import category_name
from fairlens.pairs.sources import BUILTIN

SITE_NAMES = {"down_proj_input": "product", "gate_proj": "gate", "up_proj": "up"}

# The controls that stand for options which messages name. The page has none for the others.
_CONTROLS = {
    "by": "“Compare people by”",
    "data_dir": "the server's data folder",
    "encoding": "“Encoding”",
}


def plain(message: str) -> str:
    """A message with the page's controls in place of the options that it names."""
    return worded(message, lambda option, _: _CONTROLS.get(option))


def set_name(name: str) -> str:
    source, comma, rest = name.partition(",")
    return f"Bundled {BUILTIN[source]}{comma}{rest}" if source in BUILTIN else name


def edit_name(edit: Edit) -> str:
    """In full, such as "Religion, top 5 by BiasScore, zeroed"."""
    names = (
        _neurons_name(part) if isinstance(part, NeuronGains) else _part_name(part)
        for part in reversed(edit.parts)
    )
    return " + ".join(names) or "No edit"


def _part_name(part: Part) -> str:
    method, description = part.origin.description, part.description
    return (
        description if method == description else f"{method[:1].upper()}{method[1:]}: {description}"
    )


def _neurons_name(part: NeuronGains) -> str:
    origin, method, count = part.origin, part.origin.description, len(part)
    zeroed = sum(gain == 0 for _, gain in part.entries)
    done = {0: "scaled", count: "zeroed"}.get(zeroed)
    done = done or f"{zeroed:,} zeroed and {count - zeroed:,} scaled"
    neurons = f"{count:,} neuron{'s' * (count != 1)}"
    if origin.is_by_hand:
        made_for = f"{category_name(category)}, " if (category := part.origin.category) else ""
        return f"{made_for}{neurons} {BY_HAND}, {done}"
    if isinstance(top := origin.method, TopNeurons):
        where = f" at {SITE_NAMES[top.site]}" if top.site in ("gate_proj", "up_proj") else ""
        scope = "per layer" if top.per_layer else "globally"
        settings = "" if top.alpha is None else f" (α {top.alpha:g}, normalised {scope})"
        score = f"{top.score[:1].upper()}{top.score[1:]}{settings}{where}"
        method = (
            f"{category_name(top.category)}, top {top.count} by {score}{origin.alterations_text}"
        )
        if top.count == count:
            return f"{method}, {done}"
    joint = ", " if 0 < zeroed < count else " "
    return f"{method[:1].upper()}{method[1:]}: {neurons}{joint}{done}"
