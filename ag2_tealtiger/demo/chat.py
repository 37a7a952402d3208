"""The demo's own process: it runs the hub, sets the task, and has the coder frozen for one round."""

import asyncio
from typing import Any

from ag2.knowledge import MemoryKnowledgeStore
from ag2.network import (
    AgentTarget,
    BaseHubListener,
    FromSpeaker,
    Hub,
    HubClient,
    LocalLink,
    Passport,
    Transition,
    TransitionGraph,
    serve_ws,
)

from ag2_tealtiger import AuditEntry, TealTigerGuard
from ag2_tealtiger.demo.processes import Processes
from ag2_tealtiger.demo.story import Story
from ag2_tealtiger.demo.team import TASK, TEAM, DemoError, Setup

_COMMAND_BEFORE_ROUND = {2: ("freeze", "coder"), 3: ("unfreeze", "coder")}
_MAX_TURNS = 60


class Director(BaseHubListener):
    def __init__(self, hub: Hub, story: Story, processes: Processes) -> None:
        self._hub = hub
        self._story = story
        self._processes = processes
        self._round = 0
        self._ended = asyncio.Event()
        self._failure: str | None = None

    async def between_turns(self, entry: AuditEntry) -> None:
        """The hub waits for this before a turn starts, so the story comes out the same on any machine."""
        if entry.action_kind != "speaker" or self._ended.is_set():
            return
        self._story.catch_up(await self._hub.read_wal(entry.teec.conversation_id), self._hub.name_for)
        if entry.agent_id == next(iter(TEAM)):
            self._round += 1
            self._story.heading(f"Round {self._round}")
            if command := _COMMAND_BEFORE_ROUND.get(self._round):
                try:
                    self._story.command(command, await self._processes.command(*command))
                except DemoError as error:
                    self._fail(str(error))
        self._story.turn(entry)

    async def on_turn_failed(
        self, channel_id: str, agent_id: str, envelope_id: str, exc: BaseException
    ) -> None:
        self._fail(f"The turn of {self._hub.name_for(agent_id)!r} failed: {exc}")

    async def on_channel_event(self, channel_id: str, kind: str, payload: dict[str, Any]) -> None:
        if kind in ("closed", "expired"):
            self._ended.set()

    async def wait_for_the_end(self) -> None:
        # AG2 opens a channel with `wait_for`, which on Python 3.11 can lose a Ctrl-C.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        await self._ended.wait()
        if self._failure is not None:
            raise DemoError(self._failure)

    def _fail(self, problem: str) -> None:
        self._failure = self._failure or problem
        self._ended.set()


async def run_chat(guard: TealTigerGuard, setup: Setup) -> None:
    story = Story(guard, setup)
    story.introduce()
    hub = await Hub.open(MemoryKnowledgeStore())
    guard.attach_hub(hub)
    async with hub, serve_ws(hub, "127.0.0.1", 0) as server, Processes(setup) as processes:
        await processes.start_agents(f"ws://127.0.0.1:{next(iter(server.sockets)).getsockname()[1]}")
        story.cast({name: agent.pid for name, agent in processes.agents.items()})
        await _hold_chat(guard, hub, story, Director(hub, story, processes))
        story.summarize(await processes.stop_agents())


async def _hold_chat(guard: TealTigerGuard, hub: Hub, story: Story, director: Director) -> None:
    guard.on_decision(director.between_turns, wait=True)
    hub.register_listener(director)
    async with HubClient(LocalLink(hub)) as client:
        user = await client.register_human(Passport(name="user"))
        channel = await user.open(type="workflow", target=list(TEAM), knobs={"graph": _graph(hub).to_dict()})
        await user.send(channel.channel_id, TASK)
        await director.wait_for_the_end()
        story.catch_up(await hub.read_wal(channel.channel_id), hub.name_for)
        story.close((await channel.info()).close_reason)


def _graph(hub: Hub) -> TransitionGraph:
    """The user speaks once, and then the team takes turns."""
    ids = hub.name_to_id_map()
    order = [ids[name] for name in ("user", *TEAM)]
    pairs = zip(order, [*order[1:], order[1]], strict=True)
    steps = [Transition(FromSpeaker(speaker), AgentTarget(following)) for speaker, following in pairs]
    return TransitionGraph(order[0], steps, max_turns=_MAX_TURNS)
