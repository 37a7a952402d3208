"""Placeholders that are mangled, forged, carried elsewhere, too many, or needed in an outage."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ag2_tealtiger.testing import Call
from tealtiger import TealEngine, TealState
from tealtiger.actions import Action
from tealtiger.checks.placeholders import hider, recurring
from tealtiger.policies import PolicyError
from tealtiger.store.expiry import sweep_all
from tealtiger.store.tables import DAY_MS
from tests.faults.outages import missing_file
from tests.policies.support import EMAIL, SSN, TOKEN
from tests.policies.test_placeholders import (
    CUSTOMER,
    REVIEW,
    STREET,
    SUPPORT,
    TICKET,
    Shop,
    placeholder,
    steps,
)
from tests.state.support import mutate
from tests.support.core import DrivenGuard, guard_with, stored_bytes

SECRETS = {"type": "secret_detection", "action": "tokenize", "reveal_to": ["write_file"]}


def read(guard, payload, call=None):
    return guard.decide(Action("tool_result", guard.actor("clerk"), "look_up", payload, call=call))


def send(guard, text, tool="send_email"):
    decision = guard.check_tool("clerk", tool, {"text": text})
    return decision.payload["text"] if decision.allowed else decision.reason_codes[0]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("[email_{id}]", EMAIL),
        ("[EMAIL_{ID}]", EMAIL),
        ("to EMAIL_{id}.", f"to {EMAIL}."),
        ("<EMAIL_{id}>", f"<{EMAIL}>"),
        (r"\[EMAIL\_{id}\]", EMAIL),
        ("[EMAIL {id}]", EMAIL),
        ("%5BEMAIL_{id}%5D", EMAIL),
        (r"C:\[EMAIL_{id}]", f"C:\\{EMAIL}"),
        ("[EMAIL_{id}", "PLACEHOLDER_IN_CALL"),
        ("[EMAIL_{short}]", "PLACEHOLDER_IN_CALL"),
        ("EMAIL_{short}1", "PLACEHOLDER_IN_CALL"),
        ("[PHONE_bcdfgh]", "PLACEHOLDER_IN_CALL"),
        ("[redacted: email]", "PLACEHOLDER_IN_CALL"),
        ("[EMAIL_HERE] email_html EMAIL_HOST", "[EMAIL_HERE] email_html EMAIL_HOST"),
    ],
)
def test_a_mangled_placeholder_is_understood_or_refused(written, sent):
    guard = guard_with(SUPPORT)
    name = read(guard, EMAIL).payload[7:-1]
    assert send(guard, written.format(id=name, ID=name.upper(), short=name[:-1])) == sent


@pytest.mark.parametrize(
    "other", [{"conversation": "ticket-43"}, {"labels": {"user": "u-18"}}, {"session": "night"}], ids=str
)
def test_a_placeholder_is_worth_nothing_elsewhere(other, store_url):
    with guard_with(SUPPORT, backend=store_url) as guard:
        with guard.scope(**TICKET):
            ours = read(guard, EMAIL).payload
            assert read(guard, f"?to={EMAIL.replace('@', '%40')}").payload == f"?to={ours}"
        with guard.scope(**TICKET | other):
            assert read(guard, EMAIL).payload != ours
            assert (send(guard, ours), guard.reveal(ours)) == ("PLACEHOLDER_IN_CALL", ours)
        assert guard.reveal(ours, **TICKET) == EMAIL


@pytest.mark.parametrize("form", ["x{0}", "{0}s", "a {0}{0}1 b", "\\{0}", "{0} and é{0}"])
def test_a_value_that_a_call_joins_to_a_word_does_not_come_back_in_the_clear(form):
    guard = guard_with(SUPPORT)
    sent = send(guard, form.format(read(guard, {"name": "nadia Kafor"}).payload["name"]))
    echo = read(guard, f"Sent: {sent}").payload
    assert sent == form.format("nadia Kafor") and not re.search("adia|Kafor", echo)
    assert send(guard, echo) == f"Sent: {sent}"


def test_a_secret_does_not_pass_for_the_name_that_it_is_joined_to():
    guard = guard_with({**SUPPORT, "reveal_to": ["send_email", "write_file"]}, SECRETS)
    name, key = read(guard, {"name": "Kafor", "text": TOKEN}).payload.values()
    echo = read(guard, send(guard, name + key, "write_file")).payload
    assert send(guard, echo) == "PLACEHOLDER_IN_CALL"


def test_a_reply_gets_its_secrets_back_only_on_request():
    guard = guard_with(SUPPORT, {**SECRETS, "patterns": {"pin": r"PIN-\d+"}})
    with guard.scope(**TICKET):
        hidden = read(guard, text := f"{EMAIL} {TOKEN} PIN-4711").payload
        for asked, shown in [({}, f"{EMAIL} {hidden.partition(' ')[2]}"), ({"secrets": True}, text)]:
            stream = guard.reveal_stream(**asked)
            assert guard.reveal(hidden, **asked) == stream.feed(hidden) + stream.close() == shown
        assert not re.search(f"{TOKEN}|4711", guard.reveal(hidden))


def test_a_placeholder_is_no_label_for_the_digits_after_it():
    hidden = read(guard_with(SUPPORT), "078-05-1120\n912-70-4821\n123456789").payload
    assert re.sub("_[a-z]{6}", "", hidden) == "[SSN]\n[SSN]\n123456789"


def test_a_tool_gets_only_the_values_of_policies_that_name_it():
    guard = guard_with(SUPPORT, SECRETS)
    key = read(guard, TOKEN).payload
    smuggled = read(guard, {"name": f"Mr {key}"}).payload["name"]
    assert [send(guard, text) for text in (key, smuggled, TOKEN)] == ["PLACEHOLDER_IN_CALL"] * 3
    assert send(guard, key, "write_file") == TOKEN and send(guard, EMAIL) == EMAIL


@pytest.mark.parametrize(
    "form",
    [
        lambda data: {"orders": [{"Customer": data}]},
        json.dumps,
        repr,
        lambda data: f"It's here: {json.dumps([data], indent=2)}",
        lambda data: json.dumps({"body": json.dumps(data)}),
    ],
)
def test_fields_are_hidden_in_any_form_and_come_back_as_they_were(form):
    guard, result = guard_with(SUPPORT), form({**CUSTOMER, "pet": {"name": 7}, "NAME": ["Li", None]})
    hidden = read(guard, result).payload
    assert not re.search("Kafor|Larch|Li", str(hidden)) and "Leeds" in str(hidden)
    assert send(guard, hidden) == result or isinstance(result, dict)
    assert read(guard, hidden).action == "ALLOW"
    later = read(guard, f"Li of Lisbon has 7 at\n{STREET.lower()}, <b>María O&#x27;Kafor</b>").payload
    assert re.sub("_[a-z]{6}", "", later) == "[NAME] of Lisbon has 7 at\n[STREET], <b>[NAME]</b>"


LINES = [
    "A_PASSWORD={}",
    'B_SECRET="{}"',
    "  password: {}",
    "u=https://a:{}@h/",
    '{{"ssn": 536228147, "pw": "{}"}}',
]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(LINES), st.text("aZ9%40\\n&;é", min_size=6, max_size=12)), max_size=6)
)
def test_whatever_is_hidden_is_written_back_byte_for_byte(lines):
    guard = guard_with(SECRETS, {**SUPPORT, "reveal_to": ["write_file"]})
    text = "\n".join(line.format(value) for line, value in lines)
    assert send(guard, read(guard, text).payload, "write_file") == text


def test_no_rule_or_pattern_finds_anything_in_a_placeholder():
    guard = guard_with({**SUPPORT, "patterns": {"shout": "[A-Z]{5}_?[a-z]*"}})
    hidden = read(guard, f"{EMAIL} HELLO ssn: {SSN}").payload
    assert re.sub("_[a-z]{6}", "", hidden) == "[EMAIL] [SHOUT] ssn: [SSN]"
    assert read(guard, hidden).action == "ALLOW"


@pytest.mark.parametrize(
    ("action", "verdict"), [("deny", "DENY"), ("redact", "MODIFY"), ("tokenize", "MODIFY")]
)
def test_allowed_values_are_left_alone(action, verdict):
    guard = guard_with({"type": "pii_block", "action": action, "allow": ["*@shop.example"]})
    assert read(guard, "Help@Shop.example").reason_codes == []
    mixed = read(guard, "help@shop.example, help@shop.example.org")
    assert mixed.action == verdict and not re.search(r"\.org", mixed.payload or "")
    assert action == "deny" or mixed.payload.startswith("help@shop.example, [")


def test_a_conversation_hides_only_so_much():
    guard = guard_with(SUPPORT)
    kept = read(guard, EMAIL).payload
    many = [{"name": f"guest {number}"} for number in range(hider.MAX_VALUES)]
    for payload in many, {"name": "x " * hider.MAX_SIZE}:
        assert "PLACEHOLDER_LIMIT" in read(guard, payload).reason_codes
    assert read(guard, EMAIL).payload == kept and send(guard, kept) == EMAIL


def test_values_are_erased_once_the_conversation_has_been_idle(tmp_path):
    with guard_with(SUPPORT, backend=(url := f"sqlite:///{tmp_path}/store.db")) as guard:
        hidden = read(guard, CUSTOMER).payload
        assert b"Larch" in stored_bytes(url, tmp_path)
        guard.store.clock_offset += 31 * DAY_MS
        sweep_all(guard.store)
        assert send(guard, placeholder("EMAIL", hidden)) == "PLACEHOLDER_IN_CALL"
        assert b"Larch" not in stored_bytes(url, tmp_path)


@pytest.mark.parametrize(
    "fields",
    [
        {"reveal_to": ["send_email"]},
        {"action": "redact", "fields": ["name"]},
        {"allow_placeholders": ["search"]},
        {"action": "tokenize", "fields": ["name"], "stages": ["message"]},
    ],
    ids=str,
)
def test_a_setting_that_could_have_no_effect_is_refused(fields):
    with pytest.raises(PolicyError, match=r"needs action|leaves out"):
        TealEngine([{"type": "pii_block", **fields}])


def test_a_call_that_waits_in_place_runs_with_its_reviewers_edit():
    guard = guard_with(SUPPORT, REVIEW, referral_wait_seconds=30)
    edit = {"text": "ben@example.net"}
    guard.on_referral(
        lambda asked: guard.resolve_refer(asked.decision_id, "ALLOW", by="ana", arguments=edit), wait=True
    )
    assert send(guard, read(guard, EMAIL).payload) == "ben@example.net"


def test_nothing_leaks_in_an_outage(tmp_path, caplog):
    with missing_file() as (url, outage), guard_with(SUPPORT, backend=url) as guard:
        with guard_with(SUPPORT, backend=url) as other:
            read(other, CUSTOMER)
        call = guard.check_tool("clerk", "look_up")
        with outage():
            for result in (f"It goes to {STREET}.", CUSTOMER):
                assert read(guard, result, call).reason_codes[-1] == "RESULT_WITHHELD"
            files = list(Path(guard.settings.state_dir).iterdir())
            assert files and not any(b"Larch" in file.read_bytes() for file in files)
        guard.flush()
        assert read(guard, STREET).payload.startswith("[STREET_")
    assert "Larch" not in caplog.text


async def test_an_entry_of_the_context_is_redacted_and_loses_known_values(desk):
    guard, model = (
        DrivenGuard(TealEngine([SUPPORT], modules=[state := TealState()])),
        steps(Call("look_up")),
    )
    await mutate(state, "add", ctx={"agent_id": "clerk"}, source="user", content=f"{EMAIL} lives at {STREET}")
    await desk(guard, model, *Shop().tools).ask("Go.")
    assert "[REDACTED:email] lives at [STREET_" in str(model.requests[1])


def test_a_field_is_hidden_in_json_that_was_cut_short():
    hidden = read(guard_with(SUPPORT), '{"name": "Ana Sil' + '\\"' * 100_000).payload
    assert re.fullmatch(r'\{"name": "\[NAME_\w+\]', hidden)


def test_a_new_value_extends_the_search_for_the_known_ones(monkeypatch):
    guard = guard_with({"type": "pii_block", "action": "tokenize", "fields": ["name"]})
    names, prepared, forms = ["Ana Maria Lima", "Ana Li", "Ana Souza/Reis"], [], recurring._forms
    hidden = [read(guard, {"name": name}).payload["name"] for name in names]
    monkeypatch.setattr(recurring, "_forms", lambda value: prepared.append(value) or forms(value))
    hidden.append(read(guard, {"name": "Ana Maria"}).payload["name"])

    shown = read(guard, "Ana Maria Lima, ana li, Ana%20Souza/Reis, Ana+Maria").payload

    assert shown == ", ".join(hidden) and prepared[0] == "Ana Maria"


def test_a_process_that_never_had_the_policy_denies_a_conversations_placeholders(shared_url):
    after = guard_with(backend=shared_url, mode="ENFORCE")
    assert send(after, "hello") == "hello"
    hidden = read(guard_with(SUPPORT, backend=shared_url), EMAIL).payload
    assert send(after, hidden) == "PLACEHOLDER_IN_CALL" and send(after, EMAIL) == EMAIL
    with after.scope(conversation="another"):
        assert send(after, "[NAME_bcdfgh]") == "[NAME_bcdfgh]"
