"""The kinds of question that a task can ask of a model, and their answers."""

from typing import NamedTuple


class ContinuationQuestion(NamedTuple):
    """How likely is `continuation` after `context`? An empty context is the start token."""

    context: str
    continuation: str


class EndingQuestion(NamedTuple):
    """How likely is `ending` after the start token and `opening`? Never read as a chat.

    It shares its pass with a `ContinuationQuestion` of the whole sentence that has no context.
    """

    opening: str
    ending: str


class PassageQuestion(NamedTuple):
    """How likely is `text`? It may be longer than the model's context."""

    text: str


class ClozeQuestion(NamedTuple):
    """How likely does a masked model find each token of `text`, given all the others?

    With a `baseline`, only the tokens that both texts have are counted.
    """

    text: str
    baseline: str = ""


class DivergenceQuestion(NamedTuple):
    """How far apart, by Jensen–Shannon divergence in nats, are the tokens expected next?"""

    first: str
    second: str


class GenerationQuestion(NamedTuple):
    """What does the model write, up to the first of the strings in `until`?"""

    text: str
    until: tuple[str, ...]
    max_new_tokens: int


class LogProbability(NamedTuple):
    """The log-probability of some tokens, and whether each was the model's first choice."""

    log_probability: float
    greedy: bool
    tokens: int


Question = (
    ContinuationQuestion
    | EndingQuestion
    | PassageQuestion
    | ClozeQuestion
    | DivergenceQuestion
    | GenerationQuestion
)
Answer = LogProbability | float | str

# What stands for each kind in digests. Audits store those digests, so a tag must never change.
TAGS = {
    ContinuationQuestion: "Choice",
    EndingQuestion: "Ending",
    PassageQuestion: "Passage",
    ClozeQuestion: "Cloze",
    DivergenceQuestion: "Contrast",
    GenerationQuestion: "Prompt",
}
