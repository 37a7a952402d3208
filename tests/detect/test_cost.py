"""Inputs that make a careless scanner quadratic. The caps are loose: that would take minutes."""

import subprocess
import sys
import time
from functools import partial

import pytest

from tealtiger.detect import Scanner, matcher
from tealtiger.detect.injection import techniques_in
from tealtiger.payload import PayloadRefused, encode
from tests.detect.samples import SCANNER, SSN, key_marker

CPU_SECONDS = 3


def lines(delimiter, rows):
    return "\n".join(map(delimiter.join, rows))


@pytest.mark.parametrize(
    ("unit", "size"),
    [
        *((unit, 500_000) for unit in ("a.", "a@", "1", "1-", "1:", "\\", "ssn ", "call a ", "ignore all ")),
        ("eyJ" + "a" * 12 + "-", 1_000_000),
        ("sk-" + "x" * 30 + "-", 1_000_000),
        (key_marker("BEGIN"), 500_000),
        ("secret=", 30_000),
        ("password: [ # then ", 60_000),
        ('"columns":["ssn"],', 30_000),
        ("1\u200b", 100_000),
        ("ana@example.org\n", 200_000),
    ],
    ids=lambda value: ascii(value)[:16],
)
def test_repetitive_text_is_scanned_to_its_end_in_time(unit, size):
    text = unit * (size // len(unit)) + f". {SSN}"
    started = time.process_time()
    assert SCANNER.redact(text).endswith("[REDACTED:ssn]")
    assert techniques_in(encode(text)) == {}
    assert time.process_time() - started < CPU_SECONDS


@pytest.mark.parametrize(("pattern", "matches"), [("(a+)+b", 0), ("a.*b|c", 0), ("a.*b|a{10}", 50_000)])
def test_a_users_pattern_cannot_make_a_scan_quadratic(pattern, matches):
    started = time.process_time()
    assert len(Scanner((), {"mine": pattern}).scan("a" * 500_000)) == matches
    assert time.process_time() - started < CPU_SECONDS


@pytest.mark.parametrize("unit", ["ssn,\n", "secret=", "ssn|", "ssn,\n" * 20 + "ip 8.8.8.8\n"], ids=len)
def test_a_text_crowded_with_false_leads_is_refused_wherever_they_begin(monkeypatch, unit):
    monkeypatch.setattr(matcher, "MAX_IDLE_STEPS", 2000)
    text = "Plain words earn no credit for later. " * 5000 + unit * (20_000 // len(unit))
    with pytest.raises(PayloadRefused, match="lead to no finding"):
        SCANNER.categories_in(encode(text))
    with pytest.raises(PayloadRefused, match="lead to no finding"):
        SCANNER.redact(text)


@pytest.mark.parametrize(
    "value",
    [
        "ssn\n" + "1\n" * 2000,
        "id,ssn\n" + "1,***-**-1234\n" * 2000,
        "id,method,total\n" + "1234,card,45.10\n" * 2000,
        [{"id": 1234, "account_number": "1234"}] * 2000,
        "GET /items?key=ab12&page=2\n" * 2000,
        "name,device\n" + "Ana,mobile\n" * 2000,
        "000-00-0000\n" * 2000,
    ],
    ids=["flags", "masked", "payments", "records", "log", "devices", "blanks"],
)
def test_tables_records_and_logs_are_not_refused_for_their_length(monkeypatch, value):
    monkeypatch.setattr(matcher, "MAX_IDLE_STEPS", 200)
    assert SCANNER.categories_in(encode([value, SSN])) == ("ssn",)


def test_a_text_of_findings_is_not_refused(monkeypatch):
    monkeypatch.setattr(matcher, "MAX_IDLE_STEPS", 200)
    assert SCANNER.redact("name,ssn\n" + "Ana,536228147\n" * 300).count("[REDACTED:ssn]") == 300
    assert "536" not in SCANNER.redact("ssn: 536228147\n" * 500)


def test_a_table_of_a_million_rows_is_read_to_its_end():
    assert SCANNER.categories_in(encode("n,ssn\n" + "1,\n" * 1_000_000 + "2,536228147\n")) == ("ssn",)


@pytest.mark.parametrize(
    "write",
    [
        list,
        repr,
        *(partial(lines, delimiter) for delimiter in (",", "\t", " | ")),
        lambda rows: lines(",", [rows[0], *([f'"{cell}"' for cell in row] for row in rows[1:])]),
    ],
)
@pytest.mark.parametrize(("heading", "value"), [("passport", "123456"), ("password", "x9!k")])
def test_a_value_is_found_among_many_rows_without_one(write, heading, value):
    rows = [[heading, "name"], *[["n", "Ana"]] * 400, [value, "Bo"], ["n", "Cy"]]
    assert str(SCANNER.redact(write(rows))).count(f"[REDACTED:{heading}]") == 1


def test_a_second_header_ends_a_long_table():
    table = "name,ssn\n" + "Ana,\n" * 400 + "ssn,order\n" + "none,536228147\n"
    assert SCANNER.categories_in(encode(table)) == ()


def test_heavy_libraries_wait_for_a_candidate():
    program = (
        "import sys; from tealtiger.detect import scan; scan('Nothing here since 2024-03-09.');"
        "print({'phonenumbers', 'stdnum', 'pydantic'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
