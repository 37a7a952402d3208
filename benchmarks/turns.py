"""A whole turn.

A question, a tool call and an answer, through each AG2's own OpenAI client, with the same policies on the
memory backend. The baseline is the same turn unguarded. The scripted server runs in another process, and
only the agent's CPU time counts, so no waiting thins the difference. The figures are median turns.
A long chat is given its earlier turns as a history, and is timed once the guard has judged that.
"""

import json
import logging
import multiprocessing
from contextlib import contextmanager
from copy import deepcopy
from statistics import median

from ag2 import Agent
from ag2.events import ModelRequest, ModelResponse, ToolCallEvent, ToolResultEvent

from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.model import MODEL
from benchmarks.figures import Figure, adds_at_most, missing, within
from benchmarks.inputs import RANDOM, text, usual_guard
from benchmarks.seams import ANSWER, search
from benchmarks.timing import all_times, on_loop
from tests.support.model_server import ModelServer

ACCESS = {"api_key": "none", "max_tokens": 500}
LONG = 2000


def measure(run):
    if note := missing("openai"):
        yield note
        return
    kinds = [("AG2 1.x", Conversation, 0.06), ("Classic", ClassicConversation, 0.10)]
    with model_server() as url:
        for name, kind, most in kinds[: 1 if missing("autogen") else 2]:
            yield Figure(f"{name}, turn 10", *times(kind, url, 10, run.count(30), 3), adds_at_most(most))
            turn = run.count(LONG, 20)
            yield Figure(f"{name}, turn {turn:,}", *times(kind, url, turn, 1, run.count(15)), within(1.15))
    yield from filter(None, [missing("autogen")])


def times(kind, url, turn, conversations, rounds):
    """The median of the turns around that one, guarded and not."""
    guard, guarded, plain = usual_guard(), [], []
    for _ in range(conversations):
        pair = [kind(side, url, turn - 2 - rounds // 2, rounds + 1) for side in (guard, None)]
        ours, theirs = all_times([conversation.take_turn for conversation in pair], rounds)
        guarded, plain = guarded + ours, plain + theirs
    check_allowed(guard)
    return median(guarded), median(plain)


def check_allowed(guard):
    if not guard.audit_trail or any(entry.action != "ALLOW" for entry in guard.audit_trail):
        raise RuntimeError("The guard saw nothing, or denied something.")


class Model(ScriptedModel):
    """Searches for what it is asked, and then answers."""

    def __init__(self):
        super().__init__(self._reply)

    def _reply(self, request):
        self.requests.clear()
        last = request["messages"][-1]
        if last["role"] == "user":
            return Call("search", {"query": str(last["content"]), "limit": 5})
        return f"{ANSWER} ({len(request['messages'])})"


@contextmanager
def model_server():
    here, there = multiprocessing.Pipe()
    server = multiprocessing.get_context("fork").Process(target=_serve, args=(there,), daemon=True)
    server.start()
    try:
        yield here.recv()
    finally:
        server.kill()


def _serve(pipe):
    pipe.send(ModelServer().serve(Model()))
    pipe.recv()


def questions(count):
    return iter([text(150) for _ in range(count)])


def earlier_turn():
    """The question, call id, arguments and answer of a turn that is made up for a history."""
    question, call_id = text(150), f"call_{RANDOM.getrandbits(128):032x}"
    arguments = json.dumps({"query": question, "limit": 5})
    return question, call_id, arguments, f"{ANSWER} ({RANDOM.randrange(10_000)})"


class Conversation:
    """It takes one turn now. Its other earlier turns are copies of that one, with other words."""

    def __init__(self, guard, url, earlier_turns, more_turns):
        from ag2.config import OpenAIConfig

        config = OpenAIConfig(MODEL, base_url=url, **ACCESS)
        self._last = Agent("assistant", "Answer briefly.", config=config, tools=[search])
        self._questions = questions(1 + more_turns)
        if guard:
            guard.attach(self._last)
        self.take_turn()
        events = list(on_loop(self._last.history.get_events()))
        copies = [event for _ in range(earlier_turns - 1) for event in reworded(events, *earlier_turn())]
        on_loop(self._last.history.replace(events + copies))

    async def ask(self):
        self._last = await self._last.ask(next(self._questions))

    def take_turn(self):
        on_loop(self.ask())


def reworded(events, question, call_id, arguments, answer):
    events = deepcopy(events)
    for event in events:
        if isinstance(event, ModelRequest):
            event.parts[0].content = question
        elif isinstance(event, ToolCallEvent):
            event.id, event.arguments, event.serialized_arguments = call_id, arguments, json.loads(arguments)
        elif isinstance(event, ToolResultEvent):
            event.parent_id = call_id
        elif isinstance(event, ModelResponse) and event.message:
            event.message.content = answer
    return events


class ClassicConversation:
    def __init__(self, guard, url, earlier_turns, more_turns):
        from autogen import ConversableAgent, LLMConfig, UserProxyAgent, register_function

        config = LLMConfig({"model": MODEL, "base_url": url, **ACCESS})
        self._agent = agent = ConversableAgent("assistant", "Answer briefly.", llm_config=config)
        self._user = user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
        register_function(search, caller=agent, executor=user, description="Searches.")
        if guard:
            guard.attach(agent)
        logging.getLogger("ag2.event.processor").disabled = True  # it prints each tool call
        self._questions = questions(1 + more_turns)
        self.take_turn()
        turns = [earlier_turn() for _ in range(earlier_turns - 1)]
        for messages in (agent.chat_messages[user], user.chat_messages[agent]):
            messages += [message for turn in turns for message in classic_reworded(messages, *turn)]

    def take_turn(self):
        question = next(self._questions)
        self._user.initiate_chat(self._agent, False, silent=True, max_turns=2, message=question)


def classic_reworded(messages, question, call_id, arguments, answer):
    asked, call, result, answered = deepcopy(messages)
    asked["content"], answered["content"] = question, answer
    call["tool_calls"][0]["id"] = result["tool_responses"][0]["tool_call_id"] = call_id
    call["tool_calls"][0]["function"]["arguments"] = arguments
    return asked, call, result, answered
