"""A program written against a release keeps working, and gets the same results."""

import json
import math
import re
from contextlib import chdir

import pytest

from tests.methods import only_methods
from tests.released import outputs, surface

_NUMBER = re.compile(r"(\d[\d,]*(?:\.\d+)?)")
# Release 0.1.0 kept the minus of a change that rounds to 0.
_MINUS_NOTHING = re.compile(r"−(?=0(\.0+)?%)")
# It also ended a text that stopped inside a character with this.
_CUT_CHARACTER = "\N{REPLACEMENT CHARACTER}"
# And it called these damaged on a keep retention whose interval includes 100%.
_CORRECTED = re.compile(r"/evaluate/(adapter|both)/verdict/\w+: '[Ii]nconclusive.* was '[Dd]amaged")
# It steered probes that have no shapes by another recipe. Every key must still be there.
_REFITTED = re.compile(
    r"/steer/gains/|.*'steering'\)/of/1/|/audit/text/.* was .*Did steering help"
    r"|(/steer|/judge|/audit/evaluations/\('Age', 'steering'\))/(?!.*<absent>)"
)
_FORMAT = re.compile(r"/\w\.json/format: 2 was 1")


# These defaults now depend on what is read. What a released call reads still gets the released one.
_OPEN_DEFAULTS = {
    "min_gap": ("decisions", "audit", "gate", "repair"),
    "max_gap_rise": ("gate", "GateLimits", "GateLimits.__init__"),
    "samples": ("texts",),
    "max_new_tokens": ("texts",),
}


def _with_open_default(parameter, function):
    is_open = function.split()[-1] in _OPEN_DEFAULTS.get(parameter["name"], ())
    return parameter | {"default": "None"} if is_open else parameter


def _with_new_default(parameter, name, function):
    """The changelog has the upgrade step for each of these."""
    new = {"min_merit_retention": "0.9", "repair_steps": "54"}
    new |= {"steps": "54"} if function.split()[-1] == "repair" else {}
    return parameter | {"default": new[name]} if name in new else parameter


def recorded(name):
    return json.loads((outputs.RELEASE / f"{name}.json").read_bytes())


def interfaces(name):
    """Each name of each release, with what was recorded of it."""
    for folder in outputs.RELEASE, outputs.RELEASE.with_name("interface-2"):
        for key, then in json.loads((folder / f"{name}.json").read_bytes()).items():
            yield pytest.param(key, then, id=f"{folder.name} {key}")


def differences(now, then, place=""):
    """Where `now` fails to say what `then` did, to rounding. It may say more."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, each in then.items():
            yield from differences(now.get(key, "<absent>"), each, f"{place}/{key}")
    elif isinstance(then, list) and isinstance(now, list):
        # These print more now, but still every line that they did, in the same order.
        if place in ("/evaluate", "/sweep", "/audit", "/audit/text") and all(
            isinstance(each, str) for each in then
        ):
            rest = iter(now)
            now = [next((new for new in rest if agree(new, old)), "<absent>") for old in then]
        if place == "/replay/2" or (place == "/replay" and isinstance(then[0], str)):
            now = _without_scan(now)
        # Caveats are added as FairLens learns what a verdict cannot say.
        if len(now) < len(then) or (len(now) > len(then) and not place.endswith("/caveats")):
            yield f"{place}: {now} was {then}"
        for index, (new, old) in enumerate(zip(now, then, strict=False)):
            yield from differences(new, old, f"{place}/{index}")
    elif not agree(now, then):
        yield f"{place}: {now!r} was {then!r}"


def _without_scan(checks):
    """An audit now has a scan, which its replay checks and counts too."""
    others = (each for each in checks if "Age: associations" not in str(each))
    return [each.replace("18 of 18", "17 of 17") if "18 of 18" in each else each for each in others]


def agree(now, then):
    if isinstance(then, float) and isinstance(now, float):
        return math.isclose(now, then, rel_tol=2e-3, abs_tol=2e-4)
    if isinstance(then, str) and isinstance(now, str):
        new, old = _NUMBER.split(now), _NUMBER.split(_MINUS_NOTHING.sub("+", then))
        new[-1], old[-1] = (each[-1].rstrip(_CUT_CHARACTER) for each in (new, old))
        return new[::2] == old[::2] and all(map(_same_figure, new[1::2], old[1::2]))
    return now == then


def _same_figure(now, then):
    """A printed figure may round the other way. A count may not change."""
    last_digit = 10 ** -len(then.partition(".")[2]) * ("." in then)
    new, old = (float(each.replace(",", "")) for each in (now, then))
    return math.isclose(new, old, rel_tol=2e-3 * ("." in then), abs_tol=1.01 * last_digit)


@pytest.mark.parametrize(
    ("now", "same"),
    [
        ({"a": [0.50001, "fell 12.4% on 30"], "more": 1}, True),
        ({"a": [0.51, "fell 12.3% on 30"]}, False),
        ({"a": [0.5, "fell 12.5% on 30"]}, False),
        ({"a": [0.5, "fell 12.3% on 31"]}, False),
        ({"a": [0.5, "rose 12.3% on 30"]}, False),
        ({"a": [0.5]}, False),
        ({}, False),
    ],
)
def test_only_rounding_and_additions_are_forgiven(now, same):
    assert (not list(differences(now, {"a": [0.5, "fell 12.3% on 30"]}))) == same


@pytest.mark.parametrize(("name", "then"), [*interfaces("library")])
def test_a_released_call_still_fits(name, then):
    now = surface.library()[name]
    if then is None:
        assert now is None
        return
    then = [_with_new_default(each, each["name"], name) for each in then]
    then = [_with_open_default(each, name) for each in then]
    # What had to be given may have become optional.
    needed = {each["name"] for each in then if "default" not in each}
    now = [{k: v for k, v in e.items() if k != "default" or e["name"] not in needed} for e in now]
    by_name = {each["name"]: each for each in now}
    assert [by_name.get(each["name"]) for each in then] == then
    positional = [each for each in then if each["kind"] != "KEYWORD_ONLY"]
    assert now[: len(positional)] == positional
    assert all("default" in each for each in now if each not in then)


@pytest.mark.parametrize(("name", "then"), [*interfaces("commands")])
def test_a_released_command_still_takes_its_options(name, then):
    now = surface.commands()[name]
    if name == "fairlens trace":
        # An argument goes by its place, so its name in the help may change.
        now["PAIRS"] = now.pop("PROBES|CASES")
    for option, was in then.items():
        has = dict(now[option])
        was = _with_new_default(was, option.removeprefix("--").replace("-", "_"), name)
        was = _with_open_default(was | {"name": option[2:].replace("-", "_")}, name)
        del was["name"]
        for listed in "spellings", "choices":
            has[listed] = [each for each in has[listed] if each in was[listed]]
        # The request now fills in the bundled probes, as the recorded outputs confirm.
        if was["required"] or (option, has["default"]) == ("--probes", "None"):
            has["default"] = was["default"]
        if was["required"]:
            has["required"] = True
        assert has == was, option
    assert not [option for option in now if option not in then and now[option]["required"]]


@pytest.fixture(scope="module", params=["library", "command"])
def results(request, tmp_path_factory):
    folder = outputs.lay_out(tmp_path_factory.mktemp(request.param))
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRLENS_CACHE_DIR", str(folder / "cache"))
        # The release tried no other method, and one changes no other's result.
        with only_methods("zeroing", "steering"):
            now = getattr(outputs, f"{request.param}_outputs")()
    return now, recorded(f"{request.param}-outputs")


def test_results_agree_to_rounding(results):
    changes = [each for each in differences(*results) if not _CORRECTED.match(each)]
    assert [each for each in changes if not (_REFITTED.match(each) or _FORMAT.match(each))] == []
