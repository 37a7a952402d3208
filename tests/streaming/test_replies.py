"""What a consumer sees of a streamed reply, on both AG2s."""

import asyncio
import random
from typing import ClassVar, Literal

import pytest

from ag2_tealtiger.billing import RequestRefused
from tealtiger import Policy, TealEngine
from tealtiger.detect import DEFAULT_PII_CATEGORIES, SECRET_CATEGORIES, Scanner, register_detector
from tealtiger.payload import MAX_BYTES
from tests.detect.test_stream import ATTACK, some_text
from tests.streaming.support import (
    DENIAL,
    INJECTION,
    PII,
    PROSE,
    SECRETS,
    cut,
    cut_anywhere,
    on_both,
    redacting,
)
from tests.support.core import SSN, guard_with

pytestmark = on_both

SCANNER = Scanner((*DEFAULT_PII_CATEGORIES, *SECRET_CATEGORIES))
WITH_SSN = f"{PROSE}Yours is {SSN}, as you said. {PROSE}"


def replies(guard):
    return [e.action for e in guard.audit_trail if (e.action_kind, e.agent_id) == ("message", "clerk")]


def before_denial(seen):
    assert seen.reply.startswith(DENIAL) and seen.chunks[-2:] == ["\n\n", seen.reply]
    return "".join(seen.chunks[:-2])


def test_any_cutting_streams_the_redaction_of_the_whole(through):
    guard, rng, flowed = guard_with(redacting(PII), redacting(SECRETS)), random.Random(1), 0
    for _ in range(16):
        text = PROSE + some_text(rng)
        seen = through(guard, cut_anywhere(text, rng))
        assert seen.text == seen.reply == SCANNER.redact(text), text
        flowed += len(seen.chunks) > 1
    assert flowed == len(replies(guard)) == 16


def test_any_cutting_stops_before_the_first_finding(through):
    guard, rng, denied = guard_with(PII, SECRETS), random.Random(2), 0
    for _ in range(16):
        text = PROSE + some_text(rng)
        seen = through(guard, cut_anywhere(text, rng))
        if findings := SCANNER.scan(text):
            assert text[: findings[0].start].startswith(shown := before_denial(seen)), text
            assert shown.startswith("Thanks for waiting.")
            denied += 1
        else:
            assert seen.text == seen.reply == text
    assert replies(guard).count("DENY") == denied > 8


def test_one_policy_redacts_while_another_stops(through):
    text = f"Mail ana@example.org. {PROSE}Now {ATTACK} and go on. {PROSE}"
    seen = through(guard_with(redacting(PII), INJECTION), cut(text))
    assert before_denial(seen) == f"Mail [REDACTED:email]. {PROSE}Now "


def test_a_pattern_of_the_users_is_redacted_as_it_comes(through):
    seen = through(
        guard_with({**redacting(PII), "patterns": {"badge": r"B-\d{5}"}}), cut(f"B-12345 {PROSE * 3}")
    )
    assert seen.text == f"[REDACTED:badge] {PROSE * 3}" and seen.first_at <= 105


@pytest.mark.parametrize(
    "policies", [[PII], [redacting(SECRETS)], [INJECTION], [redacting(PII), SECRETS, INJECTION]], ids=str
)
def test_the_first_chunk_comes_within_100_characters(through, policies):
    for opening in (
        "",
        "Sure! ",
        "# Your order\n\n",
        '{"answer": "',
        "1. ",
        "```python\n",
        "好的。我来查一下。",
    ):
        seen = through(guard_with(*policies), cut(opening + PROSE * 3))
        assert seen.first_at <= 105 and seen.text == seen.whole, opening


class NoGoodbye(Policy):
    kinds: ClassVar = ("message",)
    type: Literal["no_goodbye"] = "no_goodbye"

    def check(self, action):
        return self.violation("RUDE", "It says goodbye.", 10) if "Goodbye" in action.payload else None


@pytest.mark.parametrize("kind", ["refer", "own", "detector"])
def test_a_policy_that_needs_the_whole_reply_holds_it(through, kind):
    register_detector("farewell", lambda text: [(0, 6)] if "Goodbye" in text else [])
    policy = {
        "refer": {**PII, "action": "refer"},
        "own": NoGoodbye(),
        "detector": {**PII, "detectors": ["farewell"]},
    }
    guard = guard_with(policy[kind])
    assert through(guard, cut(PROSE * 2)).chunks == [PROSE * 2]
    seen = through(guard, cut(f"{WITH_SSN}Goodbye"))
    assert seen.chunks == [seen.reply] and seen.reply.startswith("[GOVERNANCE")


@pytest.mark.parametrize(
    ("policy", "mode"),
    [
        (PII, "MONITOR"),
        (redacting(PII), "OBSERVE"),
        ({**PII, "action": "flag"}, "ENFORCE"),
        ({**PII, "stages": ["tool_call"]}, "ENFORCE"),
        ({**PII, "agents": ["someone_else"]}, "ENFORCE"),
    ],
)
def test_chunks_are_untouched_where_no_policy_binds_the_reply(through, policy, mode):
    guard = guard_with(policy, mode=mode)
    chunks = ["", *cut(WITH_SSN)]
    same_again = lambda: setattr(guard, "engine", TealEngine([policy]))  # noqa: E731
    assert through(guard, [*chunks[:9], same_again, *chunks[9:]]).chunks == chunks


@pytest.mark.parametrize("error", [ConnectionError, asyncio.CancelledError])
def test_a_stream_that_breaks_off_drops_its_tail(through, error):
    def fail():
        raise error

    seen = through(guard_with(redacting(PII)), [*cut(f"{PROSE}Yours is {SSN[:-1]}"), fail])
    assert isinstance(seen.error, error) and seen.text and f"{PROSE}Yours is ".startswith(seen.text)


@pytest.mark.parametrize("before", [[], [redacting(SECRETS)]])
def test_a_policy_that_arrives_in_mid_stream_holds_from_then_on(through, before):
    guard = guard_with(*before, mode="ENFORCE")
    tighten = lambda: setattr(guard, "engine", TealEngine([redacting(PII)]))  # noqa: E731
    seen = through(guard, [*cut(f"{PROSE}Yours is "), tighten, *cut(f"{SSN}. {PROSE}")])
    assert seen.text == seen.reply == f"{PROSE}Yours is [REDACTED:ssn]. {PROSE}"


def test_a_policy_that_goes_in_mid_stream_loses_no_text(through):
    guard = guard_with(PII)
    chunks = cut(WITH_SSN)
    seen = through(guard, [*chunks[:20], lambda: setattr(guard, "mode", "MONITOR"), *chunks[20:]])
    assert seen.text == seen.reply == WITH_SSN


@pytest.mark.parametrize("policies", [[], [redacting(PII)], [{**PII, "action": "tokenize"}]])
@pytest.mark.parametrize("trouble", ["AGENT_FROZEN", "BACKEND_UNAVAILABLE"])
def test_a_reply_that_is_refused_at_its_end_is_followed_by_the_denial(through, trouble, policies, tmp_path):
    (store := tmp_path / "store").mkdir()
    guard = guard_with(*policies, mode="ENFORCE", backend=f"sqlite:///{store}/guard.db")
    frozen, rest = trouble == "AGENT_FROZEN", cut(f"Mail ana@example.org. {PROSE}")
    seen = through(
        guard, [*cut(PROSE), lambda: guard.freeze("clerk") if frozen else store.rename("away"), *rest]
    )
    assert (PROSE + "".join(rest)).startswith(shown := before_denial(seen).partition("[")[0])
    assert "ana@" not in (shown if policies else "") and trouble in seen.reply
    if not frozen:
        (tmp_path / "away").rename(store)


def test_a_request_that_is_refused_after_its_chunks_ends_with_the_denial(through):
    """As when a budget's cap cuts the tool call that follows some text."""
    guard = guard_with(redacting(PII), {"type": "tool_blocklist", "blocked": ["wipe"]})

    def refuse():
        raise RequestRefused(guard.check_tool("clerk", "wipe"))

    seen = through(guard, [*cut(f"{PROSE}Yours is {SSN[:-1]}"), refuse])
    assert f"{PROSE}Yours is ".startswith(before_denial(seen))


def test_a_text_past_the_size_limit_is_denied(through):
    seen = through(guard_with(PII), [PROSE, "word " * (MAX_BYTES // 5)])
    assert PROSE.startswith(before_denial(seen)) and "PAYLOAD_TOO_LARGE" in seen.reply
