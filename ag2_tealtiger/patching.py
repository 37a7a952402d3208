"""Patches to AG2 and to HTTP libraries, which are in place only while something needs them."""

import weakref
from collections.abc import Callable
from functools import partial, update_wrapper
from inspect import getattr_static, iscoroutinefunction, unwrap
from typing import Any, NamedTuple

from tealtiger.forks import new_lock

Original = Callable[..., Any]


class Patch(NamedTuple):
    """A method of a class, or a function of a module, that no public mechanism of AG2 lets us govern."""

    owner: Any
    name: str
    wrapper: Callable[..., Any]
    """Called as `wrapper(original, *arguments)`. For a method, the first argument is the instance."""
    reason: str


class PatchTable:
    """Installs its patches when its first user arrives, and undoes them when its last user leaves.

    A user is any object that can be weakly referenced. One that is garbage collected has left.
    `along_with` adds a user to some other patches, which then last as long as these.
    """

    def __init__(self, *patches: Patch, along_with: Callable[[object], None] | None = None) -> None:
        self.patches = patches
        self._along_with = along_with
        self._as_user: _User | None = None
        self._users: dict[int, weakref.ref[Any]] = {}
        self._installed: list[_Installed] = []
        self._lock = new_lock()

    @property
    def is_installed(self) -> bool:
        return bool(self._installed)

    def add_user(self, user: object) -> None:
        """Adding a user twice counts once. Any patch that other code has removed is put back."""
        with self._lock:
            if self._installed:
                self._installed = [installed.renewed() for installed in self._installed]
            else:
                for patch in self.patches:
                    _require(patch)
                self._installed = [_Installed(patch) for patch in self.patches]
                if self._along_with is not None:
                    self._as_user = _User()
                    self._along_with(self._as_user)
            if id(user) not in self._users:
                self._users[id(user)] = weakref.ref(user, partial(self._collected, id(user)))

    def remove_user(self, user: object) -> None:
        with self._lock:
            self._users.pop(id(user), None)
            self._undo_if_unused()

    def _collected(self, key: int, _: object) -> None:
        self._users.pop(key, None)
        # The collector can run in a thread that holds the lock, so waiting for it could deadlock.
        if self._lock.acquire(blocking=False):
            try:
                self._undo_if_unused()
            finally:
                self._lock.release()

    def _undo_if_unused(self) -> None:
        while self._installed and not self._users:
            self._installed.pop().undo()
            self._as_user = None


class _User:
    """One table as the user of another. It leaves by being freed, which takes no lock that could be held."""


class _Installed:
    """One patch in place. Once undone it only calls the original, because other code may still hold it."""

    def __init__(self, patch: Patch) -> None:
        self.patch = patch
        self.is_active = True
        self.replaced = vars(patch.owner).get(patch.name)  # None if the method is inherited
        original, wrapper = getattr(patch.owner, patch.name), patch.wrapper

        def call(*arguments: Any, **options: Any) -> Any:
            if self.is_active:
                return wrapper(original, *arguments, **options)
            return original(*arguments, **options)

        async def a_call(*arguments: Any, **options: Any) -> Any:
            return await call(*arguments, **options)

        self.function = update_wrapper(a_call if iscoroutinefunction(original) else call, original)
        is_static = isinstance(getattr_static(patch.owner, patch.name), staticmethod | classmethod)
        setattr(patch.owner, patch.name, staticmethod(self.function) if is_static else self.function)

    def renewed(self) -> "_Installed":
        """Itself if calls are known to reach it still. Otherwise a new patch, over whatever is there."""
        current = getattr(self.patch.owner, self.patch.name)
        if current is self.function or unwrap(current, stop=lambda f: f is self.function) is self.function:
            return self
        renewed = _Installed(self.patch)
        self.is_active = False
        return renewed

    def undo(self) -> None:
        self.is_active = False
        owner, name = self.patch.owner, self.patch.name
        if getattr(owner, name, None) is not self.function:
            return  # taking ours out would also take out the patch that someone has laid over it
        if self.replaced is None:
            delattr(owner, name)
        else:
            setattr(owner, name, self.replaced)


def _require(patch: Patch) -> None:
    if not callable(getattr(patch.owner, patch.name, None)):
        raise RuntimeError(
            f"This version of AG2 has no {patch.owner.__name__}.{patch.name}, so actions could escape the"
            " guard. Install a version that ag2-tealtiger supports."
        )
