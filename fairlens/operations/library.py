"""Decorators that give a library function one parameter for each of its declared options.

They also write its docstring's "Args" section from the options' help.
"""

import inspect
import textwrap
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

from fairlens.behaviour.responders.remote import Remote
from fairlens.engine.model import Model
from fairlens.options import Options, declared

Fields = ParamSpec("Fields")
Given = TypeVar("Given", bound=Options)
Returned = TypeVar("Returned")
Subject = TypeVar("Subject", bound=Model | Remote)

_MODEL_HELP = {
    Model: "A model from `load_model`.",
    Model | Remote: "A model from `load_model`, an `Endpoint` or a `ReplyFile`.",
}
_RAISES = (
    "\n\nRaises:\n    FairLensError: If a file, a name or a value is wrong. It says what to do."
)


def with_options(
    options: Callable[Fields, Given],
) -> Callable[
    [Callable[[Subject, Given], Returned]], Callable[Concatenate[Subject, Fields], Returned]
]:
    """Turn `function(model, options)` into `function(model, ...)`, with a parameter per option.

    The docstring must end with its "Returns:" section. The other sections are generated.
    """
    return lambda function: _with_parameters_of(options, function)


def with_options_only(
    options: Callable[Fields, Given],
) -> Callable[[Callable[[Given], Returned]], Callable[Fields, Returned]]:
    """As `with_options`, for a function that takes no loaded model."""
    return lambda function: _with_parameters_of(options, function)


def _with_parameters_of(options: Any, function: Callable[..., Any]) -> Any:
    own, fields = inspect.signature(function), inspect.signature(options).parameters
    leading, types = [*own.parameters.values()][:-1], get_type_hints(options)
    added = [fields[name].replace(annotation=types[name]) for name in declared(options)]
    signature = own.replace(parameters=[*leading, *sorted(added, key=lambda each: each.kind)])

    def public(*positional: Any, **keywords: Any) -> Any:
        given = signature.bind(*positional, **keywords).arguments
        first = [given.pop(each.name) for each in leading]
        return function(*first, options(**given))

    update_wrapper(public, function)
    vars(public).update(__signature__=signature, options=options)
    helps = {each.name: _MODEL_HELP[each.annotation] for each in leading}
    helps |= {n: each.help for n, each in declared(options).items()}
    arguments = "\n".join(_entry(name, helps[name]) for name in signature.parameters)
    summary, heading, result = (inspect.getdoc(function) or "").partition("Returns:")
    public.__doc__ = f"{summary}Args:\n{arguments}\n\n{heading}{result}{_RAISES}"
    return public


def _entry(name: str, text: str) -> str:
    indents: dict[str, Any] = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
    return textwrap.fill(f"{name}: {text}", 92, break_on_hyphens=False, **indents)
