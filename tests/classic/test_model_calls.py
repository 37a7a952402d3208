import asyncio
import threading

import pytest
from autogen import Cache, ConversableAgent, GroupChat, LLMConfig, OpenAIWrapper
from autogen.agentchat.group import TerminateTarget
from autogen.agentchat.group.guardrails import LLMGuardrail

from ag2_tealtiger.classic.providers import usage_of
from ag2_tealtiger.testing import ScriptedModel
from tealtiger.usage import Usage
from tests.classic.lab import (
    LOOKUP,
    NO_SSN,
    ONLY_LOOKUP,
    Lab,
    both_paces,
    chat,
    entries,
    manager_of,
    needs_openai,
    spend,
)
from tests.support.core import SSN, guard_with

BUDGET = {"type": "cost_limit", "max_per_session": 1}
HELLO = [{"role": "user", "content": "hello"}]


def attached(agent, *policies, **options):
    guard = guard_with(*policies, **options)
    guard.attach(agent)
    return guard


def outcomes(guard):
    return [entry.teec.execution_outcome for entry in entries(guard, "model_result")]


@both_paces
def test_money_is_held_during_a_call_and_settled_with_cached_tokens(lab, pace):
    held = []
    model = ScriptedModel(lambda _: held.append(state().held) or "done", cached_tokens=50)
    assistant = lab.agent("assistant", model)
    guard = attached(assistant, BUDGET)

    def state():
        return guard.get_budget_state("assistant")

    chat(lab.user(), assistant, "word " * 100, pace)

    assert held[0] >= lab.bill
    assert (state().held, state().current_spend) == (0, pytest.approx(lab.bill))


@both_paces
def test_a_budget_ends_a_chat_before_it_is_passed(lab, pace):
    assistant, user = lab.pair(lambda _: LOOKUP)
    guard = attached(assistant, {"type": "cost_limit", "max_per_session": 0.004})
    assert "BUDGET_EXCEEDED" in str(chat(user, assistant, pace=pace).chat_history[-2:])
    assert 0.001 < lab.bill <= 0.004
    assert spend(guard) == lab.bill


def test_a_cache_hit_is_free_but_a_freeze_stops_it(lab):
    assistant, user = lab.pair()
    guard = attached(assistant, BUDGET)
    with Cache.disk(cache_path_root="cache") as cache:
        summaries = [chat(user, assistant, cache=cache).summary for _ in range(2)]
        guard.freeze("assistant")
        frozen = chat(user, assistant, cache=cache, max_turns=1).summary

    assert (summaries, len(lab.requests())) == (["done", "done"], 1)
    assert (outcomes(guard), spend(guard)) == (["executed", "cached"], lab.bill)
    assert "AGENT_FROZEN" in frozen


@both_paces
def test_a_failed_call_releases_its_hold(lab, pace):
    assistant = lab.agent("assistant", [RuntimeError("no capacity")])
    guard = attached(assistant, BUDGET)
    with pytest.raises(Exception, match="no capacity"):
        chat(lab.user(), assistant, pace=pace)
    assert (outcomes(guard), guard.get_budget_state("assistant").held, spend(guard)) == (["failed"], 0, 0)


async def give_up(assistant, under_way, cancelled):
    reply = asyncio.create_task(assistant.a_generate_reply(HELLO))
    await asyncio.to_thread(under_way.wait, 10)
    reply.cancel()
    await asyncio.wait([reply])
    cancelled.set()


def test_a_call_that_outlives_its_cancelled_caller_is_still_charged(lab):
    started, cancelled = threading.Event(), threading.Event()
    assistant = lab.agent("assistant", lambda _: started.set() or (cancelled.wait(10) and "done"))
    guard = attached(assistant, BUDGET)

    asyncio.run(give_up(assistant, started, cancelled))
    assert (guard.get_budget_state("assistant").held, spend(guard)) == (0, lab.bill)
    assert lab.bill > 0


def test_a_caller_cancelled_before_its_request_is_sent_pays_nothing(lab):
    deciding, cancelled = threading.Event(), threading.Event()
    assistant = lab.agent("assistant")
    guard = attached(assistant, BUDGET)
    guard.on_decision(
        lambda entry: entry.action_kind == "model_call" and (deciding.set(), cancelled.wait(10)), wait=True
    )

    asyncio.run(give_up(assistant, deciding, cancelled))
    assert (lab.requests(), outcomes(guard), guard.get_budget_state("assistant").held) == (
        [],
        ["cancelled"],
        0,
    )


async def test_a_cancelled_tool_releases_its_hold(lab):
    started = asyncio.Event()

    async def lookup(query: str) -> str:
        started.set()
        await asyncio.sleep(60)

    assistant, user = lab.pair([LOOKUP], lookup)
    guard = attached(assistant, BUDGET, tool_costs={"lookup": 0.5})
    running = asyncio.create_task(user.a_initiate_chat(assistant, message="go"))
    await started.wait()
    assert guard.get_budget_state("assistant").held == 0.5
    running.cancel()
    await asyncio.wait([running])
    assert (guard.get_budget_state("assistant").held, spend(guard)) == (0, lab.bill)


@pytest.mark.parametrize("price", [[1, 2], (1, 2)])
def test_the_agents_own_price_is_used(lab, price):
    assistant = lab.agent("assistant", settings={"price": price})
    guard = attached(assistant)
    assistant.generate_reply(HELLO)
    used = entries(guard, "model_result")[0].metadata
    assert spend(guard) == (used["input_tokens"] * 1 + 20 * 2) / 1000


def test_an_unpriced_model_under_a_budget_is_refused():
    lab = Lab(None)  # with no server, since one on this machine would make it free
    assistant = lab.agent("assistant", settings={"model": "homemade"})
    attached(assistant, BUDGET)
    assert "MODEL_UNPRICED" in assistant.generate_reply(HELLO)
    assert lab.requests() == []


def test_each_config_that_is_tried_is_charged_at_its_own_price(lab):
    configs = [lab.config("first", ["bad"], price=[0, 1]), lab.config("second", ["good"], price=[0, 10])]
    assistant = ConversableAgent("assistant", llm_config=LLMConfig(*configs))
    guard = attached(assistant, BUDGET)

    def is_good(context, response):
        return response.choices[0].message.content == "good"

    assert assistant.generate_oai_reply(HELLO, filter_func=is_good) == (True, "good")
    assert spend(guard) == 0.02 + 0.2


@needs_openai
def test_a_config_that_fails_over_costs_nothing(lab):
    configs = [lab.config("first", [RuntimeError("down")]), lab.config("second")]
    assistant = ConversableAgent("assistant", llm_config=LLMConfig(*configs))
    guard = attached(assistant, BUDGET)
    assert assistant.generate_reply(HELLO) == "done"
    assert (outcomes(guard), spend(guard)) == (["failed", "executed"], lab.bill)


def test_ag2s_own_usage_summary_and_routing_still_work(lab):
    config = LLMConfig(lab.config("first"), lab.config("second"), routing_method="round_robin")
    assistant = ConversableAgent("assistant", llm_config=config)
    attached(assistant)
    for _ in range(2):
        assistant.generate_reply(HELLO)
    assert [len(model.requests) for model in lab.models.values()] == [1, 1]
    assert assistant.get_actual_usage()["gpt-4o-2024-08-06"]["completion_tokens"] == 40


def test_a_model_call_inside_a_tool_goes_to_the_proposer(lab):
    client = OpenAIWrapper(config_list=[lab.config("helper")])

    def lookup(query: str) -> str:
        return client.create(messages=HELLO).choices[0].message.content

    assistant, user = lab.pair([LOOKUP], lookup)
    guard = attached(assistant)
    chat(user, assistant)
    assert lab.models["helper"].bill > 0
    assert guard.get_budget_state("assistant").current_spend == pytest.approx(lab.bill)


def test_a_guardrail_that_cannot_be_paid_for_trips(lab):
    assistant, user = lab.pair()
    checker = LLMConfig(lab.config("checker"))
    assistant.register_output_guardrail(LLMGuardrail("tone", "It is rude.", TerminateTarget(), checker))
    guard = attached(assistant, mode="ENFORCE")
    guard.set_budget("chat_manager", 0)
    group = GroupChat([user, assistant], speaker_selection_method="round_robin", max_round=2)
    chat(user, manager_of(group))
    assert "BUDGET_EXCEEDED" in group.messages[-1]["content"]
    assert lab.requests("checker") == []


@needs_openai
@pytest.mark.parametrize(("mode", "streams"), [("ENFORCE", False), ("MONITOR", True)])
def test_a_finding_is_streamed_only_outside_enforce(lab, mode, streams):
    assistant = lab.agent("assistant", [f"it is {SSN}"], settings={"stream": True})
    guard = attached(assistant, NO_SSN, mode=mode)
    events = list(assistant.run(message="go", max_turns=1).events)
    assert (SSN in "".join(event.content.content for event in events if event.type == "stream")) == streams
    assert spend(guard) == lab.bill


@pytest.mark.parametrize(("allowed", "refused"), [(["lookup"], True), (["web_search"], False)])
def test_a_hosted_tool_that_policy_forbids_stops_the_request(lab, allowed, refused):
    assistant = lab.agent("assistant")
    attached(assistant, {**ONLY_LOOKUP, "allowed": allowed})
    _, reply = assistant.generate_oai_reply(HELLO, web_search_options={})
    assert reply.startswith("[GOVERNANCE DENIAL] Tool: web_search") == refused
    assert len(lab.requests()) == (not refused)


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 9, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 2}},
        {"input_tokens": 9, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 2}},
        {"input_tokens": 7, "output_tokens": 5, "cache_read_input_tokens": 2},
        {
            "prompt_tokens": 9,
            "completion_tokens": 1,
            "total_tokens": 14,
            "prompt_tokens_details": {"cached_tokens": 2},
        },
    ],
)
def test_usage_is_read_in_each_providers_form(usage):
    assert usage_of(None, "model", {"usage": usage}) == Usage("model", 9, 5, 2)


def test_a_shell_that_the_client_runs_is_refused_under_a_content_policy(lab):
    assistant = lab.agent("assistant")
    attached(assistant, NO_SSN)
    assert "Tool: shell" in assistant.generate_oai_reply(HELLO, built_in_tools=["shell"])[1]
    assert lab.requests() == []


def test_an_attached_agents_client_is_governed_when_called_by_hand(lab):
    assistant = lab.agent("assistant")
    guard = attached(assistant)
    assistant.client.create(messages=HELLO)
    guard.freeze("assistant")
    assert "AGENT_FROZEN" in assistant.client.create(messages=HELLO).choices[0].message.content
    assert (len(lab.requests()), spend(guard)) == (1, lab.bill)


@needs_openai
def test_a_stream_is_settled_with_its_cached_tokens(lab):
    assistant = lab.agent("assistant", ScriptedModel(cached_tokens=50), settings={"stream": True})
    guard = attached(assistant)
    for _ in range(2):
        chat(lab.user(), assistant, "word " * 100)
    assert lab.requests()[0]["stream"]
    assert spend(guard) == lab.bill
