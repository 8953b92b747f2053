"""What the neuron stands for, which neurons stand for a word, and where the pair parts."""

from functools import partial
from pathlib import Path

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.closeup import MEASURING, inspected_neuron, require_loaded_as
from fairlens.dashboard.view.entries import Upload
from fairlens.dashboard.view.pairs import usable_pair
from fairlens.dashboard.view.view import View, derived
from fairlens.dashboard.workspace.record import Workspace
from fairlens.discover.cards import NeuronCard, Passages, bundled_passages, passages_of
from fairlens.figures.neuron import layer_lines
from fairlens.jobs.registry import JobStatus
from fairlens.operations.contrast import LayersRequest
from fairlens.operations.neuron import CardRequest, WordRequest
from fairlens.storage.corpus import load_corpus

section = Section("neuron")


@derived
def _card(view: View) -> JobStatus[NeuronCard]:
    shown, corpus = inspected_neuron(view), view.workspace.neuron.corpus
    require_loaded_as(view, shown.scores.model)
    passages = view.blobs.read_file(corpus, _read) if corpus else bundled_passages()
    return view.follow(view.on_model(CardRequest(str(shown.neuron), passages)))


@section.panel("output-tokens")
@section.panel("examples")
def _shown_card(view: View) -> dict[str, object]:
    return {"outcome": _card(view)}


@section.action("load-corpus")
def _load_corpus(view: View, file: Upload) -> Workspace:
    corpus = view.store_text(file)
    view.blobs.read_file(corpus, _read)
    return view.workspace.with_field("neuron.corpus", corpus)


@section.panel("word-search")
def _word_search(view: View) -> dict[str, object]:
    if not (word := view.workspace.neuron.word):
        return {"outcome": JobStatus()}
    return {"outcome": view.follow(view.on_model(WordRequest(word))), "model": view.model}


@section.action("find-word")
def _find_word(view: View, typed: str) -> Workspace:
    word = WordRequest(typed).word if typed.strip() else ""
    return view.workspace.with_field("neuron.word", word.strip())


@section.figure("layers")
def _layers(view: View) -> Drawing:
    usable_pair(view)
    layers = view.need(view.on_model(LayersRequest(view.draft.prompts)), MEASURING)
    return partial(layer_lines, layers)


def _read(path: Path) -> Passages:
    return passages_of(load_corpus(path))
