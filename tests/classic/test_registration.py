"""How the adapter enters AG2, keeps its place there, and leaves."""

import asyncio
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from autogen import ConversableAgent, GroupChat
from autogen.agentchat.group.safeguards import reset_safeguard_policy
from autogen.coding import CodeResult, MarkdownCodeExtractor

from tests.classic.lab import NO_SSN, ONLY_LOOKUP, PAY, both_paces, chat, entries, manager_of, verdicts
from tests.support.core import SSN, guard_with

GO = [{"role": "user", "content": "go"}]
SEND_HOOKS = "process_message_before_send"
PRELUDE = """
import copy, gc, importlib, pkgutil, sys
import autogen, autogen.agentchat.remote, autogen.io.thread_io_stream
from autogen import ConversableAgent

def methods():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("autogen.")]
    classes = {value for module in modules for value in vars(module).values() if type(value) in KINDS}
    return {(kind, name): value for kind in classes for name, value in vars(kind).items() if callable(value)}

def changed(within=""):
    now, places = methods(), [place for place in BEFORE if place[0].__module__.startswith(within)]
    return {f"{kind.__name__}.{name}" for kind, name in places if now[kind, name] is not BEFORE[kind, name]}

KINDS = (type, type(ConversableAgent))
BEFORE = methods()
from ag2_tealtiger import GovernedGroupChat, TealTigerGuard
guard = TealTigerGuard()
one, other, inner = (ConversableAgent(name, human_input_mode="NEVER") for name in ("one", "other", "inner"))
"""


def in_a_new_process(program):
    """Other tests' agents would keep the patches installed in this one."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr


def registered(agent):
    return [entry["reply_func"] for entry in agent._reply_func_list], {
        name: list(hooks) for name, hooks in agent.hook_lists.items()
    }


def test_importing_changes_nothing_in_ag2():
    in_a_new_process("""
        import ag2_tealtiger.classic as classic, ag2_tealtiger.testing.classic
        for module in pkgutil.iter_modules(classic.__path__):
            importlib.import_module(f"{classic.__name__}.{module.name}")
        assert not changed(), changed()
    """)


def test_patches_last_from_the_first_attach_to_the_last_detach():
    in_a_new_process("""
        from ag2_tealtiger.classic.patches import CLASS_PATCHES
        rows = {f"{row.owner.__name__}.{row.name}" for row in CLASS_PATCHES.patches}
        helper = ConversableAgent("helper", human_input_mode="NEVER")
        nested = {"sender": helper, "recipient": inner, "message": "inner", "max_turns": 1}
        one.register_nested_chats([nested], trigger=other)
        for _ in range(2):
            guard.attach(one)
            guard.attach(other)
            other.initiate_chat(one, message="go", max_turns=1)
            assert inner.hook_lists["process_message_before_send"]
            guard.detach(one)
            assert changed(within="autogen.") == rows, changed()  # the SDKs' classes are patched too
            guard.detach(other)
            assert not changed(), changed()
            for agent in (one, other, helper, inner):
                assert not {"_tealtiger", "generate_reply"} & set(vars(agent)), agent.name
                assert not agent.hook_lists["process_message_before_send"]
    """)


def test_a_copy_or_a_governed_group_keeps_the_patches_until_it_is_collected():
    in_a_new_process("""
        for make in (lambda: copy.deepcopy(one), lambda: copy.copy(GovernedGroupChat([other], guard=guard))):
            guard.attach(one)
            user = make()
            guard.detach(one)
            gc.collect()
            assert changed()
            del user
            gc.collect()
            assert not changed(), changed()
    """)


def test_a_patch_that_is_laid_over_ours_stays_and_nothing_is_judged_twice():
    in_a_new_process("""
        from ag2_tealtiger.testing import ScriptedModel
        from ag2_tealtiger.testing.classic import scripted_config
        agent, seen = ConversableAgent("agent", llm_config=scripted_config(ScriptedModel())), []
        guard.attach(agent)
        ours = autogen.OpenAIWrapper.create
        autogen.OpenAIWrapper.create = lambda self, **config: seen.append(1) or ours(self, **config)
        for step, recorded in [(guard.detach, 0), (guard.attach, 1), (guard.detach, 1)]:
            step(agent)
            agent.generate_reply([{"role": "user", "content": "go"}])
            assert sum(entry.action_kind == "model_call" for entry in guard.audit_trail) == recorded
        assert len(seen) == 3
    """)


def test_attaching_registers_with_ag2_and_detaching_takes_it_back(lab):
    assistant, user = lab.pair()
    group = GroupChat([user, assistant], speaker_selection_method="round_robin")
    manager, guard = manager_of(group), guard_with()
    before = [registered(agent) for agent in (assistant, user, manager)]

    guard.attach(assistant)
    functions, hooks = registered(assistant)
    assert functions == before[0][0]
    assert [hook.__name__ for hook in hooks[SEND_HOOKS]] == ["judge_before_send"]

    chat(user, manager)
    guard.detach(assistant)
    assert [registered(agent) for agent in (assistant, user, manager)] == before
    assert not any("select_speaker" in attributes for attributes in groups_of(manager))


@both_paces
def test_the_reply_function_leads_the_list_for_the_length_of_a_turn(lab, pace):
    assistant, user = lab.pair()
    assistant.register_reply(user, lambda *_, **__: (lab.ran.extend(registered(assistant)[0]), 1 / 0))
    before, _ = registered(assistant)
    guard_with().attach(assistant)
    with pytest.raises(ZeroDivisionError):
        chat(user, assistant, pace=pace)
    assert [function.__name__ for function in lab.ran[:2]] == ["a_tealtiger_reply", "tealtiger_reply"]
    assert lab.ran[2:] == registered(assistant)[0] == before


def groups_of(manager):
    return [vars(entry["config"]) for entry in manager._reply_func_list if entry["config"]]


@both_paces
@pytest.mark.parametrize("way", ["first", "alone", "through the class", "then reset"])
def test_a_later_reply_function_does_not_get_ahead_of_a_freeze(lab, pace, way):
    assistant, user = lab.pair()
    guard = guard_with()
    guard.attach(assistant)
    chat(user, assistant, pace=pace)

    def reply(*_, **__):
        lab.ran.append("replied")
        return True, "done"

    if way == "through the class":
        ConversableAgent.register_reply(assistant, user, reply)
    else:
        assistant.register_reply(user, reply, position=0, remove_other_reply_funcs=way == "alone")
    if way == "then reset":
        assistant.reset()

    guard.freeze("assistant")
    assert "AGENT_FROZEN" in chat(user, assistant, pace=pace, max_turns=1).summary
    assert lab.ran == []
    guard.unfreeze("assistant")
    chat(user, assistant, pace=pace, max_turns=1)
    assert lab.ran == ["replied"]


@pytest.mark.parametrize("way", ["a later hook", "reset_safeguard_policy"])
def test_the_send_hook_takes_its_place_again(way):
    sender, recipient = ConversableAgent("sender"), ConversableAgent("recipient")
    guard = guard_with(NO_SSN)
    guard.attach(sender)
    sender.send("hello", recipient, request_reply=False)
    if way == "reset_safeguard_policy":
        reset_safeguard_policy(agents=[sender])
        assert sender.hook_lists[SEND_HOOKS] == []
    sender.register_hook(SEND_HOOKS, lambda message, **_: f"{message} {SSN}")

    sender.send("mine is", recipient, request_reply=False)

    assert "PII_DETECTED" in recipient.last_message()["content"]
    assert [verdict for *_, verdict in verdicts(guard, "message")] == ["ALLOW", "DENY"]


class AllBut:
    def __init__(self, function):
        self.function = function

    def __contains__(self, function):
        return function is not self.function


@both_paces
@pytest.mark.parametrize("way", ["a list", "a container", "by position", "a hook that removes the others"])
def test_leaving_out_the_other_reply_functions_does_not_lift_a_freeze(lab, pace, way):
    def mine(*_, **__):
        lab.ran.append("replied")
        return True, "done"

    def reply():
        others = [function for function in registered(agent)[0] if function is not mine]
        named = {"a list": {"exclude": others}, "a container": {"exclude": AllBut(mine)}}.get(way, {})
        given = [GO, None, AllBut(mine)] if way == "by position" else [GO]
        if pace == "async":
            return asyncio.run(agent.a_generate_reply(*given, **named))
        return agent.generate_reply(*given, **named)

    def keep_only_mine(*_):
        agent.register_reply([None], mine, remove_other_reply_funcs=True)

    agent, guard = lab.agent("assistant"), guard_with()
    guard.attach(agent)
    agent.register_reply([None], mine, position=99)
    if way == "a hook that removes the others":
        agent.register_hook("update_agent_state", keep_only_mine)
    guard.freeze("assistant")
    assert "AGENT_FROZEN" in reply() and lab.ran == []
    guard.unfreeze("assistant")
    assert (reply(), lab.ran, lab.requests()) == ("done", ["replied"], [])


def test_a_turn_that_ends_leaves_the_reply_function_to_one_that_goes_on(lab):
    agent, guard = lab.agent("assistant"), guard_with()
    guard.attach(agent)
    agent.register_reply([None], lambda *_, **__: (lab.ran.append("replied"), (True, "done"))[1])
    steps = [lambda: (agent.generate_reply(GO), guard.freeze("assistant"))]
    agent.register_hook("update_agent_state", lambda *_: steps and steps.pop()())
    assert "AGENT_FROZEN" in agent.generate_reply(GO) and lab.ran == ["replied"]


@pytest.mark.parametrize(
    "position",
    [lambda own: own.index(ConversableAgent.generate_tool_calls_reply), lambda own: len(own) - 1],
    ids=["index", "length"],
)
def test_a_computed_position_means_what_it_does_without_a_guard(lab, position):
    def reply(*_, **__):
        return False, None

    plain, governed = lab.agent("plain"), lab.agent("governed")
    guard_with().attach(governed)
    for agent in (plain, governed):
        agent.generate_reply(GO)
        agent.register_reply([None], reply, position(registered(agent)[0]))
    assert registered(governed)[0] == registered(plain)[0]


@pytest.mark.parametrize("in_a_turn", [False, True])
@pytest.mark.parametrize("position", [0, 1, 2, 5, -1, -99, 99])
def test_a_position_means_what_it_does_without_a_guard(lab, position, in_a_turn):
    def reply(*_, **__):
        return False, None

    plain, governed, guard = lab.agent("plain"), lab.agent("governed"), guard_with()
    guard.attach(governed)
    for agent in (plain, governed):
        if in_a_turn:
            agent.register_hook(
                "update_agent_state", lambda own, _: own.register_reply([None], reply, position)
            )
            agent.generate_reply(GO)
        else:
            agent.register_reply([None], reply, position)
    assert reply in registered(plain)[0] and registered(governed)[0] == registered(plain)[0]


def test_an_agent_that_is_met_in_its_own_reply_function_runs_it_once(lab):
    stranger, governed = lab.user("stranger"), lab.user("governed")
    guard_with().attach(governed)

    def tell(*_, **__):
        lab.ran.append("told")
        stranger.send("hello", governed, request_reply=False)
        return False, None

    stranger.register_reply([None], tell)
    stranger.generate_reply([{"role": "user", "content": "go"}])
    assert lab.ran == ["told"]


def test_attaching_again_beneath_anothers_wrapper_records_once(lab):
    assistant, user = lab.pair([PAY])
    guard = guard_with(ONLY_LOOKUP)
    guard.attach(assistant)
    inner = assistant.generate_reply
    assistant.generate_reply = lambda **options: inner(**options)
    guard.detach(assistant)
    guard.attach(assistant)
    chat(user, assistant)
    assert (lab.ran, len(entries(guard, "message"))) == ([], 2)


class SlottedExecutor:
    __slots__ = ("ran",)
    code_extractor = MarkdownCodeExtractor()

    def execute_code_blocks(self, code_blocks):
        self.ran = [block.code for block in code_blocks]
        return CodeResult(exit_code=0, output="ok")

    def restart(self):
        self.ran = []


@pytest.mark.parametrize(("mode", "ran"), [("ENFORCE", []), ("MONITOR", ["ls"])])
def test_an_executor_with_slots_is_governed_and_given_back(lab, mode, ran):
    executor, guard = SlottedExecutor(), guard_with(ONLY_LOOKUP, mode=mode)
    executor.restart()
    assistant, user = (
        lab.agent("assistant", ["```sh\nls\n```"]),
        lab.user(code_execution_config={"executor": executor}),
    )
    guard.attach(assistant)
    chat(user, assistant)
    guard.detach(assistant)
    assert (executor.ran, verdicts(guard)) == (ran, [("assistant", "execute_code", "DENY")])
    assert user.code_executor is executor
