"""Lets one coroutine serve both sync and async chats. In a blocking style, it never suspends."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from msgspec import Struct

from tealtiger.actions import Action, Decision
from tealtiger.enforcer import Enforcer

T = TypeVar("T")


class CallStyle(Struct, frozen=True):
    blocking: bool
    waits_for_review: bool = True

    async def decide(self, guard: Enforcer, action: Action) -> Decision:
        if self.blocking:
            return guard.decide(action, wait_for_review=self.waits_for_review)
        return await guard.a_decide(action)

    async def use_store(self, guard: Enforcer, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments) if self.blocking else await guard.off_loop(function, *arguments)

    async def result_of(self, returned: Any) -> Any:
        """The result of a call to AG2's method of this style."""
        return returned if self.blocking else await returned

    def bind(self, step: Callable[..., Coroutine[Any, Any, T]]) -> Callable[..., Any]:
        """`step(style, ...)` as a plain function, or as a coroutine function."""

        def sync_step(*arguments: Any, **options: Any) -> T:
            return run_now(step(self, *arguments, **options))

        async def async_step(*arguments: Any, **options: Any) -> T:
            return await step(self, *arguments, **options)

        return sync_step if self.blocking else async_step


SYNC = CallStyle(blocking=True)
ASYNC = CallStyle(blocking=False)
ON_LOOP = CallStyle(blocking=True, waits_for_review=False)
"""For a sync step of an async chat. Waiting for a person there would stall the event loop."""


def run_now(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise RuntimeError("A blocking step was suspended.")
