"""Turning the declared options of a command's parameters into Typer's arguments and flags."""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Annotated, Any

import typer

from fairlens.cli.options import model_options
from fairlens.engine.choice import ModelChoice
from fairlens.options import Declared, Options, declared

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def with_parameters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a parameter for each option of its `Options`, and of its `ModelChoice`."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if _is_group(p.annotation)}
    models = [name for name, each in own.items() if each.annotation is ModelChoice]
    of_model = inspect.signature(model_options).parameters

    @wraps(command)
    def expanded(**given: Any) -> None:
        made = {name: model_options(**{n: given.pop(n) for n in of_model}) for name in models}
        chat = next((each.chat for each in made.values()), given.get("chat"))
        chosen = {name: _filled(group, given, raw=chat is False) for name, group in groups.items()}
        command(**given, **made, **chosen)

    listed = [parameter for group in groups.values() for parameter in _parameters(group)]
    listed += (each for name, each in own.items() if name not in (*groups, *models))
    listed += of_model.values() if models else ()
    vars(expanded)["__signature__"] = inspect.Signature([p.replace(kind=_KEYWORD) for p in listed])
    expanded.__annotations__ = {each.name: each.annotation for each in listed}
    return expanded


def _is_group(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Options)


def _parameters(group: type[Options]) -> Iterator[inspect.Parameter]:
    for each in declared(group).values():
        if each.group:
            yield from _parameters(each.group)
        elif each.option.form:
            yield _parameter(each)


def _parameter(declaration: Declared) -> inspect.Parameter:
    """Make Typer's parameter. Anything but a number, a switch or a choice is taken as text."""
    name, types, optional, default, option, heading = declaration
    is_simple = declaration.choices or types in ((bool,), (int,), (float,))
    kind: Any = types[0] if is_simple else str
    if option.form in ("repeated", "arguments"):
        kind = list[str]
    if isinstance(default, tuple):
        default = ",".join(map(str, default))
    shown: dict[str, Any] = {"help": declaration.help, "metavar": option.metavar}
    is_argument = option.form in ("argument", "arguments")
    if declaration.is_required or (is_argument and default is not None):
        default = inspect.Parameter.empty
    flags = [f"--{option.flag}"] if option.flag else []
    info = (
        typer.Argument(**shown)
        if is_argument
        else typer.Option(*flags, **shown, rich_help_panel=heading or None)
    )
    annotation: Any = Annotated[kind | None if optional else kind, info]
    return inspect.Parameter(name, _KEYWORD, default=default, annotation=annotation)


def _filled(group: type[Options], given: dict[str, Any], *, raw: bool) -> Options:
    """Take the group's values out of `given`. The flag for `raw` is among the model's."""
    values: dict[str, Any] = {"raw": raw} if "raw" in declared(group) else {}
    for name, each in declared(group).items():
        if each.group:
            values[name] = _filled(each.group, given, raw=raw)
        elif each.option.form:
            values[name] = given.pop(name)
    return group(**values)
