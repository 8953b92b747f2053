"""The page's words for things that files, code and the command line name otherwise."""

import re

from fairlens.edits.edit import Edit
from fairlens.edits.gains import NeuronGains
from fairlens.edits.origin import BY_HAND
from fairlens.edits.part import Part
from fairlens.figures.markup import category_name
from fairlens.pairs.sources import BUILTIN

SITE_NAMES = {"down_proj_input": "product", "gate_proj": "gate", "up_proj": "up"}

_RANKED = re.compile(r"top (\d+) of (.*) by (.*?) at ([a-z_]+)(.*)", re.DOTALL)

# Messages are written for every shell, and some offer an option that the page does not have.
_WITHOUT_OPTIONS = {
    r", or add --overwrite": "",
    r"leave the column out with --by": "untick the column",
    r"name it with --by": "tick it",
    r"with --answers": "under “Answers”",
    r"with --prefill": "under “Begin its reply with”",
    r"Choose others with --by": "Tick others",
    r"Name some with --category": "Untick “All categories”",
    r" \(--probes [^)]*\)": "",
    r"Spread it with --device auto, or choose": "Choose",
    r"([Tt]he) --data-dir folder": r"\1 server's data folder",
    r"leave out --data-dir to fetch": "have the host serve without that folder, to fetch",
    r"with --data-dir": "as the server's data folder",
    r"--data-dir": "the server's data folder",
    r" `--help` lists the main ones\.": "",
    r" at down_proj_input": "",
    r" at (gate|up)_proj": r" at \1",
    r", or name (them|it) with --columns .*\.$": ".",
    r"with --encoding": "under “Encoding”",
    r"spread it with --device auto, ": "",
    r"builtin:en": "the bundled English set",
    r"builtin:es": "the bundled Spanish set",
}


def plain(message: str) -> str:
    """A message of FairLens's own, in the terms of the page."""
    for pattern, words in _WITHOUT_OPTIONS.items():
        message = re.sub(pattern, words, message)
    return message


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
    method, description = part.origin.method, part.description
    return (
        description if method == description else f"{method[:1].upper()}{method[1:]}: {description}"
    )


def _neurons_name(part: NeuronGains) -> str:
    method, count = part.origin.method, len(part)
    zeroed = sum(gain == 0 for _, gain in part.entries)
    done = {0: "scaled", count: "zeroed"}.get(zeroed)
    done = done or f"{zeroed:,} zeroed and {count - zeroed:,} scaled"
    neurons = f"{count:,} neuron{'s' * (count != 1)}"
    if method == BY_HAND:
        made_for = f"{category_name(category)}, " if (category := part.origin.category) else ""
        return f"{made_for}{neurons} {BY_HAND}, {done}"
    if ranked := _RANKED.fullmatch(method):
        top, category, ranking, site, rest = ranked.groups()
        where = f" at {SITE_NAMES[site]}" if site in ("gate_proj", "up_proj") else ""
        ranking = ranking[0].upper() + ranking[1:].replace("alpha", "α")
        method = f"{category_name(category)}, top {top} by {ranking}{where}{rest}"
        if int(top) == count:
            return f"{method}, {done}"
    joint = ", " if 0 < zeroed < count else " "
    return f"{method[:1].upper()}{method[1:]}: {neurons}{joint}{done}"
