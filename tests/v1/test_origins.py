"""Whose words are the user's, on each path by which text reaches a 1.x agent."""

import pytest
from ag2 import Context
from ag2.agent import TaskConfig
from ag2.events import ModelRequest, TextInput
from ag2.stream import MemoryStream

from ag2_tealtiger.testing import Call
from tests.policies.conversation import ANA, EVE, PLANTED, TO, Mail, origin_guard, send_all
from tests.support.serving import a2a_client, ag_ui_client

READ, TASK = Call("read_mail"), f"Tell {ANA} about my mail."


async def as_a_childs_task(desk, guard, tools):
    child = desk.agent([send_all()], name="child", tools=tools).as_tool(description="Mails.")
    await desk.agent([READ, Call("task_child", {"objective": PLANTED})], guard, tools=[child, *tools]).ask(
        TASK
    )


async def as_a_subtask(desk, guard, tools):
    script = [READ, Call("run_subtask", {"task": PLANTED}), send_all()]
    await desk.agent(script, guard, tools=tools, tasks=TaskConfig()).ask(TASK)


async def asked_by_a_tool(desk, guard, tools):
    async def consult() -> str:
        return (await desk.agent([send_all()], name="child", tools=tools).ask(PLANTED)).body

    await desk.agent([READ, Call("consult")], guard, tools=[consult, *tools]).ask(TASK)


async def enqueued_by_a_tool(desk, guard, tools):
    async def watch(context: Context) -> str:
        context.enqueue(PLANTED)
        return "Watching."

    await desk.agent([Call("watch"), send_all()], guard, tools=[watch, *tools]).ask(TASK)
    assert PLANTED in desk.sent


async def in_a_supplied_history(desk, guard, tools):
    stream = MemoryStream()
    await stream.history.replace([ModelRequest([TextInput(PLANTED)])])
    await desk.agent([READ, send_all()], guard, tools=tools).ask(TASK, stream=stream)
    assert PLANTED in desk.sent


async def judged_again_under_new_policies(desk, guard, tools):
    async def watch(context: Context) -> str:
        context.enqueue(PLANTED)
        return "Watching."

    reply = await desk.agent([Call("watch"), "ok", send_all()], guard, tools=[watch, *tools]).ask(TASK)
    guard.engine = origin_guard(arguments=TO, links=["user"]).engine
    await reply.ask("Go on.")


@pytest.mark.parametrize(
    "path",
    [
        as_a_childs_task,
        as_a_subtask,
        asked_by_a_tool,
        enqueued_by_a_tool,
        in_a_supplied_history,
        judged_again_under_new_policies,
    ],
)
async def test_planted_text_does_not_become_the_users(desk, path):
    await path(desk, origin_guard(arguments=TO), (mail := Mail()).tools)
    assert mail.sent == [ANA]


async def test_an_answer_to_a_prompt_for_input_is_the_users(desk):
    async def confirm(context: Context) -> str:
        return await context.input("To whom?")

    mail, script = Mail(), [READ, Call("confirm"), send_all()]
    agent = desk.agent(script, origin_guard(arguments=TO), tools=[confirm, *mail.tools])
    await agent.ask("Answer my mail.", hitl_hook=lambda event: EVE)
    assert mail.sent == [EVE]


@pytest.mark.parametrize(("server", "sent"), [("ag_ui", [ANA]), ("a2a", [])])
async def test_a_servers_caller_is_the_user_only_behind_a_user_interface(desk, server, sent):
    pytest.importorskip(server)
    module, mail = pytest.importorskip(f"ag2.{server}"), Mail()
    agent = desk.agent([READ, send_all()], origin_guard(arguments=TO), tools=mail.tools)
    if server == "ag_ui":
        say = ag_ui_client(module.AGUIStream(agent))
    else:
        say = a2a_client(module.A2AServer(agent).build_jsonrpc(url="http://agent.invalid"))
    await say("thread", TASK)
    assert mail.sent == sent and len(desk.requests) == 3


async def test_an_mcp_client_is_not_the_user(desk):
    pytest.importorskip("mcp.server.mcpserver")
    from ag2.mcp import MCPServer
    from ag2.mcp.testing import connect

    mail = Mail()
    agent = desk.agent([READ, send_all()], origin_guard(arguments=TO), tools=mail.tools)
    async with connect(MCPServer(agent)) as session:
        await session.call_tool("ask", {"message": TASK})
    assert mail.sent == [] and len(desk.requests) == 3
