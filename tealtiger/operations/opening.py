"""Opens the store that the settings name."""

import logging
from time import monotonic

from tealtiger.actions import GovernanceMode
from tealtiger.checks import holds, limits, loops, referrals, windows
from tealtiger.checks.accounts import SpendRestorer
from tealtiger.checks.context import tables
from tealtiger.settings import Settings
from tealtiger.storage import Backend, BackendMisconfigured, BackendUnavailable, open_backend
from tealtiger.store.store import Store
from tealtiger.store.tables import NAMESPACE, NAMESPACE_KEY

_TABLE_OWNERS = (holds, limits, loops, referrals, windows, tables)
"""Imported so that every process knows their tables, and can expire and restore them."""
_SLOW_SECONDS = 3.0

logger = logging.getLogger("tealtiger")


def open_store(settings: Settings, mode: GovernanceMode, backend: Backend | None = None) -> Store:
    """For a guard. An outage does not stop a program from starting: each mode has its way with one."""
    began = monotonic()
    if backend is None:
        backend = open_backend(settings.backend, settings.namespace)
    elif not hasattr(backend, "commit"):
        raise ValueError(f"backend must be a URL or a Backend, not a {type(backend).__name__}.")
    store = Store(backend, mode, settings.audit_key, [SpendRestorer()])
    try:
        if monotonic() - began < _SLOW_SECONDS:  # else the backend has waited on an outage already
            store.sync()
    except BackendUnavailable as error:
        logger.error("The governance store is unavailable: %s", error)
    return store


def open_existing_store(settings: Settings) -> Store:
    """For an operator, whose freeze must never land in a store that no agent reads."""
    backend = open_backend(settings.backend, settings.namespace, create=False)
    if backend.in_process:
        raise BackendMisconfigured(
            "No shared backend is configured. Set TEALTIGER_BACKEND, or `backend` in tealtiger.toml,"
            " to the URL that your agents use."
        )
    if backend.get([(NAMESPACE.name, NAMESPACE_KEY)]) == [None]:
        backend.close()
        raise BackendMisconfigured(f"No guard has used namespace {settings.namespace!r} of this store.")
    store = Store(backend, GovernanceMode.ENFORCE, settings.audit_key, [SpendRestorer()])
    store.sync()
    return store
