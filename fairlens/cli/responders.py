"""The flags that put an endpoint or a file of replies in the loaded model's place."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Protocol

import typer

from fairlens.behaviour.responders.endpoint import Endpoint, RequestLimits
from fairlens.behaviour.responders.remote import Remote
from fairlens.behaviour.responders.reply_file import ReplyFile
from fairlens.cli.running import require_output
from fairlens.cli.terminal import output
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.operations.options import TableOptions
from fairlens.options import Option, Options
from fairlens.storage.files import write_atomically
from fairlens.wording import counted

EndpointUrl = Annotated[
    str | None,
    Option(
        "Ask this OpenAI-compatible API, such as http://127.0.0.1:8080/v1. Any key is read from "
        "FAIRLENS_API_KEY.",
        metavar="URL",
    ),
]
RepliesPath = Annotated[
    str | None,
    Option(
        "Read the replies from a batch's output, or a table with case, name and reply.",
        metavar="FILE",
    ),
]


class Batchable(Protocol):
    def requests_file(self, remote: Remote) -> bytes: ...


@dataclass(frozen=True, kw_only=True)
class RemoteFlags(RequestLimits):
    """Where the replies of one model come from, if it is not loaded."""

    heading = "Endpoint"

    endpoint: EndpointUrl = None
    replies: RepliesPath = None
    requests_out: Annotated[
        str | None,
        Option("Only write the requests, in the format of OpenAI's Batch API.", metavar="FILE"),
    ] = None

    @property
    def inputs(self) -> list[Path]:
        return [Path(self.replies)] if self.replies else []

    def responder(
        self, context: typer.Context, model: ModelChoice, tables: TableOptions
    ) -> ModelChoice | Remote:
        """The model to load, or else the remote one that the flags name."""
        given = [
            each for each in (self.endpoint, self.replies, self.requests_out) if each is not None
        ]
        if not given:
            return model
        if len(given) > 1:
            raise FairLensError("Give only one of --endpoint, --replies and --requests-out.")
        if (source := context.get_parameter_source("model")) and source.name == "DEFAULT":
            raise FairLensError("Name the model that replies, with --model.")
        if model.revision or model.device or model.dtype or model.chat is False:
            raise FairLensError("--revision, --device, --dtype and --raw are for a loaded model.")
        return remote_of(model, self.endpoint, self.replies or "", self, tables)

    def destination(
        self, out: Path | None, request: Batchable, model: ModelChoice | Remote, chosen: Options
    ) -> Path:
        """Return `out`. If only the requests are wanted, write those instead, and exit."""
        if self.requests_out is not None and isinstance(model, Remote):
            require_output(path := Path(self.requests_out).expanduser(), chosen)
            write_atomically(path, data := request.requests_file(model))
            output.print(f"Wrote {counted(len(data.splitlines()), 'request')} to {path}.")
            output.print("Run them as a batch. Then repeat this command with --replies and --out.")
            raise typer.Exit
        if out is None:
            raise FairLensError("Say where to write the result, with --out.")
        return out.expanduser()


@dataclass(frozen=True, kw_only=True)
class GateRemoteFlags(RequestLimits):
    """The same for the two models of a gate, whose arguments are then their names."""

    heading = "Endpoint"

    endpoint: EndpointUrl = None
    baseline_endpoint: EndpointUrl = None
    candidate_endpoint: EndpointUrl = None
    baseline_replies: RepliesPath = None
    candidate_replies: RepliesPath = None

    def responder(
        self, side: str, model: ModelChoice, tables: TableOptions
    ) -> ModelChoice | Remote:
        """The model to load for the "baseline" or the "candidate", or else the remote one."""
        url, replies = getattr(self, f"{side}_endpoint"), getattr(self, f"{side}_replies")
        if url is not None and replies is not None:
            raise FairLensError(f"Give only one of --{side}-endpoint and --{side}-replies.")
        url = self.endpoint if url is None and replies is None else url
        return (
            model
            if url is None and replies is None
            else remote_of(model, url, replies, self, tables)
        )


def remote_of(
    model: ModelChoice, url: str | None, replies: str, limits: RequestLimits, tables: TableOptions
) -> Remote:
    if url is None:
        return ReplyFile(
            replies, model=model.name, system=model.system, **vars(tables.as_a(TableOptions))
        )
    return Endpoint(url, model=model.name, system=model.system, **vars(limits.as_a(RequestLimits)))
