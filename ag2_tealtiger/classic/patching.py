"""Puts a handler in a method's place. It is called as `handler(original, agent, *arguments)`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, update_wrapper
from inspect import iscoroutinefunction
from typing import Any

Original = Callable[..., Any]
Handler = Callable[..., Any]


@dataclass(eq=False)
class Patch:
    owner: object
    name: str
    wrapper: object
    replaced: object
    """What the instance itself had under that name, if anything."""

    @property
    def is_outermost(self) -> bool:
        return vars(self.owner).get(self.name) is self.wrapper

    def undo(self) -> None:
        del vars(self.owner)[self.name]
        if self.replaced is not None:
            vars(self.owner)[self.name] = self.replaced


def patch(owner: object, name: str, handler: Handler, subject: object) -> Patch:
    """Wrap the method of one instance. The handler gets it bound, and then `subject`."""
    original = getattr(owner, name)
    wrapper = update_wrapper(partial(handler, original, subject), original)
    made = Patch(owner, name, wrapper, vars(owner).get(name))
    vars(owner)[name] = wrapper
    return made


def hook(owner: type, name: str, handler: Handler) -> None:
    """Wrap the method of a class, once. The handler gets it unbound, and then the instance."""
    original = getattr(owner, name)
    if getattr(original, "_tealtiger", False):
        return

    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        return handler(original, self, *arguments, **options)

    async def a_method(self: Any, *arguments: Any, **options: Any) -> Any:
        return await handler(original, self, *arguments, **options)

    hooked = update_wrapper(a_method if iscoroutinefunction(original) else method, original)
    vars(hooked)["_tealtiger"] = True
    setattr(owner, name, hooked)


def require(methods: Iterable[tuple[Any, str]]) -> None:
    for owner, name in methods:
        if not callable(getattr(owner, name, None)):
            kind = owner if isinstance(owner, type) else type(owner)
            raise RuntimeError(
                f"This AG2 Classic has no {kind.__name__}.{name}, so actions could escape the guard."
                " Install a supported one with: pip install 'ag2-tealtiger[classic]'"
            )
