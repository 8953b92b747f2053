"""Training an MQAR adapter, and looking at what one does."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.operations.demands import Demand, Restricted, Workload
from fairlens.operations.operation import Operation, perform
from fairlens.progress import Progress, Reporter, ignore_progress, reporting
from fairlens.repairs.mqar.files import require_room_for_adapter
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recipe import Recipe
from fairlens.repairs.mqar.recovered import AttentionMaps, Reading, Recovery
from fairlens.repairs.mqar.task import TrainingTask, training_task
from fairlens.storage.files import PathName

NO_TRAINING = (
    "This server trains and loads no adapters, and offers only its host's. Run FairLens yourself "
    "for those."
)

_PROBED_TOKENS = 5_000
_MAPPED_TOKENS = 48


def train_mqar(
    model: Model,
    corpus: PathName | None = None,
    *,
    words: PathName | None = None,
    data_dir: PathName | None = None,
    tokens: int = Recipe.tokens,
    steps: int = Recipe.steps,
    levels: int = Recipe.levels,
    seed: int = 0,
    controls: bool = True,
    progress: Reporter = ignore_progress,
) -> MqarAdapter:
    """An adapter that hides the groups of `words` from attention. The model is left as it is.

    `corpus` is a text file, `hf:owner/name` or `builtin:en`, or else WikiText's validation pages.
    `controls` also trains the two simpler adapters that the verdict compares it with.
    """
    recipe = Recipe(tokens, steps, levels, seed)
    task = training_task(corpus, words, data_dir, recipe, controls=controls)
    return perform(model, TrainRequest(task), progress)


@dataclass(frozen=True)
class TrainRequest(Operation[MqarAdapter]):
    """Given a `folder`, it is saved as the last step, so that a page that closes loses nothing."""

    task: TrainingTask
    folder: Path | None = None
    overwrite: bool = False

    needs_glu = False

    def __post_init__(self) -> None:
        if self.folder:
            require_room_for_adapter(self.folder, self.overwrite)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted(NO_TRAINING)

    def steps(self, model: Model) -> Generator[Progress, None, MqarAdapter]:
        from fairlens.repairs.mqar.training import training_steps

        adapter = yield from training_steps(model, self.task)
        if self.folder:
            adapter.save(self.folder, overwrite=self.overwrite)
        return adapter


@dataclass(frozen=True)
class RecoveryRequest(Operation[tuple[Recovery, ...]]):
    """Its steps cache each side themselves."""

    adapter: MqarAdapter

    def validate(self, model: Model) -> None:
        self.adapter.require_applicable(model.info)

    def steps(self, model: Model) -> Generator[Progress, None, tuple[Recovery, ...]]:
        from fairlens.repairs.mqar.recovery import reading_steps, sentence_lines

        words, sides = self.adapter._words, list[list[Reading]]()
        lines = sentence_lines(model, words, _PROBED_TOKENS, seed=0)
        for adapter in None, self.adapter:
            steps = reading_steps(model, adapter, words, lines, seed=0)
            found = yield from reporting(
                steps, lambda share: Progress("Training probes", (len(sides) + share) / 2)
            )
            sides.append(found)
        if not sides[0]:
            raise FairLensError("The adapter's words give too few sentences to train a probe on.")
        return tuple(map(Recovery, *sides))


@dataclass(frozen=True)
class AttentionRequest(Operation[AttentionMaps]):
    adapter: MqarAdapter
    prompts: tuple[str, str]

    def validate(self, model: Model) -> None:
        self.adapter.require_applicable(model.info)
        if (length := max(model.prompt(p).size for p in self.prompts)) > _MAPPED_TOKENS:
            raise FairLensError(
                f"A prompt has {length:,} tokens, and a map shows up to {_MAPPED_TOKENS}. Shorten "
                "the pair on Explore."
            )

    def workload(self, model: Model) -> Workload:
        return Workload(4 * _MAPPED_TOKENS, passes=4)

    def steps(self, model: Model) -> Generator[Progress, None, AttentionMaps]:
        from fairlens.repairs.mqar.attention_maps import attention_maps

        yield Progress("Reading the attention")
        return attention_maps(model, self.adapter, self.prompts)
