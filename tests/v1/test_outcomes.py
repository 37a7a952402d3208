"""What a request learns of its own denials and referrals, and whose labels it has."""

import asyncio
from contextvars import Context

import httpx
import pytest
from ag2 import Agent
from pydantic import BaseModel

from ag2_tealtiger import ReplyRefused
from ag2_tealtiger.testing import Call
from tests.support.core import SSN, guard_with
from tests.v1.support import DENIAL, NO_PII, NO_WIPE, entries
from tests.v1.test_paths import BY_CHILD, BY_CLERK

REVIEW = {"type": "tool_blocklist", "blocked": ["pay"], "action": "refer"}


class Answer(BaseModel):
    total: int


def tools(decisions):
    return [decision.subject.tool for decision in decisions]


@pytest.mark.parametrize("path", BY_CLERK + BY_CHILD)
async def test_a_scope_learns_of_a_denial_on_every_path(desk, path):
    guard = guard_with(NO_WIPE)
    with guard.scope() as outer, guard.scope(session="inner") as inner:
        await path(desk, guard)
    denied = [entry.decision_id for entry in guard.audit_trail if entry.action == "DENY"]
    assert denied and [each.decision_id for each in outer.denied] == denied
    assert inner.denied == outer.denied and outer.pending == []


async def test_requests_at_once_each_get_their_own(desk, store_url):
    guard = guard_with(NO_WIPE, REVIEW, backend=store_url)

    def script(request):
        last = request["messages"][-1]
        calls = {"0": Call("wipe"), "1": Call("pay", {"amount": 1})}
        return calls.get(last["content"], "done")

    agent = desk.agent(script, guard)

    async def serve(user):
        with guard.scope(labels={"user": user}) as run:
            await agent.ask(str(user % 3))
        assert {each.subject.actor.labels for each in run.denied + run.pending} <= {(("user", str(user)),)}
        return tools(run.denied), tools(run.pending)

    assert await asyncio.gather(*map(serve, range(6))) == [(["wipe"], []), ([], ["pay"]), ([], [])] * 2


@pytest.mark.parametrize("is_attached", [False, True])
async def test_a_plugin_names_a_request_and_has_its_outcome(desk, is_attached):
    guard, child = guard_with(NO_WIPE), desk.agent([Call("wipe")], name="child")

    async def consult() -> str:
        guard.check_tool("own_check", "search")
        return (await child.ask("work")).body

    agent = desk.agent(
        [Call("consult"), "done", Call("wipe")], guard if is_attached else None, tools=[consult]
    )
    plugin = guard.plugin(conversation="ticket", session="s", labels={"user": 17})
    reply = await agent.ask("go", plugins=[plugin])
    await reply.ask("again")

    places = {(e.session, e.teec.conversation_id, *e.labels.values()) for e in guard.audit_trail}
    assert places == {("s", "ticket", "17")}
    assert [each.subject.actor.agent for each in plugin.denied] == ["child"]


@pytest.mark.parametrize(("policy", "verdict"), [(NO_PII, "DENY"), ({**NO_PII, "action": "refer"}, "REFER")])
async def test_a_refused_structured_reply_raises_and_is_not_retried(desk, policy, verdict):
    agent = desk.agent([SSN], guard_with(policy, denial_text="Sorry."), response_schema=Answer)
    reply = await agent.ask("go")
    with pytest.raises(ReplyRefused) as raised:
        await reply.content(retries=5)
    assert raised.value.decision.action == verdict and len(desk.requests) == 1


async def test_a_denial_during_retries_ends_them(desk):
    guard = guard_with()
    reply = await desk.agent(["not JSON", '{"total": 3}'], guard).ask("go", response_schema=Answer)
    guard.freeze("clerk")
    with pytest.raises(ReplyRefused, match="AGENT_FROZEN"):
        await reply.content(retries=5)
    assert len(entries(guard, "model_call")) == 2
    guard.unfreeze("clerk")
    assert await reply.content(retries=1) == Answer(total=3)


async def test_a_customer_reads_the_configured_text_and_a_model_the_reason(desk):
    guard = guard_with(
        NO_WIPE, {**NO_PII, "action": "refer"}, denial_text=SSN, pending_text="Wait: {decision_id}"
    )
    agent = desk.agent([Call("wipe"), SSN + "!", "fine"], guard)
    with guard.scope() as run:
        reply = await agent.ask("go")
    assert reply.body == f"Wait: {run.pending[0].decision_id}" and DENIAL in desk.sent

    guard.freeze("clerk")
    reply = await reply.ask("more")
    assert reply.body == SSN
    guard.unfreeze("clerk")
    guard.mode = "MONITOR"
    guard.mode = "ENFORCE"  # The history is judged again, apart from the guard's own lines.
    assert (await reply.ask("more")).body == "fine" and len(guard.pending_referrals()) == 1


def remote(agent):
    pytest.importorskip("a2a")
    from ag2.a2a import A2AConfig, A2AServer
    from ag2.a2a.testing import make_test_client_factory

    near = make_test_client_factory(A2AServer(agent))()

    class Elsewhere(httpx.AsyncBaseTransport):
        """The server inherits no context variable, as in another process."""

        async def handle_async_request(self, request):
            return await asyncio.create_task(near._transport.handle_async_request(request), context=Context())

    def client():
        return httpx.AsyncClient(transport=Elsewhere(), base_url="http://test")

    return Agent("caller", config=A2AConfig(card_url="http://test", httpx_client_factory=client))


@pytest.mark.parametrize(("store", "labels"), [("store.db", {"user": "ann"}), ("other.db", {})])
async def test_labels_cross_a2a_only_between_guards_on_one_store(desk, store, labels):
    server, own = guard_with(backend="sqlite:///store.db"), guard_with(backend=f"sqlite:///{store}")
    caller = remote(desk.agent([Call("search")], server))
    reply = await caller.ask("go", plugins=[own.plugin(labels={"user": "ann"})])

    served = [entry.labels for entry in entries(server, "model_call") if entry.agent_id == "clerk"]
    assert served == [labels] * 2 and "tealtiger" not in reply.context.variables
