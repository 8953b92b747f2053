"""The inputs of an adapter's training, read before any model so that mistakes show at once."""

from dataclasses import dataclass

from fairlens.repairs.mqar.recipe import CONTROLS, MqarRecipe, Variant
from fairlens.repairs.mqar.words import Words, load_words
from fairlens.storage.corpus import Corpus, load_corpus
from fairlens.storage.files import PathName
from fairlens.storage.records import DEFAULT_FORMAT, TableFormat


@dataclass(frozen=True)
class TrainingTask:
    """What to train on. The first of the `variants` is the adapter, and the rest are controls."""

    corpus: Corpus
    words: Words
    recipe: MqarRecipe
    variants: tuple[Variant, ...]


def training_task(
    corpus: PathName | None,
    words: PathName | None,
    data_dir: PathName | None,
    recipe: MqarRecipe,
    *,
    controls: bool,
    table_format: TableFormat = DEFAULT_FORMAT,
) -> TrainingTask:
    listed = load_words(words, table_format)
    variants: tuple[Variant, ...] = ("mqar", *CONTROLS) if controls else ("mqar",)
    return TrainingTask(load_corpus(corpus, data_dir), listed, recipe, variants)
