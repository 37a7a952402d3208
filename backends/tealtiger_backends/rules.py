"""The rules that the backends share."""

from collections.abc import Callable

from tealtiger.storage import BackendMisconfigured, BackendUnavailable, Batch

PATIENCE = 3.2
"""Seconds that a call may spend on waits and retries, so that it has given up within four.

That also leaves a crowd of callers time to write the outage file, and be answered within five.
"""

LOWEST, HIGHEST = -(2**63), 2**63 - 1


class Unusable(BackendUnavailable):
    """A fault that waiting will not cure. It stops a program from starting, but not one that is running."""


def check_at_start(first_call: Callable[[], object]) -> None:
    try:
        first_call()
    except Unusable as error:
        raise BackendMisconfigured(str(error)) from None
    except BackendUnavailable:
        pass  # An outage: each later call reports it, for as long as it lasts.


def adds_fit(batch: Batch, counters: dict[str, int]) -> bool:
    """Whether each counter would stay within its limit and within 64 bits."""
    for name in counters:
        amount = batch.adds[name]
        if name in batch.limits and counters[name] + amount > batch.limits[name]:
            return False
        if amount and not (LOWEST <= counters[name] + amount <= HIGHEST and LOWEST <= amount <= HIGHEST):
            return False
    return True


def to_bytes(text: str) -> bytes:
    """Any Python string, as bytes that sort in code point order."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
