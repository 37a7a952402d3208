"""The storage protocol. Its tests are in `tealtiger.storage.conformance`."""

from tealtiger.forks import ForkAware, setup_lock
from tealtiger.storage.protocol import (
    ABSENT,
    Backend,
    BackendMisconfigured,
    BackendUnavailable,
    Batch,
    Commit,
    Key,
    Record,
)
from tealtiger.storage.registry import open_backend

__all__ = [
    "ABSENT",
    "Backend",
    "BackendMisconfigured",
    "BackendUnavailable",
    "Batch",
    "Commit",
    "ForkAware",
    "Key",
    "Record",
    "open_backend",
    "setup_lock",
]
