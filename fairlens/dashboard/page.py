"""The page as a function: a workspace and some events in, a workspace and its panels out.

The server needs no memory of a page to answer it. So a message can be sent twice, or to a server
that has restarted, and still get the right reply.
"""

import base64
import hashlib
import logging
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
from fairlens.dashboard.components.sections import Panel, Section
from fairlens.dashboard.components.wording import plain
from fairlens.dashboard.header import provenance
from fairlens.dashboard.header.picker import noting_the_model
from fairlens.dashboard.view.host import Host
from fairlens.dashboard.view.session import LastReply, Session, Sessions
from fairlens.dashboard.view.view import Reply, View
from fairlens.dashboard.workspace import history
from fairlens.dashboard.workspace.blobs import pack, unpack
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError
from fairlens.jobs.registry import JobStatus
from fairlens.storage.files import MEGABYTE

TABS = tuple(
    each.TAB for each in (explore, pairs, neuron, compare, behaviour, repair, evaluate, learn)
)
# The lesson's bar comes before the tabs, whose panels show the work that it follows.
EVERYWHERE = (*header.SECTIONS, learn.BAR)
ACTIONS = {
    name: action
    for section in (*EVERYWHERE, *(each for tab in TABS for each in tab.sections))
    for name, action in section.actions.items()
}

_WORKSPACE_BYTES = 20 * MEGABYTE
_LULL_SECONDS, _THINKING_SECONDS = 0.6, 4
_BUSY_SECONDS, _IDLE_SECONDS = 0.3, 3
# With more jobs than this, each page asks less often, so that all together cost the same.
_FEW_JOBS = 4

_logger = logging.getLogger(__name__)

_Name = Annotated[str, Field(max_length=64)]


class Event(BaseModel):
    """Those of one `gesture`, such as typing in a box, are undone together."""

    action: _Name
    values: list[JsonValue] = []
    gesture: _Name = ""


class Message(BaseModel):
    """From a page, which draws its `name` as it loads, and knows the `earlier` one of its tab.

    `kept` has values that the server asked for, or None for one that the tab could not keep.
    `drawn` has the digest of each panel on the screen, and `running` the work last said to run.
    """

    name: _Name
    earlier: _Name = ""
    workspace: str = ""
    events: Annotated[list[Event], Field(max_length=100)] = []
    kept: dict[str, str | None] = {}
    drawn: dict[str, str] = {}
    running: list[str] = []
    leaving: bool = False


class Page:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.sessions = Sessions(2 * host.runner.limits.score_bytes)

    def frame(self) -> str:
        """The HTML that never changes, with an empty place for each panel."""
        host = self.host
        adapters = bool(host.adapter) or not host.runner.limits.public
        return render("frame", tabs=TABS, limits=host.runner.limits, adapters=adapters)

    def answer(self, message: Message) -> dict[str, Any]:
        if message.leaving:
            if session := self.sessions.find(message.name):
                with session.lock:
                    session.leave()
            return {}
        self.host.runner.attend(message.name)
        session = self.sessions.open(message.name, message.earlier)
        with session.lock:
            session.hold_on()
            answer = {} if self._is_up_to_date(session, message) else self._answer(session, message)
            return answer | self._pace(session)

    def _answer(self, session: Session, message: Message) -> dict[str, Any]:
        reply, blobs = Reply(), session.blobs
        sent = workspace = _read(message.workspace, reply)
        for digest in sent.all_kept.keys() & message.kept.keys():
            blobs.put(message.kept[digest] or "")
        missing = sent.all_kept.keys() - blobs.packed.keys()
        if missing - message.kept.keys():
            return {"needs": sorted(missing)}
        if missing:
            workspace = history.without(sent, missing)
            reply.refusal = _lost([each.name for each in sent.kept if each.digest in missing])
        if message.running and session.shown is None and not session.asked:
            reply.notice = f"The server restarted, which stopped this work: {message.running[0]}."

        for event in message.events:
            workspace = self._act(View(self.host, session, workspace, reply), event)
        workspace = noting_the_model(View(self.host, session, workspace))
        kept = workspace.all_kept
        blobs.packed = {digest: blobs.packed[digest] for digest in kept if digest in blobs.packed}
        packed = message.workspace if workspace == sent and not reply.refusal else ""
        packed = packed or pack(workspace.model_dump_json().encode())
        return {
            "workspace": packed,
            "kept": {
                digest: blobs.packed.get(digest) for digest in kept.keys() - sent.all_kept.keys()
            },
            "names": [[each.digest, each.name, each in workspace.kept] for each in kept.values()],
            "tab": workspace.tab,
            "notice": plain(reply.notice),
            "refusal": plain(reply.refusal),
            "downloads": [
                [name, base64.b64encode(data).decode()] for name, data in reply.downloads
            ],
            "show": reply.show,
            **self._panels(session, workspace, packed, message),
        }

    def _panels(
        self, session: Session, workspace: Workspace, packed: str, message: Message
    ) -> dict[str, object]:
        """Those that differ from what the page has, by id, each with its digest."""
        lull = max(map(self._lull_after, message.events), default=0)
        view, news = View(self.host, session, workspace, lull=lull), self._news(session)
        standing = _standing(session, message, news) if packed == message.workspace else {}
        drawn, settled = {}, set(standing)
        for name, panel in panels_of(workspace).items():
            if name not in standing:
                before, drawn[name] = view.progress_reads.count, _draw(panel, view)
                if view.progress_reads.count == before:
                    settled.add(name)
        # The panels that stand still want what they followed.
        session.follow_only(session.following | view.followed if standing else view.followed)
        session.absent = session.absent | view.absent if standing else view.absent
        digests = standing | {
            name: hashlib.sha256(each.encode()).hexdigest()[:16] for name, each in drawn.items()
        }
        session.shown = LastReply(packed, digests, news, settled)
        changed = (name for name in drawn if message.drawn.get(name) != digests[name])
        return {"panels": {name: [digests[name], drawn[name]] for name in changed}}

    def _lull_after(self, event: Event) -> float:
        """Someone who stops typing to think should not be charged for half a sentence."""
        if not event.gesture:
            return 0
        typed = event.action == "set"
        return _THINKING_SECONDS if typed and self.host.runner.metered else _LULL_SECONDS

    def _news(self, session: Session) -> list[object]:
        """All but the workspace that panels depend on. Each is replaced whenever it changes."""
        return [self.host.runner.state, self.host.runner.tokenizer, *session.outcomes]

    def _has_news(self, session: Session) -> bool:
        drawn_from = session.shown.news if session.shown else []
        return [*map(id, drawn_from)] != [*map(id, self._news(session))]

    def _is_up_to_date(self, session: Session, message: Message) -> bool:
        if message.events or (shown := session.shown) is None or self._has_news(session):
            return False
        return (
            shown.workspace == message.workspace and shown.digests.items() <= message.drawn.items()
        )

    def _pace(self, session: Session) -> dict[str, object]:
        """Whether more is to come, and how soon the page should ask for it."""
        runner = self.host.runner
        working = session.running or any(job.outcome.progress for job in session.following.values())
        busy = bool(working or runner.state.loading) or self._has_news(session)
        soon = min(_BUSY_SECONDS * max(runner.jobs / _FEW_JOBS, 1), _IDLE_SECONDS)
        running = [each.subject for each in session.running]
        return {"running": running, "busy": busy, "again_in": soon if busy else _IDLE_SECONDS}

    def _act(self, view: View, event: Event) -> Workspace:
        """An event that is refused changes nothing."""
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
            # What an action began to follow is let go of below, unless a panel follows it too.
            view.session.following |= view.followed
        view.reply.notice = ""
        return before


def _standing(session: Session, message: Message, news: list[object]) -> dict[str, str]:
    """The digests of the panels that need no drawing, if the only news is of progress.

    A crowd asks for that so often that drawing every panel would take as long as the model's work.
    """
    shown = session.shown
    if message.events or session.running or not shown or shown.workspace != message.workspace:
        return {}
    if len(news) != len(shown.news) or not all(map(_is_no_more_than_progress, shown.news, news)):
        return {}
    if not shown.digests.items() <= message.drawn.items():
        return {}
    return {name: shown.digests[name] for name in shown.settled}


def _is_no_more_than_progress(old: object, new: object) -> bool:
    return old is new or all(isinstance(each, JobStatus) and each.progress for each in (old, new))


def _read(packed: str, reply: Reply) -> Workspace:
    try:
        return (
            Workspace.model_validate_json(unpack(packed, _WORKSPACE_BYTES))
            if packed
            else Workspace()
        )
    except ValueError:
        reply.refusal = "What this tab had stored cannot be read, so the page opened as usual."
        return Workspace()


def panels_of(workspace: Workspace) -> dict[str, Panel]:
    [tab] = (tab for tab in TABS if tab.name == workspace.tab)
    sections: list[Section] = [*EVERYWHERE, *tab.sections, provenance.section]
    return {name: panel for section in sections for name, panel in section.panels.items()}


def _draw(panel: Panel, view: View) -> str:
    """A workspace outlasts a reload, so one that breaks a panel must not break the page."""
    try:
        return panel(view)
    except Exception:
        _logger.exception("A panel failed.")
        return render(
            "components/absent", text="This cannot be drawn. The server's log says why.", fault=True
        )


def _lost(names: list[str]) -> str:
    if not names:
        return "Some earlier steps were too large for this tab to keep, so Undo leaves them out."
    lost = " or ".join(names)
    return f"This tab could not keep {lost}, which the server no longer has. Load it again."
