import uuid

import pytest

from tealtiger import Governor, TealEngine, TealState
from tealtiger.checks.context import reports
from tealtiger.tokens import count_tokens
from tests.state.support import add, governor, ids_in, let_expire, limit, mutate
from tests.support.core import SSN, entries_with, stored_bytes


@pytest.mark.parametrize(
    ("code", "kind", "entry"),
    [
        ("CONTEXT_SIZE_EXCEEDED", "add", {"content": "x", "source": "user", "tokens": 81}),
        ("CONTEXT_SIZE_EXCEEDED", "update", {"id": "a", "tokens": 91}),
        ("MAX_ENTRIES_EXCEEDED", "add", {"content": "x", "source": "user"}),
        ("SOURCE_REQUIRED", "add", {"content": "x"}),
        ("ENTRY_EXISTS", "add", {"id": "a", "content": "x", "source": "user"}),
        ("ENTRY_NOT_FOUND", "update", {"id": "c", "content": "x"}),
        ("TRUST_ESCALATION", "update", {"id": "b", "source": "user"}),
        ("UNAUTHORIZED_STATE_MUTATION", "remove", {"id": "a"}),
        ("JUSTIFICATION_REQUIRED", "update", {"id": "a", "content": "x"}),
        ("AGENT_FROZEN", "update", {"id": "a", "content": "x"}),
    ],
)
async def test_a_refused_mutation_is_recorded_and_changes_nothing(code, kind, entry):
    mutations = {"max_entries": 2, "require_justification": True, "allowed_mutations": ["add", "update"]}
    guard = governor(
        size_governance=limit(100, "deny"), provenance={"require_source": True}, mutations=mutations
    )
    state = guard.engine.state
    await add(state, "a", justification="needed")
    await add(state, "b", justification="needed", source="web_search")
    before = await state.get_entries("bot"), await state.get_context_budget("bot")
    if code == "AGENT_FROZEN":
        guard.freeze("bot")

    mutation = {"type": kind, "entry": entry, "justification": " " if "JUST" in code else "needed"}
    decision = await state.evaluate_mutation(mutation, {"agent_id": "bot", "current_context_tokens": 21})

    assert (decision.allowed, decision.reason_codes, decision.evicted) == (False, [code], [])
    assert (await state.get_entries("bot"), await state.get_context_budget("bot")) == before
    last = guard.audit_trail[-1]
    assert (last.decision_id, last.action, last.action_kind) == (
        decision.decision_id,
        "DENY",
        "context_change",
    )


async def test_an_update_keeps_a_history_and_may_lower_trust_for_good():
    state = TealState()
    await add(state, "a")
    first = await state.get_provenance("a")
    await mutate(state, "update", "a", content="newer", source="web_search", justification="found online")
    assert not (await mutate(state, "update", "a", source="user")).allowed

    (entry,) = await state.get_entries("bot")
    assert (entry.content, entry.tokens) == ("newer", count_tokens("newer"))
    assert (
        entry.provenance.trust_level == "unverified" and entry.provenance.content_hash != first.content_hash
    )
    (change,) = entry.provenance.modifications
    assert (change["fields"], change["justification"]) == (["content", "source"], "found online")
    assert (change["previous_hash"], change["previous_source"]) == (first.content_hash, "user")


async def test_the_callers_total_counts_until_it_gives_another():
    state = TealState(limit(100))
    assert (await add(state, "a", ctx={"current_context_tokens": 70})).warning
    assert (await add(state, "b", 30)).evicted == ["a"]
    assert not (await add(state, "c", 31)).allowed
    assert (await add(state, "c", 31, ctx={"current_context_tokens": 0})).new_context_size == 61


async def test_eviction_passes_many_pages_and_spares_entries_that_free_nothing():
    state = TealState(limit(40))
    await add(state, "free", 0)
    for number in range(40):
        await add(state, str(number), 1)
    assert (await add(state, "large", 39)).evicted == list(map(str, range(39)))
    assert await ids_in(state) == ["free", "39", "large"]


async def test_a_disabled_section_has_no_effect():
    off = {"enabled": False}
    state = TealState(limit(1) | off, off | {"require_source": True}, off | {"default_ttl": "1ms"})
    decision = await add(state, "a", source=None)
    assert decision.allowed and decision.budget_remaining is None
    assert (await state.get_provenance("a")).expires_at is None


async def test_a_ttl_is_the_entrys_or_its_sources_or_the_default(store_url):
    state = TealState(
        limit(40, "deny"), ttl={"default_ttl": "1ms", "by_source": {"user": "1H"}}, backend=store_url
    )
    await add(state, "by source")
    await add(state, "own long", source="web_search", ttl="1h30m")
    await add(state, "own short", ttl="1ms")
    await add(state, "default", source="web_search")
    let_expire(1)
    assert (await add(state, "fits now", 20)).allowed
    assert await ids_in(state) == ["by source", "own long", "fits now"]
    with pytest.raises(KeyError, match="default"):
        await state.get_provenance("default")


@pytest.mark.parametrize("ending", ["removed", "updated", "evicted", "expired"])
async def test_content_that_has_ended_is_nowhere(shared_url, tmp_path, ending):
    guard = governor(backend=shared_url, size_governance=limit(10))
    state = guard.engine.state
    await add(state, "a", content=f"SSN {SSN}")
    assert SSN.encode() in stored_bytes(shared_url, tmp_path)

    if ending == "expired":
        await mutate(state, "update", "a", ttl="1ms")
        let_expire(1)
        Governor(backend=shared_url).check_tool("anyone", "anything")
    elif ending == "evicted":
        await add(state, "b")
    else:
        await mutate(state, ending[:-1], "a", content="other" if ending == "updated" else None)

    assert SSN.encode() not in stored_bytes(shared_url, tmp_path)
    assert SSN not in repr(guard.store.cache)


async def test_the_trail_has_no_content_and_no_raw_names():
    guard = governor(size_governance=limit(10))
    state, ctx = guard.engine.state, {"correlation_id": SSN}
    for _ in range(2):
        await add(state, f"id {SSN}", content="tiger", source=SSN, tool=SSN, justification=SSN, ctx=ctx)
    await add(state, "next", ttl="1ms")
    let_expire(1)

    assert await ids_in(state) == []
    codes = [entry.reason_codes[0] for entry in guard.audit_trail]
    assert codes == ["CONTEXT_ENTRY_ADDED", "ENTRY_EXISTS", "CONTEXT_ENTRY_ADDED", "CONTEXT_ENTRY_EXPIRED"]
    assert entries_with(guard, "CONTEXT_EVICTED")[0].metadata["evicted"] == ["id [REDACTED:ssn]"]
    assert SSN not in repr(list(guard.audit_trail)) and "'tiger'" not in repr(list(guard.audit_trail))
    assert guard.verify_audit_trail().ok


async def test_a_content_hash_needs_the_stores_secret():
    here, elsewhere = TealState(), TealState()
    for state, entry_id in [(here, "a"), (here, "b"), (elsewhere, "a")]:
        await add(state, entry_id, content=SSN)
    a, b, other = [
        (await state.get_provenance(entry_id)).content_hash
        for state, entry_id in [(here, "a"), (here, "b"), (elsewhere, "a")]
    ]
    assert a == b != other


async def test_contexts_are_apart_even_with_the_same_ids():
    guard = governor(size_governance=limit(100))
    state = guard.engine.state
    await add(state, "a")
    await add(state, "a", source="system", ctx={"context": "team"})
    with guard.scope(conversation="x/y"):
        await add(state, "b", 20)
        assert await ids_in(state) == ["a", "b"]

    assert await ids_in(state) == ["a"]
    with pytest.raises(ValueError, match="Several contexts"):
        await state.get_provenance("a")
    assert (await state.get_provenance("a", "team")).source == "system"
    remaining = {name: budget.remaining_tokens for name, budget in reports.list_contexts(guard.store).items()}
    assert remaining == {"bot": 90, "bot/default/x%2Fy": 80, "team": 90}


async def test_a_guard_takes_up_the_store_that_its_state_uses():
    state = TealState()
    await add(state, "early")
    guard = Governor(TealEngine(modules=[state]))
    guard.freeze("bot")
    assert await ids_in(state) == ["early"] and not (await add(state)).allowed


async def test_a_state_and_a_guard_may_name_the_same_backend(store_url):
    state = TealState(backend=store_url)
    guard = Governor(TealEngine(modules=[state]), backend=store_url, namespace=uuid.uuid4().hex)
    assert (await add(state)).decision_id == guard.audit_trail[-1].decision_id


@pytest.mark.parametrize("setting", [{"BACKEND": "sqlite:///other.db"}, {"NAMESPACE": "other"}])
async def test_a_guard_that_is_configured_for_another_store_is_an_error(monkeypatch, setting):
    state = TealState(backend="sqlite:///store.db")
    await add(state)
    for name, value in setting.items():
        monkeypatch.setenv(f"TEALTIGER_{name}", value)
    with pytest.raises(ValueError, match="another store"):
        Governor(TealEngine(modules=[state]))


async def test_an_update_that_grows_evicts_others_but_never_itself():
    state = TealState(limit(30))
    for entry_id in "abc":
        await add(state, entry_id)
    decision = await mutate(state, "update", "a", tokens=15)
    assert (decision.evicted, decision.new_context_size, await ids_in(state)) == (["b"], 25, ["a", "c"])
