"""The base class of operations, and the functions that carry one out.

An operation is one thing that a user can ask of a model, held as a frozen request. The library,
the command line and the page each build a request and show its result. A request imports the code
that needs torch only in `steps`, so that the page can open before torch has loaded.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic import TypeAdapter

from fairlens.behaviour.responders.remote import Remote
from fairlens.edits.identity import ModelInfo
from fairlens.engine.memory import within_memory
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.operations.demands import Demand, Workload, tokens_in
from fairlens.progress import Progress, Reporter, finish, ignore_progress, progress_of
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

Result = TypeVar("Result")


@dataclass(frozen=True)
class Operation(ABC, Generic[Result]):
    """A request for work on a model. A subclass must define `steps`, and may override the rest.

    The request, its steps and its result must survive pickling. Its constructor should refuse
    whatever can be checked without a model. With `cache=False`, the result is neither looked up
    nor stored.
    """

    cache: bool = field(default=True, kw_only=True)

    # Whether it stores its work as it goes, so that a run that is stopped goes on from there.
    resumes: ClassVar[bool] = False
    # Whether its steps are those of the model's running batch, as a text's words are.
    streams: ClassVar[bool] = False
    # Whether other work waits for it, so that a server should prefer it.
    is_urgent: ClassVar[bool] = False
    # The fields by which `shipped` finds a result, unless it goes by `key`.
    shipped_by: ClassVar[tuple[str, ...]] = ()
    # How `encode` and `decode` store its result, unless they are overridden.
    json_type: ClassVar[TypeAdapter[Any]]

    @property
    def needs_glu(self) -> bool:
        """Whether it works on MLP neurons, and so needs a model in which FairLens finds them."""
        return True

    @property
    def uses_template(self) -> bool:
        """Whether it uses a model's chat template without being told to, as cases do."""
        return False

    def prepare(self) -> None:
        """Fetch any data beforehand, so that a download holds up neither the model nor a GPU."""

    def validate(self, model: Model) -> None:
        """Raise `FairLensError` if the request does not suit the model, without running it."""

    def cost(self, model: Model) -> Iterable[Demand]:
        """Yield what a server holds against its limits, the cheapest to work out first."""
        return ()

    def workload(self, model: Model) -> Workload | None:
        """Estimate how much it computes, for a server's queue, or return None if unknown.

        The default assumes that each prompt in its `cost` is read once.
        """
        return Workload(tokens) if (tokens := tokens_in(self.cost(model))) else None

    @abstractmethod
    def steps(self, model: Model) -> Generator[Progress | Result, None, Result]:
        """Do the work, yielding progress or an unfinished result after each bounded step."""

    def remote_steps(self, remote: Remote) -> Generator[Progress, None, Result]:
        """Do the work with an endpoint or a file of replies, if it needs only a model's replies."""
        raise FairLensError(
            f"This needs the weights of {remote.model}, which an endpoint or a file of replies "
            "does not give. Load the model."
        )

    @property
    def key(self) -> object:
        """Everything but the model that the result depends on, or None if it is not cached."""
        return None

    def encode(self, result: Result, model: ModelInfo) -> bytes:
        return self.json_type.dump_json(result)

    def decode(self, data: bytes) -> Result:
        return cast(Result, self.json_type.validate_json(data))

    def shipped(self, model: ModelInfo) -> Result | None:
        """Return the precomputed result from `cached_scores/`, if there is one for this model."""
        return None

    @property
    def may_be_shipped(self) -> bool:
        """Whether every field that `shipped` overlooks has the default, as in what ships."""
        others = (
            f for f in fields(self) if f.compare and f.name not in (*self.shipped_by, "cache")
        )
        return not self.shipped_by or all(getattr(self, f.name) == f.default for f in others)

    def cache_key(self, model: ModelInfo) -> str | None:
        if not self.cache or (key := self.key) is None:
            return None
        return digest(type(self).__name__, model, key)

    def known(self, model: ModelInfo) -> Result | None:
        """Return the shipped or cached result, if there is one."""
        if (key := self.cache_key(model)) is None:
            return None
        shipped = self.shipped(model) if self.may_be_shipped else None
        return recall(key, self.decode) if shipped is None else shipped

    def keep(self, model: ModelInfo, result: Result) -> None:
        """Store the result in the cache."""
        if key := self.cache_key(model):
            remember(key, self.encode(result, model))

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the fields. Another process fetches again what `prepare` did."""
        return {each.name: getattr(self, each.name) for each in fields(self)}


class Standalone(Operation[Result]):
    """An operation that names the models that it needs, and so is not given a loaded one."""

    @abstractmethod
    def own_steps(self, loading: Reporter) -> Generator[Progress, None, Result]:
        """Do the work. `loading` hears of a model's download, which cannot be cut into steps."""

    def steps(self, model: Model) -> Generator[Progress, None, Result]:
        return self.own_steps(ignore_progress)

    def perform(self, progress: Reporter = ignore_progress) -> Result:
        return finish(self.own_steps(progress), progress)


def served_steps(model: Model, request: Operation[Result]) -> Generator[Progress | Result]:
    """Yield a request's steps and then its result, in smaller batches if memory runs out."""
    yield (yield from within_memory(model, lambda: request.steps(model)))


def perform(
    model: Model | Remote, request: Operation[Result], progress: Reporter = ignore_progress
) -> Result:
    """Carry out a request, or look its result up, and report progress along the way."""
    return finish(steps_of(model, request), progress)


def steps_of(
    model: Model | Remote, request: Operation[Result]
) -> Generator[Progress, None, Result]:
    """Do what `perform` does, as a generator that other work can `yield from`."""
    if isinstance(model, Remote):
        # What is behind a URL can change, so only its replies are stored, with their dates.
        return (yield from request.remote_steps(model))
    model = model.as_tokenized_now()
    model.require_room_for_prompts()
    request.validate(model)
    known = request.known(model.info)
    # Machines have their own caches, and one that had the result could not leave the others.
    if all(model.processes.gather(known is not None)) and known is not None:
        return known
    result = yield from progress_of(within_memory(model, lambda: request.steps(model)))
    request.keep(model.info, result)
    return result
