"""Searching, filtered exports, recorded arguments and following."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tealtiger import verify_export
from tealtiger.storage import Batch
from tealtiger.store.chain import ChainHasher
from tealtiger_backends.memory import MemoryBackend
from tests.cli.support import tealtiger
from tests.support.core import SSN, guard_with

NO_WIPE = {"type": "tool_blocklist", "id": "No-Wipe", "blocked": ["wipe"]}
RECORD = {"type": "record_arguments", "tool": "refund", "arguments": ["amount", "items.*.sku", "ssn"]}
PATH = Path("ann.jsonl")


def busy_guard(**options):
    guard = guard_with(NO_WIPE, **options)
    for number, user in enumerate(["ann", "bob", "ann", "Ann", 'Zoë"', "ann"]):
        with guard.scope(conversation=f"Ticket-{number % 2}", labels={"user": user, "plan": "ann"}):
            guard.check_tool("Support", "wipe" if number == 2 else "read")
    return guard


def positions(guard, **question):
    return [entry.position for entry in guard.search_audit_trail(**question)]


def test_a_search_matches_each_field_in_any_case(store_url):
    guard = busy_guard(backend=store_url)
    assert positions(guard, labels={"User": "ANN"}) == [1, 3, 4, 6]
    assert positions(guard, labels={"user": 'ZOË"'}, agent="support") == [5]
    assert positions(guard, labels={"user": "ann"}, conversation="ticket-1", limit=1) == [6]
    assert positions(guard, policy="no-wipe") == [3]
    assert positions(guard, agent="ann") == []


def test_since_is_included_and_until_is_not():
    guard = guard_with()
    for day in (3, 1, 2):  # as after an outage, which writes entries late
        guard.store.clock_offset += (day * 86_400_000) - guard.store.now()
        guard.note(guard.actor("coder"), "audit", "NOTED", "")
    one, two, three = sorted(datetime.fromtimestamp(e.timestamp_ms / 1000, UTC) for e in guard.audit_trail)
    assert positions(guard, since=two) == [1, 3]
    assert positions(guard, since=one, until=three) == [2, 3]
    assert positions(guard, since=three + timedelta(seconds=1)) == []


@pytest.mark.parametrize(
    ("question", "error"),
    [
        ({"label": {"user": "ann"}}, "Did you mean 'labels'"),
        ({"labels": {"user": None}}, "non-empty string"),
        ({"labels": {}}, "everyone's"),
        ({"conversation": ""}, "non-empty string"),
        ({"since": "today"}, "must be a datetime"),
    ],
)
def test_a_bad_question_never_exports_everything(question, error):
    with pytest.raises(ValueError, match=error):
        busy_guard().export_audit_trail(PATH, **question)
    assert not PATH.exists()


def test_a_filtered_export_verifies_and_holds_nobody_else(store_url):
    guard = busy_guard(backend=store_url, audit_key="k")
    assert guard.export_audit_trail(PATH, labels={"user": "ann"}) == 3
    result = verify_export(PATH, audit_key="k")
    assert (result.ok, result.entries, result.filter) == (True, 3, {"labels": {"user": "ann"}})
    assert "bob" not in PATH.read_text() and "Ann" not in PATH.read_text()
    assert verify_export(PATH, audit_key="k", checkpoint=result.checkpoint) and not verify_export(PATH)

    guard.prune_audit_trail(keep=4)
    assert guard.export_audit_trail(PATH, labels={"user": "ann"}) == 2 and verify_export(PATH, audit_key="k")
    assert not verify_export(PATH, audit_key="k", checkpoint=result.checkpoint)


@pytest.mark.parametrize(
    "change",
    [
        lambda lines, other: lines[1:],
        lambda lines, other: lines[:-1],
        lambda lines, other: lines[::2],
        lambda lines, other: [lines[1], lines[0], lines[2]],
        lambda lines, other: [*lines, lines[-1]],
        lambda lines, other: [*lines, other],
        lambda lines, other: [other, *lines],
        lambda lines, other: [line.replace("wipe", "read") for line in lines],
        lambda lines, other: [lines[0].replace('"last": false', '"last": true')],
        lambda lines, other: [line.replace('{"labels": {"user": "ann"}}', "{}") for line in lines],
    ],
)
def test_any_change_to_a_filtered_export_is_noticed(change):
    guard = busy_guard()
    guard.export_audit_trail(PATH)
    other = PATH.read_text().splitlines()[0]
    guard.export_audit_trail(PATH, labels={"user": "ann"})
    PATH.write_text("\n".join(change(PATH.read_text().splitlines(), other)))
    assert not verify_export(PATH)


def test_a_filtered_export_does_not_vouch_for_an_entry_that_fails_its_hash():
    guard = busy_guard()
    guard.store.hasher = ChainHasher("another key")
    with pytest.raises(ValueError, match="entry 1 does not verify"):
        guard.export_audit_trail(PATH, labels={"user": "ann"})


def test_the_command_filters_and_names_the_policy():
    store = ("--backend", "sqlite:///store.db")
    busy_guard(backend=store[1])
    assert "policy 'No-Wipe'" in tealtiger("audit", "tail", *store, "--policy", "NO-WIPE").out
    assert tealtiger("audit", "tail", *store, "--until", "1d").out == ""
    assert "NAME=VALUE" in tealtiger("audit", "export", PATH, *store, "--label", "ann").err
    assert (
        "3 entries" in tealtiger("audit", "export", PATH, *store, "--label", "user=ann", "--since", "1h").out
    )
    assert '"user": "ann"' in tealtiger("audit", "verify", PATH).out


@pytest.mark.parametrize("mode", ["ENFORCE", "OBSERVE"])
def test_named_arguments_are_recorded_scrubbed_and_bounded(mode):
    guard = guard_with(RECORD, mode=mode)
    skus = [SSN, 4111111111111111, "x" * 9000, float("nan"), "\ud800", *range(50)]
    arguments = {
        "amount": 9.5,
        "items": [{"sku": sku} for sku in skus],
        "ssn": 536904399,
        "why": "late",
    }
    guard.check_tool("support", "refund", arguments)
    guard.check_tool("support", "pay", arguments)

    refund, pay = guard.audit_trail
    recorded = refund.metadata["arguments"]
    assert (recorded["amount"], len(recorded["items.*.sku"]), pay.metadata) == (9.5, 20, {})
    assert recorded["items.*.sku"][2] == "x" * 128
    guard.export_audit_trail(PATH)
    assert verify_export(PATH) and json.loads(PATH.read_text().splitlines()[0])["metadata"] == refund.metadata
    assert [raw for raw in (SSN, "4111111111111111", "536904399", 'late"') if raw in PATH.read_text()] == []


async def tools_of(entries, count):
    async with asyncio.timeout(30):
        return [(await anext(entries)).tool_name for _ in range(count)]


async def test_following_gets_another_guards_entries_across_a_pruning_and_resumes(shared_url):
    reader, writer = guard_with(backend=shared_url), guard_with(backend=shared_url)
    writer.check_tool("coder", "before")
    entries = reader.follow(kind="tool_call")
    writer.check_tool("coder", "a")
    first = await anext(entries)
    writer.check_tool("coder", "pruned")
    writer.prune_audit_trail(keep=0)
    writer.check_tool("coder", "b")

    assert [first.tool_name, *await tools_of(entries, 1)] == ["a", "b"]
    assert await tools_of(reader.follow(after=first.position, agent="coder"), 1) == ["b"]
    reader.close()
    assert [entry async for entry in entries] == []


async def test_following_waits_out_an_outage(caplog):
    guard, here, away = guard_with(backend="sqlite:///store.db"), Path("store.db"), Path("away.db")
    entries = guard.follow()
    guard.check_tool("coder", "a")
    here.rename(away)
    waiting = asyncio.ensure_future(tools_of(entries, 1))
    while "waits for the store" not in caplog.text and not waiting.done():
        await asyncio.sleep(0.01)
    away.rename(here)
    assert await waiting == ["a"] and "waits for the store" in caplog.text


@pytest.mark.parametrize(("kept", "added"), [(0, 1), (0, 3), (0, 5), (2, 1), (2, 3)])
async def test_following_goes_back_when_the_store_loses_entries(kept, added):
    class Failing:
        def __getattr__(self, name):
            return getattr(self.now, name)

    backend = Failing()
    backend.now = MemoryBackend("memory://", "old", True)
    guard = guard_with(backend=backend)
    entries = guard.follow()
    for _ in range(3):
        guard.check_tool("coder", "old")
    assert await tools_of(entries, 3) == ["old"] * 3

    survivors = [line for _, line in backend.read_log(1, 3)][:kept]
    backend.now = MemoryBackend("memory://", "new", True)
    backend.commit(Batch("replica", 1, entries=survivors))
    other = guard_with(backend=backend.now)
    for number in range(added):
        other.check_tool("coder", f"new{number}")
    assert await tools_of(entries, added) == [f"new{number}" for number in range(added)]
