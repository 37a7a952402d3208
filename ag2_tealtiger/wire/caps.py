"""Puts our cap on a request in a form that the provider accepts, and learns from its refusals."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ag2_tealtiger.wire.calls import Call
from ag2_tealtiger.wire.documents import decode, find, replaced
from tealtiger.cache import BoundedCache

_LEAST_THINKING = 1024
_MOST_RESENDS = 4
_CAP_THAT_ANY_MODEL_TAKES = 4096

_OPENAI_HOST = re.compile(r"https://([\w.-]*api\.openai\.com|[\w.-]+\.openai\.azure\.com)/")
_OPENAI_REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")

# Providers explain a refusal only in prose.
_NAMES_A_CAP = re.compile(r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens|num_predict|too many tokens")
_UNKNOWN_FIELD = re.compile(
    r"unsupported|not supported|unrecognized|unknown|unexpected|not (permitted|allowed)|extra_forbidden"
)
_STATED_MAXIMUM = re.compile(
    r"(?:at most|or equal to|<=|\d > |model limit of|\[1, ?|between \d+ and"
    r"|maximum (?:allowed|value)\D{0,40}?|\(inclusive\) to)[ `'\"]*(\d+)(?P<exclusive> \(exclusive\))?"
)
_ABOVE_THE_MODEL = re.compile(r"too (large|high|big)|(exceeds?|above|greater than) the (model|max)")
_ABOVE_THE_CONTEXT = re.compile(
    r"maximum context|context_length_exceeded|exceed\w* [\w' ]{0,30}context|`inputs` tokens \+"
)
_REACHED = re.compile(r"could not finish .{0,40}max_tokens")
_ABOVE_THE_RATE = re.compile(r"limit (\d+), requested (\d+)")
_ABOVE_THE_CREDIT = re.compile(r"can only afford (\d+)")


class _Known(Struct, frozen=True):
    """What one model at one endpoint accepts."""

    field: str
    maximum: int | None = None
    too_high: int | None = None
    """A cap that is above the model's maximum, when the provider did not say what that is."""


_known: BoundedCache[tuple[str, str], _Known] = BoundedCache(1024)


class Cap:
    """Ours, on one request."""

    def __init__(self, call: Call, allowed: int | None) -> None:
        self._call = call
        self._resends = 0
        self._refused_fields: set[str] = set()
        self.was_reached = False
        """The model ran, and the provider gave an error because it wrote nothing within the cap."""
        self.tokens: int | None = None
        """For each choice. None leaves the request as it is."""
        if allowed is None or not call.api.caps:
            return
        self._known = _known.get((call.endpoint, call.model)) or _Known(_likely_field(call))
        tokens = max(allowed // call.choices, call.api.least_cap)
        if all(tokens < bound for bound in (call.cap, self._known.too_high) if bound):
            self.tokens = min(tokens, self._known.maximum or tokens)

    def applied(self) -> dict[str, Any] | None:
        """The body to send, if it is not the SDK's own."""
        if self.tokens is None:
            return None
        body, api = self._call.body, self._call.api
        for field in api.caps:
            body = replaced(body, field, self.tokens if field == self._known.field else None)
        for path in api.thinking:
            budgets = find(body, f"{path}.budget_tokens")
            if budgets and isinstance(budgets[0], int) and budgets[0] >= self.tokens:
                body = replaced(body, f"{path}.budget_tokens", max(self.tokens // 2, _LEAST_THINKING))
                if self.tokens <= _LEAST_THINKING:
                    body = replaced(body, path, None)
        return body

    def adapt(self, status: int | None, body: bytes) -> bool:
        """Whether the refusal was of our cap, and there is now another to try that allows no more."""
        self._resends += 1
        if self.tokens is None or self._resends > _MOST_RESENDS:
            return False
        document = decode(body)  # some servers escape `<` and `>`
        refusal = str(document or body).lower()
        if lower := _affordable(refusal, self.tokens):
            self.tokens = lower
            return True
        if status not in (400, 422):  # any other refusal may pass, and the request then run with no cap
            return False
        if _ABOVE_THE_CONTEXT.search(refusal):
            self.tokens = None  # what is left of the context is less than our cap
            return True
        if _REACHED.search(refusal):
            self.was_reached = True
            return False
        tokens = self.tokens
        if _NAMES_A_CAP.search(refusal) and self._learn(refusal, tokens):
            return True
        if re.search(f"token|length|{tokens}", refusal):  # The words are new to us, but may be about the cap.
            self.tokens = min(tokens, _CAP_THAT_ANY_MODEL_TAKES)
        return self.tokens != tokens

    def _learn(self, refusal: str, tokens: int) -> bool:
        known = self._known
        if _UNKNOWN_FIELD.search(refusal):
            self._refused_fields.add(known.field)
        others = [field for field in self._call.api.caps if field not in self._refused_fields]
        if maximum := _stated_maximum(refusal, tokens):
            self._known, self.tokens = replace(known, maximum=maximum), maximum
        elif known.field in self._refused_fields and others:
            self._known = replace(known, field=others[0])
        elif _ABOVE_THE_MODEL.search(refusal):
            self._known, self.tokens = replace(known, too_high=tokens), None
        return self._known is not known

    def remember(self) -> None:
        """The provider has accepted the request. Until then, we may have misread its refusal."""
        if self._resends:
            _known.put((self._call.endpoint, self._call.model), self._known)


def _likely_field(call: Call) -> str:
    is_openai = _OPENAI_HOST.match(call.endpoint) or _OPENAI_REASONING_MODEL.match(call.model)
    return call.api.caps[-1 if is_openai else 0]


def _stated_maximum(refusal: str, tokens: int) -> int | None:
    stated = [int(match[1]) - bool(match["exclusive"]) for match in _STATED_MAXIMUM.finditer(refusal)]
    return next((number for number in stated if 0 < number < tokens), None)


def _affordable(refusal: str, tokens: int) -> int | None:
    """A lower cap that fits the account's rate limit or credit. Both change, so it is not remembered."""
    lower = 0
    if match := _ABOVE_THE_RATE.search(refusal):
        lower = tokens - (int(match[2]) - int(match[1]))
    elif match := _ABOVE_THE_CREDIT.search(refusal):
        lower = int(match[1])
    return lower if 0 < lower < tokens else None
