import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tealtiger import TealEngine
from tealtiger.detect import Finding, Scanner, register_detector, scan
from tealtiger.policies.errors import PolicyError
from tests.detect.samples import EMAIL
from tests.policies.support import codes, judge, message, result


def capitalised(text):
    return [match.span() for match in re.finditer(r"\b(Zoë|REDACTED)\b", text)]


@pytest.fixture(autouse=True)
def registered():
    register_detector("guest", capitalised)


def test_scan_takes_a_detector_by_name():
    assert scan(f"é Zoë {EMAIL}", detectors=["guest"]) == [Finding("guest", 2, 5), Finding("email", 6, 27)]
    assert [found.category for found in scan(f"é Zoë {EMAIL}")] == ["email"]


@pytest.mark.parametrize("kind", ["pii_block", "secret_detection"])
def test_a_policy_denies_or_redacts_what_a_detector_finds(kind):
    policy = {"type": kind, "detectors": ["Guest"]}
    assert judge(policy, message("Ask Zoë")).violations[0].reason == "Found guest."
    verdict = judge({**policy, "action": "redact"}, result({"rows": ["é\nZoë", 1]}))
    assert verdict.redacted == {"rows": ["é\n[REDACTED:guest]", 1]}
    assert [violation.effect for violation in verdict.violations] == ["redact"]


@pytest.mark.parametrize("detector", [lambda text: 1 / 0, lambda text: [(0, len(text) + 1)]])
def test_a_detector_that_fails_denies(detector):
    register_detector("broken", detector)
    assert codes({"type": "pii_block", "detectors": ["broken"]}, message("hello")) == ["ENGINE_ERROR"]


def test_mistakes_name_their_cause():
    with pytest.raises(PolicyError, match=r"Unknown detector 'nobody'.*register_detector"):
        TealEngine([{"type": "pii_block", "detectors": ["nobody"]}])
    with pytest.raises(PolicyError, match="'guest'"):
        TealEngine([{"type": "pii_block", "detectors": ["guest"], "patterns": {"guest": "x"}}])
    with pytest.raises(ValueError, match="no built-in category"):
        register_detector("email", capitalised)
    with pytest.raises(ValueError, match="list of names"):
        Scanner(detectors="guest")


def test_a_private_address_is_denied_only_on_request():
    action = message("Listening on 127.0.0.1 and 192.168.1.20")
    assert codes({"type": "pii_block"}, action) == []
    assert codes({"type": "pii_block", "categories": ["private_ip"]}, action) == ["PII_DETECTED"]


@pytest.mark.skipif(
    not (find_spec("presidio_analyzer") and find_spec("en_core_web_sm")),
    reason="Needs Presidio and a spaCy model.",
)
def test_the_presidio_example_keeps_a_name_from_the_model():
    example = Path(__file__).parents[2] / "examples" / "presidio_names.py"
    output = subprocess.check_output([sys.executable, example], text=True)
    assert "opened by [REDACTED:person], who can be reached at [REDACTED:email]" in output
    assert "Okafor" not in output
