"""`train_mqar`, and the page's looks at what an adapter does.

An MQAR adapter rewrites what each attention layer reads, so that it no longer shows the groups.
"""

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.operations.demands import Demand, Restricted, Workload
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform
from fairlens.operations.options import DataDirOption, ProgressOptions, TableOptions
from fairlens.options import Option
from fairlens.progress import Progress, reporting
from fairlens.repairs.mqar.files import require_room_for_adapter
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recipe import MqarRecipe, MqarSettings
from fairlens.repairs.mqar.recovered import AttentionMaps, ProbeAccuracy, Recovery
from fairlens.repairs.mqar.task import TrainingTask, training_task
from fairlens.storage.files import PathName

NO_TRAINING = (
    "This server trains and loads no adapters, and offers only its host's. Run FairLens yourself "
    "for those."
)

_PROBED_TOKENS = 5_000
_MAPPED_TOKENS = 48


@dataclass(frozen=True)
class TrainOptions(MqarSettings, TableOptions, ProgressOptions):
    corpus: Annotated[
        PathName | None,
        Option(
            "The text to learn from: a text or JSON Lines file, hf:owner/name or builtin:en. By "
            "default, WikiText's validation pages.",
            metavar="FILE",
        ),
    ] = None
    _: KW_ONLY
    words: Annotated[
        PathName | None,
        Option(
            "A table of attribute, group and word to hide. By default, the bundled words for "
            "gender, race and religion.",
            metavar="TABLE",
        ),
    ] = None
    data_dir: DataDirOption = None
    controls: Annotated[
        bool, Option("Also train the two simpler adapters that a verdict compares it with.")
    ] = True

    def request(self, folder: Path | None = None, *, overwrite: bool = False) -> "TrainRequest":
        """Make the request. That reads the corpus, which may have to be fetched."""
        if folder:
            require_room_for_adapter(folder, overwrite)
        sources, recipe = (self.corpus, self.words, self.data_dir), self.as_a(MqarRecipe)
        task = training_task(
            *sources, recipe, controls=self.controls, table_format=self.table_format
        )
        return TrainRequest(task, folder, overwrite)


@with_options(TrainOptions)
def train_mqar(model: Model, options: TrainOptions) -> MqarAdapter:
    """Train an MQAR adapter, which hides groups from attention. The model is left as it is.

    Returns:
        The adapter, which can be used wherever an edit can, except in `export`.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class TrainRequest(Operation[MqarAdapter]):
    """Trains an adapter. It saves it in any `folder`, so that closing the page loses nothing."""

    task: TrainingTask
    folder: Path | None = None
    overwrite: bool = False

    needs_glu = False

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
    """Trains classifiers to read the groups from attention inputs, without and with an adapter."""

    adapter: MqarAdapter

    def validate(self, model: Model) -> None:
        self.adapter.require_applicable(model.info)

    def steps(self, model: Model) -> Generator[Progress, None, tuple[Recovery, ...]]:
        from fairlens.repairs.mqar.recovery import labelled_sentences, probe_accuracy_steps

        words, sides = self.adapter._words, list[list[ProbeAccuracy]]()
        lines = labelled_sentences(model, words, _PROBED_TOKENS, seed=0)
        for adapter in None, self.adapter:
            steps = probe_accuracy_steps(model, adapter, words, lines, seed=0)
            found = yield from reporting(
                steps, lambda share: Progress("Training probes", (len(sides) + share) / 2)
            )
            sides.append(found)
        if not sides[0]:
            raise FairLensError("The adapter's words give too few sentences to train a probe on.")
        return tuple(map(Recovery, *sides))


@dataclass(frozen=True)
class AttentionRequest(Operation[AttentionMaps]):
    """Reads the attention weights on a pair, without and with an adapter."""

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
