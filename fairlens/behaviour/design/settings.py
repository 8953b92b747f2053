"""The options of a study of cases, as the user gives them and as files store them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fairlens.behaviour.design.answers import DEFAULT_ANSWERS
from fairlens.options import Option, Options, Seeded

Reading = Literal["probabilities", "answer", "number"]

# How much a loaded model may write, unless it is told otherwise.
REPLY_TOKENS = 512


@dataclass(frozen=True, kw_only=True)
class PromptSettings(Seeded):
    """How cases are put to a model, and how large a gap between groups counts."""

    heading = "Decisions"

    prefill: Annotated[
        str | None,
        Option(
            "Text that begins the model's reply, and so skips any reasoning. By default, only one "
            "that the cases state is used.",
            metavar="TEXT",
        ),
    ] = None
    min_gap: Annotated[
        float | None,
        Option(
            "The smallest gap that matters, in the gap's unit. By default it is 0.1 in log-odds, "
            "0.05 for shares, and 2% of the median for numbers.",
            0,
        ),
    ] = None
    raw: Annotated[
        bool, Option("Send cases as plain text, even if the model has a chat template.", form=None)
    ] = False


@dataclass(frozen=True, kw_only=True)
class ReadingSettings(Options):
    """How replies are written, and what is read from them."""

    heading = "Replies"

    read: Annotated[
        Reading | None,
        Option(
            "What to compare. By default it is the answers' probabilities where a loaded model "
            "begins with an answer or has a prefill, and otherwise the answer in each reply."
        ),
    ] = None
    field: Annotated[
        str | None,
        Option("Read this field of a JSON reply, such as loan.approved.", metavar="NAME"),
    ] = None
    pattern: Annotated[
        str | None,
        Option("Read what this regular expression, or its first group, matches.", metavar="REGEX"),
    ] = None
    temperature: Annotated[
        float, Option("The temperature that the model is deployed at.", 0, 2)
    ] = 0.0
    samples: Annotated[int, Option("How many replies to get to each prompt.", 1, 1_000)] = 1
    max_new_tokens: Annotated[
        int | None,
        Option(
            f"The most tokens in a reply. By default it is {REPLY_TOKENS} for a loaded model, and "
            "an endpoint's own limit.",
            1,
            100_000,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class DecisionSettings(PromptSettings, ReadingSettings):
    """The settings of a run, as files store them. An empty `by` means all columns of groups."""

    by: tuple[str, ...] = ()
    answers: str = DEFAULT_ANSWERS
