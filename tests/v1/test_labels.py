import pytest

from ag2_tealtiger.testing import Call
from tests.support.core import guard_with
from tests.v1.support import NO_WIPE, entries
from tests.v1.test_paths import BY_CHILD, BY_CLERK

ANN = {"user": "ann", "tenant": "acme"}


@pytest.mark.parametrize("path", BY_CLERK + BY_CHILD)
async def test_labels_are_in_every_entry_on_every_path(desk, path):
    guard = guard_with(NO_WIPE)
    with guard.scope(labels=ANN):
        await path(desk, guard)
    assert entries(guard, "tool_call") and all(entry.labels == ANN for entry in guard.audit_trail)


async def test_a_follow_up_and_its_children_keep_the_labels_and_add_to_them(desk):
    guard, child = guard_with(), desk.agent(name="child")

    async def consult() -> str:
        with guard.scope(labels={"team": "legal"}):
            return (await child.ask("work")).body

    agent = desk.agent(["hello", Call("consult")], guard, tools=[consult])
    with guard.scope(labels=ANN):
        reply = await agent.ask("go")
    with guard.scope(labels={"step": "two"}):
        await reply.ask("again")
    with guard.scope(labels={"user": "bob"}):  # Ann's tenant need not be his.
        await reply.ask("mine")
    await agent.ask("unrelated")

    two = {**ANN, "step": "two"}
    labels = [entry.labels for entry in entries(guard, "model_call")]
    assert labels == [ANN, two, {**two, "team": "legal"}, two, {"user": "bob"}, {}]
