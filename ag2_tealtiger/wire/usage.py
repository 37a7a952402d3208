"""Has genai-prices count the tokens in a provider's usage report."""

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ag2_tealtiger.wire.calls import Call
from ag2_tealtiger.wire.documents import find
from tealtiger.pricing import edition
from tealtiger.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import UsageExtractor

Extractors = list["UsageExtractor"]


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
    own, usual, makers = _extractors(call.endpoint, call.api.flavor, call.api.extractor, model, edition())
    if counts := _extract(report, own):
        return counts
    counts = _extract(report, usual)
    if makers and not _includes_thinking(report):
        counts |= _extract(report, makers)
    return counts


@lru_cache(maxsize=1024)
def _extractors(
    endpoint: str, flavor: str, usual: tuple[str, str], model: str, edition: object
) -> tuple[Extractors, Extractors, Extractors]:
    """Those of the provider at this address, of the API, and of the model's maker if they differ."""
    flavors, of_api = (flavor, "default"), _look_up(usual[1:], provider=usual[0])
    # Many providers share these shapes and count in their own ways. The model's name says whose it is.
    is_shared = flavor in ("chat", "responses")
    makers = _look_up(flavors, model=model.rpartition("/")[2].lower()) if is_shared else []
    return _look_up(flavors, url=endpoint), of_api, [] if makers == of_api else makers


def _look_up(
    flavors: tuple[str, ...], model: str | None = None, provider: str | None = None, url: str | None = None
) -> Extractors:
    from genai_prices import data_snapshot  # `edition` has loaded it

    try:
        listed = data_snapshot.get_snapshot().find_provider(model, provider, url).extractors or []
    except LookupError:
        return []
    return [each for flavor in dict.fromkeys(flavors) for each in listed if each.api_flavor == flavor]


def _includes_thinking(report: dict[str, Any]) -> bool:
    """A gateway may have added Grok's thinking to its output already."""
    if not any(find(report, "completion_tokens_details.reasoning_tokens")):
        return False
    return bool(sum(find(report, "prompt_tokens", "completion_tokens")) == report.get("total_tokens"))


def _extract(report: dict[str, Any], extractors: Extractors) -> dict[str, int]:
    """By the first that can read it."""
    for extractor in extractors:
        with suppress(LookupError, ValueError):
            _, usage = extractor.extract({"usage": report, "usageMetadata": report})
            return {name: int(count) for name, count in vars(usage).items()}
    return {}
