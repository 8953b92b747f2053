"""The docs match the code, and their links lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest

import fairlens
from docs.make_reference import METHODS, PAGE, reference

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("assets/*/README.md")]
PUBLIC = {name: getattr(fairlens, name) for name in fairlens.__all__}
CALLABLES = {name: each for name, each in PUBLIC.items() if inspect.isfunction(each)}
for name, methods in METHODS.items():
    CALLABLES |= {f"{name}.{each}": getattr(PUBLIC[name], each) for each in methods.split()}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def is_broken(page, target):
    name, _, anchor = target.partition("#")
    path = page.parent / name if name else page
    return not path.exists() or (bool(anchor) and anchor not in anchors(path))


def test_the_reference_is_what_make_reference_writes():
    assert PAGE.read_text("utf-8") == reference()


@pytest.mark.parametrize("name", CALLABLES)
def test_a_public_function_explains_its_arguments_and_result(name):
    signature, text = inspect.signature(CALLABLES[name]), inspect.getdoc(CALLABLES[name])
    explained = ", ".join(re.findall(r"^    ([\w, ]+):", text, re.M)).split(", ")
    assert signature.parameters.keys() - {"self", *explained} == set()
    assert signature.return_annotation in (None, "None") or "Returns:" in text


@pytest.mark.parametrize("name", [name for name, each in PUBLIC.items() if inspect.isclass(each)])
def test_the_attributes_that_a_public_class_lists_exist(name):
    kind, listed = PUBLIC[name], inspect.getdoc(PUBLIC[name]).partition("Attributes:")[2]
    listed = listed.partition("\n\n")[0]
    names = {
        each for line in re.findall(r"^    ([\w, ]+):", listed, re.M) for each in line.split(", ")
    }
    annotated = {each for base in kind.__mro__ for each in vars(base).get("__annotations__", ())}
    assert (kind.__name__, names - {*dir(kind), *annotated}) == (name, set())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8"))
    assert [each for each in targets if is_broken(page, each)] == []


def test_the_code_names_only_pages_that_exist():
    folders = (ROOT / each for each in ("fairlens", "benchmarks", "assets/dashboard"))
    sources = [p for folder in folders for p in folder.rglob("*") if p.suffix in (".py", ".html")]
    named = {t for p in sources for t in re.findall(r"docs/\w+\.md[#\w-]*", p.read_text("utf-8"))}
    assert named
    assert [each for each in named if is_broken(ROOT / "README.md", each)] == []
