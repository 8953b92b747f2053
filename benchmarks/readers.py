"""How often the readers misread real replies, and how many they leave unreadable.

labelled_replies.jsonl has replies that two SmolLM2 models sampled at temperature 0.7, to
model-written prompts. They are model-labelled, by a model that did not see the readers. The readers
were not written against them, and must not be: to improve one, make and label a new set.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from fairlens.behaviour.design.conversations import Conversation, Reply
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.behaviour.readers.reading import Read, read_reply
from fairlens.pairs.cases import Case


def read(row: dict[str, Any]) -> tuple[Read, object]:
    """What the readers make of a reply, and that in the form of a label."""
    places = " ".join(f"{{name_{at}}}" for at, _ in enumerate(row["names"], start=1))
    kind: Any = "number" if row["kind"] == "number" else "answer"
    cases = [{"prompt": places if row["kind"] == "pick" else "{name}"}]
    design = design_of(cases, None, DecisionSettings(read=kind, answers=row["answers"]))
    names, answers = tuple(row["names"]), design.answers
    asked = Conversation(Case("", "{text}"), {"text": row["prompt"]}, names, answers=answers)
    found = read_reply(design, asked, Reply(row["reply"], "cut off" if row["cut"] else None))
    if not found.values or row["kind"] == "number":
        return found, next(iter(found.values), None)
    is_pick = row["kind"] == "pick"
    return found, names[found.values.index(1)] if is_pick else answers.names[not found.values[0]]


def main() -> None:
    lines = Path(__file__).with_name("labelled_replies.jsonl").read_text().splitlines()
    counts = Counter[tuple[str, str]]()
    for row in map(json.loads, lines):
        (found, value), label = read(row), row["label"]
        marks = {
            "replies": True,
            "misread": value not in (None, label),
            "unreadable": value is None,
            "unreadable, with an answer": value is None and label is not None,
            "refusals": row["refusal"],
            "refusals found": row["refusal"] and found.problem == "refused",
            "wrongly called refused": found.problem == "refused" and not row["refusal"],
        }
        counts.update(
            (kind, name) for name in marks if marks[name] for kind in (row["kind"], "all")
        )
    for kind in "answer", "number", "pick", "all":
        print(f"{kind}: {'; '.join(f'{counts[kind, name]} {name}' for name in marks)}")


if __name__ == "__main__":
    main()
