"""Passwords and keys that are given to a name as a list."""

import json
from functools import partial

import pytest
import yaml

from tealtiger.detect import SECRET_CATEGORIES, Scanner, Stream
from tests.detect.samples import noise

SECRETS = Scanner(SECRET_CATEGORIES)
SIMPLE, MARKED, KEY = "hunter" + "22", "Tr0ub4" + "dor&3#x!", noise(12) + "7" + noise(19)
WORDS, NUMBER = " ".join(["correct", "horse", "battery", "staple"]), 83920174
WRITERS = {
    "object": dict,
    "printed": str,
    "json": json.dumps,
    "indented": partial(json.dumps, indent=2),
    "json in json": lambda fields: json.dumps([json.dumps(fields)]),
    "yaml": partial(yaml.dump, sort_keys=False),
    "yaml with crlf": partial(yaml.dump, sort_keys=False, line_break="\r\n"),
    "yaml in json": lambda fields: json.dumps({"file": yaml.dump(fields, sort_keys=False)}),
}
# A name, its list, and what redaction should leave of it.
LISTS = [
    ("password", [SIMPLE, MARKED, "", SIMPLE], ["GONE", "GONE", "", "GONE"]),
    ("password", [NUMBER, -NUMBER, SIMPLE, NUMBER], ["GONE"] * 4),
    ("password", [NUMBER], ["GONE"]),
    ("password", [None, True, 1, SIMPLE], [None, True, 1, "GONE"]),
    ("password", [[SIMPLE, NUMBER], [MARKED]], [["GONE", "GONE"], ["GONE"]]),
    ("passwords", ["sunshine", WORDS, "blue 2 moon"], ["GONE"] * 3),
    ("oldPasswords", ["sunshine"], ["GONE"]),
    ("passwords", (["a"] * 30 + [SIMPLE]) * 2, (["a"] * 30 + ["GONE"]) * 2),
    ("passwords", ["a"] * 40 + [SIMPLE], ["a"] * 40 + [SIMPLE]),  # The limit that the manual states.
    ("api_key", [KEY, KEY[::-1]], ["GONE"] * 2),
    ("api_keys", ["test", None, KEY], ["test", None, "GONE"]),
    ("ACCESS_TOKENS", [KEY, KEY], ["GONE"] * 2),
    ("secrets", ["db_login", KEY], ["db_login", "GONE"]),
]
TEXTS = [
    'API_KEYS = [\n    "{key}",  # the old one\n    # the "new" one\n    b"{key}",\n]\nID = "{other}"',
    "api_keys: [{key}, {key}]\nid: {other}",
    "api_keys:  # rotated\n\n  - {key}  # old\n  # new\n  - '{key}'\nids:\n  - {other}",
    "users:\n- api_keys:\n  - {key}\n- {other}\n",
    "users:\n- api_keys:\n- {other}\n",
    "a:\n  api_keys:\n  - {key}\n- {other}\n",
    """{{'api_keys': ['{key}', "it's", '{key}']}}""",
    '{{"api_keys": ["{key}", "{key} (cut short)',
    "login(api_keys=[{key}], id={other})",
    "API_KEYS={key}\nID={other}",
    "PASSWORDS={key}\nID={other}",
    "login(password=[{key}, {key}], id={other})",
]
NOT_SECRETS = [
    '{"password": ["This field is required."], "passwords": [], "id": "a7Fq2x91"}',
    "'password' => ['required', 'confirmed', 'max:255'],\n" + '{"password": ["required", "confirmed"]}',
    "passwords = [old_password, new_password]\napi_keys = [key for key in keys2b]",
    "'password' => ['confirmed'],\npasswords = [entry12 for entry12 in rows]",
    "secrets:\n  - db_password\n  - tls-cert-2024\n  - source: db2_x9",
    "password:\n  - min8chars: true",
    "Rules for the password:\n- 12-characters\n\nPasswords:\n- Hashed\n- Salted",
    '{"tokens": [50364, 2425, 1002], "keys": ["id", "utf8", "9b2f6c1e-8a47-4d3b-9c55-0e7f1a2b3c4d"]}',
    f'{{"public_keys": ["{KEY}"]}}\nMAX_TOKENS=100000\nUSE_PASSWORDS=sometimes',
]


def gone(value):
    return SECRETS.redact(value, replace=lambda found: "GONE")


def streamed(text, size):
    stream = Stream(SECRETS)
    pieces = [stream.feed(text[start : start + size]).text for start in range(0, len(text), size)]
    return "".join(pieces) + stream.close().text


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize(("name", "items", "left"), LISTS, ids=range(len(LISTS)))
def test_a_name_covers_each_item_of_its_list_and_nothing_after(name, items, left, write):
    after = {"id": [KEY[1:]], "user": SIMPLE[1:]}
    redacted = gone(write({name: items, **after}))
    assert redacted == write({name: left, **after})


@pytest.mark.parametrize("template", TEXTS, ids=range(len(TEXTS)))
def test_lists_as_people_write_them(template):
    text = template.format(key=KEY, other=KEY[::-1])
    assert [text[found.start : found.end] for found in SECRETS.scan(text)] == [KEY] * template.count("{key}")


@pytest.mark.parametrize("text", NOT_SECRETS, ids=range(len(NOT_SECRETS)))
def test_lists_of_messages_names_and_ids_are_left_alone(text):
    assert gone(text) == text


@pytest.mark.parametrize("password", ["[4r#N0A]]", "[12,ab!x9", "[x7]Qp2!z"])
def test_a_password_may_start_with_a_bracket(password):
    assert gone(f"DB_PASSWORD={password}") == "DB_PASSWORD=GONE"


def test_a_password_above_a_dash_is_not_taken_for_a_comment():
    assert gone(f"- DB_PASSWORD=#{SIMPLE}\n- PORT=1") == "- DB_PASSWORD=GONE\n- PORT=1"


def test_a_list_ends_with_the_string_that_holds_it():
    held = ['password = ["sunshine", "moonlight",', NUMBER, MARKED]
    assert gone(held) == ['password = ["GONE", "GONE",', NUMBER, MARKED]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"password": [SIMPLE, MARKED] * 200}, indent=2),
        json.dumps({"api_keys": [KEY, KEY * 20, KEY]}),
        f"api_keys:\n- {KEY}\n# {'note ' * 120}\n- {KEY * 20}\n- {KEY}\n",
        f'passwords = ["{SIMPLE}"  # {"note " * 120}\n, "{MARKED}"]',
    ],
    ids=range(4),
)
def test_a_stream_holds_a_list_back_to_its_end(text):
    shown = streamed(text, 7)
    assert shown == SECRETS.redact(text)
    assert not any(secret in shown for secret in (SIMPLE, MARKED, KEY))
