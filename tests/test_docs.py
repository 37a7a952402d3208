"""Runs the examples in the README and the manual.

The blocks of a page run in order, in one empty folder. A block with `title="NAME"` is saved as that
file. Python blocks share one process. In `console` blocks, each line after `$ ` is a command.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tealtiger import TealEngine

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
RUNNER = """
import ast, asyncio, inspect, sys
code = compile(sys.stdin.read(), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if inspect.iscoroutine(result := eval(code, {"__name__": "page"})):
    asyncio.run(result)
"""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def as_python(language, title, text):
    if title:
        return f"__import__('pathlib').Path({title!r}).write_text({text!r}, encoding='utf-8')"
    if language == "console":
        commands = [line[2:] for line in text.splitlines() if line.startswith("$ ")]
        return "\n".join(f"__import__('subprocess').run({one!r}, shell=True, check=True)" for one in commands)
    return text if language == "python" else ""


@each_page
def test_the_examples_run(page, monkeypatch):
    program = "\n".join(as_python(*block) for block in BLOCK.findall(page.read_text(encoding="utf-8")))
    if not program.strip():
        pytest.skip("This page has nothing to run.")
    monkeypatch.delenv("TEALTIGER_NAMESPACE")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)

    run = subprocess.run([sys.executable, "-c", RUNNER], input=program, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr


@each_page
def test_the_fragments_load(page):
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "toml":
            assert tomllib.loads(text)
        elif language == "yaml" and not title:
            fragment = yaml.safe_load(text)
            engine = TealEngine(policy=fragment if "policies" in fragment else {"policies": fragment})
            assert engine.policies


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_and_their_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))

    assert [link for link in links if not resolves(page, link)] == []


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", prose_of(ROOT / "docs/architecture.md"))
    missing = [
        path for path in paths if not (ROOT / path).exists() and not (ROOT / "tealtiger" / path).exists()
    ]

    assert paths and missing == []


def test_the_quickstart_example_runs():
    example = ROOT / "examples" / "quickstart.py"

    output = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout

    assert "web_search: ALLOW" in output and "delete_file: DENY" in output and "AGENT_FROZEN" in output
