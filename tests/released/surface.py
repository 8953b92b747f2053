"""The names, signatures, commands and options that programs are written against."""

import inspect
from functools import cache
from typing import Literal, get_args, get_origin

import typer.main

import fairlens
from docs.make_reference import METHODS
from fairlens.cli.main import app

# The documented methods and constructors. `outputs.py` reads the attributes.
CALLABLES = METHODS | {
    "Edit": f"__init__ {METHODS['Edit']}",
    "PairSet": "__init__ save",
    "GateLimits": "__init__",
    "Head": "__new__",
    "Neuron": f"__new__ {METHODS['Neuron']}",
    "Pair": "__init__",
    "Thresholds": "__init__",
}


@cache
def library():
    """The parameters of everything that can be called, and None for the other names."""
    found = {}
    for name in fairlens.__all__:
        value = getattr(fairlens, name)
        found[name] = None if inspect.isclass(value) else _parameters(value)
        for member in CALLABLES.get(name, "").split():
            found[f"{name}.{member}"] = _parameters(getattr(value, member))
    return found


@cache
def commands(command=None, name="fairlens"):
    command = command or typer.main.get_command(app)
    found = {name: {_name(each): _option(each) for each in command.params}}
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found


def _parameters(function):
    return [
        {"name": each.name, "kind": each.kind.name}
        | ({} if each.default is each.empty else {"default": _default(each.default)})
        for each in inspect.signature(function).parameters.values()
    ]


def _default(value):
    return value.__name__ if callable(value) else repr(value)


def _name(parameter):
    if parameter.param_type_name == "option":
        return parameter.opts[0]
    return parameter.metavar or parameter.name.upper()


def _option(parameter):
    is_option = parameter.param_type_name == "option"
    kind = parameter.type_descriptor.annotation
    return {
        "spellings": [*parameter.opts, *parameter.secondary_opts] if is_option else [],
        "choices": list(get_args(kind)) if get_origin(kind) is Literal else [],
        "flag": is_option and parameter.is_flag,
        "default": repr(parameter.default),
        "required": parameter.required,
        "repeats": parameter.multiple or parameter.nargs == -1,
        "variable": parameter.envvar,
    }
