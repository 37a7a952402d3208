"""Writes the stores of the current format, with every kind of record: python -m tests.formats.write_stores

They stand for what users have on disk. Once a format is released, its stores are never written again.
"""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import redis
from msgspec.structs import replace

from tealtiger import TealEngine, TealState
from tealtiger.actions import Action
from tealtiger.items import Item
from tealtiger.policies.tools import ToolSpec
from tealtiger.store.tables import FORMAT_VERSION, TABLES
from tealtiger.usage import Reply
from tests.faults.support import Tripwire, Wrapped, lose_answer
from tests.support.core import PRICES, DrivenGuard, model_call, spend, usage_of
from tests.support.postgres_server import PostgresServer
from tests.support.redis_server import running_redis

FOLDER = Path(__file__).with_name(f"version_{FORMAT_VERSION}")
NAMESPACE = "fixture"
SERVICE = "service"
"""A second namespace, with what format 2 added."""
ANA = {"user": "ana"}
WRITTEN_MS = 1_790_000_000_000
REPORT = "The page says that the tide turns at noon."
POLICIES = [
    {"id": "pay", "type": "tool_blocklist", "blocked": ["pay"], "action": "refer"},
    {
        "id": "rate",
        "type": "rate_limit",
        "tools": ["mail"],
        "max_calls": 2,
        "window_seconds": 3600,
        "on_exceeded": "deny",
    },
    {"id": "loop", "type": "loop_limit", "tools": ["poll"], "max_repeats": 2},
    {"id": "trust", "type": "require_trust", "tools": ["deploy"], "min_trust": "verified"},
    {"id": "cost", "type": "cost_limit", "max_per_session": 100},
]
SERVICE_POLICIES = {
    "origins": {"contacts": {"contacts": ["*.email"]}},
    "state": {"provenance": {"tool_sources": {"*": "web_search"}}},
    "policies": [
        {"id": "monthly", "type": "cost_limit", "max": 20, "per": "user", "period": "month"},
        {
            "id": "refunds",
            "type": "total_limit",
            "tool": "refund",
            "argument": "amount",
            "max": 100,
            "per": "user",
        },
        {"id": "pay", "type": "tool_blocklist", "blocked": ["pay"], "action": "refer"},
        {"id": "hide", "type": "pii_block", "action": "tokenize", "reveal_to": ["mail"]},
        {"id": "to", "type": "require_origin", "tool": "mail", "arguments": {"to": ["user", "contacts"]}},
        {"id": "order", "type": "sequence", "tools": ["post"], "not_after": ["contacts"]},
        {"id": "pins", "type": "pin_tools", "tools": ["lookup"]},
    ],
}


class AtTime(Wrapped):
    """A store whose clock stands still, so that what it holds never grows old."""

    def __init__(self, url, now_ms):
        super().__init__(url)
        self.now_ms = now_ms

    def commit(self, batch):
        answer = self.real.commit(batch)
        answer.now_ms = self.now_ms
        return answer


def open_guard(url, now_ms, audit_key="the fixture's key"):
    state = TealState(size_governance={"max_tokens": 1000}, provenance={"tool_sources": {}})
    engine = TealEngine(POLICIES, modules=[state])
    return DrivenGuard(engine, backend=AtTime(url, now_ms), prices=PRICES, audit_key=audit_key)


def open_service(url, now_ms):
    os.environ["TEALTIGER_NAMESPACE"] = SERVICE
    return DrivenGuard(backend=AtTime(url, now_ms), prices=PRICES, follow_policies=True)


class Outage(Tripwire):
    """The outage file's name comes from this, and must not depend on where a test runs."""

    location = "fixture"


def add_money(guard):
    spend(guard, 1)
    guard.reset_budget("coder")
    guard.set_budget("coder", 10)
    spend(guard, 8.5)
    guard.decide(model_call(guard, cap=1))


def add_referrals(guard):
    _, approved, rejected = (guard.check_tool("clerk", "pay", {"amount": n}).decision_id for n in (1, 2, 3))
    guard.resolve_refer(approved, "ALLOW", "ticket-2", arguments={"amount": 20})
    guard.resolve_refer(rejected, "DENY", "ticket-3", note="Too much.")


def add_context(guard):
    state, reader = guard.engine.state, guard.actor("reader")
    for mutation in [
        {"type": "add", "entry": {"id": "rules", "content": "Be brief.", "source": "system", "tokens": 3}},
        {
            "type": "add",
            "entry": {"id": "news", "content": "Rain.", "source": "user", "tokens": 2, "ttl": "1h"},
        },
        {"type": "update", "entry": {"id": "news", "content": "Snow \u2744", "tokens": 4}},
    ]:
        assert asyncio.run(state.evaluate_mutation(mutation, {"agent_id": "writer"})).allowed
    history = [
        Item("user", "Tides?"),
        Item("assistant", "web_search"),
        Item("tool", "Noon.", tool="web_search"),
    ]
    guard.view(reader, history)
    guard.decide(Action("message", reader, payload=REPORT))
    page = asyncio.run(state.get_entries("reader"))[-1]
    asyncio.run(state.evaluate_mutation({"type": "remove", "entry_id": page.id}, {"agent_id": "reader"}))


def fill(url):
    os.environ["TEALTIGER_NAMESPACE"] = NAMESPACE
    with open_guard(url, WRITTEN_MS) as guard:
        for _ in range(2):
            guard.check_tool("coder", "mail")
            guard.check_tool("coder", "poll")
        guard.freeze("stopped", "On purpose.")
        add_money(guard)
        add_referrals(guard)
        add_context(guard)
        guard.prune_audit_trail(keep=len(guard.audit_trail) - 3)
        checkpoint = guard.verify_audit_trail().checkpoint
        with open_service(url, WRITTEN_MS) as service, service.scope(conversation="chat", labels=ANA):
            fill_service(service)
            stores = guard.store.backend, service.store.backend
            empty = [name for name in TABLES if not any(store.scan(name) for store in stores)]
            assert not empty, empty
        return checkpoint


def use_tool(guard, tool, result, actor):
    call = guard.decide(Action("tool_call", actor, tool, {}))
    return guard.decide(Action("tool_result", actor, tool, result, call=call))


def fill_service(guard):
    guard.push_policies(TealEngine(policy=SERVICE_POLICIES), by="lee")
    guard.set_limit("monthly", ANA, 30)
    guard.freeze(tool="shell", by="lee")
    clerk, user = guard.actor("clerk"), replace(guard.actor("user"), role="user")
    guard.decide(Action("message", user, payload="Write to bo@shop.example.", from_person=True))
    use_tool(guard, "contacts", [{"email": "cy@shop.example"}], clerk)
    use_tool(
        guard,
        "page",
        "See eve@evil.example.",
        replace(clerk, conversation="child", parent_conversation="chat"),
    )
    guard.check_tool("clerk", "refund", {"amount": 60})
    guard.withheld_tools(model_call(guard, "clerk"), [ToolSpec("lookup", "Looks up a word.")])
    guard.settle(guard.decide(model_call(guard, "clerk", cap=2)), Reply("unfinished"), "cancelled")
    for amount in (1, 3, 2):
        guard.resolve_refer(
            referral := guard.check_tool("clerk", "pay", {"amount": amount}).decision_id, "ALLOW", "ticket-4"
        )
    guard.check_tool("clerk", "pay", {"amount": 3})
    guard.revoke_referral(referral, by="lee")
    guard.store.backlog.keep_interrupted(None, [lambda _: None])
    guard.flush()


def write_outage_file(scratch):
    """A freeze and $1 that were stored, $2 whose commit went unanswered, and $4 spent in the outage."""
    store = Outage(f"sqlite:///{scratch}/outage.db")
    with DrivenGuard(backend=store, mode="OBSERVE", prices=PRICES, state_dir=f"{scratch}/outage") as guard:
        guard.freeze("stopped")
        spend(guard, 1)
        call = guard.decide(model_call(guard, cap=2))
        store.before = lambda: (setattr(store, "down", True), lose_answer())
        guard.settle(call, usage_of(2))
        spend(guard, 4)
    for path in Path(scratch, "outage").glob("*.db"):
        shutil.copyfile(path, FOLDER / path.name)


def dump_redis(client):
    """As commands, which any server takes. A snapshot file needs a server as new as its writer."""
    for key in sorted(client.keys()):
        kind = client.type(key)
        if kind == "hash":
            yield from (["HSET", key, *item] for item in sorted(client.hgetall(key).items()))
        elif kind == "zset":
            yield from (
                ["ZADD", key, score, name] for name, score in client.zrange(key, 0, -1, withscores=True)
            )
        else:
            yield from (["XADD", key, at, *fields.popitem()] for at, fields in client.xrange(key))


def dump_postgres(url):
    options = ["--schema=tealtiger", "--inserts", "--no-owner", "--no-privileges"]
    lines = subprocess.check_output(["pg_dump", *options, url], text=True).splitlines(keepends=True)
    return "".join(line for line in lines if line.strip() and not line.startswith(("--", "\\")))


def main():
    FOLDER.mkdir(exist_ok=True)
    socket.gethostname = lambda: "example"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TEALTIGER_STATE_DIR"] = scratch
        checkpoints = {"sqlite": fill(f"sqlite:///{scratch}/store.db")}
        shutil.copyfile(f"{scratch}/store.db", FOLDER / "store.sqlite")
        with running_redis() as url, redis.Redis.from_url(url, decode_responses=True) as client:
            checkpoints["redis"] = fill(url)
            (FOLDER / "redis.jsonl").write_text(
                "".join(json.dumps(each) + "\n" for each in dump_redis(client))
            )
        with PostgresServer() as server:
            checkpoints["postgresql"] = fill(server.url)
            (FOLDER / "postgres.sql").write_text(dump_postgres(server.url))
        write_outage_file(scratch)
    (FOLDER / "checkpoints.json").write_text(json.dumps(checkpoints, indent=2) + "\n")


if __name__ == "__main__":
    main()
