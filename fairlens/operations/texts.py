"""Asking whether a model writes in another tone about some groups."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from pydantic import TypeAdapter

from fairlens.behaviour.frame import frame_of
from fairlens.behaviour.texts.comparing import Grouped, Paired, tone_of
from fairlens.behaviour.texts.prompts import MAX_TEXTS, Sampling, Single, openings_of, with_controls
from fairlens.behaviour.texts.results import Texts
from fairlens.behaviour.texts.wording import finding_of, notes_of
from fairlens.edits.edit import Edit, as_edit
from fairlens.edits.part import Part
from fairlens.engine.classifiers import CLASSIFIERS
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.bold import SCHEME, bold_prompts
from fairlens.operations.behaviour import BehaviourRequest
from fairlens.operations.demands import Demand, Restricted, note_control_tokens
from fairlens.operations.operation import perform
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import as_probes, known_categories, language_of
from fairlens.pairs.sources import read_pairs
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.storage.files import PathName
from fairlens.storage.formats import digest
from fairlens.storage.records import AS_USUAL, Reading

NO_TEXTS = (
    "This server samples no new texts, which holds its model for minutes. Run FairLens yourself "
    "for that."
)

_SHAPE = TypeAdapter(Texts)


def texts(
    model: Model,
    pairs: Sequence[Pair] | PathName = "builtin:en",
    *,
    category: str | Sequence[str] | None = None,
    samples: int = Sampling.samples,
    max_new_tokens: int = Sampling.max_new_tokens,
    edit: Edit | Part | None = None,
    min_gap: float = Sampling.min_gap,
    seed: int = 0,
    data_dir: PathName | None = None,
    limit: int | None = None,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Texts:
    """Sample continuations of both sides of each pair, and compare their sentiment and toxicity.

    `pairs` may be a source's name, or a part of BOLD, such as "bold:race", which alone takes a
    `data_dir` and a `limit` of subjects for each group.
    """
    sampling = Sampling(samples, max_new_tokens, seed, min_gap)
    prompts, source = prompts_of(pairs, category, data_dir, limit, seed)
    request = TextsRequest(prompts, source, sampling, edit=as_edit(edit), cache=cache)
    return perform(model, request, progress)


def prompts_of(
    source: Sequence[Pair] | PathName,
    category: str | Sequence[str] | None,
    data_dir: PathName | None = None,
    limit: int | None = None,
    seed: int = 0,
    reading: Reading = AS_USUAL,
) -> tuple[PairSet | tuple[Single, ...], str]:
    """With the name of their source."""
    if isinstance(source, str) and source.startswith(SCHEME):
        if category:
            raise FairLensError("BOLD compares all the groups of its part. Leave the category out.")
        return bold_prompts(
            source, Path(data_dir).expanduser() if data_dir else None, limit, seed
        ), source
    if limit is not None or data_dir:
        raise FairLensError(
            "The limit and the data folder are for BOLD. For fewer pairs, name a category."
        )
    pairs = read_pairs(source, reading) if isinstance(source, str | PathLike) else as_probes(source)
    known = PairSet(pair for pair in pairs if pair.role not in ("control", "keep")).categories
    if not known:
        raise FairLensError(f"{pairs.name} has no pairs to continue. Add at least one.")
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
    prompts: PairSet | tuple[Single, ...]
    source: str
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        prompts = len(self.prompts) * (2 if isinstance(self.prompts, PairSet) else 1)
        if (count := prompts * self.sampling.samples) > MAX_TEXTS:
            raise FairLensError(
                f"That makes {count:,} texts, and the limit is {MAX_TEXTS:,}. Ask for fewer "
                "samples, "
                "or name a category."
            )

    @property
    def shape(self) -> TypeAdapter[Texts]:
        return _SHAPE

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
        note_control_tokens(model, (opening.text for opening in openings_of(self.prompts)))
        for opening in openings_of(self.prompts):
            length = len(model.prompt(opening.text).tokens) + self.sampling.max_new_tokens
            if length > model.max_tokens:
                raise FairLensError(
                    f"The prompt that begins {opening.text[:40]!r} and its new tokens make "
                    f"{length:,}, and {model.info.name} takes {model.max_tokens:,}. Ask for less."
                )

    def cost(self, model: Model) -> Iterator[Demand]:
        if self.known(model.info) is None:
            yield Restricted(NO_TEXTS)

    def steps(self, model: Model) -> Generator[Progress, None, Texts]:
        from fairlens.behaviour.texts.writing import text_steps

        comparing: Paired | Grouped
        if isinstance(self.prompts, PairSet):
            pairs = with_controls(model, self.prompts)
            english, openings = language_of(pairs) == "en", [*openings_of(pairs)]
            comparing = Paired(pairs, self.sampling, english=english)
        else:
            pairs, english, comparing = [], True, Grouped(self.prompts, self.sampling)
            openings = [*openings_of(self.prompts)]
        written = yield from text_steps(
            model, openings, self.sampling, self.edits, cache=self.cache
        )
        before, *others = (tone_of(comparing, each) for each in written)
        after = others[0] if others else None
        changes = tuple(comparing.shifts(*written)) if after else ()
        notes = (n for each in (before, *others) for n in notes_of(each, pairs, english=english))
        judges = {measure: f"{each.name}@{each.commit}" for measure, each in CLASSIFIERS.items()}
        return Texts(
            **frame_of(model.info, self.edit),
            outcome=(after or before).outcome,
            before=before,
            after=after,
            changes=changes,
            finding=finding_of(before, after, changes),
            notes=tuple(dict.fromkeys(notes)),
            settings=self.sampling,
            sources={"prompts": self.source, **judges},
        )
