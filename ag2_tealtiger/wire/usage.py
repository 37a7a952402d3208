"""Has genai-prices count the tokens in a provider's usage report."""

from contextlib import suppress
from functools import cache
from typing import Any

from ag2_tealtiger.wire.calls import Call
from ag2_tealtiger.wire.documents import find
from tealtiger.actions import Usage
from tealtiger.forks import no_fork


def read_usage(call: Call, report: dict[str, Any], model: str, tier: str | None) -> Usage | None:
    counts = _counts(call, report, model)
    if not counts:
        return None
    inputs, outputs = counts.pop("input_tokens", 0), counts.pop("output_tokens", 0)
    # Gemini's OpenAI-shaped API bills thinking, but shows it only in the total.
    total = report.get("total_tokens")
    if call.api.flavor == "chat" and isinstance(total, int) and total > inputs + outputs:
        counts["output_reasoning_tokens"] = total - inputs - outputs
        outputs = total - inputs
    read, written = counts.pop("cache_read_tokens", 0), counts.pop("cache_write_tokens", 0)
    return Usage(model, inputs, outputs, read, written, counts, tier)


def _counts(call: Call, report: dict[str, Any], model: str) -> dict[str, int]:
    flavors = (call.api.flavor, "default")
    if counts := _extract(report, flavors, url=call.endpoint):
        return counts
    provider, flavor = call.api.extractor
    counts = _extract(report, (flavor,), provider=provider)
    if call.api.flavor in ("chat", "responses") and not _includes_thinking(report):
        # Many providers share these shapes and count in their own ways. The model's name says whose it is.
        counts |= _extract(report, flavors, model=model.rpartition("/")[2].lower())
    return counts


def _includes_thinking(report: dict[str, Any]) -> bool:
    """A gateway may have added Grok's thinking to its output already."""
    if not any(find(report, "completion_tokens_details.reasoning_tokens")):
        return False
    return bool(sum(find(report, "prompt_tokens", "completion_tokens")) == report.get("total_tokens"))


def _extract(
    report: dict[str, Any],
    flavors: tuple[str, ...],
    model: str | None = None,
    provider: str | None = None,
    url: str | None = None,
) -> dict[str, int]:
    response = {"usage": report, "usageMetadata": report}
    for flavor in flavors:
        with suppress(LookupError, ValueError):
            found = _snapshots().get_snapshot().find_provider(model, provider, url)
            _, usage = found.extract_usage(response, api_flavor=flavor)
            return {name: int(count) for name, count in vars(usage).items()}
    return {}


@cache
def _snapshots() -> Any:
    with no_fork.lock:
        from genai_prices import data_snapshot

    return data_snapshot
