"""Streams under `tokenize`, and under `allow`."""

import random
import re

import pytest

from tealtiger.actions import Action
from tealtiger.checks.placeholders import streams
from tealtiger.detect.placeholders import ANY_PLACEHOLDER
from tests.detect.samples import VALUES
from tests.streaming.support import PII, PROSE, SECRETS, cut, cut_anywhere, on_both
from tests.support.core import guard_with

TOKENIZE = {**PII, "action": "tokenize", "fields": ["name"]}
CUSTOMERS = [{"name": name} for name in ("Ana María O'Neil", "Bo", "李明")]


def learn(guard, result):
    """The result as a model gets it."""
    return guard.decide(Action("tool_result", guard.actor("clerk"), "lookup", result)).payload


@on_both
def test_any_cutting_streams_the_placeholders_of_the_whole(through):
    guard, rng = guard_with(TOKENIZE, {**SECRETS, "action": "tokenize"}), random.Random(3)
    parts = [*(value for _, value in VALUES), *(customer["name"] for customer in CUSTOMERS), "Ana Mar", "[Bo"]
    for number in range(8):
        rest = "".join(part + rng.choice([", and ", ". Then\n", " or "]) for part in rng.choices(parts, k=6))
        text = f"{PROSE}ana maría o'neil, Bo, Bob and 李明.\n{rest}Bo"
        with guard.scope(conversation=f"c{number}"):
            learn(guard, CUSTOMERS)
            seen = through(guard, cut_anywhere(text, rng))
        assert seen.text == seen.reply and len(seen.chunks) > 1, text
        assert re.match(rf"{PROSE}({ANY_PLACEHOLDER}, ){{2}}Bob and {ANY_PLACEHOLDER}", seen.text)


@on_both
def test_a_new_value_of_several_words_keeps_its_yaml_valid(through):
    seen = through(guard_with(TOKENIZE), cut(f"user:\n  phone: +1 415 555 0123\n\n{PROSE * 2}"))
    assert seen.text == seen.reply and re.match(rf'user:\n  phone: "{ANY_PLACEHOLDER}"\n', seen.reply)


@on_both
@pytest.mark.parametrize("said", ["Ana at 415-555-0123, flat 2", "Bo@example.org", "\nuser:\n  name: Bo\n"])
def test_a_known_value_and_a_finding_are_each_hidden_whole(through, said):
    guard = guard_with(TOKENIZE)
    with guard.scope(conversation="c"):
        learn(guard, [*CUSTOMERS, {"name": "Ana at 415-555-0123, flat 2"}])
        seen = through(guard, cut(f"{PROSE}{said} {PROSE * 2}"))
    assert seen.text == seen.reply and not re.search("Ana|flat|Bo|example", seen.text)


@on_both
def test_a_placeholder_can_be_revealed_as_soon_as_it_is_shown(through, store_url):
    guard, other = (guard_with(TOKENIZE, backend=store_url) for _ in range(2))
    other, text = guard if store_url.startswith("memory") else other, f"Write to ana@example.org. {PROSE * 3}"
    revealing, revealed = other.reveal_stream(conversation="c"), []
    with guard.scope(conversation="c"):
        seen = through(guard, cut(text), on_chunk=lambda chunk: revealed.append(revealing.feed(chunk)))
    assert "ana@" not in seen.text and seen.first_at <= 105
    assert "".join(revealed) + revealing.close() == text


@on_both
def test_a_value_is_hidden_in_a_stream_that_its_policy_does_not_scan(through):
    guard = guard_with({**TOKENIZE, "stages": ["tool_result"]})
    with guard.scope(conversation="c"):
        hidden = learn(guard, CUSTOMERS)[0]["name"]
        seen = through(guard, cut(f"Dear Ana María O'Neil. {PROSE}"))
    assert seen.text == seen.reply == f"Dear {hidden}. {PROSE}"


@on_both
def test_past_many_new_values_the_rest_waits_for_the_decision(through, monkeypatch):
    monkeypatch.setattr(streams, "MAX_NEW_VALUES", 2)
    seen = through(guard_with(TOKENIZE), cut("".join(f"u{n}@example.org. {PROSE}" for n in range(6))))
    assert seen.text == seen.reply and seen.chunks[-1].count("[EMAIL_") == 4


@on_both
@pytest.mark.parametrize("action", ["deny", "redact", "tokenize"])
def test_an_allowed_value_flows_and_another_does_not(through, action):
    start = f"Write to help@shop.example. {PROSE}Not to "
    guard = guard_with({**PII, "action": action, "allow": ["*@shop.example"]})
    seen = through(guard, cut(f"{start}ana@example.org. {PROSE}"))
    assert seen.text == (f"{start}\n\n{seen.reply}" if action == "deny" else seen.reply)
    assert seen.text.startswith(start) and "ana@" not in seen.text and seen.first_at <= 105


def test_any_cutting_reveals_what_the_whole_does():
    guard, rng = guard_with(TOKENIZE), random.Random(4)
    with guard.scope(conversation="c"):
        lines = learn(
            guard, ["ana@example.org", '{"ssn": 536904399}', "https://a.example/?to=bo%40example.org"]
        )
        one = lines[0]
        slips = [one.lower(), one[1:-1], f"\\[{one[1:-1]}\\]", f"[ {one[1:-1].replace('_', ' ')} ]", one[:9]]
        for _ in range(200):
            parts = rng.choices([*lines, *slips, PROSE, " ", "\n", "[", '"', "é"], k=8)
            revealing, text = guard.reveal_stream(), "".join(parts)
            chunks = [*map(revealing.feed, cut_anywhere(text, rng)), revealing.close()]
            assert "".join(chunks) == guard.reveal(text), text
        assert guard.reveal_stream().feed(f"To {lines[1]} and {one[:9]}") == 'To {"ssn": 536904399} and '


def test_a_chunk_that_is_no_text_is_refused_and_the_tail_is_kept():
    revealing = guard_with(TOKENIZE).reveal_stream(conversation="c")
    assert revealing.feed("Dear [NAM") == "Dear "
    with pytest.raises(ValueError, match="must be a string"):
        revealing.feed(None)
    assert revealing.close() == "[NAM"
