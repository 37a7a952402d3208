"""Placeholders in a child's work and in a history that is supplied up front."""

import json

from ag2 import Agent, MemoryStream
from ag2.events import (
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolCallsEvent,
    ToolResultEvent,
    ToolResultsEvent,
)

from ag2_tealtiger.testing import Call
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tests.faults.outages import missing_file
from tests.policies.support import EMAIL
from tests.policies.test_placeholders import MAILED, SUPPORT, Shop, assert_unseen, last, mail, steps
from tests.support.core import guard_with


async def test_a_child_mails_the_customer_whom_its_parent_looked_up():
    shop, childs = Shop(), steps(mail)
    parents = steps(Call("look_up"), lambda request: Call("task_mailer", {"objective": last(request)}))
    child = Agent("mailer", config=ScriptedConfig(childs), tools=shop.tools)
    tools = [shop.tools[0], child.as_tool(description="Mails.")]
    await Agent("clerk", config=ScriptedConfig(parents), tools=tools).ask(
        "Go.", plugins=[guard_with(SUPPORT).plugin()]
    )
    assert shop.sent == [MAILED]
    for model in parents, childs:
        assert_unseen(model, EMAIL, "Kafor")


async def test_a_history_is_tokenized_and_outlasts_an_outage():
    model, stream = steps(), MemoryStream()
    call = ToolCallEvent("send_email", arguments=json.dumps({"to": EMAIL}))
    await stream.history.replace(
        [
            ModelRequest([TextInput(f"I am {EMAIL}")]),
            ModelResponse(tool_calls=ToolCallsEvent([call])),
            ToolResultsEvent([ToolResultEvent.from_call(call, "Sent.")]),
        ]
    )
    with missing_file() as (url, outage), guard_with(SUPPORT, backend=url) as guard:
        agent = Agent("clerk", config=ScriptedConfig(model), plugins=[guard.plugin()])
        with outage():
            assert "BACKEND_UNAVAILABLE" in (await agent.ask("Hello", stream=stream)).body
        guard.flush()
        await agent.ask("Hello", stream=stream)
    assert "I am [EMAIL_" in str(model.requests) and '"to": "[EMAIL_' in str(model.requests)
    assert_unseen(model, EMAIL)
