"""Async callers, and choosing a speaker.

Wall time. A hundred tasks decide at once, beside one blocking caller that makes the same decisions. A
governed Classic group chooses among 100 agents in turn, beside AG2's own `GroupChat`.
"""

import asyncio

from benchmarks import bare
from benchmarks.figures import Figure, missing
from benchmarks.inputs import search_arguments, usual_guard
from benchmarks.timing import WALL, best_times, for_each, on_loop
from tealtiger.actions import Action
from tealtiger.governor import enforcer_of

TASKS = AGENTS = 100
CALLS_A_TASK = 5


def measure(run):
    with bare.shared_stores() as urls:
        for store, url in {"Memory": "memory://", **urls}.items():
            with usual_guard(backend=url) as guard:
                yield Figure(f"{store}: an async decision", *async_and_blocking(run, guard))
        yield from bare.notes(urls)
    if note := missing("autogen"):
        yield note
    else:
        yield from speakers(run)


def async_and_blocking(run, guard):
    actor = enforcer_of(guard).actor("assistant")
    actions = [
        Action("tool_call", actor, "search", search_arguments(200)) for _ in range(run.count(CALLS_A_TASK))
    ]

    async def task():
        for action in actions:
            await enforcer_of(guard).a_decide(action)

    async def all_tasks():
        await asyncio.gather(*(task() for _ in range(TASKS)))

    jobs = [lambda: on_loop(all_tasks()), for_each(enforcer_of(guard).decide, actions * TASKS)]
    return best_times(jobs, run.count(8), WALL, per=TASKS * len(actions))


def speakers(run):
    from autogen import ConversableAgent, GroupChat

    from ag2_tealtiger import GovernedGroupChat

    guard, agents = usual_guard(), [ConversableAgent(f"agent_{number}") for number in range(AGENTS)]
    rules = {"agents": agents, "messages": [], "speaker_selection_method": "round_robin"}
    groups = GovernedGroupChat(**rules, guard=guard), GroupChat(**rules)
    jobs = [lambda group=group: group.select_speaker(agents[0], None) for group in groups]
    yield Figure("The next of 100 speakers", *best_times(jobs, run.count(100), WALL))
    for agent in agents[1:-1]:
        guard.freeze(agent.name)
    if jobs[0]() is not agents[-1]:
        raise RuntimeError("A frozen agent was chosen.")
    yield Figure("The same, past 98 that are frozen", *best_times(jobs, run.count(100), WALL))
