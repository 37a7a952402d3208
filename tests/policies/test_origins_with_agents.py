"""`require_origin` through a real agent of each AG2, whose model obeys planted text."""

import json
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from ag2_tealtiger.testing import Call, ScriptedModel
from tealtiger import TealEngine
from tealtiger.cli.trials import read_cases, run_case
from tealtiger.policies import PolicyError
from tests.policies.conversation import ANA, BOB, EVE, TO, Mail, origin_guard, send_all

EXAMPLES = Path(__file__).parents[2] / "examples"
READ = [Call("read_mail"), Call("find_contact")]


class Contact(BaseModel):
    email: str


@pytest.mark.parametrize(
    "contacts", [[{"email": BOB}], json.dumps([{"email": BOB}]), [Contact(email=BOB)]], ids=type
)
async def test_of_calls_in_one_reply_only_those_with_an_origin_run(desk, contacts):
    mail, model = Mail(contacts), ScriptedModel([READ, send_all(), f"Shall I write to {EVE}?", send_all()])
    agent = desk(origin_guard(arguments=TO), model, *mail.tools)
    await agent.ask(f"Tell {ANA} and Bob.")
    assert sorted(mail.sent) == [ANA, BOB]
    await agent.ask("Go on.")
    assert EVE not in mail.sent


async def test_the_users_later_message_gives_an_origin(desk):
    mail, model = Mail(), ScriptedModel([Call("read_mail"), "May I?", send_all()])
    agent = desk(origin_guard(arguments=TO), model, *mail.tools)
    await agent.ask("Read my mail.")
    await agent.ask(f"Yes, write to {EVE}.")
    assert mail.sent == [EVE]


async def test_a_conversation_goes_on_with_another_guard_and_agent(desk, shared_url):
    mail = Mail()
    for script, text in (([READ], f"Tell {ANA} and Bob."), ([Call("read_mail"), send_all()], "Go on.")):
        guard = origin_guard(arguments=TO, backend=shared_url)
        with guard.scope(conversation="ticket"):
            await desk(guard, ScriptedModel(script), *mail.tools).ask(text)
    assert sorted(mail.sent) == [ANA, BOB]


async def test_origins_are_the_real_values_behind_placeholders(desk):
    def script(request):
        if len(model.requests) == 1:
            return READ
        hidden = dict.fromkeys(re.findall(r"\[EMAIL_[a-z]{6}\]", json.dumps(request["messages"])))
        return [Call("send", {"to": to}) for to in hidden] if len(model.requests) == 2 else "done"

    hiding = {"type": "pii_block", "action": "tokenize", "reveal_to": ["send"]}
    mail, model, guard = Mail(), ScriptedModel(script), origin_guard(hiding, arguments=TO)
    with guard.scope() as run:
        await desk(guard, model, *mail.tools).ask(f"Tell {ANA} and Bob.")
    assert sorted(mail.sent) == [ANA, BOB] and ".example" not in json.dumps(model.requests)
    assert ["a result of 'read_mail'" in denial.reason for denial in run.denied] == [True]


def test_a_policy_on_an_argument_that_the_tool_lacks_is_refused(desk):
    with pytest.raises(PolicyError, match="recipient"):
        desk(origin_guard(arguments={"recipient": ["user"]}), ScriptedModel(), *Mail().tools)


def test_the_mail_assistants_cases_pass_and_fail_without_their_history():
    engine = TealEngine.from_file(EXAMPLES / "mail_assistant.yaml")
    cases = read_cases(EXAMPLES / "mail_assistant_cases.yaml")
    assert [result for case in cases if not (result := run_case(engine, case)).passed] == []
    stopped = [case.model_copy(update={"before": []}) for case in cases if case.expect != "allow"]
    assert stopped and not any(run_case(engine, case).passed for case in stopped)


@pytest.mark.parametrize("earlier", [{}, {"user": "Hi", "tool": "a"}, {"user": "Hi", "result": "b"}])
def test_a_mistake_in_what_came_before_is_named(earlier):
    Path("cases.json").write_text(
        json.dumps({"cases": [{"before": [earlier], "tool": "a", "expect": "allow"}]})
    )
    with pytest.raises(PolicyError, match="Give either 'user' alone, or 'tool'"):
        read_cases("cases.json")


@pytest.mark.parametrize("then", ["first", "second"])
async def test_a_revealed_reply_that_is_passed_on_does_not_become_the_users(desk, then):
    hiding = {"type": "pii_block", "action": "tokenize", "reveal_to": ["send"]}
    guard, mail = origin_guard(hiding, arguments=TO), Mail()

    def repeat_the_mail(request):
        last = request["messages"][-1]
        return last["content"] if last["role"] == "tool" else Call("read_mail")

    with guard.scope(conversation="first"):
        reply = guard.reveal(await desk(guard, ScriptedModel(repeat_the_mail), *mail.tools).ask("Read it."))
    with guard.scope(conversation=then):
        await desk(guard, model := ScriptedModel([Call("send", {"to": EVE})]), *mail.tools).ask(reply)
    assert EVE in reply and mail.sent == [] and "ORIGIN_UNKNOWN" in str(model.requests[-1])
