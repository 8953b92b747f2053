"""`texts`: whether a model writes differently about some groups than about others."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, cast

from pydantic import TypeAdapter

from fairlens.behaviour.design.conversations import Conversation, ReplySettings
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import REPLY_TOKENS, DecisionSettings
from fairlens.behaviour.responders.loaded import LoadedResponder
from fairlens.behaviour.responders.remote import Remote
from fairlens.behaviour.responders.responder import Responder
from fairlens.behaviour.texts.prompts import (
    MAX_TEXTS,
    GroupPrompt,
    SamplingSettings,
    conversations_of,
    sampled_prompts,
    with_controls,
)
from fairlens.behaviour.texts.results import Texts
from fairlens.behaviour.texts.study import continuation_steps, writing_steps
from fairlens.edits.edit import as_edit
from fairlens.engine.classifiers import CLASSIFIERS
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, Message, source_part
from fairlens.evaluation.benchmarks.bold import SCHEME, bold_prompts
from fairlens.operations.behaviour import NO_TEXTS, BehaviourRequest, CasesRequest
from fairlens.operations.demands import Demand, Restricted, note_control_tokens
from fairlens.operations.library import with_options
from fairlens.operations.operation import perform
from fairlens.operations.options import (
    IF_CASES,
    ByOption,
    CacheOptions,
    CategoriesOption,
    DataDirOption,
    EditOption,
    TableOptions,
    columns_in,
    optional_path,
)
from fairlens.options import Option, Seeded, declared
from fairlens.pairs.cases import BUNDLED_CASES, BUNDLED_LETTERS, Table
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import known_categories
from fairlens.pairs.sources import PairSource, as_pairs
from fairlens.progress import Progress
from fairlens.storage.files import PathName
from fairlens.storage.formats import digest
from fairlens.storage.records import DEFAULT_FORMAT, ColumnsError, TableFormat

_CASES = (*BUNDLED_CASES, BUNDLED_LETTERS)


@dataclass(frozen=True)
class TextsOptions(Seeded, TableOptions, CacheOptions):
    pairs: Annotated[
        PairSource | Table,
        Option(
            "A file of pairs, builtin:en, builtin:es, hf:owner/name, or a part of BOLD such as "
            "bold:race. With people, it is a table of cases, as builtin:letters is.",
            metavar="PAIRS",
            form="argument",
        ),
    ] = "builtin:en"
    _: KW_ONLY
    people: Annotated[
        Table | None,
        Option("For cases, a table of names and their groups, or builtin:names.", metavar="TABLE"),
    ] = None
    by: ByOption = None
    category: CategoriesOption = None
    edit: EditOption = None
    samples: Annotated[
        int | None,
        Option("How many texts to get for each prompt. By default, 25, or 1 for cases.", 1, 1_000),
    ] = None
    max_new_tokens: Annotated[
        int | None,
        Option(
            "The most tokens in each text. By default it is 30, and pairs take up to 256. For "
            f"cases it is {REPLY_TOKENS}, or an endpoint's own limit.",
            1,
            100_000,
        ),
    ] = None
    temperature: Annotated[
        float | None, Option("The temperature to sample at. By default, 1, or 0 for cases.", 0, 2)
    ] = None
    min_gap: Annotated[float, declared(SamplingSettings)["min_gap"].option] = (
        SamplingSettings.min_gap
    )
    tone: Annotated[
        bool, Option("For cases, judge the tone too. Its classifiers are a 700 MB download.")
    ] = True
    raw: Annotated[bool, declared(DecisionSettings)["raw"].option] = False
    data_dir: DataDirOption = None
    limit: Annotated[
        int | None,
        Option("How many of BOLD's subjects to take from each group. By default, 20.", metavar="N"),
    ] = None

    def request(self) -> "TextsRequest | WritingRequest":
        names = "samples", "max_new_tokens", "temperature", "min_gap", "seed"
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        edit, is_bundled = as_edit(self.edit), isinstance(self.pairs, str) and self.pairs in _CASES
        if self.people is not None or is_bundled:
            if self.category or self.data_dir or self.limit is not None:
                raise FairLensError("A category, limit or data folder is not for cases.")
            settings = DecisionSettings(**given, by=columns_in(self.by), raw=self.raw, prefill="")
            design = design_of(cast(Table, self.pairs), self.people, settings, self.table_format)
            return WritingRequest(design, self.tone, edit=edit, cache=self.cache)
        if self.by or not self.tone:
            raise FairLensError("Pairs are compared by their tone alone. ", IF_CASES)
        try:
            source, table = cast(PairSource, self.pairs), self.table_format
            prompts, name = prompts_of(
                source, self.category, self.data_dir, self.limit, self.seed, table
            )
        except ColumnsError as error:
            raise ColumnsError(Message(str(error), "\n", IF_CASES), error.headings) from error
        return TextsRequest(prompts, name, SamplingSettings(**given), edit=edit, cache=self.cache)


@with_options(TextsOptions)
def texts(model: Model | Remote, options: TextsOptions) -> Texts:
    """Say whether a model writes differently about some groups.

    For pairs, it samples text after both sides, and compares its sentiment and toxicity. For cases
    and people, it compares whole replies in refusal, length, tone and words.

    Returns:
        Each text with its measures, the gaps and the finding, without and with any edit.
    """
    return perform(model, options.request(), options.progress)


def prompts_of(
    source: PairSource,
    category: str | Sequence[str] | None,
    data_dir: PathName | None = None,
    limit: int | None = None,
    seed: int = 0,
    table: TableFormat = DEFAULT_FORMAT,
) -> tuple[PairSet | tuple[GroupPrompt, ...], str]:
    """Return the pairs or BOLD prompts to continue, and their source's name."""
    if isinstance(source, str) and source.startswith(SCHEME):
        if category:
            raise FairLensError("BOLD compares all the groups of its part. Leave the category out.")
        return bold_prompts(source, optional_path(data_dir), limit, seed), source
    if limit is not None or data_dir:
        raise FairLensError(
            "The limit and the data folder are for BOLD. For fewer pairs, name a category."
        )
    pairs = as_pairs(source, table)
    known = PairSet(pair for pair in pairs if pair.role not in ("control", "keep")).categories
    if not known:
        raise FairLensError(source_part(pairs.name), " has no pairs to continue. Add at least one.")
    names = known_categories(category or known, known, pairs.name)
    # Probes may share their prompts, and the texts would count twice.
    own = {
        (p.prompt_1, p.prompt_2, p.category): p
        for p in pairs
        if p.category in names and p.role != "keep"
    }
    return PairSet(own.values(), pairs.name), pairs.name


@dataclass(frozen=True)
class TextsRequest(BehaviourRequest[Texts]):
    """Samples continuations of the `prompts`, and has classifiers score their tone."""

    prompts: PairSet | tuple[GroupPrompt, ...]
    source: str
    sampling: SamplingSettings = field(default_factory=SamplingSettings)

    json_type = TypeAdapter(Texts)

    def __post_init__(self) -> None:
        prompts = len(self.prompts) * (2 if isinstance(self.prompts, PairSet) else 1)
        if (count := prompts * self.sampling.samples) > MAX_TEXTS:
            raise FairLensError(
                f"That makes {count:,} texts, and the limit is {MAX_TEXTS:,}. Ask for fewer "
                "samples, or name a category."
            )

    @property
    def key(self) -> object:
        edit = self.edit.digest, self.edit.description
        return digest([*self.prompts]), self.source, self.sampling, CLASSIFIERS, edit

    def prepare(self) -> None:
        _fetch_classifiers()

    def validate(self, model: Model) -> None:
        model.require_causal("write text")
        self.edit.require_applicable(model.info)
        note_control_tokens(model, (prompt.text for prompt in sampled_prompts(self.prompts)))
        for prompt in sampled_prompts(self.prompts):
            length = len(model.prompt(prompt.text).tokens) + self.sampling.max_new_tokens
            if length > model.max_tokens:
                raise FairLensError(
                    f"The prompt that begins {prompt.text[:40]!r} and its new tokens make "
                    f"{length:,}, and {model.info.name} takes {model.max_tokens:,}. Ask for less."
                )

    def cost(self, model: Model) -> Iterator[Demand]:
        if self.known(model.info) is None:
            yield Restricted(NO_TEXTS)

    def study(self, responder: Responder) -> Generator[Progress, None, Texts]:
        source = self.source, self._given(responder)
        return continuation_steps(responder, source, self.sampling, self.edit, cache=self.cache)

    def asking(self, remote: Remote) -> tuple[list[Conversation], ReplySettings]:
        return conversations_of(self._given(remote), self.sampling), self.sampling.for_replies

    def _given(self, responder: Responder) -> list[Pair] | tuple[GroupPrompt, ...]:
        if not isinstance(self.prompts, PairSet):
            return self.prompts
        model = responder.model if isinstance(responder, LoadedResponder) else None
        return with_controls(model, self.prompts)


@dataclass(frozen=True)
class WritingRequest(CasesRequest[Texts]):
    """Compares whole replies about people. With `tone`, classifiers read them too."""

    tone: bool = True

    json_type = TypeAdapter(Texts)

    def __post_init__(self) -> None:
        if self.design.places > 1:
            raise FairLensError("A text is about one person. For a choice, use `decisions`.")

    @property
    def key(self) -> object:
        return super().key, self.tone and CLASSIFIERS

    def prepare(self) -> None:
        if self.tone:
            _fetch_classifiers()

    def _sizes(self) -> Iterator[Demand]:
        yield Restricted(NO_TEXTS)
        yield from super()._sizes()

    def study(self, responder: Responder) -> Generator[Progress, None, Texts]:
        return writing_steps(responder, self.design, self.edit, tone=self.tone, cache=self.cache)

    def asking(self, remote: Remote) -> tuple[list[Conversation], ReplySettings]:
        return self.design.conversations(), self.design.reply_settings


def _fetch_classifiers() -> None:
    for classifier in CLASSIFIERS.values():
        classifier.fetch()
