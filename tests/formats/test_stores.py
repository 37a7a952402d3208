"""Stores of each format version must open whole in every later release."""

import asyncio
import json
import shutil
from pathlib import Path

import msgspec
import psycopg
import pytest
import redis

from tealtiger import TealEngine
from tealtiger.actions import HASH_LENGTH, read_row
from tealtiger.items import Item
from tealtiger.storage import BackendMisconfigured, Batch
from tealtiger.store.tables import FORMAT_VERSION, TABLES
from tests.faults.support import codes, money, resumed_calls
from tests.formats.write_stores import ANA, NAMESPACE, REPORT, WRITTEN_MS, Outage, open_guard, open_service
from tests.support.core import DrivenGuard, spend
from tests.support.redis_server import running_redis

KINDS_OF_RECORD = [
    *("namespace", "agents", "resets", "reminders", "holds", "quotes", "warned", "referrals", "referred"),
    *("rates", "streaks", "contexts", "entries", "slots", "seen", "exposures", "marks", "latest", "ended"),
    *("pending", "costlimits"),
]
TEN_YEARS_MS = 3653 * 86_400_000


VERSION_2 = ["2-sqlite", "2-redis", "2-postgres"]


@pytest.fixture(params=["1-sqlite", "1-redis", *VERSION_2])
def stored(request):
    version, _, kind = request.param.partition("-")
    return Path(__file__).with_name(f"version_{version}"), kind


@pytest.fixture
def url(stored, request, monkeypatch):
    folder, kind = stored
    monkeypatch.setenv("TEALTIGER_NAMESPACE", NAMESPACE)
    if kind == "sqlite":
        yield f"sqlite:///{shutil.copyfile(folder / 'store.sqlite', 'store.db')}"
    elif kind == "postgres":
        with psycopg.connect(url := request.getfixturevalue("postgres").new_database()) as client:
            client.execute((folder / "postgres.sql").read_bytes())
        yield url
    else:
        with running_redis() as url, redis.Redis.from_url(url) as client:
            for line in (folder / "redis.jsonl").read_text().splitlines():
                client.execute_command(*json.loads(line))
            yield url


@pytest.fixture
def guard(url):
    with open_guard(url, WRITTEN_MS + 1000) as guard:
        yield guard


def keeps(now, then):
    """A later release may add fields, at the end of an array or anywhere in an object."""
    if isinstance(then, dict):
        return all(name in now and keeps(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) >= len(then) and all(map(keeps, now, then))
    return now == then


def is_read_whole(stored, value):
    return keeps(json.loads(msgspec.json.encode(value)), json.loads(stored))


def test_no_field_of_any_record_or_entry_is_lost_in_reading(guard):
    backend = guard.store.backend
    for name in KINDS_OF_RECORD:
        values = [record.value for _, record in backend.scan(name)]
        assert values and all(is_read_whole(value, TABLES[name].decode(value)) for value in values), name
    lines = [line for _, line in backend.read_log(1, 100)]
    assert lines and all(is_read_whole(line[HASH_LENGTH:], read_row(line)) for line in lines)


def test_the_pruned_trail_verifies_with_its_key_and_can_be_continued(guard, url, stored):
    checkpoint = json.loads((stored[0] / "checkpoints.json").read_text())[url.partition(":")[0]]
    guard.check_tool("coder", "search")

    assert guard.verify_audit_trail(checkpoint).ok and guard.store.backend.log_span().start == 4
    assert sum(entry.cost_tracked for entry in guard.audit_trail) == 9.5
    assert guard.audit_trail[-1].teec.params_hash == guard.audit_trail[0].teec.params_hash
    with pytest.raises(BackendMisconfigured, match="audit_key"):
        open_guard(url, WRITTEN_MS, audit_key="another")


def test_freezes_budgets_and_windows_still_bind(guard):
    budget = guard.get_budget_state("coder")

    assert guard.agent_status("stopped").freeze_reason == "On purpose."
    assert (budget.budget_limit, budget.current_spend, budget.held, budget.warning_emitted) == (
        10,
        8.5,
        1,
        True,
    )
    assert (guard.session_spend("default"), guard.day_spend()) == (9.5, 9.5)
    assert spend(guard, 2).reason_codes == ["BUDGET_EXCEEDED"]
    assert guard.check_tool("coder", "mail").reason_codes == ["RATE_LIMIT_EXCEEDED"]
    assert guard.check_tool("coder", "poll").reason_codes == ["LOOP_LIMIT_EXCEEDED"]


def test_referrals_go_on_from_where_they_were(guard):
    [pending] = guard.pending_referrals()
    [unused] = guard.approved_referrals()
    [approved] = resumed_calls(guard, "clerk")

    assert guard.check_tool("clerk", "pay", {"amount": 1}).decision_id == pending.decision_id
    assert (approved.payload, guard.decide(approved).approval_id) == ({"amount": 20}, "ticket-2")
    assert "Too much." in guard.check_tool("clerk", "pay", {"amount": 3}).reason
    assert guard.referral_status(unused.decision_id).state == "ran" and guard.approved_referrals() == []


def test_context_keeps_its_entries_and_its_taint(guard):
    state = guard.engine.state
    rules, news = asyncio.run(state.get_entries("writer"))
    guard.view(guard.actor("listener"), [Item("user", REPORT)])

    assert (rules.content, rules.provenance.trust_level) == ("Be brief.", "trusted")
    assert (news.content, len(news.provenance.modifications)) == ("Snow \u2744", 1)
    assert asyncio.run(state.get_context_budget("writer")).used_tokens == 7
    for agent in ("reader", "listener"):
        assert guard.check_tool(agent, "deploy").reason_codes == ["TRUST_TOO_LOW"]


def test_ten_years_on_only_what_has_no_end_is_left(url, stored):
    spent = 8.5 if stored[0].name == "version_1" else 9.5  # Its holds had no estimate.
    with open_guard(url, WRITTEN_MS + TEN_YEARS_MS) as guard:
        assert guard.pending_referrals() == []
        assert money(guard) == (spent, 0) and guard.is_frozen("stopped")
        assert [entry.id for entry in asyncio.run(guard.engine.state.get_entries("writer"))] == ["rules"]
        assert {"HOLD_EXPIRED", "REFER_EXPIRED", "CONTEXT_ENTRY_EXPIRED"} <= set(codes(guard))
        assert all(int(key[:14]) > guard.store.now() for key, _ in guard.store.backend.scan("reminders"))
        assert guard.verify_audit_trail().ok


def test_a_limit_with_an_id_goes_on_from_what_its_selection_had_spent(guard):
    """The records are those that version 1 wrote for such a limit, once $1.50 was spent under it."""
    stored = {"id": "coders", "agents": ["dev"], "max_per_session": 2.0}
    account = 'part:[["dev"], [], "session:default"]'
    writes = {("costlimits", "0123456789abcdef"): json.dumps([stored]).encode()}
    adds = {f"{kind}:{account}": 1_500_000_000 for kind in ("spent", "used")}
    guard.store.backend.commit(Batch("earlier", 1, writes=writes, adds=adds))

    allowed = []
    for agents in (["dev"], ["dev", "ops"]):
        guard.engine = TealEngine([{**stored, "type": "cost_limit", "agents": agents}])
        allowed += [spend(guard, 1, "dev").allowed, spend(guard, 0.5, "dev").allowed]
    guard.reset_budget(session="default")

    assert allowed == [False, True, False, False] and spend(guard, 2, "dev").allowed


def test_only_a_write_upgrades_a_store_and_its_secret_is_then_masked(guard, stored):
    def namespace():
        return guard.store.read(TABLES["namespace"], ["self"])[0]

    before = namespace()
    assert guard.is_frozen("stopped") and f"version_{namespace().format}" == stored[0].name

    guard.check_tool("coder", "search")

    assert namespace().format == FORMAT_VERSION and namespace().salt
    assert (namespace().secret == before.secret) is (before.format > 1)


@pytest.mark.parametrize("stored", VERSION_2, indirect=True)
def test_a_service_goes_on_from_where_it_was(url):
    with open_service(url, WRITTEN_MS + 1000) as guard, guard.scope(conversation="chat", labels=ANA):
        for name in (name for name in TABLES if name.startswith("teal")):
            values = [record.value for _, record in guard.store.backend.scan(name)]
            assert all(is_read_whole(value, TABLES[name].decode(value)) for value in values), name
        monthly = guard.limit_state("monthly", ANA)
        assert (monthly.used, monthly.limit, guard.limit_state("refunds", ANA).used) == (2, 30, 60)
        assert guard.is_frozen(tool="shell") and guard.policy_history()[0].by == "lee"
        assert guard.check_tool("clerk", "post").reason_codes == ["SEQUENCE_FORBIDDEN"]
        addresses = ("bo@shop.example", "cy@shop.example", "eve@evil.example")
        assert [guard.check_tool("clerk", "mail", {"to": to}).allowed for to in addresses] == [
            True,
            True,
            False,
        ]
        assert [guard.check_tool("clerk", "pay", {"amount": n}).allowed for n in (1, 2)] == [True, False]
        assert guard.verify_audit_trail().ok


def test_an_outage_file_of_version_2_restores_a_store_and_is_written_to_it():
    shutil.copytree(Path(__file__).with_name("version_2"), "state")

    with DrivenGuard(backend=Outage("sqlite:///store.db"), state_dir="state") as guard:
        assert guard.is_frozen("stopped") and money(guard) == (7, 0)
