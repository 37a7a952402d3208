import json
from urllib.parse import urlsplit

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AnyUrl

from tealtiger.detect import Scanner, Stream
from tests.detect.samples import CARD, EMAIL, SCANNER, SSN, VALUES


def occurrences_in(text):
    seen = []
    SCANNER.redact(text, replace=seen.append)
    return seen


def streamed(text, size=1):
    stream = Stream(SCANNER)
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    return "".join(stream.feed(chunk).text for chunk in chunks) + stream.close().text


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


LAYOUTS = [{}, {"indent": 2}, {"separators": (",", ":")}]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"ssn": -536228147}, {"ssn": "[REDACTED:ssn]"}),
        ([f", {CARD}]"], [", [REDACTED:credit_card]]"]),
        ([{"password": 83920174}, {"a": 1}], [{"password": "[REDACTED:password]"}, {"a": 1}]),
        ({"run": "export DB_PASSWORD=hunter2!"}, {"run": "export DB_PASSWORD=[REDACTED:password]"}),
        (["DB_PASSWORD=hunter2!", 45, [3]], ["DB_PASSWORD=[REDACTED:password]", 45, [3]]),
        ({"run": "DB_PASSWORD=$SECRET"}, {"run": "DB_PASSWORD=$SECRET"}),
        ([["--password "], 0.5, "a"], [["--password "], 0.5, "a"]),
        (["<password>x</password>", 1234.5], ["<password>x</password>", 1234.5]),
        (["\\", int(CARD)], ["\\", "[REDACTED:credit_card]"]),
    ],
)
def test_the_marks_of_json_are_no_part_of_a_value(document, expected, line_end, layout):
    text = json.dumps(document, **layout).replace("\n", line_end)
    assert json.loads(SCANNER.redact(text)) == expected
    assert streamed(text) == SCANNER.redact(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'a "stray\n{{"card #": {CARD}}}', 'a "stray\n{"card #": "[REDACTED:credit_card]"}'),
        ('a 5" nail: {"ssn": 536228147}', 'a 5" nail: {"ssn": "[REDACTED:ssn]"}'),
        (r'["{\"ssn\": 536228147.0}"]', r'["{\"ssn\": \"[REDACTED:ssn]\"}"]'),
        (r'["[[{\"secret\":83920174},[]]]"]', r'["[[{\"secret\":\"[REDACTED:generic_secret]\"},[]]]"]'),
        (f"{{'a': 1,\n 12: {CARD}}}", "{'a': 1,\n 12: '[REDACTED:credit_card]'}"),
        ('{"secret": [83920174]}', '{"secret": ["[REDACTED:generic_secret]"]}'),
        (f'["a", -{CARD}]', '["a", "[REDACTED:credit_card]"]'),
    ],
)
def test_a_number_gets_the_quotes_of_the_text_around_it(text, expected):
    more = "\nand so on" * 20
    assert SCANNER.redact(text + more) == streamed(text + more) == expected + more


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": "BEGIN x", "b": "y END"}', '{"a": "[REDACTED:block]", "b": "[REDACTED:block]"}'),
        ('say "BEGIN x" 12, "y END"', 'say "[REDACTED:block]"'),
        ("[12345678]", '["[REDACTED:pin]"]'),
    ],
)
def test_a_finding_may_span_values_or_share_one(text, expected):
    assert Scanner((), {"block": "BEGIN.*END", "pin": r"\d{4}"}).redact(text) == expected


def test_a_stream_remembers_a_string_that_opened_long_ago():
    words = "and so on " * 400
    text = json.dumps([f"{words}, {CARD}]", int(CARD), words])
    gone = "[REDACTED:credit_card]"
    assert json.loads(streamed(text, size=50)) == [f"{words}, {gone}]", gone, words]


@pytest.mark.parametrize("password", [",8391", "}1234-5", "]x7,"])
def test_a_password_may_start_with_a_mark_of_json(password):
    assert SCANNER.redact(f'DB_PASSWORD="{password}"') == 'DB_PASSWORD="[REDACTED:password]"'


WORDS = [*"[]{}\"'\\\n :", ", ", "password=", "password is ", "DB_PASSWORD=hunter2!", "</password>", "SSN"]
STRINGS = st.lists(st.sampled_from([value for _, value in VALUES]) | st.sampled_from(WORDS), max_size=3)
KEYS = st.sampled_from(["ssn", "password", "card", "token", "note"])
DOCUMENTS = st.recursive(
    STRINGS.map("".join) | st.sampled_from([536228147, -536228147, 536228147.0, int(CARD), 0.5, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=200)
@given(st.lists(DOCUMENTS, max_size=3), st.sampled_from(LAYOUTS))
def test_any_json_text_stays_valid_whole_and_streamed(documents, layout):
    text = json.dumps(documents, **layout)
    redacted = SCANNER.redact(text)
    assert len(json.loads(redacted)) == len(documents)
    assert streamed(text, size=23) == redacted


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "layout",
    [
        "mail: {}\nname: Ana\n",
        "mail: {} wrote\n\nname: Ana\n",
        "# Users\nmail: {}  # work\n# More\nname: Ana\n",
        "- mail: {}\n  name: Ana\n",
        "name: Ana\n\n# Work\nmail: {}\n",
        "tags:\n- a\n- b\nmail: {}\n",
    ],
)
def test_a_second_key_before_or_after_makes_it_yaml(layout, line_end):
    text = layout.replace("\n", line_end)
    redacted = SCANNER.redact(text.format(EMAIL))
    assert json.dumps(yaml.safe_load(redacted)).replace("\\\\", "") == json.dumps(
        yaml.safe_load(text.format("GONE"))
    ).replace("GONE", "[REDACTED:email]")
    assert streamed(text.format(EMAIL)) == redacted


@pytest.mark.parametrize("text", ["mail: {}", "mail: {}\nThanks, Ana", "Name: Ana\nMail: {}", "- {}\n- Bo"])
def test_prose_gets_no_quotes(text):
    assert SCANNER.redact(text.format(EMAIL)) == text.format("[REDACTED:email]")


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
    assert streamed(url + " and so on" * 10) == expected + " and so on" * 10
