import time
from pathlib import Path

import pytest

from tests.cli.support import log_events, on_terminal, refer, tealtiger
from tests.support.core import SSN, guard_with


def positions(*options):
    return [entry["position"] for entry in tealtiger("audit", "tail", "--json", *options).json_lines]


def test_tail_finds_the_newest_matches_across_pages(guard):
    for _ in range(3):
        log_events(guard, 1, "rare")
        log_events(guard, 999)
    assert positions() == list(range(2981, 3001))
    assert positions("-n", 5000) == list(range(1, 3001))
    assert positions("--agent", "rare") == [1, 1001, 2001]
    assert positions("--agent", "rare", "-n", 2) == [1001, 2001]
    assert tealtiger("audit", "tail", "--tool", "rare") == (0, "", "No entries match.\n")
    assert tealtiger("audit", "tail", "--agent", "rar").out == ""
    assert "'tool_call'" in tealtiger("audit", "tail", "--kind", "tool").err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--agent read", [2]),
        ('--agent Zoë"', [3]),
        ("--tool read", [1, 3]),
        ("--action Refer", [4]),
        ("--action allow --kind TOOL_CALL", [1, 2, 3]),
        ("--code agent_frozen", [5]),
        ("--session night --conversation chat", [3]),
        ("--session chat", []),
    ],
)
def test_a_filter_looks_at_its_own_field(local_guard, options, expected):
    local_guard.check_tool("coder", "read")
    local_guard.check_tool("read", "coder")
    with local_guard.scope(session="night", conversation="chat"):
        local_guard.check_tool('Zoë"', "read")
    refer(local_guard, {})
    local_guard.freeze("coder")
    assert positions(*options.split()) == expected


def test_tail_tells_verdicts_from_an_operators_acts(local_guard):
    local_guard.check_tool("coder", "mail", {"body": SSN})
    local_guard.freeze("coder", "Leaks.")
    denied = local_guard.check_tool("coder", "read")
    assert [" ".join(line.split()[2:]) for line in tealtiger("audit", "tail").out.splitlines()] == [
        "ALLOW tool_call allowed 'coder' 'mail' Found ssn.",
        "event freeze executed 'coder' AGENT_FROZEN Leaks.",
        f"DENY tool_call blocked 'coder' 'read' AGENT_FROZEN Agent 'coder' is frozen. ({denied.decision_id})",
    ]


def test_since_is_not_stopped_by_an_entry_that_was_written_late(local_guard):
    for count, days_ago in ((1, 9), (1, 1), (999, 8), (1, 0)):
        log_events(local_guard, count, days_ago=days_ago)
    assert positions("--since", "2d") == [2, 1002]


@pytest.mark.parametrize(
    ("command", "most"),
    [("status", 1000), ("freeze a", 0), ("audit tail", 1000), ("audit tail --since 1d --agent none", 2000)],
)
def test_the_whole_log_is_never_read(local_guard, entries_read, command, most):
    log_events(local_guard, 5000, days_ago=3)
    log_events(local_guard, 10)
    assert tealtiger(*command.split()).code == 0
    assert most / 2 <= len(entries_read) <= most * 1.05  # Pages start at round positions.


def test_an_export_verifies_with_no_store_and_an_edit_is_found(guard, monkeypatch):
    log_events(guard, 3)
    assert tealtiger("audit", "export", "trail.jsonl", "--json").json["entries"] == 3
    in_store = tealtiger("audit", "verify")
    monkeypatch.delenv("TEALTIGER_BACKEND")
    assert tealtiger("audit", "verify", "trail.jsonl") == in_store
    assert in_store.out.startswith("The trail is whole: 3 entries.\nCheckpoint: 3:")
    file = Path("trail.jsonl")
    first, second, third = file.read_text().splitlines(keepends=True)

    file.write_text(first + second.replace("ALLOW", "DENY", 1) + third)
    edited = tealtiger("audit", "verify", file, "--json")
    assert (edited.code, edited.json["position"]) == (1, 2)

    file.write_text(first + second)
    cut_short = tealtiger("audit", "verify", file, "--checkpoint", in_store.out.split()[-1])
    assert cut_short.code == 1
    assert "breaks at position 3" in cut_short.out


def test_verify_uses_the_configured_key(monkeypatch):
    monkeypatch.setenv("TEALTIGER_BACKEND", "sqlite:///keyed.db")
    guard_with(audit_key="sesame").check_tool("coder", "read")
    assert "audit_key" in tealtiger("freeze", "coder").err
    monkeypatch.setenv("TEALTIGER_AUDIT_KEY", "sesame")
    tealtiger("audit", "export", "trail.jsonl")
    assert tealtiger("audit", "verify", "trail.jsonl").code == 0
    monkeypatch.delenv("TEALTIGER_AUDIT_KEY")
    assert tealtiger("audit", "verify", "trail.jsonl").code == 1


def test_export_replaces_a_file_only_when_told_to(local_guard):
    Path("old.jsonl").write_text("pruned since")
    assert tealtiger("audit", "export", "old.jsonl").code == 2
    assert Path("old.jsonl").read_text() == "pruned since"
    assert tealtiger("audit", "export", "old.jsonl", "--force").out == "Wrote 0 entries to old.jsonl.\n"


def test_what_is_left_after_pruning_verifies_against_a_checkpoint(guard):
    log_events(guard, 5, days_ago=40)
    log_events(guard, 2)
    checkpoint = tealtiger("audit", "verify", "--json").json["checkpoint"]
    assert tealtiger("audit", "prune", "--before", "30d", "--keep", 4, "--yes").out == "Pruned 3 entries.\n"
    yesterday = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 86_400))
    assert tealtiger("audit", "prune", "--before", yesterday, "--yes", "--json").json == {"pruned": 2}
    assert positions() == [6, 7, 8, 9]
    assert tealtiger("audit", "verify", "--checkpoint", checkpoint).code == 0


def test_on_a_terminal_pruning_asks_first_and_shows_progress(local_guard):
    log_events(local_guard, 5)
    declined = on_terminal("audit", "prune", "--before", "2099-01-01T02:00+02:00", typed="n\n")
    assert "Drop all entries before 2099-01-01 00:00:00Z?" in declined.out
    assert (declined.code, len(local_guard.audit_trail)) == (1, 5)
    accepted = on_terminal("audit", "prune", "--keep", "0", typed="y\n")
    assert "5/5" in accepted.out
    assert accepted.out.endswith("Pruned 5 entries.\n")


@pytest.mark.parametrize("copied", ["{:.40}", "{:.2}", "{}.", '{}"', "{0} {0}"])
def test_a_checkpoint_that_was_copied_badly_is_a_mistake_and_not_a_break(local_guard, copied):
    log_events(local_guard, 3)
    checkpoint = local_guard.verify_audit_trail().checkpoint

    ran = tealtiger("audit", "verify", "--checkpoint", copied.format(checkpoint))

    assert ran.code == 2 and "64 hex digits" in ran.err
    for whole in (f" {checkpoint.upper()}\r\n", "0:"):
        assert tealtiger("audit", "verify", "--checkpoint", whole).code == 0
