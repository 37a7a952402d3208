"""A reply that has to fit a schema cannot be a denial, so reading its content raises instead."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from ag2 import AgentReply, Context

from ag2_tealtiger.v1.turn import Turn
from tealtiger.scope import ReplyRefused

Reply = AgentReply[Any, Any]

_being_read: ContextVar[Context | None] = ContextVar("tealtiger_being_read", default=None)
"""That of the reply whose `content` is running. AG2 asks again in it after an answer that does not fit."""


async def raising_if_refused(turn: Turn, drive: Callable[[], Awaitable[Reply]]) -> Reply:
    reply = await drive()
    if vars(reply).get("_AgentReply__schema") is None:
        return reply
    refusal, read = turn.guard.refusal_behind(reply.body, turn.run), reply.content
    if refusal is not None and _being_read.get() is reply.context:
        raise ReplyRefused(refusal)

    async def content(**options: Any) -> Any:
        if refusal is not None:
            raise ReplyRefused(refusal)
        token = _being_read.set(reply.context)
        try:
            return await read(**options)
        finally:
            _being_read.reset(token)

    vars(reply)["content"] = content
    return reply
