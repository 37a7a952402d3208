"""The blocks inside which requests are metered, and the patches that they need."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from ag2_tealtiger.patching import Patch, PatchTable
from ag2_tealtiger.wire import over_aiohttp, over_botocore, over_grpc, over_httpx
from ag2_tealtiger.wire.meter import Meter, Payer, watching
from tealtiger.forks import new_lock

# A library is patched only once the program has imported it. AG2's clients import theirs before any call.
_LIBRARIES: dict[str, Callable[[Any], list[Patch]]] = {
    "httpx": over_httpx.patches,
    "httpx2": over_httpx.patches,
    "anthropic.lib.bedrock": over_httpx.signing_patches,
    "aiohttp": over_aiohttp.patches,
    "botocore.endpoint": over_botocore.patches,
    "aiobotocore.endpoint": over_botocore.async_patches,
    "xai_sdk.aio.chat": over_grpc.xai_patches,
    "google.cloud.aiplatform_v1.services.prediction_service": over_grpc.vertex_patches,
    "google.cloud.aiplatform_v1beta1.services.prediction_service": over_grpc.vertex_patches,
}
_tables: dict[str, PatchTable] = {}
_users: WeakValueDictionary[int, object] = WeakValueDictionary()
_lock = new_lock()


@contextmanager
def metered(payer: Payer) -> Iterator[None]:
    """Around a sync client call."""
    meter = Meter(payer)
    try:
        with _running(meter):
            yield
    finally:
        with meter.ending():
            meter.close()


@asynccontextmanager
async def a_metered(payer: Payer) -> AsyncIterator[None]:
    """Around an async client call, which may use a sync SDK in a thread."""
    meter = Meter(payer)
    can_wait = True
    try:
        with _running(meter):
            yield
    except GeneratorExit:
        can_wait = False
        raise
    finally:
        with meter.ending():
            if can_wait:
                await meter.a_close()
            else:
                meter.close()


@contextmanager
def _running(meter: Meter) -> Iterator[None]:
    keep_installed(meter)
    with watching(meter):
        yield
    # After an error a thread may go on, so the patches then stay until the meter is garbage collected.
    release(meter)


def keep_installed(user: object) -> None:
    """Keeps the patches in place between blocks, until `user` is released or garbage collected."""
    for name in _LIBRARIES:
        if name not in _tables and sys.modules.get(name):
            _add_table(name)
    with _lock:
        _users[id(user)] = user
        for table in _tables.values():
            table.add_user(user)


def release(user: object) -> None:
    with _lock:
        _users.pop(id(user), None)
        for table in _tables.values():
            table.remove_user(user)


def _add_table(name: str) -> None:
    patches = _LIBRARIES[name](import_module(name))  # this waits if another thread is still importing it
    # With a release that lacks one of these, nothing is metered and the caller uses AG2's own figures.
    is_supported = all(hasattr(patch.owner, patch.name) for patch in patches)
    with _lock:
        table = _tables.setdefault(name, PatchTable(*patches) if is_supported else PatchTable())
        for user in list(_users.values()):
            table.add_user(user)
