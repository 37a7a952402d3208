"""Lets one coroutine serve both sync and async chats. With `blocking` set, it never suspends."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from tealtiger.actions import Action, Decision
from tealtiger.governor import Governor

T = TypeVar("T")


def run_now(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise RuntimeError("A blocking step was suspended.")


def with_pace(step: Callable[..., Coroutine[Any, Any, T]], *, blocking: bool) -> Callable[..., Any]:
    """`step(blocking, ...)` as a plain function, or as a coroutine function."""

    def sync_step(*arguments: Any, **options: Any) -> T:
        return run_now(step(True, *arguments, **options))

    async def async_step(*arguments: Any, **options: Any) -> T:
        return await step(False, *arguments, **options)

    return sync_step if blocking else async_step


async def decide(blocking: bool, guard: Governor, action: Action) -> Decision:
    return guard.decide(action) if blocking else await guard.a_decide(action)


async def call(blocking: bool, guard: Governor, function: Callable[..., T], *arguments: Any) -> T:
    """Call something that waits on the guard's store."""
    return function(*arguments) if blocking else await guard.off_loop(function, *arguments)
