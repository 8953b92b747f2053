"""What every operation is, and the one way to carry one out.

The library, the command line and the page each build a request and show its result. A request
imports the code that needs torch only in `steps`, so that the page can open before torch has.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Generic, Self, TypeVar

from fairlens.edits.identity import ModelInfo
from fairlens.engine.memory import within_memory
from fairlens.engine.model import Model
from fairlens.operations.demands import Demand, Workload, tokens_in
from fairlens.progress import Progress, Reporter, finish, ignore_progress, progress_of, reporting
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

Result = TypeVar("Result")


@dataclass(frozen=True)
class Operation(ABC, Generic[Result]):
    """A frozen request. It, its steps and its result all survive pickling.

    Making one refuses whatever is wrong with it alone, so that no mistake waits for a model.
    Without `cache`, its result is neither looked up nor stored.
    """

    cache: bool = field(default=True, kw_only=True)

    # Whether it stores its work as it goes, so that a run that is stopped goes on from there.
    resumes: ClassVar[bool] = False
    # Whether people read its steps as they come, as they do a text's words.
    streams: ClassVar[bool] = False

    @property
    def shares_batches(self) -> bool:
        """Whether `steps_together` is quicker for several like it than for one after another."""
        return self.streams

    @property
    def needs_glu(self) -> bool:
        return True

    @property
    def uses_template(self) -> bool:
        """Whether it uses a model's chat template without being told to, as cases do."""
        return False

    def prepare(self) -> None:
        """Fetch any data, which must hold up neither the model's thread nor a GPU."""

    def validate(self, model: Model) -> None:
        """Refuse a model that it does not fit, without running it."""

    def cost(self, model: Model) -> Iterable[Demand]:
        """What it asks of a server, the cheapest to work out first."""
        return ()

    def workload(self, model: Model) -> Workload | None:
        """How much it computes, once prepared, or None if that is not known.

        By default, it reads each prompt of its cost once.
        """
        return Workload(tokens) if (tokens := tokens_in(self.cost(model))) else None

    @abstractmethod
    def steps(self, model: Model) -> Generator[Progress | Result, None, Result]:
        """Do the work, yielding progress or an unfinished result after each bounded step."""

    @classmethod
    def steps_together(
        cls, model: Model, requests: Sequence[Self], wanted: Callable[[int], bool]
    ) -> Iterator[Sequence[Progress | Result]]:
        """A step of each request at a time, the last being its result.

        Nothing more need be done for an index that is no longer `wanted`.
        """
        [request] = requests
        result = yield from reporting(request.steps(model), lambda step: [step])
        yield [result]

    @property
    def key(self) -> object:
        """All but the model that its result depends on, if that is stored whole by `encode`."""
        return None

    def encode(self, result: Result, model: ModelInfo) -> bytes:
        raise NotImplementedError

    def decode(self, data: bytes) -> Result:
        raise NotImplementedError

    def shipped(self, model: ModelInfo) -> Result | None:
        """Its result, if that comes with FairLens."""
        return None

    def cache_key(self, model: ModelInfo) -> str | None:
        if not self.cache or (key := self.key) is None:
            return None
        return digest(type(self).__name__, model, key)

    def known(self, model: ModelInfo) -> Result | None:
        if (key := self.cache_key(model)) is None:
            return None
        shipped = self.shipped(model)
        return recall(key, self.decode) if shipped is None else shipped

    def keep(self, model: ModelInfo, result: Result) -> None:
        if key := self.cache_key(model):
            remember(key, self.encode(result, model))

    def __getstate__(self) -> dict[str, Any]:
        """Without what `prepare` fetched, which another process loads again."""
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


def together(
    model: Model, requests: Sequence[Operation[Result]], wanted: Callable[[int], bool]
) -> Iterator[Sequence[Progress | Result]]:
    """`steps_together`, as a server carries them out."""

    def steps() -> Generator[Sequence[Progress | Result]]:
        yield from requests[0].steps_together(model, requests, wanted)

    return within_memory(model, steps)


def perform(
    model: Model, request: Operation[Result], progress: Reporter = ignore_progress
) -> Result:
    return finish(steps_of(model, request), progress)


def steps_of(model: Model, request: Operation[Result]) -> Generator[Progress, None, Result]:
    """`perform`, as a part of other work."""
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
