import json
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call
from tealtiger import Governor, TealEngine
from tealtiger.actions import read_row
from tealtiger.cli.suggestion import Suggestion, literal
from tests.cli.support import HOSTILE, clerk, refer, tealtiger
from tests.support.core import SSN, guard_with, spend


@pytest.fixture
def observer(monkeypatch):
    monkeypatch.setenv("TEALTIGER_BACKEND", "sqlite:///seen.db?synchronous=normal")
    return guard_with()


def enforcing(text, name="suggested.yaml"):
    Path(name).write_text(text, encoding="utf-8")
    return TealTigerGuard(TealEngine.from_file(name), backend="memory://")


@pytest.mark.parametrize(("options", "name"), [([], "first.yaml"), (["--json"], "first.json")])
def test_the_clean_calls_pass_and_others_do_not(observer, options, name):
    clean = [
        ("coder", "read", {"path": "a.txt", "limit": None}),
        ("coder", "read", {"path": "b.txt", "limit": 5}),
        ("clerk", "pay", {"amount": 20, "memo": "rent"}),
        ("clerk", "pay", {"amount": 20.5, "memo": ["rent"]}),
    ]
    for call in [*clean, ("clerk", "pay", {"memo": SSN})]:
        observer.check_tool(*call)
    spend(observer, 2.2)
    ran = tealtiger("policy", "suggest", *options)
    guard = enforcing(ran.out, name)

    assert all(guard.check_tool(*call).action == "ALLOW" for call in clean)
    assert guard.check_tool("stranger", "shell").reason_codes == ["TOOL_NOT_ALLOWED"]
    assert guard.check_tool("coder", "pay").reason_codes == ["TOOL_NOT_ALLOWED"]
    assert guard.check_tool("clerk", "pay", {"amount": "all"}).reason_codes == ["ARG_VALIDATION"]
    assert guard.check_tool("clerk", "pay", {"memo": SSN}).reason_codes == ["PII_DETECTED"]
    assert guard.engine.policies[-1].max_per_day == 5
    assert "ssn in a tool_call of pay" in ran.out + ran.err


async def test_an_observed_agent_works_under_the_suggestion(observer):
    paid = []
    await clerk(observer, [Call("pay", {"amount": 5})], paid)[0].ask("Pay.")
    guard = enforcing(tealtiger("policy", "suggest").out)
    await clerk(guard, [Call("pay", {"amount": 6})], paid)[0].ask("Pay.")
    assert paid == [5, 6]


def test_glob_characters_in_names_stay_literal(observer):
    for tool in ("*", "get?", "a[bc]", "1e3"):
        observer.check_tool("a*", tool)
    observer.check_tool("ab", "read")
    guard = enforcing(tealtiger("policy", "suggest").out)
    tools = ["*", "get?", "a[bc]", "1e3", "shell", "gets", "ab"]
    assert [guard.check_tool("a*", tool).allowed for tool in tools] == [True] * 4 + [False] * 3
    assert guard.check_tool("ab", "read").allowed


def test_a_name_that_no_glob_stands_for_is_left_out_and_reported(observer):
    for tool in ("read", HOSTILE, "a,b", "x" * 200, f"find {SSN}"):
        observer.check_tool("coder", tool, {"ssn": SSN})
    suggested = tealtiger("policy", "suggest").out
    assert enforcing(suggested).engine.policies[0].allowed == ("read",)
    assert suggested.count("# Left out") == 4


def test_calls_that_were_stopped_are_not_suggested(local_guard):
    refer(local_guard, {})
    ran = tealtiger("policy", "suggest")
    assert (ran.code, ran.out) == (2, "")
    local_guard.check_tool("clerk", "read")
    assert tealtiger("policy", "suggest", "--json").json["policies"][0]["allowed"] == ["read"]
    assert tealtiger("policy", "suggest", "--since", "2099-01-01").code == 2


def test_a_file_too_large_to_load_is_refused(observer, monkeypatch):
    monkeypatch.setattr("tealtiger.cli.suggestion.MAX_FILE_BYTES", 100)
    observer.check_tool("coder", "read")
    ran = tealtiger("policy", "suggest", "--json")
    assert (ran.code, ran.out) == (2, "")
    assert "100 bytes" in ran.err


NAMES = st.text("aA*?[]!-^\\ .'\"#“\uff0aé界", min_size=1, max_size=3).filter(lambda name: name[0] != "!")
VALUES = st.none() | st.booleans() | st.integers(0, 9) | st.just("x") | st.just([]) | st.just((1,))
CALLS = st.tuples(NAMES.filter(lambda name: name != "*"), NAMES, st.dictionaries(NAMES, VALUES, max_size=2))


@settings(max_examples=60)
@example([("bob", "read", {"n": 1}), ("Bob", "Read", {"n": "one"})])
@example([("bob", "read", {"n": 1}), ("bob", "read", {f"a{i}": 1 for i in range(64)} | {"n": "unrecorded"})])
@given(st.lists(CALLS, min_size=1, max_size=8))
def test_whatever_was_seen_the_file_loads_and_allows_it(calls):
    observer = Governor(backend="memory://")
    start = observer.store.backend.log_span().stop
    for call in calls:
        observer.check_tool(*call)
    suggestion = Suggestion(read_row(line) for _, line in observer.store.backend.read_log(start, 100))
    guard = enforcing(suggestion.as_yaml())
    assert guard.engine.digest == TealEngine(json.loads(json.dumps(suggestion.policies()))).digest
    assert all(guard.check_tool(*call).action == "ALLOW" for call in calls)


@given(NAMES, NAMES)
def test_a_literal_matches_its_own_name_alone(name, other):
    assert fnmatchcase(name, literal(name))
    assert fnmatchcase(other, literal(name)) == (other == name)
