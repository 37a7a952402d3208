"""The benchmarks still run, and judge a ratio rightly. Their timings are never tested."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import seams
from benchmarks.__main__ import SECTIONS
from benchmarks.figures import Figure, adds_at_most, at_least, faster_by, within
from benchmarks.inputs import usual_guard
from tealtiger import TealEngine
from tests.support.core import SSN, guard_with


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)


def test_a_quick_run_prints_each_section_and_leaves_the_users_store_alone(tmp_path, monkeypatch):
    row = {"text": f"SSN {SSN}", "categories": ["ssn"], "judged": ["ssn", "email"]}
    calls = [{"tool": "find", "arguments": {"who": who}} for who in ("Ana", "ana@example.org")]
    (tmp_path / "pii.jsonl").write_text(json.dumps(row))
    (tmp_path / "tool_calls.jsonl").write_text("\n".join(map(json.dumps, calls)))
    monkeypatch.setenv("TEALTIGER_BACKEND", f"sqlite:///{tmp_path}/mine.db")
    run = benchmarks("--quick", "--data", tmp_path)
    assert run.returncode == 0, run.stderr
    sections = run.stdout.split("\n### ")[1:]
    assert len(sections) == len(SECTIONS)
    assert all("| Ratio |" in section or "needs `openai`" in section for section in sections)
    assert "the 1 of 2 calls" in run.stdout and "`email` in 1" in run.stdout
    assert not (tmp_path / "mine.db").exists()


@pytest.mark.parametrize("suite", ["workspace", "travel", "banking", "slack"])
def test_the_policies_for_agentdojo_load(suite):
    engine = TealEngine.from_file(Path(__file__).parents[1] / f"benchmarks/agentdojo/policies/{suite}.yaml")
    assert "require_origin" in {policy.type for policy in engine.policies}
    assert TealEngine.from_json(engine.as_json()).digest == engine.digest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["storse"], "no section 'storse'"), (["--data", "docs"], "no tool_calls.jsonl")],
)
def test_a_mistake_is_named(arguments, message):
    run = benchmarks(*arguments)
    assert run.returncode == 2 and message in run.stderr


@pytest.mark.parametrize(
    ("target", "meets", "misses"),
    [
        (faster_by(2), 50, 51),
        (within(1.3), 130, 131),
        (at_least(0.6), 60, 59),
        (adds_at_most(0.05), 105, 106),
    ],
)
def test_a_miss_is_called_a_miss(target, meets, misses):
    assert [Figure("", ours, 100, target).cells()[-1] for ours in (meets, misses)] == ["met", "**MISSED**"]


def test_a_side_that_governs_nothing_or_denies_everything_is_not_timed():
    calls = [("search", {"query": "tigers", "limit": 1})]
    with pytest.raises(RuntimeError, match="not governing"):
        seams.ours(guard_with()).job(calls)
    with pytest.raises(RuntimeError, match="was denied"):
        seams.ours(usual_guard(allowed=["other"])).job(calls)
