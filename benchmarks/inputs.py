"""The arguments and policies that the sections share. Each run makes the same ones."""

import json
import random
import re
import string
import uuid
from functools import cache
from pydoc_data.topics import topics

from ag2.extensions.tealtiger.types import PII_PATTERNS
from stdnum import luhn

from ag2_tealtiger import TealTigerGuard
from tealtiger import TealEngine

SIZES = {"200 B": 200, "10 KB": 10_000, "1 MB": 1_000_000}
SSN = "536-90-4399"
RANDOM = random.Random(1)

_RECORDS = (
    "Order #{n} shipped on 2024-{month:02}-{day:02} and cost ${price}.",
    "Zoë Müller from São Paulo wrote: “the café is closed” \u2014 see the 2019\u20132023 report.",
    "Request {uuid} finished in {price} ms.\n",
    "Please call the warehouse about the card reader, then update to version 2.{month}.{day}.",
    "The site lies at 48.{n}, 2.{n} and its page is https://example.com/docs/{n}?page={day}.",
    "会议改到下周举行。Le budget est de 1\u00a0{day}0,00\u00a0€.",
)


def usual_guard(*more_policies, allowed=("search", "read_*"), **options):
    policies = [
        {"type": "tool_allowlist", "allowed": list(allowed)},
        {"type": "pii_block"},
        {"type": "secret_detection"},
        {"type": "cost_limit", "max_per_session": 1e6},
    ]
    return TealTigerGuard(TealEngine([*policies, *more_policies]), "ENFORCE", **options)


@cache
def _manual():
    """Prose and code that nobody wrote for this purpose: Python's own reference manual."""
    return re.split(r"(?<=\.)\s+", " ".join(topics.values()))


def _record():
    return RANDOM.choice(_RECORDS).format(
        n=RANDOM.randrange(100_000, 999_999),
        month=RANDOM.randint(1, 12),
        day=RANDOM.randint(10, 28),
        price=round(RANDOM.uniform(1, 999), 2),
        uuid=uuid.UUID(int=RANDOM.getrandbits(128)),
    )


def sentence():
    """Never one that the bundled middleware mistakes for personal data, since it would stop reading there."""
    while True:
        said = RANDOM.choice(_manual()) if RANDOM.random() < 0.5 else _record()
        if not any(pattern.search(said) for pattern in PII_PATTERNS.values()):
            return said


def number():
    return str(RANDOM.choice((RANDOM.random() * 100, RANDOM.randrange(10 ** RANDOM.randint(1, 9)))))


def finding():
    n = RANDOM.randint(1000, 9999)
    return RANDOM.choice((f"user{n}@example.com,", f"536-22-{n},", f"(415) 555-{n},", f"10.0.0.{n % 256},"))


def _noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(RANDOM.choices(alphabet, k=length))


def email():
    return f"{_noise(8)}@{_noise(6)}.example"


def card():
    digits = f"4{_noise(14, string.digits)}"
    return digits + luhn.calc_check_digit(digits)


def token():
    return f"ghp_{_noise(36)}"


def text(size, piece=sentence):
    pieces, length = [], 0
    while length < size:
        pieces.append(piece())
        length += len(pieces[-1].encode()) + 1
    return " ".join(pieces).encode()[:size].decode(errors="ignore")


def search_arguments(size, piece=sentence):
    """About `size` bytes as JSON."""
    return {"query": text(size - 50, piece), "limit": RANDOM.randint(1, 50), "language": "en"}


def wide_arguments(size):
    return {"rows": [{"id": n, "name": f"item {n}", "price": n / 4, "note": None} for n in range(size // 58)]}


def deep_arguments(size):
    levels, value = min(100, size // 100), {}
    for _ in range(levels):
        value = {"inner": value, "text": text(size // levels - 20)}
    return value


def batch(build, size, run):
    """Enough different arguments of one size to time as one round."""
    return [build(size) for _ in range(run.count(max(3, min(300, 1_000_000 // size))))]


def sizes(run):
    return list(SIZES.items())[: run.count(3, 2)]


def read_rows(path):
    with path.open(encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]
