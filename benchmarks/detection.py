"""Accuracy and speed of detection, beside Presidio (if installed) and AG2's bundled middleware.

    python benchmarks/detection.py DATA_FOLDER

The folder holds pii.jsonl (text, categories, judged) and tool_calls.jsonl (tool, arguments).
"""

import argparse
import json
import random
import time
import uuid
from collections import Counter
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from ag2.extensions.tealtiger import types as bundled

from tealtiger.detect import PII_CATEGORIES, Scanner, injection, scan
from tealtiger.payload import encode

SIZES = {"200 B": 200, "10 KB": 10_000, "1 MB": 1_000_000}
SCANNER = Scanner()
RANDOM = random.Random(1)
SENTENCES = (
    "The team reviewed the quarterly plan and agreed to move the launch.",
    "Order #{n} shipped on 2024-{month:02}-{day:02} and cost ${price}.",
    "Zoë Müller from São Paulo wrote: “the café is closed” \u2014 see the 2019\u20132023 report.",
    "Request {uuid} finished at 17{n}00 in {price} ms.\n",
    "Please call the warehouse about the card reader, then update to version 2.{month}.{day}.",
    "The site lies at 48.{n}, 2.{n} and its page is https://example.com/docs/{n}?page={day}.",
    "Nothing else changed, and the remaining work is described in the attached notes.",
    "会议改到下周举行。Le budget est de 1\u00a0{day}0,00\u00a0€.",
)
NEAR_MISSES = (
    "The logo@2x.png file moved.",
    "Parcel 4000123412341235 left.",
    "Clone git@example.com:a/b.git.",
)


def sentence():
    template = RANDOM.choice(NEAR_MISSES if RANDOM.random() < 0.01 else SENTENCES)
    return template.format(
        n=RANDOM.randrange(100_000, 999_999),
        month=RANDOM.randint(1, 12),
        day=RANDOM.randint(10, 28),
        price=round(RANDOM.uniform(1, 999), 2),
        uuid=uuid.UUID(int=RANDOM.getrandbits(128)),
    )


def text(piece, size):
    pieces, length = [], 0
    while length < size:
        pieces.append(piece())
        length += len(pieces[-1].encode()) + 1
    return {"text": " ".join(pieces)}


def number():
    return str(RANDOM.choice((RANDOM.random() * 100, RANDOM.randrange(10 ** RANDOM.randint(1, 18)))))


def finding():
    n = RANDOM.randint(1000, 9999)
    return RANDOM.choice((f"user{n}@example.com,", f"536-22-{n},", f"(415) 555-{n},", f"10.0.0.{n % 256},"))


def wide(size):
    return {"rows": [{"id": n, "name": f"item {n}", "price": n / 4, "note": None} for n in range(size // 58)]}


def deep(size):
    value = {}
    for _ in range(min(100, size // 100)):
        value = {"inner": value, **text(sentence, size // min(100, size // 100) - 50)}
    return value


SHAPES = {
    "realistic text": partial(text, sentence),
    "digit-heavy text": partial(text, number),
    "full of findings": partial(text, finding),
    "wide": wide,
    "deep": deep,
    "hostile: a.a.a.": lambda size: {"text": "a." * (size // 2)},
}


def cpu_seconds(function, inputs):
    """CPU time for one input: the best of three runs over all of them."""
    runs = []
    for _ in range(3):
        started = time.process_time()
        for item in inputs:
            function(item)
        runs.append(time.process_time() - started)
    return min(runs) / len(inputs)


def bundled_pii(text):
    return {name for name, pattern in bundled.PII_PATTERNS.items() if pattern.search(text)}


def bundled_check(arguments):
    text = str(arguments)
    return bundled_pii(text), any(pattern.search(text) for pattern in bundled.SECRET_PATTERNS)


def our_check(arguments):
    return SCANNER.categories_in(arguments, encode(arguments))


def presidio_detector():
    import tldextract
    from presidio_analyzer import predefined_recognizers as presidio

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=())  # Its bundled list, with no download.
    recognizers = {
        "ssn": presidio.UsSsnRecognizer(),
        "credit_card": presidio.CreditCardRecognizer(),
        "email": presidio.EmailRecognizer(),
        "phone": presidio.PhoneRecognizer(),
        "iban": presidio.IbanRecognizer(),
        "ip_address": presidio.IpRecognizer(),
    }
    return lambda text: {
        name for name, found in recognizers.items() if found.analyze(text, found.supported_entities, None)
    }


def report_accuracy(rows):
    detectors = {"tealtiger": lambda text: {found.category for found in scan(text)}, "bundled": bundled_pii}
    if find_spec("presidio_analyzer"):
        detectors["presidio"] = presidio_detector()
    print(f"PII in {len(rows)} rows\n{'':10} precision  recall     F1  µs a row")
    for name, detect in detectors.items():
        right = reported = present = 0
        for row in rows:
            found = detect(row["text"]).intersection(row["judged"])
            expected = set(row["categories"]).intersection(row["judged"])
            right += len(found & expected)
            reported += len(found)
            present += len(expected)
        micros = cpu_seconds(detect, [row["text"] for row in rows]) * 1e6
        f1 = 2 * right / (reported + present)
        print(f"{name:10} {right / reported:9.3f} {right / present:7.3f} {f1:6.3f} {micros:9.1f}")


def report_denials(calls):
    """The calls are unlabelled, so each hit is printed for a reader to judge."""
    print(f"\nHits in {len(calls)} benign tool calls ({', '.join(PII_CATEGORIES)}, secrets, injection)")
    hits = Counter()
    for call in calls:
        encoded = encode(call["arguments"])
        seen = injection.techniques_in(encoded)
        techniques = [name for name in seen if seen[name] >= injection.DEFAULT_THRESHOLD]
        if names := (*SCANNER.categories_in(call["arguments"], encoded), *techniques):
            hits[names] += 1
            written = encoded.decode()
            print(
                f"  {call['tool']}: {names} {[written[found.start : found.end] for found in scan(written)]}"
            )
    arguments = [call["arguments"] for call in calls]
    ours, theirs = (cpu_seconds(check, arguments) * 1e6 for check in (our_check, bundled_check))
    print(f"{hits.total()} calls hit. µs a call: {ours:.1f}, bundled {theirs:.1f}")


def report_speed():
    print(f"\n{'CPU µs':26} {'encode+scan':>12} {'bundled':>10} {'redact':>10} {'injection':>10}")
    for shape, build in SHAPES.items():
        for label, size in SIZES.items():
            inputs = [build(size) for _ in range(max(1, min(200, 200_000 // size)))]
            is_too_slow = shape.startswith("hostile") and size > 10_000  # The bundled patterns are quadratic.
            theirs = "skipped" if is_too_slow else f"{cpu_seconds(bundled_check, inputs) * 1e6:.1f}"
            ours, redact = (cpu_seconds(function, inputs) * 1e6 for function in (our_check, SCANNER.redact))
            phrases = cpu_seconds(injection.techniques_in, [encode(item) for item in inputs]) * 1e6
            print(f"{shape:19} {label:6} {ours:12.1f} {theirs:>10} {redact:10.1f} {phrases:10.1f}")


def read_rows(path):
    with path.open(encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="without it, only speed is measured")
    if folder := parser.parse_args().data:
        report_accuracy(read_rows(folder / "pii.jsonl"))
        report_denials(read_rows(folder / "tool_calls.jsonl"))
    report_speed()
