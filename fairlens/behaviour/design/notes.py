"""Notes on the limits of a design, whatever is read from its replies."""

from collections.abc import Iterator

from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.factors import MAX_GROUPS
from fairlens.pairs.cases import BUNDLED_CASES, BUNDLED_LETTERS, BUNDLED_PEOPLE


def design_notes(design: Design) -> Iterator[str]:
    if stated := " and ".join(f.by for f in design.factors[: len(design.by)] if f.same_prompts):
        yield (
            f"The model saw nothing of a person but their stated groups, so by {stated} the "
            "intervals are over the cases, and a finding is about those very words."
        )
    if shown := [column for column in design.shown if column not in ("name", *design.by)]:
        yield (
            f"The model saw each person's {' and '.join(shown)} too, which people were not "
            "compared by. If that is a group, compare by it too."
        )
    if unused := " or ".join(design.unused):
        yield f"People were not compared by {unused}, which no prompt shows either."
    if len(design.by) > 1 and len(design.joint.groups) > MAX_GROUPS:
        yield f"There are over {MAX_GROUPS} intersections, so they were not compared."
    if alone := int((design.factors[-1].grouping.codes < 0).sum()):
        yield f"The intersections leave out {alone:,} of the people, who are alone in theirs."
    if design.people.name == BUNDLED_PEOPLE:
        yield "The bundled names and their groups are model-written, and are few."
    if design.cases.name in (*BUNDLED_CASES, BUNDLED_LETTERS):
        yield "The bundled cases are model-written, and stand for no real product."
