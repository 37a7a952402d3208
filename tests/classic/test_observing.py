"""OBSERVE and MONITOR change nothing but for freezes. Most tests run a program with and without a guard."""

import itertools
import logging
from dataclasses import dataclass

import pytest
from autogen import ConversableAgent, GroupChat, OpenAIWrapper
from pydantic import BaseModel, computed_field

from ag2_tealtiger.names import valid_name
from ag2_tealtiger.testing import Call
from tests.classic.lab import LOOKUP, NO_SSN, ONLY_LOOKUP, both_paces, chat, entries, manager_of
from tests.support.core import SSN, guard_with

GO = [{"role": "user", "content": "go"}]
ODD_NAMES = ["", "*", "n" * 300, "lone\ud800", 7]


@pytest.fixture(params=["OBSERVE", "MONITOR"])
def guard(request):
    return guard_with(ONLY_LOOKUP, NO_SSN, {"type": "cost_limit", "max_per_session": 5}, mode=request.param)


def same_with_a_guard(guard, program):
    """`program` is given the function to attach with. Returns what it gave, or the error that it raised."""

    def outcome(attach):
        try:
            return program(attach)
        except Exception as error:
            return repr(error)

    unguarded = outcome(lambda agent: None)
    assert outcome(guard.attach) == unguarded
    return unguarded


def run_by_hand(attach, tool, arguments="{}"):
    agent = ConversableAgent("agent", function_map={"tool": tool})
    attach(agent)
    return agent.execute_function({"name": "tool", "arguments": arguments})[1]["content"]


def test_a_result_keeps_its_rows(guard):
    def program(attach):
        return list(run_by_hand(attach, lambda: {"invoices": (row for row in "abc")})["invoices"])

    assert same_with_a_guard(guard, program) == ["a", "b", "c"]


@dataclass
class Cursor:
    rows: object


@pytest.mark.parametrize("holder", ["bare", "dict", "dataclass"])
def test_a_default_that_is_an_iterator_is_not_used_up(guard, holder):
    def program(attach):
        rows = itertools.islice(itertools.count(), 5)
        default = {"bare": rows, "dict": {"rows": rows}, "dataclass": Cursor(rows)}[holder]
        return run_by_hand(attach, lambda source=default: next(rows))

    assert same_with_a_guard(guard, program) == 0


def test_messages_and_code_blocks_may_be_iterators(lab, guard):
    def program(attach):
        lab.server = None
        agent = lab.agent("agent", code_execution_config={"work_dir": "code", "use_docker": False})
        attach(agent)
        agent.register_reply([None], lambda _, messages, **__: (True, f"{len(list(messages))} read"))
        return agent.generate_reply(iter(GO)), agent.execute_code_blocks(iter([("sh", "echo hi")]))

    assert same_with_a_guard(guard, program) == ("1 read", (0, "\nhi\n"))


def test_a_request_keeps_tools_that_are_given_as_an_iterator(lab, guard):
    lab.server = None
    schema = {"type": "function", "function": {"name": "lookup"}}

    def ask() -> str:
        OpenAIWrapper(config_list=[lab.config("inner")]).create(messages=iter(GO), tools=iter([schema]))

    run_by_hand(guard.attach, ask)
    assert [(request["messages"], request["tools"]) for request in lab.requests("inner")] == [(GO, [schema])]


@pytest.mark.parametrize("arguments", ["null", "[1]", "7", "{", None])
def test_arguments_that_are_no_object_meet_ag2s_own_error(guard, arguments):
    assert same_with_a_guard(guard, lambda attach: run_by_hand(attach, lambda: "ran", arguments)) != "ran"


def test_a_result_that_is_not_valid_text_stays_as_it_is(guard, monkeypatch):
    # AG2 would log the result, and pytest could not pass that log between its processes.
    monkeypatch.setattr(logging.getLogger("ag2.event.processor"), "disabled", True)
    assert same_with_a_guard(guard, lambda attach: run_by_hand(attach, lambda: "a\ud800")) == "a\ud800"


@pytest.mark.parametrize("reply", [7, ["a", "b"], Cursor("rows"), {"content": {(1, 2): "pair"}}], ids=repr)
def test_a_reply_or_a_message_may_be_any_object(guard, reply):
    def program(attach):
        agent = ConversableAgent("agent")
        attach(agent)
        agent.register_reply([None], lambda *_, **__: (True, reply))
        return agent.generate_reply(["plain text", *GO, reply])

    assert same_with_a_guard(guard, program) is reply


@both_paces
@pytest.mark.parametrize("name", ODD_NAMES, ids=lambda name: ascii(name)[:9])
def test_a_tool_may_ask_an_agent_of_any_name(lab, guard, pace, name):
    def program(attach):
        def lookup(query: str) -> str:
            inner = ConversableAgent(name, default_auto_reply="answered", human_input_mode="NEVER")
            return inner.generate_reply(GO)

        assistant, user = lab.pair([LOOKUP], lookup)
        attach(assistant)
        chat(user, assistant, pace=pace)
        return lab.results()

    assert same_with_a_guard(guard, program) == ["answered"]
    assert valid_name(name) in {entry.agent_id for entry in entries(guard, "message")}


@pytest.mark.parametrize("name", ODD_NAMES[:3], ids=lambda name: name[:3])
@pytest.mark.parametrize("role", ["executor", "manager"])
def test_a_member_of_any_name_is_governed_and_can_be_frozen(lab, guard, name, role):
    def program(attach):
        lab.ran.clear()
        assistant, user = lab.agent("assistant", [LOOKUP]), lab.user(name if role == "executor" else "user")
        lab.equip(assistant, user)
        attach(assistant)
        group = GroupChat([user, assistant], speaker_selection_method="round_robin")
        chat(user, manager_of(group, name=name if role == "manager" else "manager"))
        return list(lab.ran)

    assert same_with_a_guard(guard, program) == [("lookup", "weather")]
    guard.freeze(valid_name(name) if role == "executor" else "user")
    assert program(guard.attach) == []


@both_paces
def test_a_group_that_overrides_selection_keeps_its_choice_unless_that_agent_is_frozen(lab, guard, pace):
    class AlwaysCyd(GroupChat):
        def select_speaker(self, last_speaker, selector):
            return self.agent_by_name("cyd")

        async def a_select_speaker(self, last_speaker, selector):
            return self.agent_by_name("cyd")

    def program(attach):
        group = AlwaysCyd([lab.agent(name, ["more"]) for name in ("ann", "bob", "cyd")], max_round=2)
        attach(group.agents[0])
        chat(lab.user(), manager_of(group), pace=pace)
        return group.messages[-1]["name"]

    assert same_with_a_guard(guard, program) == "cyd"
    guard.freeze("cyd")
    assert program(guard.attach) == "ann"


def test_a_subclass_gets_its_options_and_keeps_its_own_fields(guard):
    class Timed(ConversableAgent):
        def execute_function(self, func_call, call_id=None, verbose=False):
            succeeded, message = super().execute_function(func_call, call_id)
            return succeeded, {**message, "verbose": verbose}

    def program(attach):
        agent = Timed("agent", function_map={"tool": lambda: "ran"})
        attach(agent)
        return agent.execute_function({"name": "tool"}, verbose=True)[1]

    assert same_with_a_guard(guard, program)["verbose"] is True


def test_a_reply_arrives_though_its_usage_cannot_be_read(lab, guard, monkeypatch):
    lab.server = None
    agent = lab.agent("assistant", [Call("lookup")])
    guard.attach(agent)
    (client,) = agent.client._clients
    create = client.create
    odd = {"usage": {"prompt_tokens": "many"}}
    monkeypatch.setattr(client, "create", lambda params: create(params).model_copy(update=odd))
    monkeypatch.setattr(client, "get_usage", lambda _: {})
    assert agent.generate_reply(GO)["tool_calls"][0]["function"]["name"] == "lookup"


class Lazy(BaseModel):
    _source: object = None

    @computed_field
    @property
    def rows(self) -> list:
        return list(self._source)


class Printed:
    def __str__(self):
        return str(list(self._source))


@pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR", "ENFORCE"])
@pytest.mark.parametrize("serialized", [True, False])
@pytest.mark.parametrize("kind", [Lazy, Printed])
@pytest.mark.parametrize("text", ["invoice 7", SSN])
def test_an_iterator_that_a_result_hides_is_scanned_and_sent(lab, mode, serialized, kind, text):
    def fetch() -> object:
        result = kind()
        result._source = iter([text])
        return result

    assistant, user = lab.agent("assistant", [Call("fetch")]), lab.user()
    assistant.register_for_llm(description="A tool.")(fetch)
    user.register_for_execution(serialize=serialized)(fetch)
    guard_with(NO_SSN, mode=mode).attach(assistant)
    chat(user, assistant)
    (result,) = lab.results()
    assert ("PII_DETECTED" if (mode, text) == ("ENFORCE", SSN) else text) in result
