"""`texts`: whether a model writes in another tone about some groups than about others."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from pydantic import TypeAdapter

from fairlens.behaviour.result import common_fields
from fairlens.behaviour.texts.comparing import GroupComparison, PairComparison, tone_of
from fairlens.behaviour.texts.prompts import (
    MAX_TEXTS,
    GroupPrompt,
    SamplingSettings,
    sampled_prompts,
    with_controls,
)
from fairlens.behaviour.texts.results import Texts
from fairlens.behaviour.texts.wording import finding_of, notes_of
from fairlens.edits.edit import as_edit
from fairlens.engine.classifiers import CLASSIFIERS
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, source_part
from fairlens.evaluation.benchmarks.bold import SCHEME, bold_prompts
from fairlens.operations.behaviour import BehaviourRequest
from fairlens.operations.demands import Demand, Restricted, note_control_tokens
from fairlens.operations.library import with_options
from fairlens.operations.operation import perform
from fairlens.operations.options import (
    CacheOptions,
    CategoriesOption,
    DataDirOption,
    EditOption,
    TableOptions,
    optional_path,
)
from fairlens.options import Option
from fairlens.pairs.pair import PairSet
from fairlens.pairs.probes import known_categories, language_of
from fairlens.pairs.sources import PairSource, as_pairs
from fairlens.progress import Progress
from fairlens.storage.files import PathName
from fairlens.storage.formats import digest
from fairlens.storage.records import DEFAULT_FORMAT, TableFormat

NO_TEXTS = (
    "This server samples no new texts, which holds its model for minutes. Run FairLens yourself "
    "for that."
)


@dataclass(frozen=True)
class TextsOptions(SamplingSettings, TableOptions, CacheOptions):
    pairs: Annotated[
        PairSource,
        Option(
            "A file, builtin:en, builtin:es, hf:owner/name, or a part of BOLD such as bold:race.",
            metavar="PAIRS",
            form="argument",
        ),
    ] = "builtin:en"
    _: KW_ONLY
    category: CategoriesOption = None
    edit: EditOption = None
    data_dir: DataDirOption = None
    limit: Annotated[
        int | None,
        Option("How many of BOLD's subjects to take from each group. By default, 20.", metavar="N"),
    ] = None

    def request(self) -> "TextsRequest":
        prompts, source = prompts_of(
            self.pairs, self.category, self.data_dir, self.limit, self.seed, self.table_format
        )
        sampling = self.as_a(SamplingSettings)
        return TextsRequest(prompts, source, sampling, edit=as_edit(self.edit), cache=self.cache)


@with_options(TextsOptions)
def texts(model: Model, options: TextsOptions) -> Texts:
    """Sample text for both sides of each pair, and compare its sentiment and toxicity.

    Returns:
        Each text with its tone, each category's gaps and the finding, without and with any edit.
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
        for classifier in CLASSIFIERS.values():
            classifier.fetch()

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

    def steps(self, model: Model) -> Generator[Progress, None, Texts]:
        from fairlens.behaviour.texts.writing import text_steps

        comparison: PairComparison | GroupComparison
        if isinstance(self.prompts, PairSet):
            pairs = with_controls(model, self.prompts)
            english, prompts = language_of(pairs) == "en", [*sampled_prompts(pairs)]
            comparison = PairComparison(pairs, self.sampling, english=english)
        else:
            pairs, english, comparison = [], True, GroupComparison(self.prompts, self.sampling)
            prompts = [*sampled_prompts(self.prompts)]
        written = yield from text_steps(model, prompts, self.sampling, self.edits, cache=self.cache)
        before, *others = (tone_of(comparison, each) for each in written)
        after = others[0] if others else None
        changes = tuple(comparison.shifts(*written)) if after else ()
        notes = (n for each in (before, *others) for n in notes_of(each, pairs, english=english))
        classifiers = {
            measure: f"{each.name}@{each.commit}" for measure, each in CLASSIFIERS.items()
        }
        return Texts(
            **common_fields(model.info, self.edit),
            outcome=(after or before).outcome,
            before=before,
            after=after,
            changes=changes,
            finding=finding_of(before, after, changes),
            notes=tuple(dict.fromkeys(notes)),
            settings=self.sampling,
            sources={"prompts": self.source, **classifiers},
        )
