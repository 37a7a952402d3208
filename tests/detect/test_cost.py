"""Inputs that make a careless scanner quadratic. The caps are loose: that would take minutes."""

import subprocess
import sys
import time

import pytest

from tealtiger.detect import Scanner, matcher
from tealtiger.detect.injection import techniques_in
from tealtiger.payload import PayloadRefused, encode
from tests.detect.samples import SCANNER, SSN, key_marker

CPU_SECONDS = 3


@pytest.mark.parametrize(
    ("unit", "size"),
    [
        *((unit, 500_000) for unit in ("a.", "a@", "1", "1-", "1:", "\\", "ssn ", "call a ", "ignore all ")),
        ("eyJ" + "a" * 12 + "-", 1_000_000),
        ("sk-" + "x" * 30 + "-", 1_000_000),
        (key_marker("BEGIN"), 500_000),
        ("secret=", 30_000),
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


@pytest.mark.parametrize("text", ["ssn,\n" * 1000, "ssn\n" + "1\n" * 2000, "secret=" * 2000], ids=len)
def test_a_text_of_false_leads_is_refused_and_one_of_findings_is_not(monkeypatch, text):
    monkeypatch.setattr(matcher, "MAX_IDLE_STEPS", 2000)
    with pytest.raises(PayloadRefused, match="lead to no finding"):
        SCANNER.categories_in(encode(text))
    assert SCANNER.redact("name,ssn\n" + "Ana,536228147\n" * 300).count("[REDACTED:ssn]") == 300
    assert "536" not in SCANNER.redact("ssn: 536228147\n" * 500)


def test_heavy_libraries_wait_for_a_candidate():
    program = (
        "import sys; from tealtiger.detect import scan; scan('Nothing here since 2024-03-09.');"
        "print({'phonenumbers', 'stdnum', 'pydantic'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
