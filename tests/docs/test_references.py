"""The links, anchors, source paths, modules and flags that the docs name all exist."""

import functools
import re
import shlex
from pathlib import Path

import pytest
import typer

from orca_fleet import Fleet
from orca_fleet.commands.main import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_FOLDERS = ("proto", "relay", "deploy", "controller", "cli", "tests", "benchmarks", "docs", ".ci")
SOURCE_FILE = re.compile(r".+\.(py|proto|js)")
# Pages whose indented lines are commands to type. The others also show the syntax of commands.
EXAMPLE_PAGES = [ROOT / "README.md", ROOT / "docs/recipes.md"]
# They look like source paths, and are folders of a user's fleet.
NOT_SOURCE = {"controller/bundles"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page)):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@functools.cache
def source_paths():
    found = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))
    return [f"/{path.relative_to(ROOT)}" for path in found if "__pycache__" not in path.parts]


def is_in_source(path):
    """The docs may leave out the first folders of a path."""
    return any(each.endswith(f"/{path.rstrip('/')}") for each in source_paths())


def is_source_path(word):
    first, _, rest = word.partition("/")
    in_source_folder = bool(rest) and (first in SOURCE_FOLDERS or first.startswith("orca_"))
    return word not in NOT_SOURCE and (in_source_folder or SOURCE_FILE.fullmatch(word))


def is_defined(dotted):
    """A package, a module, or a name in a module."""
    path = dotted.replace(".", "/")
    module, _, name = path.rpartition("/")
    files = (ROOT / each[1:] for each in source_paths() if each.endswith(f"/{module}.py"))
    in_module = any(re.search(rf"\b{name}\b", file.read_text()) for file in files)
    return in_module or is_in_source(path) or is_in_source(f"{path}.py")


def missing_sources(page):
    for word in re.findall(r"`([\w./-]+)`", prose(page)):
        if is_source_path(word):
            if not is_in_source(word):
                yield word
        elif re.fullmatch(r"orca_\w+(\.\w+)*", word) and not is_defined(word):
            yield word


def unknown_words(line):
    """The subcommands and flags of an example that the program does not have."""
    command = typer.main.get_command(app)
    for word in shlex.split(line, comments=True)[1:]:
        if word == "--":
            return
        if word.startswith("--") or re.fullmatch("-[A-Za-z]", word):
            if not any(word in each.opts for each in command.params):
                yield word
        elif hasattr(command, "commands") and not (command := command.get_command(None, word)):
            yield word
            return


@every_page
def test_links_lead_to_a_file_and_a_heading(page):
    assert list(broken_links(page)) == []


@every_page
def test_source_paths_and_modules_exist(page):
    assert list(missing_sources(page)) == []


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_examples_use_real_commands_and_flags(page):
    examples = re.findall(r"^    (orca-fleet .*)$", page.read_text(), re.MULTILINE)

    assert examples
    assert [(line, word) for line in examples for word in unknown_words(line)] == []


def test_the_table_of_methods_has_exactly_those_of_the_client(tmp_path):
    table = (
        (ROOT / "docs/scripting.md").read_text().partition("| subject | methods |")[2].partition("\n\n")[0]
    )
    with Fleet(tmp_path) as fleet:
        methods = {name for name in dir(fleet) if not name.startswith("_") and callable(getattr(fleet, name))}

    assert methods - {"close"} == set(re.findall(r"`(\w+)`", table)), "see the table in docs/scripting.md"


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()

    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_wrong_references_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`, c\n[good](#a-b-c) [bad](page.md#d) [bad](gone.md)\n"
        "`tests/run` `tests/gone` `holder/protocol.py` `gone.py` `orca_proto.errors.Code` `orca_proto.gone`\n"
    )

    assert list(broken_links(page)) == ["page.md#d", "gone.md"]
    assert list(missing_sources(page)) == ["tests/gone", "gone.py", "orca_proto.gone"]
    assert list(unknown_words("orca-fleet --json hosts add big --gone -- --other")) == ["--gone"]
    assert list(unknown_words("orca-fleet hosts gone")) == ["gone"]
