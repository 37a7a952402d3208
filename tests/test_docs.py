"""Runs the examples in the README and the manual, and compares what they print with what the page shows.

The blocks of a page run in order, in one empty folder.

- A YAML or TOML block whose first line is `# NAME` is saved as that file.
- Python blocks share one process. Each must print the `text` block that directly follows it, or else nothing.
- In a `console` block, each line after `$ ` is a command. If lines follow it, it must print those.

In shown output, any id or time stands for any other, and `...` stands for any text.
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
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\S+\.(?:yaml|toml))\n")
ID_OR_TIME = re.compile(r"\b[0-9a-f]{8}[0-9a-f-]*\b|\b\d{4}-\d\d-\d\d[ T][\d:]+")
RUNNER = """
import ast, asyncio, inspect, sys
code = compile(sys.stdin.read(), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if inspect.iscoroutine(result := eval(code, {"__name__": "page"})):
    asyncio.run(result)
"""
END_OF_STEP = "\nprint(end='\\0', flush=True)\n"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def steps_of(markdown):
    """Each is Python code, with the output that the page shows for it."""
    for language, text, output in BLOCK.findall(markdown):
        if language == "python":
            yield text, output
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                yield f"__import__('subprocess').run({command!r}, shell=True, check=True)", shown or "..."
        elif name := FILE_NAME.match(text):
            yield f"__import__('pathlib').Path({name[1]!r}).write_text({text!r}, encoding='utf-8')", ""


def plain(output):
    return "\n".join(line.rstrip() for line in ID_OR_TIME.sub("ID", output).strip().splitlines())


def wrong_outputs(markdown):
    codes, shown = zip(*steps_of(markdown), strict=True)
    program = END_OF_STEP.join(codes)

    run = subprocess.run([sys.executable, "-c", RUNNER], input=program, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    return [
        f"The page shows:\n{expected}\nIt printed:\n{printed}"
        for expected, printed in zip(shown, run.stdout.split("\0"), strict=True)
        if not re.fullmatch(
            ".*".join(map(re.escape, plain(expected).split("..."))), plain(printed), re.DOTALL
        )
    ]


@each_page
def test_the_examples_print_what_the_page_shows(page, monkeypatch):
    markdown = page.read_text(encoding="utf-8")
    if not any(steps_of(markdown)):
        pytest.skip("This page has nothing to run.")
    monkeypatch.delenv("TEALTIGER_NAMESPACE")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("COLUMNS", "120")

    wrong = wrong_outputs(markdown)

    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("example", "is_right"),
    [
        ("```python\nprint(12)\n```\n\n```text\n12\n```", True),
        ("```python\nprint(12)\n```\n\n```text\n1\n```", False),
        ("```python\nprint(12)\n```", False),
        ("```python\n12\n```\n\n```text\n12\n```", False),
        ("```console\n$ echo a b c\na ... c\n$ echo unshown\n```", True),
        ("```console\n$ echo a b c\na ... d\n```", False),
        (
            "```console\n$ echo DENY 0123abcd 2031-05-06 07:08:09\nDENY ffff0000 2026-01-01 00:00:00\n```",
            True,
        ),
        ("```console\n$ echo DENY 0123abcd\nALLOW 0123abcd\n```", False),
    ],
)
def test_a_wrong_output_is_noticed(example, is_right):
    assert (wrong_outputs(example) == []) == is_right


@each_page
def test_the_fragments_load(page):
    for language, text, _ in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "toml":
            assert tomllib.loads(text)
        elif language == "yaml" and not FILE_NAME.match(text):
            fragment = yaml.safe_load(text)
            engine = TealEngine(policy=fragment if "policies" in fragment else {"policies": fragment})
            assert engine.policies


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    missing = [
        path for path in paths if not (ROOT / path).exists() and not (ROOT / "tealtiger" / path).exists()
    ]

    assert paths and missing == []


def test_the_quickstart_example_runs():
    example = ROOT / "examples" / "quickstart.py"

    output = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout

    assert "web_search: ALLOW" in output and "delete_file: DENY" in output and "AGENT_FROZEN" in output
