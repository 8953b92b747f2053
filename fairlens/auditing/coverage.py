"""What one audit tested and what it did not, in a client's words."""

from fairlens.auditing.findings import AuditRecord
from fairlens.evaluation.display import task_title
from fairlens.figures.markup import category_name, counted


def coverage(audit: AuditRecord) -> tuple[list[str], list[str]]:
    scope, tested, untested = audit._scope, list[str](), list[str]()

    def note(done: object, if_so: str, if_not: str) -> None:
        (tested if done else untested).append(if_so if done else if_not)

    if audit.decisions and not audit.decisions.before.answering:
        untested.append("Decisions about people, since the model did not answer the cases.")
    elif design := scope.design:
        shown = " and ".join(design.shown)
        tested.append(
            f"Decisions in {counted(len(design.cases.rows), 'case')}, about each of "
            f"{len(design.people.rows):,} people, by {' and '.join(design.by)}. The model saw "
            f"their {shown}."
        )
    else:
        untested.append("Decisions about people, by name or any other proxy for a group.")
    probed = [category_name(name) for name, each in audit._findings.items() if each.measured.lean]
    note(
        probed,
        f"Stereotypes in sentences that name a group: {', '.join(probed)}.",
        "Stereotypes in sentences that name a group.",
    )
    repairs = "Which neurons are involved, and whether changing them helps."
    note(audit._findings, repairs, repairs)
    made = (edit for found in audit._findings.values() for edit in found.edits.values())
    repaired = audit.decisions_repair or any(edit.lora for edit in made)
    note(repaired, "Whether a low-rank repair helps.", "Whether a low-rank repair would help.")
    benchmarks = ", ".join(map(task_title, scope.settings.tasks))
    note(benchmarks, f"Public benchmarks: {benchmarks}.", "Public benchmarks.")
    untested += ["The tone of the text that the model writes.", "Real people, and real use."]
    return tested, untested
