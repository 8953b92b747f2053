"""The Compare tab's sets of scores: the person's own, shipped, the paper's, and uploaded."""

from itertools import count

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.closeup import with_inspected
from fairlens.dashboard.view.entries import Upload
from fairlens.dashboard.view.scores import paper_downloads, paper_set_names, score_set, score_sets
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.forms import MAX_UPLOADED_SCORES, OWN_SCORES, NeuronForm
from fairlens.dashboard.workspace.record import ComparedScores, NeuronPick, Workspace
from fairlens.jobs.limits import require_at_most
from fairlens.locate.published import PAPER_MODELS
from fairlens.locate.scores import load_scores
from fairlens.locate.shipped import bundled_scores
from fairlens.operations.opening import OPENING_TOP

section = Section("compare")


def set_names(view: View) -> list[str]:
    """List the names of all the sets, including those still being fetched or computed."""
    form = view.workspace.compare
    papers = (name for folder in form.papers for name in paper_set_names(folder))
    return [OWN_SCORES, *bundled_scores(), *papers, *(each.name for each in form.uploaded)]


def focused_set(view: View) -> str:
    """Name the set that is analysed by itself."""
    chosen = view.workspace.compare.focus
    return chosen if chosen in set_names(view) else OWN_SCORES


@section.panel("score-sets")
def _sets(view: View) -> dict[str, object]:
    return {
        "papers": {folder: name.rpartition("/")[2] for folder, name in PAPER_MODELS.items()},
        "downloads": paper_downloads(view),
        "names": set_names(view),
        "focus": focused_set(view),
        "removable": focused_set(view) not in (OWN_SCORES, *bundled_scores()),
    }


@section.action("fetch-paper")
def _fetch(view: View, folder: str) -> Workspace:
    form = view.workspace.compare
    papers = [each for each in PAPER_MODELS if each in (*form.papers, folder)]
    return view.workspace.but(compare=form.but(papers=papers, focus=paper_set_names(folder)[0]))


@section.action("load-scores")
def _upload(view: View, file: Upload) -> Workspace:
    form = view.workspace.compare
    require_at_most(len(form.uploaded) + 1, MAX_UPLOADED_SCORES, "uploaded sets of scores")
    names = (file.name if number == 1 else f"{file.name} ({number})" for number in count(1))
    name = next(each for each in names if each not in set_names(view))
    ref = view.blobs.store(name, file.data(view.limits.score_bytes))
    view.blobs.read_file(ref, load_scores)  # A damaged file is refused now.
    return view.workspace.but(compare=form.but(uploaded=(*form.uploaded, ref), focus=name))


@section.action("remove-scores")
def _remove(view: View) -> Workspace:
    workspace, form, name = view.workspace, view.workspace.compare, focused_set(view)
    papers = [each for each in form.papers if name not in paper_set_names(each)]
    uploaded = [each for each in form.uploaded if each.name != name]
    workspace = workspace.but(compare=form.but(papers=papers, uploaded=uploaded, focus=OWN_SCORES))
    left = set_names(view.at(workspace))
    if workspace.draft.guest and workspace.draft.guest.scores not in left:
        workspace = workspace.with_draft(guest=None)
    return workspace if workspace.neuron.scores in left else workspace.but(neuron=NeuronForm())


@section.action("explore-scores")
def _explore(view: View) -> Workspace:
    score_set(view, name := focused_set(view))
    pick = NeuronPick(category=view.draft.pick.category, ranking="bias", top=OPENING_TOP)
    guest = ComparedScores(scores=name, pick=pick)
    view.reply.show = "score-status"
    workspace = view.workspace.with_draft(guest=None if name == OWN_SCORES else guest)
    return workspace.exploring(lens="responds")


@section.action("inspect-exclusive")
def _inspect(view: View, neuron: str, category: str) -> Workspace:
    view.reply.show = "neuron-status"
    return with_inspected(view, neuron, focused_set(view), category).but(tab="neuron")


@section.action("tick-scores")
def _tick(view: View, ticked: list[str]) -> Workspace:
    """Record which sets are unticked. One that has not arrived has no box, and stays as it was."""
    arrived = score_sets(view)
    unticked = (
        name
        for name in set_names(view)
        if name not in ticked and (name in arrived or name in view.workspace.compare.unticked)
    )
    return view.workspace.with_field("compare.unticked", tuple(unticked))
