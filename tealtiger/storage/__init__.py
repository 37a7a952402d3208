"""The storage protocol. Its tests are in `tealtiger.storage.conformance`."""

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
    "Key",
    "Record",
    "open_backend",
]
