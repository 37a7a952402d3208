"""A whole turn.

A question, a tool call and an answer, through each AG2's own OpenAI client, with the same policies on the
memory backend. The baseline is the same turn unguarded. The scripted server runs in another process, and
only the agent's CPU time counts, so no waiting thins the difference. The figures are median turns.
"""

import logging
import multiprocessing
from contextlib import contextmanager
from statistics import median

from ag2 import Agent

from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.model import MODEL
from ag2_tealtiger.testing.v1 import ScriptedConfig
from benchmarks.figures import Figure, adds_at_most, missing
from benchmarks.inputs import text, usual_guard
from benchmarks.seams import ANSWER, search
from benchmarks.timing import all_times, on_loop
from tests.support.model_server import ModelServer

ACCESS = {"api_key": "none", "max_tokens": 500}
SAMPLES = ((10, 30, 3), (500, 1, 31))
"""The turn, how many conversations reach it, and how many turns around it are timed in each."""


def measure(run):
    if note := missing("openai"):
        yield note
        return
    kinds = {"AG2 1.x": Conversation} | ({} if missing("autogen") else {"Classic": ClassicConversation})
    with model_server() as url:
        for name, kind in kinds.items():
            for turn, conversations, rounds in SAMPLES[: run.count(2)]:
                medians = times(kind, url, turn, run.count(conversations), rounds)
                yield Figure(f"{name}, turn {turn}", *medians, adds_at_most(0.05))
    yield from filter(None, [missing("autogen")])


def times(kind, url, turn, conversations, rounds):
    """The median of the turns around that one, guarded and not."""
    guard, guarded, plain = usual_guard(), [], []
    for _ in range(conversations):
        questions = [text(150) for _ in range(turn + rounds)]
        pair = [kind(side, url, iter(questions), turn - 2 - rounds // 2) for side in (guard, None)]
        ours, theirs = all_times([conversation.take_turn for conversation in pair], rounds)
        guarded, plain = guarded + ours, plain + theirs
    if not guard.audit_trail or any(entry.action != "ALLOW" for entry in guard.audit_trail):
        raise RuntimeError("The guard saw nothing, or denied something.")
    return median(guarded), median(plain)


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


class Conversation:
    """Its earlier turns are answered in this process, which is quicker."""

    def __init__(self, guard, url, questions, earlier_turns):
        from ag2.config import OpenAIConfig

        agent = Agent("assistant", "Answer briefly.", config=ScriptedConfig(Model()), tools=[search])
        if guard:
            guard.attach(agent)
        self._last, self._questions = agent, questions
        for _ in range(earlier_turns - 1):
            self.take_turn()
        self.take_turn(config=OpenAIConfig(MODEL, base_url=url, **ACCESS))

    def take_turn(self, **options):
        async def ask():
            return await self._last.ask(next(self._questions), **options)

        self._last = on_loop(ask())


class ClassicConversation:
    def __init__(self, guard, url, questions, earlier_turns):
        from autogen import ConversableAgent, OpenAIWrapper, UserProxyAgent, register_function

        from ag2_tealtiger.testing.classic import scripted_config

        self._agent = agent = ConversableAgent(
            "assistant", "Answer briefly.", llm_config=scripted_config(Model())
        )
        self._user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
        register_function(search, caller=agent, executor=self._user, description="Searches.")
        if guard:
            guard.attach(agent)
        logging.getLogger("ag2.event.processor").disabled = True  # it prints each tool call
        self._questions = questions
        for _ in range(earlier_turns):
            self.take_turn()
        agent.client = OpenAIWrapper(model=MODEL, base_url=url, tools=agent.llm_config.tools, **ACCESS)

    def take_turn(self):
        question = next(self._questions)
        self._user.initiate_chat(self._agent, False, silent=True, max_turns=2, message=question)
