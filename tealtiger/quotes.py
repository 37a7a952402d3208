"""What a model call could cost, before it runs, and what it probably did cost if its usage never comes."""

import re
import time
from collections.abc import Mapping
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.cache import BoundedCache
from tealtiger.money import to_nanos
from tealtiger.pricing import cost_of, edition, listing
from tealtiger.settings import Price, Settings
from tealtiger.tokens import count_all_tokens, count_tokens
from tealtiger.usage import Media, ModelRequest, Reply, TextSize, Usage

TYPICAL_OUTPUT_TOKENS = 1024
# Providers frame each message, and tokenise in their own ways.
_TOKENS_PER_PART = 8
_INPUT_MARGIN = 1.25
_CLAUDE_MARGIN, _CLAUDE_TOOL_PROMPT = 1.5, 600
"""Claude makes more tokens of the same text, and adds a prompt of its own about tools."""
_ROUGH_BYTES_PER_TOKEN = 4
_RATES_SECONDS = 900
"""How long rates are remembered. Off-peak prices start and end on such boundaries."""
_PARTS = 1 << 40
"""A rate for one token is in so many parts of a billionth of a dollar, which keeps it a whole number."""

_LARGEST_OUTPUTS = (
    ("gpt-3.5|gpt-4-turbo", 4096),
    ("gpt-4o", 16_384),
    ("gpt-4.1", 32_768),
    ("o[134]\\b", 100_000),
    ("gpt-5(?!.*pro)", 128_000),
    ("gemini-(1.5|2.0)", 8192),
    ("gemini-(2.5|3)", 65_536),
)
"""genai-prices does not list these. Any other model could fill its context window."""
_UNKNOWN_WINDOW = 128_000

_IMAGE_TOKENS = 5000
_GPT_4O_MINI_IMAGE_TOKENS = 50_000
"""It counts 33 times as many, so that an image costs what it does on gpt-4o."""
_PAGE_TOKENS = 3000
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_BYTES_PER_TOKEN = {"pdf": 30, "document": 3, "audio": 60, "video": 40}
"""Sound is 32 tokens a second at 16 kbit/s or more, and video is 300 at 100 kbit/s or more."""
_AUDIO_TOKENS_PER_SECOND = 32


class Quote(Struct, frozen=True):
    """A request's cost, by the length of its reply. Amounts are in billionths of a dollar."""

    input_cost: int
    token_rate: int
    most_tokens: int
    """The caller's cap, or else the most that the model can write."""
    window: int
    """What the model could write if it is not held to that."""

    def cost(self, output_tokens: int) -> int:
        return self.input_cost + _at_rate(self.token_rate, output_tokens)

    def tokens_within(self, amount: int) -> int:
        """The longest reply that an amount covers. It is negative if the input alone costs more."""
        if amount < self.input_cost:
            return -1
        if not self.token_rate:
            return self.most_tokens
        return min((amount - self.input_cost) * _PARTS // self.token_rate, self.most_tokens)


def _at_rate(rate: int, tokens: int) -> int:
    """Rounded up."""
    return -(-rate * tokens // _PARTS)


class _Rates(Struct, frozen=True):
    call: int
    input: int
    output: int
    largest_output: int
    window: int | None


class Quoter:
    def __init__(self, settings: Settings) -> None:
        self.tool_costs = {tool: to_nanos(dollars) for tool, dollars in settings.tool_costs.items()}
        self._prices: Mapping[str, Price] = settings.prices
        self._rates: BoundedCache[tuple[object, ...], _Rates | None] = BoundedCache(4096)
        self._aliases: BoundedCache[tuple[str, str | None], str] = BoundedCache(1024)

    def note_served(self, request: ModelRequest, model: str) -> None:
        """A proxy may answer a name of its own with a listed model. Later requests are quoted as that one."""
        if model == request.model or self._has_own_price(request) or listing(request, request.model):
            return
        if model in self._prices or listing(request, model):
            self._aliases.put((request.model, request.endpoint), model)

    def quote(self, request: ModelRequest, text: TextSize) -> Quote | None:
        """It errs high. None if the model has no price."""
        if served := self._aliases.get((request.model, request.endpoint)):
            request = replace(request, model=served)
        tokens, is_claude = _input_tokens(request, text), "claude" in request.model
        tokens = int(tokens * _CLAUDE_MARGIN + _CLAUDE_TOOL_PROMPT if is_claude else tokens * _INPUT_MARGIN)
        if (rates := self._rates_for(request, tokens)) is None:
            return None
        if rates.window and (request.media or request.stored_tokens is None):  # Those are counted loosely.
            tokens = min(tokens, rates.window)
        input_cost = rates.call + _at_rate(rates.input, tokens)
        own_cap, window = request.max_output_tokens, rates.window or _UNKNOWN_WINDOW
        return Quote(input_cost, rates.output, own_cap or rates.largest_output, own_cap or window)

    def _has_own_price(self, request: ModelRequest) -> bool:
        return request.model in self._prices or request.price_per_1k is not None

    def _rates_for(self, request: ModelRequest, tokens: int) -> _Rates | None:
        """Pricing a call takes several percent of a turn, so similar quotes share the rates."""
        size = 1 << max(10, tokens.bit_length())  # Rounded up, since a long input can have dearer rates.
        has_audio = any(media.kind == "audio" for media in request.media)
        has_own_price = self._has_own_price(request)
        dated = None if has_own_price else (edition(), time.time() // _RATES_SECONDS)
        names = request.model, request.provider, request.endpoint, request.price_per_1k
        key = (*names, request.tier, request.output_kind, has_audio, size, dated)
        return self._rates.get(key) or self._rates.put(
            key, self._ask(request, size, has_audio, has_own_price)
        )

    def _ask(self, request: ModelRequest, size: int, has_audio: bool, has_own_price: bool) -> _Rates | None:
        def cost(sent: int, received: int, written: int = 0) -> int | None:
            details = {"input_audio_tokens": sent} if has_audio and sent and not written else {}
            if request.output_kind != "text" and received:
                details[f"output_{request.output_kind}_tokens"] = received
            return cost_of(request, Usage(request.model, sent, received, 0, written, details), self._prices)

        call, reading, both = cost(0, 0), cost(size, 0), cost(size, size)
        if call is None or reading is None or both is None:
            return None
        dearest = max(reading, cost(size, 0, size) or 0)  # Writing a cache can cost more than plain input.
        listed = None if has_own_price else listing(request, request.model)
        window = listed.model.context_window if listed else None
        name = request.model.rpartition("/")[2]
        known = (tokens for pattern, tokens in _LARGEST_OUTPUTS if re.match(pattern, name))
        largest_output = next(known, window or _UNKNOWN_WINDOW)
        reads, writes = (-(-amount * _PARTS // size) for amount in (dearest - call, both - reading))
        return _Rates(call, reads, writes, largest_output, window)


def measure_text(request: ModelRequest, *, rough: bool = False) -> TextSize:
    """A rough count needs no tokeniser, which only a limit is worth loading."""
    parts = list(request.input_parts())
    characters = sum(map(len, parts))
    tokens = _rough_tokens("".join(parts)) if rough else count_all_tokens(parts)
    return TextSize(tokens + len(parts) * _TOKENS_PER_PART, characters, len(parts))


def _input_tokens(request: ModelRequest, text: TextSize) -> int:
    stored = _UNKNOWN_WINDOW if request.stored_tokens is None else request.stored_tokens
    return text.tokens + stored + sum(_tokens_of(each, request.model) for each in request.media)


def _rough_tokens(text: str) -> int:
    return ceil(len(text.encode(errors="replace")) / _ROUGH_BYTES_PER_TOKEN)


def unseen_output_tokens(request: ModelRequest, cap: int | None) -> int:
    """What is charged for a reply of which nothing was seen: its cap, or else a typical reply."""
    return cap or request.max_output_tokens or TYPICAL_OUTPUT_TOKENS


def estimated_usage(request: ModelRequest, reply: Reply, cap: int | None, *, rough: bool) -> Usage:
    """For a request that was sent, and whose full usage never arrived."""
    usage = reply.usage or Usage(request.model, 0, 0)
    seen = _rough_tokens(reply.output_seen) if rough else count_tokens(reply.output_seen)
    output = max(usage.output_tokens, seen) if reply.output_seen else unseen_output_tokens(request, cap)
    return replace(
        usage,
        input_tokens=usage.input_tokens or _input_tokens(request, measure_text(request, rough=rough)),
        output_tokens=min(output, cap or request.max_output_tokens or output),
    )


def _tokens_of(media: Media, model: str) -> int:
    """The most that providers count. What a request only names could fill a context window."""
    data = media.data
    if media.kind == "image":
        return _GPT_4O_MINI_IMAGE_TOKENS if "gpt-4o-mini" in model else _IMAGE_TOKENS
    if data is None:
        return _UNKNOWN_WINDOW
    if data.startswith(b"%PDF"):  # Pages that are stored compressed cannot be counted, so size counts too.
        return max(
            len(_PDF_PAGE.findall(data)) * _PAGE_TOKENS, _PAGE_TOKENS, len(data) // _BYTES_PER_TOKEN["pdf"]
        )
    if data[8:12] == b"WAVE" and (bytes_per_second := int.from_bytes(data[28:32], "little")):
        return ceil(len(data) / bytes_per_second * _AUDIO_TOKENS_PER_SECOND)
    return len(data) // _BYTES_PER_TOKEN[media.kind]
