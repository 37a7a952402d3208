"""Opens the store that the settings name."""

import logging
import re
from contextlib import suppress
from time import monotonic

import platformdirs

from tealtiger.actions import GovernanceMode
from tealtiger.checks import (
    approvals,
    freezes,
    holds,
    limits,
    loops,
    origin_records,
    pins,
    pushed,
    referrals,
    resumption,
    running,
    sequences,
    windows,
)
from tealtiger.checks.accounts import SPEND_RESTORER
from tealtiger.checks.context import tables, taint
from tealtiger.settings import Settings
from tealtiger.storage import Backend, BackendMisconfigured, BackendUnavailable, open_backend
from tealtiger.store.chain import ChainHasher
from tealtiger.store.outage_file import OutageFile
from tealtiger.store.store import Store
from tealtiger.store.tables import NAMESPACE, NAMESPACE_KEY

_TABLE_OWNERS = (
    origin_records,
    sequences,
    pins,
    approvals,
    freezes,
    pushed,
    holds,
    limits,
    loops,
    referrals,
    resumption,
    running,
    windows,
    tables,
    taint,
)
"""Imported so that every process knows their tables and their storable steps."""
_SLOW_SECONDS = 2.5

logger = logging.getLogger("tealtiger")


def open_store(settings: Settings, mode: GovernanceMode, backend: Backend | None = None) -> Store:
    """For a guard. An outage does not stop a program from starting: each mode has its way with one."""
    began = monotonic()
    if backend is None:
        backend = open_backend(settings.backend, settings.namespace)
    elif not hasattr(backend, "commit"):
        raise ValueError(f"backend must be a URL or a Backend, not a {type(backend).__name__}.")
    store = _store_on(backend, mode, settings)
    try:
        if monotonic() - began < _SLOW_SECONDS:  # else the backend has waited on an outage already
            _catch_up(store)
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
    store = _store_on(backend, GovernanceMode.ENFORCE, settings)
    was_used = store.last_seen(NAMESPACE, NAMESPACE_KEY) or backend.get([(NAMESPACE.name, NAMESPACE_KEY)])[0]
    if not was_used:
        store.close()
        raise BackendMisconfigured(f"No guard has used namespace {settings.namespace!r} of this store.")
    _catch_up(store)
    return store


def _catch_up(store: Store) -> None:
    """What earlier processes left in the outage file counts toward limits, so it is written first."""
    store.sync()
    with suppress(BackendUnavailable):  # A store that is full can still be read and pruned.
        store.backlog.write_all_filed(_SLOW_SECONDS)


def _store_on(backend: Backend, mode: GovernanceMode, settings: Settings) -> Store:
    file = None
    if not backend.in_process and (location := _location(backend, settings)):
        folder = settings.state_dir or platformdirs.user_state_dir("ag2-tealtiger", appauthor=False)
        # A store that is made again with another audit key is another store.
        file = OutageFile(folder, f"{location} {ChainHasher(settings.audit_key).key_check}")
    return Store(backend, mode, settings.audit_key, SPEND_RESTORER, file)


def _location(backend: Backend, settings: Settings) -> str | None:
    """A backend need not say. Its URL then stands for it, without the login or options."""
    if location := getattr(backend, "location", None):
        return str(location)
    if settings.backend != Settings().backend:
        return f"{re.sub(r'//.*@|[?#].*', '', settings.backend)} {settings.namespace!r}"
    logger.warning("This backend has no `location`, so what waits out an outage is kept only in memory.")
    return None
