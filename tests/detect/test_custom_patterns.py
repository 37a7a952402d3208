import json

import pytest

from tealtiger.detect import Finding, Scanner
from tests.detect.samples import SSN, categories_in

BADGES = Scanner(["ssn"], {"badge": r"\bB-\d{5}\b"})


def test_a_pattern_is_a_category_like_any_other():
    assert BADGES.scan(f"é B-12345 {SSN}") == [Finding("badge", 2, 9), Finding("ssn", 10, 21)]
    assert BADGES.redact({"B-12345": [f"B-54321\n{SSN}"]}, ["badge"]) == {
        "[REDACTED:badge]": [f"[REDACTED:badge]\n{SSN}"]
    }


@pytest.mark.parametrize("text", ["a\nB-12345", json.dumps("a\nB-12345"), "B\u201112\u200b345"])
def test_escapes_and_pasted_characters_do_not_hide_a_match(text):
    assert categories_in({"a": text}, BADGES) == ("badge",)
    assert "345" not in BADGES.redact(text)


def test_a_pattern_sees_one_value_at_a_time():
    scanner = Scanner((), {"pin": r"^\d{4}$", "pair": r'(?s)left.*right|é"'})
    assert categories_in({"a": 1234}, scanner) == ("pin",)
    assert categories_in(["x 1234", "left", "right"], scanner) == ()
    assert categories_in(['é"'], scanner) == ("pair",)


def test_a_pattern_does_not_find_its_own_placeholder():
    scanner = Scanner((), {"code": "[A-Z]{8}"})
    assert scanner.redact("a QWERTYUI b") == "a [REDACTED:code] b"
    assert categories_in("[REDACTED:code]", scanner) == ()
    assert categories_in("[REDACTED:QWERTYUI]", scanner) == ("code",)


def test_long_and_distant_matches_are_found_whole():
    text = "<a>" + " " * 20_000 + "<" + "b" * 20_000 + "> <c>"
    findings = Scanner((), {"tag": "<[a-z]+>"}).scan(text)
    assert [finding.end - finding.start for finding in findings] == [3, 20_002, 3]


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ({"badge": "B-(\\d"}, "'badge'.*missing \\)"),
        ({"badge": "(?<=B)\\d"}, "'badge'.*lookaround"),
        ({"badge": "\\d*"}, "'badge' matches empty text"),
        ({"ssn": "\\d{9}"}, "'ssn' has the name of a built-in"),
    ],
)
def test_a_bad_pattern_names_its_cause(patterns, message, capfd):
    with pytest.raises(ValueError, match=message):
        Scanner((), patterns)
    assert capfd.readouterr().err == ""
