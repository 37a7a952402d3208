"""Finding personal data.

Micro-averaged over the labelled rows of the data, beside the bundled middleware's patterns and beside
Presidio's six pattern recognizers; CPU time.
"""

from collections import Counter

from ag2.extensions.tealtiger.types import PII_PATTERNS

from benchmarks.figures import Figure, missing
from benchmarks.inputs import read_rows
from benchmarks.timing import best_times, for_each
from tealtiger.detect import Scanner, injection, scan
from tealtiger.payload import encode


def measure(run):
    if run.data is None:
        yield "Not measured: what needs `--data`."
        return
    rows, peers = read_rows(run.data / "pii.jsonl"), {"the bundled patterns": bundled}
    if note := missing("presidio_analyzer"):
        yield note
    else:
        peers["Presidio"] = presidio()
    for name, peer in peers.items():
        ours, theirs = accuracy(tealtiger, rows), accuracy(peer, rows)
        for score in ours:
            yield Figure(f"{score}, beside {name}", ours[score], theirs[score], show="{:.3f}".format)
        jobs = [for_each(detect, [row["text"] for row in rows]) for detect in (tealtiger, peer)]
        yield Figure(f"Time a row, beside {name}", *best_times(jobs, run.count(3), per=len(rows)))
    yield hits_in(read_rows(run.data / "tool_calls.jsonl"))


def tealtiger(text):
    # The data counts a private address as an IP address.
    return {found.category.replace("private_ip", "ip_address") for found in scan(text)}


def bundled(text):
    return {name for name, pattern in PII_PATTERNS.items() if pattern.search(text)}


def presidio():
    import tldextract
    from presidio_analyzer import predefined_recognizers as known

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=())  # its own list, with no download
    recognizers = {
        "ssn": known.UsSsnRecognizer(),
        "credit_card": known.CreditCardRecognizer(),
        "email": known.EmailRecognizer(),
        "phone": known.PhoneRecognizer(),
        "iban": known.IbanRecognizer(),
        "ip_address": known.IpRecognizer(),
    }
    return lambda text: {
        name for name, found in recognizers.items() if found.analyze(text, found.supported_entities, None)
    }


def accuracy(detect, rows):
    right = reported = present = 0
    for row in rows:
        found = detect(row["text"]).intersection(row["judged"])
        expected = set(row["categories"]).intersection(row["judged"])
        right += len(found & expected)
        reported += len(found)
        present += len(expected)
    return {"Precision": right / reported, "Recall": right / present, "F1": 2 * right / (reported + present)}


def hits_in(calls):
    hits, scanner = Counter(), Scanner()
    for call in calls:
        encoded = encode(call["arguments"])
        confidences = injection.techniques_in(encoded)
        hits.update(scanner.categories_in(encoded))
        hits.update(name for name in confidences if confidences[name] >= injection.DEFAULT_THRESHOLD)
    found = ", ".join(f"`{name}` in {count}" for name, count in hits.most_common()) or "nothing"
    return f"In the {len(calls):,} unlabelled tool calls, all our detectors together find {found}."
