"""Who replies on the Behaviour tab: the loaded model, an endpoint, or an uploaded file."""

from collections.abc import Generator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from fairlens.behaviour.responders.endpoint import Endpoint, RequestLimits, base_url
from fairlens.behaviour.responders.remote import Remote
from fairlens.behaviour.responders.reply_file import ReplyFile, ReplyRows, read_replies
from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.entries import Upload, options_in
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError
from fairlens.jobs.registry import Result, Work
from fairlens.jobs.runner import Runner
from fairlens.operations.behaviour import BehaviourRequest, Found
from fairlens.operations.operation import Operation
from fairlens.progress import Progress

NO_ENDPOINTS = (
    "This server calls no endpoint that a visitor names. Upload its replies, or run FairLens "
    "yourself."
)

section = Section("behaviour")


@dataclass(frozen=True)
class _Uploaded(ReplyFile):
    """Replies that the page holds, known by their `digest`. Its `path` is only a name."""

    _: KW_ONLY
    digest: str
    content: ReplyRows = field(compare=False)

    @cached_property
    def rows(self) -> ReplyRows:
        return self.content


@dataclass(frozen=True)
class _RemoteWork(Work[Result]):
    """A request that needs no loaded model, and so takes no place in its queue."""

    remote: Remote
    request: Operation[Result]
    names: tuple[str, ...]

    def steps(self, runner: Runner) -> Generator[Progress | Result]:
        yield (yield from self.request.remote_steps(self.remote))


def work_of(view: View, request: BehaviourRequest[Found], *names: str) -> Work[Found]:
    """The work of putting a request to the chosen responder. Its result quotes any `names`."""
    form = view.workspace.decisions
    if form.responder == "model":
        return view.on_model(request, *names)
    view.limits.admit(request.remote_cost())
    if form.responder == "endpoint":
        return _RemoteWork(_endpoint(view), replace(request, cache=form.reuses), names)
    if form.replies is None:
        raise FairLensError("Upload the replies first.")
    content = view.blobs.read_file(form.replies, read_replies)
    replies = _Uploaded(
        form.replies.name, **_named(view), digest=form.replies.digest, content=content
    )
    # Results hold their prompts, so a public server writes none down.
    return _RemoteWork(replies, replace(request, cache=False), names)


def requests_file(view: View, request: BehaviourRequest[Any]) -> bytes:
    """The request as the input of a batch."""
    view.limits.admit(request.remote_cost())
    return request.requests_file(ReplyFile("", **_named(view)))


@section.panel("responder")
def _form(view: View) -> dict[str, object]:
    return {"forbidden": NO_ENDPOINTS if view.limits.public else ""}


@section.action("set-endpoint")
def _set_endpoint(view: View, url: str) -> Workspace:
    """Take a URL only once it is checked, so that one with a key in it is never stored."""
    return view.workspace.with_field("decisions.endpoint", url.strip() and base_url(url))


@section.action("load-replies")
def _upload(view: View, file: Upload) -> Workspace:
    ref = view.store_text(file)
    view.blobs.read_file(ref, read_replies)
    return view.workspace.with_field("decisions.replies", ref)


def _endpoint(view: View) -> Endpoint:
    view.require_local(NO_ENDPOINTS)
    if not (form := view.workspace.decisions).endpoint:
        raise FairLensError("Give the endpoint's URL first.")
    return Endpoint(form.endpoint, **_named(view), **vars(options_in(form, RequestLimits)))


def _named(view: View) -> dict[str, Any]:
    form = view.workspace.decisions
    return {"model": form.model.strip(), "system": form.system if form.system.strip() else None}
