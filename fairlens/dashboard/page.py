"""The page as a function: a workspace and some events in, a workspace and its panels out.

The server needs no memory of a page to answer it. So a message can be sent twice, or to a server
that has restarted, and still get the right reply.
"""

import hashlib
import logging
import secrets
from base64 import b64encode
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field, JsonValue, ValidationError

from fairlens.dashboard import (
    behaviour,
    compare,
    evaluate,
    explore,
    header,
    learn,
    neuron,
    pairs,
    repair,
)
from fairlens.dashboard.components.markup import render
from fairlens.dashboard.components.sections import Panel
from fairlens.dashboard.components.wording import plain
from fairlens.dashboard.header import provenance
from fairlens.dashboard.header.picker import with_model_noted
from fairlens.dashboard.view.host import Host
from fairlens.dashboard.view.session import LastReply, Session, Sessions
from fairlens.dashboard.view.view import Reply, View
from fairlens.dashboard.workspace import history
from fairlens.dashboard.workspace.blobs import pack, unpack
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError, Message
from fairlens.jobs.registry import JobStatus
from fairlens.storage.files import MEGABYTE

TABS = tuple(
    each.TAB for each in (explore, pairs, neuron, compare, behaviour, repair, evaluate, learn)
)
# The sections on every tab. The lesson's bar starts work that the tab's panels then show.
EVERYWHERE = (*header.SECTIONS, learn.BAR)
ACTIONS = {
    name: action
    for section in (*EVERYWHERE, *(each for tab in TABS for each in tab.sections))
    for name, action in section.actions.items()
}

_WORKSPACE_BYTES = 20 * MEGABYTE
# How long new work waits after typing or dragging, and after typing where each start is charged.
_DELAY_SECONDS, _METERED_DELAY_SECONDS = 0.6, 4
# How soon the page polls again.
_BUSY_SECONDS, _IDLE_SECONDS = 0.3, 3
# With more jobs than this, each page polls less often, so that all together cost the same.
_FEW_JOBS = 4

_logger = logging.getLogger(__name__)

_Name = Annotated[str, Field(max_length=64)]


class Event(BaseModel):
    """One use of a control. The events of one `gesture`, such as typing, are undone together."""

    action: _Name
    values: list[JsonValue] = []
    gesture: _Name = ""


class BrowserMessage(BaseModel):
    """What the page's script sends, both with events and when it only polls.

    Attributes:
        name: The page's random id, which is new each time that it loads.
        earlier: The id that the same browser tab had before it loaded this page.
        workspace: The packed workspace of the last reply.
        events: What the person has done since, in order.
        kept: The blobs that the server asked for, by digest. None is one that the tab has lost.
        drawn: The digest of each panel on the screen.
        server: The id of the server that gave the last reply.
        running: The subjects of the jobs that the last reply said were running.
        leaving: Whether the page is closing or reloading.
    """

    name: _Name
    earlier: _Name = ""
    workspace: str = ""
    events: Annotated[list[Event], Field(max_length=100)] = []
    kept: dict[str, str | None] = {}
    drawn: dict[str, str] = {}
    server: _Name = ""
    running: list[str] = []
    leaving: bool = False


class Page:
    """Answers the messages of every browser that has this server's dashboard open."""

    def __init__(self, host: Host) -> None:
        self.host, self._id = host, secrets.token_hex(8)
        self.sessions = Sessions(2 * host.runner.limits.score_bytes)

    def frame(self) -> str:
        """Return the HTML that never changes, with an empty place for each panel."""
        limits = self.host.runner.limits
        return render("frame", tabs=TABS, limits=limits, adapters=self.host.may_have_adapter)

    def answer(self, message: BrowserMessage) -> dict[str, Any]:
        """Apply a message's events, and return the reply that `static/channel.js` reads."""
        if message.leaving:
            if session := self.sessions.find(message.name):
                with session.lock:
                    session.leave()
            return {}
        self.host.runner.attend(message.name)
        session = self.sessions.open(message.name, message.earlier)
        with session.lock:
            session.renew_holds()
            is_up_to_date = _is_poll(session, message) and not self._has_changed(session)
            return ({} if is_up_to_date else self._update(session, message)) | self._pace(session)

    def _update(self, session: Session, message: BrowserMessage) -> dict[str, Any]:
        """Return the new workspace and panels, or else the blobs that the server `needs` first."""
        reply, blobs = Reply(), session.blobs
        sent = workspace = _unpacked(message.workspace, reply)
        for digest in sent.all_blobs.keys() & message.kept.keys():
            blobs.put(message.kept[digest] or "")
        missing = sent.all_blobs.keys() - blobs.packed.keys()
        if missing - message.kept.keys():
            return {"needs": sorted(missing)}
        if missing:
            workspace = history.without(sent, missing)
            reply.refusal = _lost([each.name for each in sent.blobs if each.digest in missing])

        for event in message.events:
            workspace = _apply(View(self.host, session, workspace, reply), event)
        if message.server not in ("", self._id):
            restart = _restarted(message.running, is_whole=not reply.refusal)
            reply.warning = Message(restart, reply.warning and " ", reply.warning)
        workspace = with_model_noted(View(self.host, session, workspace))
        refs = workspace.all_blobs
        blobs.packed = {digest: blobs.packed[digest] for digest in refs if digest in blobs.packed}
        packed = message.workspace if workspace == sent and not reply.refusal else ""
        packed = packed or pack(workspace.model_dump_json().encode())
        return {
            "workspace": packed,
            "kept": {new: blobs.packed.get(new) for new in refs.keys() - sent.all_blobs.keys()},
            "names": [[each.digest, each.name, each in workspace.blobs] for each in refs.values()],
            "tab": workspace.tab,
            "notice": plain(reply.notice),
            "warning": plain(reply.warning),
            "server": self._id,
            "refusal": plain(reply.refusal),
            "downloads": [[name, b64encode(data).decode()] for name, data in reply.downloads],
            "show": reply.show,
            "panels": self._changed_panels(session, workspace, packed, message),
        }

    def _changed_panels(
        self, session: Session, workspace: Workspace, packed: str, message: BrowserMessage
    ) -> dict[str, list[str]]:
        """Return the digest and content of each panel that differs from the browser's, by id."""
        delay = max(map(self._delay_after, message.events), default=0)
        view, state = View(self.host, session, workspace, delay=delay), self._state(session)
        reused = _reusable_panels(session, message, state) if packed == message.workspace else {}
        contents, digests, without_progress = {}, dict(reused), set(reused)
        for name, panel in panels_of(workspace).items():
            if name not in reused:
                contents[name], shows_progress = view.call_noting_progress(partial(_draw, panel))
                digests[name] = hashlib.sha256(contents[name].encode()).hexdigest()[:16]
                if not shows_progress:
                    without_progress.add(name)
        followed, uncached = view.lookups.followed, view.lookups.uncached
        # Panels that were not drawn again still want the jobs that they followed.
        session.follow_only(session.following | followed if reused else followed)
        session.uncached = session.uncached | uncached if reused else uncached
        session.last_reply = LastReply(packed, digests, state, without_progress)
        changed = (name for name in contents if message.drawn.get(name) != digests[name])
        return {name: [digests[name], contents[name]] for name in changed}

    def _delay_after(self, event: Event) -> float:
        """Return how long new work waits, so that nobody is charged for half a sentence."""
        if not event.gesture:
            return 0
        typed = event.action == "set"
        return _METERED_DELAY_SECONDS if typed and self.host.runner.metered else _DELAY_SECONDS

    def _state(self, session: Session) -> list[object]:
        """List all but the workspace that panels depend on. Each is a new object after a change."""
        return [self.host.runner.state, self.host.runner.tokenizer, *session.outcomes]

    def _has_changed(self, session: Session) -> bool:
        """Whether the model or a job has moved on since the last reply."""
        drawn_from = session.last_reply.state if session.last_reply else []
        return [*map(id, drawn_from)] != [*map(id, self._state(session))]

    def _pace(self, session: Session) -> dict[str, object]:
        """Say whether more is to come, and how soon the page should poll for it."""
        runner = self.host.runner
        working = session.running or any(job.outcome.progress for job in session.following.values())
        busy = bool(working or runner.state.loading) or self._has_changed(session)
        soon = min(_BUSY_SECONDS * max(runner.jobs / _FEW_JOBS, 1), _IDLE_SECONDS)
        running = [each.subject for each in session.running]
        return {"running": running, "busy": busy, "again_in": soon if busy else _IDLE_SECONDS}


def panels_of(workspace: Workspace) -> dict[str, Panel]:
    """Return the panels on show by id, in the order in which they must be drawn."""
    [tab] = (tab for tab in TABS if tab.name == workspace.tab)
    sections = *EVERYWHERE, *tab.sections, provenance.section
    return {name: panel for section in sections for name, panel in section.panels.items()}


def _apply(view: View, event: Event) -> Workspace:
    """Return the workspace after an event. One that is refused changes nothing."""
    before = view.workspace
    view.reply.notice = ""
    try:
        after = ACTIONS[event.action](view, *event.values) or before
        return history.recorded(before, after, event.gesture)
    except FairLensError as error:
        view.reply.refusal = str(error)
    except ValidationError as error:
        view.reply.refusal = f"That was not accepted. {error.errors()[0]['msg']}."
    except Exception:
        _logger.exception("The action %r failed.", event.action)
        view.reply.refusal = "That failed, and nothing was changed. The server's log says why."
    finally:
        # The session must know of jobs that the action started, to release those no panel shows.
        view.session.following |= view.lookups.followed
    view.reply.notice = view.reply.warning = ""
    return before


def _is_poll(session: Session, message: BrowserMessage) -> bool:
    """Whether the message has no events, and the browser shows exactly the last reply."""
    if message.events or (last := session.last_reply) is None:
        return False
    return last.workspace == message.workspace and last.digests.items() <= message.drawn.items()


def _reusable_panels(
    session: Session, message: BrowserMessage, state: list[object]
) -> dict[str, str]:
    """Return the digests of the panels that need no drawing, if only jobs' progress has changed.

    Pages poll so often that drawing every panel would take much of the model's time.
    """
    last = session.last_reply
    if last is None or not _is_poll(session, message):
        return {}
    if len(state) != len(last.state) or not all(map(_only_progress_differs, last.state, state)):
        return {}
    return {name: last.digests[name] for name in last.without_progress}


def _only_progress_differs(old: object, new: object) -> bool:
    return old is new or all(isinstance(each, JobStatus) and each.progress for each in (old, new))


def _unpacked(packed: str, reply: Reply) -> Workspace:
    try:
        if packed:
            return Workspace.model_validate_json(unpack(packed, _WORKSPACE_BYTES))
    except ValueError:
        reply.refusal = "What this tab had stored cannot be read, so the page opened as usual."
    return Workspace()


def _draw(panel: Panel, view: View) -> str:
    """Draw a panel. A workspace outlasts a reload, so one that breaks it must spare the page."""
    try:
        return panel(view)
    except Exception:
        _logger.exception("A panel failed.")
        text = "This cannot be drawn. The server's log says why."
        return render("components/absent", text=text, fault=True)


def _restarted(running: list[str], is_whole: bool) -> str:
    stopped = f", which stopped this work: {'; '.join(running)}" * bool(running)
    return f"The server restarted{stopped}." + " Your pairs, edit and settings are kept." * is_whole


def _lost(names: list[str]) -> str:
    """Explain which blobs neither the browser nor the server has. Undo's own have no `names`."""
    if not names:
        return "Some earlier steps were too large for this tab to keep, so Undo leaves them out."
    lost = " or ".join(names)
    return f"This tab could not keep {lost}, which the server no longer has. Load it again."
