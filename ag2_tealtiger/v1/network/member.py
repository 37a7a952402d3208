"""An agent's turn in a channel, in the agent's own process."""

from collections.abc import Collection
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ag2 import Context
from ag2.events import TextInput, ToolCallEvent
from ag2.network import (
    AGENT_CLIENT_DEP,
    CHANNEL_DEP,
    CHANNEL_STATE_DEP,
    HUB_DEP,
    AgentClient,
    ChannelMetadata,
    Envelope,
    HubClient,
    Passport,
    visible_to,
)

from ag2_tealtiger.names import valid_name
from ag2_tealtiger.v1.network import envelopes
from ag2_tealtiger.v1.network.signatures import TurnStatus, is_signed, status_of
from tealtiger.actions import Actor, Decision
from tealtiger.enforcer import Enforcer


class Reply(NamedTuple):
    """The end of a turn. AG2 puts it in an envelope only after the turn is over."""

    guard: Enforcer
    actor: Actor
    text: str
    status: TurnStatus
    is_wanted: bool
    judged_under: Any


unsent_replies: WeakKeyDictionary[AgentClient, dict[str, Reply]] = WeakKeyDictionary()
"""For each client, by channel id."""


class Origin(NamedTuple):
    actor: Actor
    judged: bool
    """Under this guard's own policies, by the sender or by the hub."""
    is_human: bool
    """The hub's log shows that a human member wrote every part."""


async def join_channel(guard: Enforcer, actor: Actor, context: Context) -> "ChannelMember | None":
    """None outside a channel, and for a child, which inherits its parent's but does not speak in it."""
    if not context.dependencies.keys() >= {CHANNEL_DEP, AGENT_CLIENT_DEP, HUB_DEP}:
        return None
    client: AgentClient = context.dependencies[AGENT_CLIENT_DEP]
    if valid_name(client.agent.name) != actor.agent:
        return None
    member = ChannelMember(guard, actor, client, context)
    await member.read_log(context.dependencies[HUB_DEP])
    return member


class ChannelMember:
    def __init__(self, guard: Enforcer, base: Actor, client: AgentClient, context: Context) -> None:
        self._guard = guard
        self._base = base
        self._client = client
        self._context = context
        self._channel: ChannelMetadata = context.dependencies[CHANNEL_DEP].metadata
        self._sources: dict[str, tuple[Envelope, Actor]] = {}
        self._without_name: dict[str, str] = {}
        self._refused_since_anyone_spoke = False
        # Not its passport's name, which may differ: joining a hub must not shed a freeze or a budget.
        self.actor = self._actor_of(Passport(name=base.agent))

    async def read_log(self, hub: HubClient) -> None:
        """Learn who wrote each text, as AG2's views show it: bare, or after the sender's name."""
        render = hub.adapter_for_metadata(self._channel).render_envelope
        authors: dict[str, Actor] = {}
        for envelope in await hub.read_wal(self._channel.channel_id):
            sender = envelope.sender_id
            texts = _texts(render(envelope)) if visible_to(envelope, self._client.agent_id) else []
            if not texts:
                continue
            if sender not in authors:
                authors[sender] = self._actor_of(await envelopes.passport_of(hub, sender))
            for text in texts:
                named = f"[{hub.name_for(sender)}]: {text}"
                self._sources[text] = self._sources[named] = (envelope, authors[sender])
                self._without_name[named] = text
            if status_of(envelope) is TurnStatus.SPOKE:
                self._refused_since_anyone_spoke = False
            elif sender == self._client.agent_id:
                self._refused_since_anyone_spoke = True

    def origin(self, *texts: str) -> Origin | None:
        """Of a message with these parts. None if it is not from the channel."""
        if not texts or not all(text in self._sources for text in texts):
            return None
        sources = [self._sources[text] for text in texts]
        is_judged = all(is_signed(self._guard, envelope) for envelope, _ in sources)
        return Origin(sources[-1][1], is_judged, all(author.role == "user" for _, author in sources))

    def as_said(self, text: str) -> str:
        """Without the sender's name, if a view has put that in front."""
        return self._without_name.get(text, text)

    async def finish(
        self, reply: str | None, refusal: Decision | None, refused_calls: Collection[str], judged_under: Any
    ) -> None:
        """`reply` has been judged, or is the denial of the model call that `refusal` stopped."""
        if refused_calls:
            # A workflow routes by the calls in this history, run or not. It is thrown away after that.
            history = self._context.stream.history
            events = await history.get_events()
            await history.replace(
                [e for e in events if not (isinstance(e, ToolCallEvent) and e.id in refused_calls)]
            )
        # A second denial in a row goes unsent, or agents that are all refused would trade them for ever.
        is_wanted = refusal is None or not self._refused_since_anyone_spoke
        unsent_replies.setdefault(self._client, {})[self._channel.channel_id] = Reply(
            self._guard, self.actor, reply or "", TurnStatus.after(refusal), is_wanted, judged_under
        )

    def _actor_of(self, passport: Passport) -> Actor:
        state = self._context.dependencies.get(CHANNEL_STATE_DEP)
        return envelopes.actor_in(self._channel, state, self._base, passport)


def _texts(rendered: Any) -> list[str]:
    """Earlier releases of AG2 render an envelope as one string, and later ones as parts."""
    parts = rendered if isinstance(rendered, list) else [rendered]
    texts = (part.content if isinstance(part, TextInput) else part for part in parts)
    return [text for text in texts if isinstance(text, str)]
