"""Stores and outage files hold these keys, so they must never change."""

from tealtiger.checks import overrides
from tealtiger.checks.freezes import Target
from tealtiger.store import last_seen


def test_hashed_keys_are_those_that_format_2_stored():
    assert Target("Pay", (("user", "zoë"),)).key == "83a2adc588a9726af87fa051ff72b58e"
    assert overrides._key("monthly", {"user": "zoë"}) == "1a2e503da17c5b3247a742bda4197ebd"
    assert last_seen._forgotten("spent:zoë") == "1748fb31aba1a11a45dbb62010072018"
