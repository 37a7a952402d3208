"""The rules that all three backends keep."""

from tealtiger.storage import Batch

PATIENCE = 3.6
"""Seconds that a call may spend on waits and retries, so that it has given up within four."""

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def adds_fit(batch: Batch, counters: dict[str, int]) -> bool:
    """Whether each counter would stay within its limit and within 64 bits."""
    for name, amount in batch.adds.items():
        total = counters[name] + amount
        if total > batch.limits.get(name, total) or (amount and not LOWEST <= total <= HIGHEST):
            return False
    return True


def to_bytes(text: str) -> bytes:
    """Any Python string, as bytes that sort in code point order."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
