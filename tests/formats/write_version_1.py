"""Writes the stores in version_1/, which hold every kind of record: python -m tests.formats.write_version_1

They stand for what users have on disk. Once a format is released, its stores are never written again.
"""

import asyncio
import json
import os
import shutil
import tempfile
from pathlib import Path

import redis

from ag2_tealtiger import TealTigerGuard
from tealtiger import TealEngine, TealState
from tealtiger.actions import Action
from tealtiger.items import Item
from tealtiger.store.tables import TABLES
from tests.faults.support import Wrapped
from tests.support.core import PRICES, model_call, spend
from tests.support.redis_server import running_redis

FOLDER = Path(__file__).with_name("version_1")
NAMESPACE = "fixture"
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
    return TealTigerGuard(engine, backend=AtTime(url, now_ms), prices=PRICES, audit_key=audit_key)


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
    with open_guard(url, WRITTEN_MS) as guard:
        for _ in range(2):
            guard.check_tool("coder", "mail")
            guard.check_tool("coder", "poll")
        guard.freeze("stopped", "On purpose.")
        add_money(guard)
        add_referrals(guard)
        add_context(guard)
        guard.prune_audit_trail(keep=len(guard.audit_trail) - 3)
        assert [name for name in TABLES if not guard.store.backend.scan(name)] == []
        return guard.verify_audit_trail().checkpoint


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


def main():
    os.environ["TEALTIGER_NAMESPACE"] = NAMESPACE
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoints = {"sqlite": fill(f"sqlite:///{scratch}/store.db")}
        shutil.copyfile(f"{scratch}/store.db", FOLDER / "store.sqlite")
    with running_redis() as url, redis.Redis.from_url(url, decode_responses=True) as client:
        checkpoints["redis"] = fill(url)
        (FOLDER / "redis.jsonl").write_text("".join(json.dumps(each) + "\n" for each in dump_redis(client)))
    (FOLDER / "checkpoints.json").write_text(json.dumps(checkpoints, indent=2) + "\n")


if __name__ == "__main__":
    main()
