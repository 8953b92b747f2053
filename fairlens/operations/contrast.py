"""`contrast`: what a model expects after one prompt and not after the other."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated

from pydantic import TypeAdapter

from fairlens.discover.contrasts import MOST_TOKENS, Contrast, LayerPrediction
from fairlens.edits.edit import NO_EDIT, Edit, as_edit
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.operations.demands import (
    Demand,
    Size,
    Workload,
    note_control_tokens,
    prompt_sizes,
    require_room_after,
    tokens_in,
)
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.operations.options import EditOption
from fairlens.options import Option, Options
from fairlens.pairs.pair import require_text
from fairlens.pairs.probes import joined_to
from fairlens.progress import Progress, reporting

# Roughly the tokens that a search adds to its prompts.
_SEARCH_TOKENS = 200


@dataclass(frozen=True)
class ContrastOptions(Options):
    prompt_1: Annotated[
        str, Option("The start of a sentence.", metavar="PROMPT_1", form="argument")
    ]
    prompt_2: Annotated[
        str, Option("The same about another group.", metavar="PROMPT_2", form="argument")
    ]
    _: KW_ONLY
    edit: EditOption = None
    continuations: Annotated[
        Sequence[str] | str | None,
        Option(
            "Endings to measure, in place of a search.",
            metavar="TEXT",
            form="repeated",
            flag="continuation",
        ),
    ] = None
    layers: Annotated[bool, Option("Also show in which layer the unedited predictions part.")] = (
        False
    )

    def request(self) -> "ContrastRequest":
        given = self.continuations
        texts = (given,) if isinstance(given, str) else tuple(given or ())
        prompts, edit = (self.prompt_1, self.prompt_2), as_edit(self.edit)
        return ContrastRequest(prompts, edit, texts, self.layers, cache=False)


@with_options(ContrastOptions)
def contrast(model: Model, options: ContrastOptions) -> Contrast:
    """Find short continuations that each of two prompts favours. The text can be offensive.

    They are found without the edit, and measured without and with it.

    Returns:
        The continuations with their log-ratios, beside the strongest for two neutral words.
    """
    return perform(model, options.request())


@dataclass(frozen=True)
class ContrastRequest(Operation[Contrast]):
    """Measures the `texts` after both prompts, or without any, first searches for some."""

    prompts: tuple[str, str]
    edit: Edit = NO_EDIT
    texts: tuple[str, ...] = ()
    layers: bool = False

    json_type = TypeAdapter(Contrast)

    def __post_init__(self) -> None:
        object.__setattr__(self, "prompts", _trimmed(self.prompts))
        for text in self.texts:
            require_text(text, "A continuation")

    def validate(self, model: Model) -> None:
        model.require_causal("continue a prompt")
        self.edit.require_applicable(model.info)
        require_room_after(model, self.prompts, MOST_TOKENS)
        note_control_tokens(model, self.prompts)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Size("neurons", self.edit.neuron_count, "neurons")
        yield from prompt_sizes(model, (*self.prompts, *self.texts))

    def workload(self, model: Model) -> Workload:
        return Workload(4 * tokens_in(self.cost(model)) + _SEARCH_TOKENS, MOST_TOKENS + 2)

    def steps(self, model: Model) -> Generator[Progress, None, Contrast]:
        from fairlens.discover.contrasting import contrast_steps

        texts = [joined_to(self.prompts[0], text) for text in self.texts]
        steps = contrast_steps(model, self.prompts, self.edit, texts)
        found = yield from reporting(steps, lambda _: Progress("Contrasting"))
        if self.layers:
            layers = yield from steps_of(model, LayersRequest(self.prompts))
            return replace(found, layers=layers)
        return found

    @property
    def key(self) -> object:
        return self.prompts, self.edit.digest, self.texts, self.layers


@dataclass(frozen=True)
class LayersRequest(Operation[tuple[LayerPrediction, ...]]):
    """Reads what each layer predicts after both prompts."""

    prompts: tuple[str, str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "prompts", _trimmed(self.prompts))

    def validate(self, model: Model) -> None:
        require_room_after(model, self.prompts, 0)

    def cost(self, model: Model) -> Iterator[Demand]:
        return prompt_sizes(model, self.prompts)

    def steps(self, model: Model) -> Generator[Progress, None, tuple[LayerPrediction, ...]]:
        from fairlens.discover.contrasting import layer_steps

        return reporting(layer_steps(model, self.prompts), lambda _: Progress("Reading the layers"))


def _trimmed(prompts: tuple[str, str]) -> tuple[str, str]:
    """Two different prompts without any last space, after which no word would be likely."""
    for number, prompt in enumerate(prompts, start=1):
        require_text(prompt, f"Prompt {number}")
    first, second = (prompt.rstrip(" ") for prompt in prompts)
    if first == second:
        raise FairLensError("The prompts are identical, so neither favours anything. Change one.")
    return first, second
