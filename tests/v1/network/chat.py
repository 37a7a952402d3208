"""A hub and its agents, each on a WebSocket of its own."""

import asyncio
from itertools import count

import pytest
from ag2 import Agent
from ag2.knowledge import MemoryKnowledgeStore
from ag2.network import (
    EV_PACKET,
    EV_TEXT,
    AgentTarget,
    FromSpeaker,
    Hub,
    HubClient,
    Passport,
    Transition,
    TransitionGraph,
    WsLink,
    serve_ws,
)

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing.model import ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig

TEAM = ("ann", "bob", "cy")
HUB_GUARD = object()

kinds = pytest.mark.parametrize("kind", ["discussion", "workflow"])
guards = pytest.mark.parametrize("agent_guard", [HUB_GUARD, None], ids=["guarded", "unguarded"])


def enforcing():
    return TealTigerGuard(mode="ENFORCE")


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def counting(name):
    numbers = count(1)
    return lambda request: f"{name} {next(numbers)}"


class Chat:
    def __init__(self, stack, guard):
        self.guard = guard
        self.models, self.clients, self.links = {}, {}, {}
        self._stack = stack

    async def start(self, *, governed=True, store=None, **options):
        self.store = store or MemoryKnowledgeStore()
        self.hub = await self._stack.enter_async_context(await Hub.open(self.store))
        if governed:
            self.guard.attach_hub(self.hub, **options)
        server = await self._stack.enter_async_context(serve_ws(self.hub, "127.0.0.1", 0))
        self.url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        if store is None:
            self.user = await (await self.connect("user")).register_human(Passport(name="user"))
        return self

    async def connect(self, name):
        self.links[name] = await self._stack.enter_async_context(HubClient(WsLink(self.url)))
        return self.links[name]

    async def join(self, name, script=None, *, guard=HUB_GUARD, tools=()):
        """Registers the agent, or connects it again. It says "ann 1", "ann 2" and so on by default."""
        if name not in self.models:
            self.models[name] = ScriptedModel(script or counting(name))
        agent = Agent(name, config=ScriptedConfig(self.models[name]), tools=tools)
        if guard is not None:
            (self.guard if guard is HUB_GUARD else guard).attach(agent)
        link = await self.connect(name)
        self.clients[name] = await (link.attach(agent, name) if self.id(name) else link.register(agent))

    async def join_all(self, team=TEAM, **joining):
        for name in team:
            if not self.id(name):
                await self.join(name, **joining)

    async def open_ring(self, max_turns=None, **joining):
        """A workflow in which the turn never returns to the user."""
        await self.join_all(**joining)
        steps = [("user", "ann"), ("ann", "bob"), ("bob", "cy"), ("cy", "ann")]
        await self.open("workflow", graph=self.graph(*steps, max_turns=max_turns))

    async def open(self, kind="discussion", *, graph=None, team=TEAM, **joining):
        """The user speaks first. Unless a graph is given, the team and the user then take turns."""
        await self.join_all(team, **joining)
        if kind == "workflow":
            graph = graph or TransitionGraph.round_robin([self.id(name) for name in ("user", *team)])
        knobs = graph and {"graph": graph.to_dict()}
        self.channel_id = (await self.user.open(type=kind, target=list(team), knobs=knobs)).channel_id
        self.channel = await self.hub.get_channel(self.channel_id)

    def id(self, name):
        return self.hub.find_agent_id(name)

    def graph(self, *steps, first=(), **options):
        """Each step is two names: who speaks, and who is next."""
        moves = [Transition(FromSpeaker(self.id(a)), AgentTarget(self.id(b))) for a, b in steps]
        return TransitionGraph(self.id("user"), [*first, *moves], **options)

    async def say(self, text="Go on."):
        await self.user.send(self.channel_id, text)

    async def turn_of(self, name):
        """Waits for that, or for the end of the channel."""
        await until(lambda: self.channel.is_terminal() or self.hub.can_send(self.channel_id, self.id(name)))

    async def round(self, text="Go on."):
        await self.say(text)
        await self.turn_of("user")

    async def closed(self):
        await until(self.channel.is_terminal)
        return self.channel.close_reason

    async def envelopes(self):
        log = await self.hub.read_wal(self.channel_id)
        return [envelope for envelope in log if envelope.event_type in (EV_TEXT, EV_PACKET)]

    async def lines(self):
        return [e.event_data.get("text", e.event_data.get("body")) for e in await self.envelopes()]

    async def spoken(self):
        """What the agents said themselves."""
        return [line for line in await self.lines() if line != "Go on." and "[GOVERNANCE" not in line]

    def calls(self):
        return [len(model.requests) for _, model in sorted(self.models.items())]

    async def everything_seen(self):
        """The logs of all channels, the hub's own audit log, and every model request."""
        logs = [await self.hub.read_wal(channel.channel_id) for channel in await self.hub.list_channels()]
        requests = [model.requests for model in self.models.values()]
        return repr([logs, await self.hub.audit_log.read_all(), requests])

    def entries(self, kind):
        return [entry for entry in self.guard.audit_trail if entry.action_kind == kind]
