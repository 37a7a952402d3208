import json
from urllib.parse import urlsplit

import pytest
import yaml
from pydantic import AnyUrl

from tealtiger.detect import Stream
from tests.detect.samples import CARD, EMAIL, SCANNER, SSN


def occurrences_in(text):
    seen = []
    SCANNER.redact(text, replace=seen.append)
    return seen


def test_a_replaced_file_can_be_restored_exactly():
    text = f'{{"card": {CARD}.0, "to": "ana%40example.org"}}\r\nuser:\n  mail: {EMAIL}\n  note: {SSN} é\n'
    written = {}

    def replace(found):
        token = f"[{found.category.upper()}_{len(written)}]"
        written[found.opening + token + found.closing] = found.raw
        return token

    result = SCANNER.redact(text, replace=replace)
    assert len(written) == 4
    for token, raw in written.items():
        assert raw not in result
        result = result.replace(token, raw)
    assert result == text


def test_a_value_stays_where_the_function_gives_none():
    def replace(found):
        return None if found.value == EMAIL else "[GONE]"

    assert SCANNER.redact([f"{EMAIL} b@example.org", EMAIL], replace=replace) == [f"{EMAIL} [GONE]", EMAIL]


@pytest.mark.parametrize(
    ("text", "raw", "value"),
    [
        ("https://example.com/?to=ana%40example.org", "ana%40example.org", "ana@example.org"),
        ('{"to": "jos\\u00e9@example.org"}', "jos\\u00e9@example.org", "josé@example.org"),
        ("redis://app:p%40ss1@cache", "p%40ss1", "p@ss1"),
        ("DB_PASSWORD=p%40ss1", "p%40ss1", "p%40ss1"),
    ],
)
def test_the_function_gets_the_value_and_its_spelling(text, raw, value):
    assert [(found.raw, found.value) for found in occurrences_in(text)] == [(raw, value)]


@pytest.mark.parametrize("indent", [None, 2])
def test_json_text_stays_valid(indent):
    def document(ssn, card):
        inner = json.dumps({"ssn": ssn})
        return {"ssn": ssn, "a": [1, card, None], "b": f"x,{card},y", "c": f"[{card}]", "inner": inner}

    text = json.dumps(document(536228147, int(CARD)), indent=indent)
    assert json.loads(SCANNER.redact(text)) == document("[REDACTED:ssn]", "[REDACTED:credit_card]")


def test_yaml_stays_valid():
    text = f"user:\n  mail: {EMAIL}  # work\n  note: {EMAIL} wrote\n  other: '{EMAIL}'\n"
    gone = "[REDACTED:email]"
    assert yaml.safe_load(SCANNER.redact(text)) == {
        "user": {"mail": gone, "note": f"\\{gone} wrote", "other": gone}
    }


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgres://app:s3cr@t!@db:5432/shop", "postgres://app:REDACTED-url_password@db:5432/shop"),
        ("redis://:hunter2@81.2.69.142:6379/0", "redis://:REDACTED-url_password@REDACTED-ip_address:6379/0"),
        ("http://[2a02:c7f:10::7]:8080/a", "http://REDACTED-ip_address:8080/a"),
        ("http://db:80/?to=ana%40example.org", "http://db:80/?to=[REDACTED:email]"),
    ],
)
def test_a_url_stays_valid(url, expected):
    assert SCANNER.redact(url) == expected == SCANNER.redact(expected)
    assert urlsplit(expected).port == AnyUrl(url).port and AnyUrl(expected).host
    stream = Stream(SCANNER)
    streamed = "".join(stream.feed(each).text for each in url + " and so on" * 10) + stream.close().text
    assert streamed == expected + " and so on" * 10
