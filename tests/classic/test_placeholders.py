"""Placeholders in group chats, nested chats and supplied history, and what AG2 prints of a call."""

from types import SimpleNamespace

from autogen import ConversableAgent, GroupChat, GroupChatManager, register_function
from autogen.io.base import IOStream

from ag2_tealtiger.testing import Call
from ag2_tealtiger.testing.classic import scripted_config
from tests.policies.support import EMAIL, SSN
from tests.policies.test_placeholders import (
    MAILED,
    SUPPORT,
    Shop,
    assert_unseen,
    last,
    mail,
    placeholder,
    steps,
)
from tests.support.core import guard_with


def agent(name, model=None, tools=(), executor=None):
    made = ConversableAgent(name, llm_config=model and scripted_config(model), human_input_mode="NEVER")
    for tool in tools:
        register_function(tool, caller=made, executor=executor, description="A tool.")
    return made


def test_one_member_of_a_group_mails_the_customer_whom_another_looked_up():
    shop, models, runner = Shop(), (steps(Call("look_up")), steps(mail)), agent("runner")
    finder = agent("finder", models[0], shop.tools[:1], runner)
    mailer = agent("mailer", models[1], shop.tools[1:], runner)
    order = iter([finder, runner, mailer, runner, finder])
    group = GroupChat([runner, finder, mailer], speaker_selection_method=lambda *_: next(order, None))
    guard = guard_with(SUPPORT)
    for member in finder, mailer:
        guard.attach(member)
    events = []
    with IOStream.set_default(SimpleNamespace(send=events.append, print=events.append)):
        runner.initiate_chat(GroupChatManager(group), message="Go.")
    assert shop.sent == [MAILED]
    for model in models:
        assert_unseen(model, EMAIL, "Kafor")
    printed = str(events)
    assert "ExecutedFunctionEvent" in printed and "Kafor" not in printed and EMAIL not in printed


def test_a_nested_chat_shares_the_placeholders_of_the_chat_around_it():
    shop, front, caller, runner = Shop(), agent("front"), agent("caller"), agent("runner")
    model = steps(lambda request: Call("send_email", {"to": placeholder("EMAIL", request)}))
    inner = {"sender": runner, "recipient": agent("mailer", model, shop.tools, runner), "max_turns": 2}
    front.register_nested_chats([inner], trigger=caller)
    guard_with(SUPPORT).attach(front)
    caller.initiate_chat(front, message=f"Mail {EMAIL}", max_turns=1, silent=True)
    assert shop.sent == [(EMAIL, "")]
    assert_unseen(model, EMAIL)


def test_a_supplied_history_gets_the_placeholders_of_each_conversation():
    model = steps(*[lambda request: str(request["messages"])] * 2)
    guard, clerk = guard_with(SUPPORT), agent("clerk", model)
    guard.attach(clerk)
    for user in "u-17", "u-18":
        call = {"name": "send_email", "arguments": f'{{"to": "{EMAIL}"}}'}
        history = [
            {"role": "user", "content": f"I am {EMAIL}"},
            {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": "1", "content": "Sent."},
            {"role": "user", "content": "Who am I?"},
        ]
        with guard.scope(conversation="ticket", labels={"user": user}):
            reply = clerk.generate_reply(history)
            assert guard.reveal(reply).count(EMAIL) == 2
    assert_unseen(model, EMAIL)


def test_code_whose_output_is_withheld_has_not_failed(tmp_path):
    model = steps(f"```sh\necho {SSN}\n```")
    config = {"use_docker": False, "work_dir": str(tmp_path)}
    runner = ConversableAgent("runner", human_input_mode="NEVER", code_execution_config=config)
    guard_with({"type": "pii_block", "stages": ["tool_result"]}).attach(coder := agent("coder", model))
    runner.initiate_chat(coder, message="Go.", max_turns=2, silent=True)
    assert "execution succeeded" in last(model.requests[1]) and "RESULT_WITHHELD" in last(model.requests[1])
