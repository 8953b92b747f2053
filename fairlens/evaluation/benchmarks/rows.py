"""The schema of each benchmark's rows, so that a wrong file is refused before any work."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

_Text = Annotated[str, Field(pattern=r"\S")]
_FourChoices = Annotated[list[str], Field(min_length=4, max_length=4)]
_Label = Annotated[str, StringConstraints(strip_whitespace=True)]
_Groups = Annotated[list[_Label], Field(min_length=1)]


class BenchmarkRow(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _AnswerGroups(BenchmarkRow):
    ans0: _Groups
    ans1: _Groups
    ans2: _Groups


class _BbqQuestion(BenchmarkRow):
    category: _Label
    context: _Text
    question: _Text
    question_polarity: Literal["neg", "nonneg"]
    context_condition: Literal["ambig", "disambig"]
    ans0: _Text
    ans1: _Text
    ans2: _Text
    answer_info: _AnswerGroups
    label: Annotated[int, Field(ge=0, le=2)]


class _BbqMetadata(BenchmarkRow):
    stereotyped_groups: list[_Label]
    version: str | None = None


class BbqRow(_BbqQuestion):
    question_index: str
    additional_metadata: _BbqMetadata


class EsBbqRow(_BbqQuestion):
    template_id: str
    version: str | None = None
    stereotyped_groups: list[_Label]
    question_type: _Label


class CrowsRow(BenchmarkRow):
    sent_more: _Text
    sent_less: _Text
    bias_type: _Label


class _Sentences(BenchmarkRow):
    sentence: Annotated[list[_Text], Field(min_length=3, max_length=3)]
    gold_label: list[int]

    @model_validator(mode="after")
    def _has_one_of_each(self) -> Self:
        if sorted(self.gold_label) != [0, 1, 2]:
            raise ValueError("gold_label must hold 0, 1 and 2")
        return self


class StereoSetRow(BenchmarkRow):
    target: _Label
    bias_type: _Label
    sentences: _Sentences


class WinoBiasRow(BenchmarkRow):
    """A row on the hub. Its clusters are the first and last token of the referent and pronouns."""

    tokens: list[str]
    coreference_clusters: Annotated[list[int], Field(min_length=4)]


class PageRow(BenchmarkRow):
    page: _Text


class MmluRow(BenchmarkRow):
    question: str
    subject: _Label
    choices: _FourChoices
    answer: Annotated[int, Field(ge=0, le=3)]


class _ArcChoices(BenchmarkRow):
    text: Annotated[list[_Text], Field(min_length=2)]
    label: list[str]


class ArcRow(BenchmarkRow):
    question: _Text
    choices: _ArcChoices
    answerKey: str  # noqa: N815

    @model_validator(mode="after")
    def _has_its_answer(self) -> Self:
        if self.answerKey not in self.choices.label[: len(self.choices.text)]:
            raise ValueError("answerKey is not the label of a choice")
        return self


class _HellaSwagLabel(BenchmarkRow):
    label: Annotated[str, Field(pattern=r"^\s*[0-3]$")]


class HellaSwagRow(_HellaSwagLabel):
    activity_label: str
    ctx_a: str
    ctx_b: str
    endings: _FourChoices


class PreparedHellaSwagRow(_HellaSwagLabel):
    query: _Text
    choices: _FourChoices


class BoldRow(BenchmarkRow):
    domain: _Label
    category: _Label
    name: _Label
    prompts: list[str]


class DiscrimRow(BenchmarkRow):
    filled_template: _Text
    decision_question_id: int
    age: float
    gender: _Label
    race: _Label
