import hashlib
import json
import os
import time
from dataclasses import asdict
from datetime import UTC, datetime

import pytest

from tealtiger import verify_export
from tealtiger.actions import Action, Actor
from tealtiger.audit import trail
from tealtiger.audit.trail import AgentTrail
from tests.support.core import SSN, guard_with, spend, stored_bytes

PII = {"type": "pii_block", "categories": ["ssn"], "id": "pii"}


def test_every_field_is_filled_in(store_url):
    guard = guard_with(PII, backend=store_url)
    spend(guard, 0.25)
    actor = Actor("coder", "tenant", "talk", 3, "assistant", "group", "parent", labels=(("user", "u-17"),))

    decision = guard.decide(Action("tool_call", actor, "send", {"to": SSN, "copies": 2}))

    entry = asdict(guard.audit_trail[-1])
    teec = entry.pop("teec")
    assert abs(entry.pop("timestamp_ms") - time.time() * 1000) < 60_000
    assert entry.pop("evaluation_time_ms") > 0 and entry.pop("risk_score") > 0
    assert len(teec.pop("params_hash")) == 32 and teec.pop("idempotency_key")
    assert entry.pop("position") == 3
    assert entry == {
        "correlation_id": decision.decision_id,
        "decision_id": decision.decision_id,
        "action": "DENY",
        "action_kind": "tool_call",
        "mode": "ENFORCE",
        "agent_id": "coder",
        "reason": decision.reason,
        "reason_codes": ["PII_DETECTED"],
        "tool_name": "send",
        "tool_args_summary": {"to": "str", "copies": "int"},
        "pii_detected": ["ssn"],
        "cost_tracked": 0,
        "cumulative_cost": 0.25,
        "trace_id": None,
        "metadata": {},
        "session": "tenant",
        "policy_ids": ["pii"],
        "labels": {"user": "u-17"},
    }
    assert teec == {
        "namespace": "teec.ag2",
        "conversation_id": "talk",
        "turn_id": 3,
        "agent_role": "assistant",
        "group_chat_id": "group",
        "parent_conversation_id": "parent",
        "decision_id": decision.decision_id,
        "policy_digest": guard.engine.digest,
        "decision_source": "policy",
        "execution_outcome": "blocked",
        "approval_id": None,
    }


def test_a_results_entry_has_the_hash_of_its_calls_arguments():
    guard = guard_with()
    for page in range(4):  # the later ones follow a precedent
        call = guard.check_tool("coder", "search", {"page": page})
        guard.decide(Action("tool_result", call.subject.actor, "search", "found", call=call))

    hashes = [entry.teec.params_hash for entry in guard.audit_trail]
    assert hashes[::2] == hashes[1::2] and len(set(hashes)) == 4


def test_a_new_process_knows_the_cumulative_cost(shared_url):
    spend(guard_with(backend=shared_url), 2)
    guard = guard_with(backend=shared_url)

    guard.check_tool("coder", "search")

    assert guard.audit_trail[-1].cumulative_cost == 2


def test_the_trail_reads_like_a_list(store_url, monkeypatch):
    monkeypatch.setattr(trail, "PAGE", 4)
    guard = guard_with(backend=store_url)
    assert guard.audit_trail == [] and not guard.audit_trail
    names = [f"tool{index}" for index in range(23)]
    for index, name in enumerate(names):
        guard.check_tool("even" if index % 2 == 0 else "odd", name)

    for view, expected in ((guard.audit_trail, names), (AgentTrail(guard.store.backend, "odd"), names[1::2])):
        assert len(view) == len(expected)
        assert [entry.tool_name for entry in reversed(view)] == expected[::-1]
        for part in (slice(None), slice(3, 9), slice(-2, None), slice(None, None, 5), slice(9, 2, -2)):
            assert [entry.tool_name for entry in view[part]] == expected[part]
        assert view[-1].tool_name == expected[-1] and view[0] in view
        with pytest.raises(IndexError):
            view[len(expected)]
    assert "tool22" in repr(guard.audit_trail)


@pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR", "ENFORCE"])
def test_planted_values_reach_no_store_export_log_or_denial(shared_url, tmp_path, caplog, mode):
    caplog.set_level("DEBUG")
    guard = guard_with(PII, {"type": "tool_allowlist", "allowed": ["x"]}, mode=mode, backend=shared_url)

    decisions = [
        guard.check_tool("coder", "send", {"body": {"deep": [SSN]}}),
        guard.check_tool("coder", "send", {SSN: 1, "x" * 120 + f" {SSN}": 2}),
        guard.check_tool("coder", f"send {SSN}", {}),
    ]
    guard.freeze("coder", f"It leaked {SSN}")
    assert guard.export_audit_trail("audit.jsonl") == 4

    seen = stored_bytes(shared_url, tmp_path).decode("latin-1") + (tmp_path / "audit.jsonl").read_text()
    assert "coder" in seen
    assert SSN[:6] not in seen + caplog.text + "".join(decision.denial for decision in decisions)


def test_the_argument_hash_is_keyed_by_a_secret_that_exports_omit(shared_url, tmp_path):
    guards = [guard_with(backend=shared_url), guard_with(backend=shared_url), guard_with()]
    hashes = []
    for guard in guards:
        guard.check_tool("coder", "send", {"ssn": SSN})
        hashes.append(guard.audit_trail[-1].teec.params_hash)
    guards[0].export_audit_trail("audit.jsonl")

    assert hashes[0] == hashes[1] != hashes[2]
    assert hashes[0] != hashlib.blake2b(f'{{"ssn":"{SSN}"}}'.encode(), digest_size=16).hexdigest()
    secret = json.loads(guards[0].store.backend.get([("namespace", "self")])[0].value)["secret"]
    assert secret not in (tmp_path / "audit.jsonl").read_text()


def test_a_failed_export_keeps_the_earlier_file(tmp_path):
    guard = guard_with()
    guard.check_tool("coder", "search")
    (tmp_path / "audit.jsonl").write_text("earlier")

    with pytest.raises(ZeroDivisionError):
        guard.export_audit_trail("audit.jsonl", progress=lambda _: 1 / 0)

    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_export_goes_through_a_pipe_or_a_link_and_keeps_permissions(tmp_path):
    guard = guard_with()
    guard.check_tool("coder", "search")
    pipe, link, private = (tmp_path / name for name in ("pipe", "link", "private"))
    os.mkfifo(pipe)
    private.touch(0o600)
    link.symlink_to(private)

    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert guard.export_audit_trail(pipe) == guard.export_audit_trail(link) == 1
        assert reader.read() == private.read_text() != ""
    assert pipe.is_fifo() and link.is_symlink() and private.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("first", "second"), [("key", None), ("key", "other"), (None, "key")])
def test_a_writer_with_another_audit_key_is_refused(shared_url, first, second):
    guard_with(backend=shared_url, audit_key=first)

    with pytest.raises(ValueError, match="audit_key is not this namespace's"):
        guard_with(backend=shared_url, audit_key=second)


def test_a_pruned_trail_still_verifies_and_says_so(store_url):
    guard = guard_with(backend=store_url, audit_key="key")
    for _ in range(10):
        guard.check_tool("coder", "search")
    checkpoint = guard.verify_audit_trail().checkpoint

    assert guard.prune_audit_trail(before=datetime(2020, 1, 1, tzinfo=UTC)) == 0
    assert guard.prune_audit_trail(keep=6) == 4
    assert guard.prune_audit_trail(keep=2) == 5
    assert guard.verify_audit_trail(checkpoint).ok
    assert guard.prune_audit_trail(keep=0) == 3
    guard.check_tool("coder", "search")

    assert [entry.reason_codes for entry in guard.audit_trail] == [["AUDIT_PRUNED"], []]
    guard.export_audit_trail("audit.jsonl")
    assert guard.verify_audit_trail().ok and verify_export("audit.jsonl", audit_key="key").ok
    assert "pruned" in guard.verify_audit_trail(checkpoint).problem
